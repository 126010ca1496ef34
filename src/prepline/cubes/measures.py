"""Takes measures apart into the sums, counts and extremes that can be rolled up."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from prepline import user_sql
from prepline.columns import FLOAT_TYPES, Kind, kind_of
from prepline.cubes.definition import ROWS, Measure, Part
from prepline.engines import Relation
from prepline.errors import QueryError, UsageError
from prepline.names import distinct_names
from prepline.sql import Sql, case, cast, expr, name, sql

_OWN_MERGE = {"min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"}
_SUMS = {"sum", "fsum", "kahan_sum", "sumkahan", "count_if", "countif"}
_MEANS = {"avg", "mean", "favg"}
_POPULATION, _SAMPLE = "{squares} / nullif({count}, 0)", "{squares} / nullif({count} - 1, 0)"
_SPREADS = {
    "var_pop": _POPULATION,
    "stddev_pop": f"sqrt({_POPULATION})",
    **dict.fromkeys(["var_samp", "variance"], _SAMPLE),
    **dict.fromkeys(["stddev_samp", "stddev"], f"sqrt({_SAMPLE})"),
}
_SEPARABLE = {"count", *_OWN_MERGE, *_SUMS, *_MEANS, *_SPREADS}
_BY_ARRIVAL = {"first", "last", "any_value", "arbitrary", "list", "array_agg", "string_agg", "group_concat"}
_COUNTS = "CAST(coalesce(sum({part}), 0) AS BIGINT)"


@dataclass(frozen=True)
class Call:
    """A function call in a measure, in the user's own text."""

    function: str
    argument: str
    condition: str | None
    """Of its FILTER clause."""
    plain: bool
    """One argument, without DISTINCT or ORDER BY."""
    ordered: bool
    start: int
    end: int


@dataclass(frozen=True)
class Total:
    """One aggregate of a measure, in the two ways that must agree."""

    direct: Sql
    rebuilt: Sql
    magnitude: Sql | None
    """What rounding errors are measured against; None where the two must be equal."""


@dataclass
class Measures:
    rows: Relation
    measures: dict[str, Measure] = field(default_factory=dict)
    parts: dict[str, Part] = field(default_factory=dict)
    totals: dict[str, list[Total]] = field(default_factory=dict)
    reads: dict[str, list[str]] = field(default_factory=dict)
    """For each measure, its columns."""
    summed: dict[str, list[list[str]]] = field(default_factory=dict)
    """For each measure, the columns of each of its sums."""

    def __post_init__(self) -> None:
        self.parts[ROWS] = Part("count(*)", sql(_COUNTS, part=name(ROWS)).text, exact=True)

    def add(self, measure: str, text: str) -> None:
        calls = list(_calls(text))
        _refuse_what_no_cell_can_hold(text, calls)
        direct = self._bound(text)
        self.reads[measure] = self._columns(text)
        self.summed[measure] = [self._columns(c.argument) for c in calls if c.function == "sum" and c.plain]
        self.measures[measure] = Measure(self._type_of_aggregate(direct, text), direct.text)
        leaves = [call for call in calls if self._is_separable(call)]
        if _is_scalar(_replaced(text, leaves, [Sql("1")] * len(leaves))):
            used: list[str] = []
            totals = [self._total(measure, text, call, used) for call in leaves]
            formula = self._bound(_replaced(text, leaves, [total.rebuilt for total in totals]), used)
            self.totals[measure] = totals
            self.measures[measure] = Measure(self.measures[measure].type, direct.text, formula.text, used)

    def _total(self, measure: str, text: str, call: Call, used: list[str]) -> Total:
        def part(role: str, first: Sql, merge: str, **options: object) -> str:
            used.append(self._part(f"_{measure}_{role}", first, merge, **options))
            return used[-1]

        function, direct = call.function, self._bound(text[call.start : call.end])
        if function in _OWN_MERGE:
            return Total(direct, name(part(function, direct, f"{function}({{part}})")), None)
        if function == "count" and call.argument in ("", "*") and not call.condition:
            return Total(direct, name(part("count", sql("count(*)"), _COUNTS)), None)
        x = self._argument(call)
        if function == "count":
            return Total(direct, name(part("count", sql("count({x})", x=x), _COUNTS, exact=True)), None)
        size = sql("abs({x})", x=cast(x, "DOUBLE"))
        first = sql(f"{function if function in _SUMS else 'sum'}({{x}})", x=x)
        first = sql("sum({x})", x=cast(x, "DOUBLE")) if function in _SPREADS else first
        exact = self._type(first) not in FLOAT_TYPES
        count = (
            part("count", sql("count({x})", x=x), _COUNTS, exact=True)
            if exact or function not in _SUMS
            else None
        )
        total = part("sum", first, "sum({part})", exact=exact, empty_with=count if exact else None)
        if function in _SUMS:
            return Total(direct, name(total), None if exact else sql("sum({size})", size=size))
        cell = {"sum": cast(name(total), "DOUBLE"), "count": name(count or ROWS)}
        if function in _MEANS:
            return Total(direct, expr("{sum} / nullif({count}, 0)", **cell), sql("max({size})", size=size))
        # Squared deviations from each cell's own mean: sums of plain squares cancel where values are large.
        centre = f"{total}_centre"
        squares = part(
            "squares",
            sql("var_pop({x}) * count({x})", x=x),
            "sum({part} + {count} * pow({sum} / nullif({count}, 0) - {mean}, 2))",
            centre=[centre, total, count],
            merge_with={**cell, "mean": name(centre)},
        )
        magnitude = sql("pow(max({size}), {power})", size=size, power=2 if "var" in function else 1)
        return Total(direct, expr(_SPREADS[function], squares=name(squares), **cell), magnitude)

    def _part(self, wanted: str, first: Sql, merge: str, **options: object) -> str:
        """Measures share the parts that they have in common."""
        if known := [key for key, part in self.parts.items() if part.first == first.text]:
            return known[0]
        [key] = distinct_names([wanted], [*self.parts, *self.rows.types])
        merged = sql(merge, part=name(key), **options.pop("merge_with", {}))  # type: ignore[arg-type]
        self.parts[key] = Part(first.text, merged.text, **options)  # type: ignore[arg-type]
        return key

    def _is_separable(self, call: Call) -> bool:
        if not call.plain or call.function not in _SEPARABLE:
            return False
        if call.function in _MEANS or call.function in _SPREADS:
            return kind_of(self._type(self._argument(call))) is Kind.NUMBER
        return True

    def _argument(self, call: Call) -> Sql:
        x = Sql("1") if call.argument in ("", "*") else self._bound(call.argument)
        return case([(self._bound(call.condition), x)]) if call.condition else x

    def _bound(self, text: str, columns: list[str] | None = None) -> Sql:
        return user_sql.expression(text, self.rows.types if columns is None else columns)

    def _columns(self, text: str) -> list[str]:
        return [self.rows.column(column).name for column in user_sql.columns_in(text)]

    def _type(self, value: Sql) -> str:
        return self.rows.query("SELECT {value} AS x FROM {rows}", value=value).types["x"]

    def _type_of_aggregate(self, value: Sql, text: str) -> str:
        try:
            return self.rows.query("SELECT {value} AS x, count(*) FROM {rows}", value=value).types["x"]
        except QueryError as error:
            if "GROUP BY" not in error.message:
                raise
            raise UsageError(
                f"{text!r} reads a column outside an aggregate. Put it inside one, such as sum() or avg()."
            ) from None


def _refuse_what_no_cell_can_hold(text: str, calls: list[Call]) -> None:
    from sqlglot import exp

    if user_sql.parse(text).find(exp.Window, exp.Select, exp.Rand, exp.Columns):
        raise UsageError(
            f"{text!r} depends on more than the rows of one cell. Leave out its window, subquery or chance."
        )
    if unordered := [call.function for call in calls if call.function in _BY_ARRIVAL and not call.ordered]:
        raise UsageError(
            f"{unordered[0]}() depends on the order of rows, and a table has none. "
            f"Write {unordered[0]}(x ORDER BY y), or use min() or max()."
        )


def _is_scalar(text: str) -> bool:
    """A function that SQLGlot does not know may be an aggregate."""
    from sqlglot import exp

    return not user_sql.parse(text).find(exp.Column, exp.Star, exp.AggFunc, exp.Anonymous, exp.Filter)


def _replaced(text: str, calls: list[Call], values: list[Sql]) -> str:
    for call, value in reversed(list(zip(calls, values, strict=True))):
        text = f"{text[: call.start]}({value}){text[call.end :]}"
    return text


def _calls(text: str) -> Iterator[Call]:
    """Tokens keep their places in the text, which a tree does not. Calls inside aggregates are passed over."""
    import sqlglot

    tokens = sqlglot.tokenize(text, read="duckdb")
    words = [text[token.start : token.end + 1].lower() for token in tokens]
    closes: dict[int, int] = {}
    inside: dict[int, set[str]] = {-1: set()}
    opened = [-1]
    for index, word in enumerate(words):
        if word in ("(", "[", "{"):
            opened.append(index)
            inside[index] = set()
        elif word in (")", "]", "}"):
            closes[opened.pop()] = index
        else:
            inside[opened[-1]].add(" ".join(word.split()))

    def between(first: int, last: int) -> str:
        return text[tokens[first + 1].start : tokens[last - 1].end + 1] if last > first + 1 else ""

    passed = 0
    for start in sorted(closes):
        function, last, condition = words[start - 1], closes[start], None
        if start <= passed or words[start] != "(" or words[max(start - 2, 0)] == ".":
            continue
        if words[last + 1 : last + 3] == ["filter", "("]:
            after = last + 2 + (words[last + 3] == "where")
            last = closes[last + 2]
            condition = between(after, last)
        marks = inside[start] & {",", "distinct", "all", "order by"}
        argument, span = between(start, closes[start]), (tokens[start - 1].start, tokens[last].end + 1)
        yield Call(function, argument, condition, not marks, "order by" in marks, *span)
        passed = last if function in _SEPARABLE or (function in _BY_ARRIVAL and "order by" in marks) else passed
