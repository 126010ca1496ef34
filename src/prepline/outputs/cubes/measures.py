"""Takes measures apart into the sums, counts and extremes that can be rolled up."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from prepline import user_sql
from prepline.columns import FLOAT_TYPES, Kind, kind_of
from prepline.engines import Relation
from prepline.errors import QueryError, UsageError
from prepline.names import distinct_names, find
from prepline.outputs.cubes.definition import ROWS, Measure, Part
from prepline.sql import NULL, Sql, case, cast, expr, name, sql
from prepline.variables import Filled, Span, digests_of, spliced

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
_EVERY_ROW = Sql("1")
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
    templates: dict[str, Measure] = field(default_factory=dict)
    """The measures that have variables, as they are stored."""

    def __post_init__(self) -> None:
        self.parts[ROWS] = Part("count(*)", sql(_COUNTS, part=name(ROWS)).text, exact=True)

    def add(self, measure: str, text: str) -> None:
        calls = list(calls_in(text, _SEPARABLE | _BY_ARRIVAL))
        _refuse_what_no_cell_can_hold(text, calls)
        direct = self._bound(text)
        self.reads[measure] = self._columns(text)
        self.summed[measure] = [
            self._columns(c.argument) for c in calls if c.function == "sum" and c.plain and c.argument
        ]
        self.measures[measure] = Measure(self._type_of_aggregate(direct, text), direct.text)
        leaves = [call for call in calls if self._is_separable(call)]
        rebuilt = None
        if _is_scalar(spliced(text, replacing(leaves, [Sql("1")] * len(leaves)))):
            if not leaves:
                raise UsageError(f"{text!r} holds no aggregate. Use one, such as count(*) or sum(amount).")
            splitter = _Splitter(measure, self.parts, self.rows)
            self.totals[measure] = totals = [
                splitter.total(call, self._bound(text[call.start : call.end]), self._argument(call))
                for call in leaves
            ]
            rebuilt = replacing(leaves, [total.rebuilt for total in totals])
            formula = user_sql.expression(spliced(text, rebuilt), splitter.used)
            self.measures[measure] = replace(
                self.measures[measure], formula=formula.text, parts=splitter.used
            )
        if isinstance(text, Filled):
            self.templates[measure] = replace(
                self.measures[measure],
                direct=text.template(),
                formula=text.template(rebuilt) if rebuilt else None,
                columns=self.reads[measure],
                variables=digests_of([text]),
            )

    def stored_parts(self) -> dict[str, Part]:
        secret = {part for measure in self.templates.values() for part in measure.parts}
        return {key: replace(part, first="") if key in secret else part for key, part in self.parts.items()}

    def _is_separable(self, call: Call) -> bool:
        if not call.plain or call.function not in _SEPARABLE:
            return False
        if call.function in _MEANS or call.function in _SPREADS:
            return kind_of(_type(self.rows, self._argument(call))) is Kind.NUMBER
        return True

    def _argument(self, call: Call) -> Sql:
        x = _EVERY_ROW if call.argument in ("", "*") else self._bound(call.argument)
        return case([(self._bound(call.condition), x)]) if call.condition else x

    def _bound(self, text: str) -> Sql:
        return user_sql.expression(text, self.rows.types)

    def _columns(self, text: str) -> list[str]:
        from sqlglot import exp

        # In `amount.sum()`, the parser takes the column for a schema.
        words = (find(word.name, self.rows.types) for word in user_sql.parse(text).find_all(exp.Identifier))
        return list(dict.fromkeys(filter(None, words)))

    def _type_of_aggregate(self, value: Sql, text: str) -> str:
        try:
            return self.rows.query("SELECT {value} AS x, count(*) FROM {rows}", value=value).types["x"]
        except QueryError as error:
            if "GROUP BY" not in error.message:
                raise
            raise UsageError(
                f"{text!r} reads a column outside an aggregate. Put it inside one, such as sum() or avg()."
            ) from None


@dataclass
class _Splitter:
    """Adds the parts of one measure to those of the cube, which may have some of them already."""

    measure: str
    parts: dict[str, Part]
    rows: Relation
    used: list[str] = field(default_factory=list)

    def total(self, call: Call, direct: Sql, x: Sql) -> Total:
        function, size = call.function, sql("abs({x})", x=cast(x, "DOUBLE"))
        if function in _OWN_MERGE:
            return Total(direct, name(self._part(function, direct, f"{function}({{part}})")), None)
        if function == "count":
            return Total(direct, name(self._count(x)), None)
        if function in _SUMS:
            total = self._sum(x, function)
            return Total(direct, name(total), None if self.parts[total].exact else sql("sum({x})", x=size))
        magnitude = sql("pow(max({size}), {power})", size=size, power=2 if "var" in function else 1)
        if function in _MEANS:
            return Total(direct, _mean(self._sum(x), self._count(x)), magnitude)
        spread = expr(_SPREADS[function], squares=name(self._squares(x)), count=name(self._count(x)))
        return Total(direct, spread, magnitude)

    def _count(self, x: Sql) -> str:
        first = sql("count(*)") if x == _EVERY_ROW else sql("count({x})", x=x)
        return self._part("count", first, _COUNTS, exact=True)

    def _sum(self, x: Sql, function: str = "sum") -> str:
        first = sql(f"{function}({{x}})", x=x)
        if _type(self.rows, first) in FLOAT_TYPES:
            return self._part("sum", first, "sum({part})")
        return self._part("sum", first, "sum({part})", exact=True, empty_with=self._count(x))

    def _squares(self, x: Sql) -> str:
        """Deviations from each cell's own mean: sums of plain squares cancel where values are large."""
        total, count = self._sum(cast(x, "DOUBLE")), self._count(x)
        centre = f"{total}_centre"
        between = sql(
            "{n} * pow({mean} - {centre}, 2)", n=name(count), mean=_mean(total, count), centre=name(centre)
        )
        first = sql("var_pop({x}) * count({x})", x=x)
        return self._part(
            "squares", first, "sum({part} + {more})", more=between, centre=[centre, total, count]
        )

    def _part(self, role: str, first: Sql, merge: str, more: Sql = NULL, **options: Any) -> str:
        key = next((key for key, part in self.parts.items() if part.first == first.text), None)
        if key is None:
            [key] = distinct_names([f"_{self.measure}_{role}"], [*self.parts, *self.rows.types])
            self.parts[key] = Part(first.text, sql(merge, part=name(key), more=more).text, **options)
        self.used.append(key)
        return key


def _mean(total: str, count: str) -> Sql:
    return expr("{total} / nullif({count}, 0)", total=cast(name(total), "DOUBLE"), count=name(count))


def _type(rows: Relation, value: Sql) -> str:
    return rows.query("SELECT {value} AS x FROM {rows}", value=value).types["x"]


def _refuse_what_no_cell_can_hold(text: str, calls: list[Call]) -> None:
    from sqlglot import exp

    if user_sql.parse(text).find(exp.Window, exp.Select, exp.Rand, exp.Columns):
        raise UsageError(
            f"{text!r} depends on more than the rows of one cell. Leave out its window, subquery or random()."
        )
    if unordered := [call.function for call in calls if call.function in _BY_ARRIVAL and not call.ordered]:
        raise UsageError(
            f"{unordered[0]}() depends on the order of rows, and a table has none. "
            f"Write {unordered[0]}(x ORDER BY y), or use min() or max()."
        )


def _is_scalar(text: str) -> bool:
    """A function that SQLGlot does not know may be an aggregate."""
    from sqlglot import exp

    return not user_sql.parse(text).find(exp.Identifier, exp.Star, exp.AggFunc, exp.Anonymous, exp.Filter)


def replacing(calls: list[Call], values: list[Sql]) -> list[Span]:
    return [Span(call.start, call.end, f"({value})") for call, value in zip(calls, values, strict=True)]


def calls_in(text: str, whole: Collection[str]) -> Iterator[Call]:
    """From tokens, which know their places in the text. Calls inside the `whole` ones are left out."""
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
        modifiers = inside[start] & {",", "distinct", "all", "order by"}
        argument, span = between(start, closes[start]), (tokens[start - 1].start, tokens[last].end + 1)
        yield Call(function, argument, condition, not modifiers, "order by" in modifiers, *span)
        passed = last if function in whole else passed
