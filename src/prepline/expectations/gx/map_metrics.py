"""Map metrics, as Great Expectations calls those that pass or fail each row, as conditions in SQL."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from great_expectations.expectations.registry import get_expectation_impl

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.expectations.evaluator import CannotCheck, among
from prepline.expectations.gx import aggregate_metrics, in_pandas, values
from prepline.expectations.gx.domain import Domain, NotCompiled
from prepline.expectations.gx.regexes import for_engine
from prepline.names import ORDER, distinct_names
from prepline.sql import (
    FALSE,
    NULL,
    TRUE,
    Sql,
    aliased,
    all_of,
    any_of,
    cast,
    expr,
    fits_a_subquery,
    name,
    names,
    same,
    sql,
    total,
)
from prepline.stats.asks import Learning, aggregate, known, together
from prepline.stats.repeats import any_repeats

_ABOUT_NULLS = ("column_values.null", "column_values.nonnull")


def checked(domain: Domain) -> Sql:
    """True of the rows to check: those that are not skipped for their nulls."""
    if domain.expectation.map_metric in _ABOUT_NULLS:
        return TRUE
    present = [values.is_present(column) for column in domain.columns]
    match getattr(domain.expectation, "ignore_row_if", None):
        case "neither" | "never":
            return TRUE
        case "either_value_is_missing" | "any_value_is_missing":
            return all_of(present)
    return any_of(present)


def passes(domain: Domain) -> Learning[Sql]:
    """True of those checked rows that meet the expectation."""
    metric = domain.expectation.map_metric
    if metric in _ACROSS_ROWS:
        return (yield from _ACROSS_ROWS[metric](domain, checked(domain)))
    if metric not in _PER_ROW:
        raise NotCompiled
    return _PER_ROW[metric](domain)


def failure(passes: Sql) -> Sql:
    return expr("{passes} IS NOT TRUE", passes=passes)


def count(domain: Domain, passes: Sql) -> Learning[list[int]]:
    """The rows in scope, those of them that are checked, and those of them that fail."""
    metric, seen, fails = domain.expectation.map_metric, checked(domain), failure(passes)
    if len(domain.columns) > 1:
        return (yield from aggregate(domain.count(), domain.count(seen), domain.count(fails, seen)))
    failing = (
        known(0) if metric in _ABOUT_NULLS or passes == TRUE else _failing(domain, domain.count(fails, seen))
    )
    rows, present, failed = yield from together(
        [aggregate_metrics.row_count(domain), aggregate_metrics.value_count(domain), failing]
    )
    if metric in _ABOUT_NULLS:
        return [rows, rows, present if metric == "column_values.null" else rows - present]
    return [rows, present, failed]


def _failing(domain: Domain, counted: Sql) -> Learning[int]:
    """Counts the failing rows. If the minimum and maximum are within the bounds, none can fail."""
    column = domain.column
    if domain.expectation.map_metric == "column_values.between" and column.kind in (Kind.NUMBER, Kind.TIME):
        ends = (sql(end, x=domain.within(column.sql)) for end in ("min({x})", "max({x})"))
        within = (values.between(_Extreme(column.name, column.type, end), domain.expectation) for end in ends)
        if (yield from aggregate(all_of(within)))[0]:
            return 0
    return (yield from aggregate(counted))[0]


@dataclass(frozen=True)
class _Extreme(Column):
    """A column's minimum or maximum, which is compared with a bound in the same way as the column."""

    aggregate: Sql

    @property
    def sql(self) -> Sql:
        return self.aggregate


def _not(test: Callable[[Domain], Sql]) -> Callable[[Domain], Sql]:
    return lambda domain: expr("NOT {test}", test=test(domain))


def _in_set(domain: Domain) -> Sql:
    return values.is_in(domain.column, domain.expectation.value_set)


def _length(domain: Domain, comparisons: list[tuple[str, object]]) -> Sql:
    if any(not isinstance(bound, int | float) for _, bound in comparisons):
        raise CannotCheck("a length is a number, not a date.")
    length = sql("length({x})", x=values.as_text(domain.column))
    return all_of(expr("{n} {op} {bound}", n=length, op=Sql(op), bound=bound) for op, bound in comparisons)


def _matches(domain: Domain, *, wanted: bool) -> Sql:
    expectation = domain.expectation
    patterns = [for_engine(p) for p in getattr(expectation, "regex_list", None) or [expectation.regex]]
    if None in patterns:
        return _by_value(domain)
    text = values.as_text(domain.column)
    found = _combined(domain, [sql("regexp_matches({x}, {p})", x=text, p=pattern) for pattern in patterns])
    return found if wanted else expr("NOT {found}", found=found)


def _is_like(domain: Domain) -> Sql:
    expectation, text = domain.expectation, values.as_text(domain.column)
    patterns = getattr(expectation, "like_pattern_list", None) or [expectation.like_pattern]
    template = "{x} LIKE {pattern} ESCAPE {escape}" if expectation.escape else "{x} LIKE {pattern}"
    return _combined(domain, [expr(template, x=text, pattern=p, escape=expectation.escape) for p in patterns])


def _combined(domain: Domain, tests: list[Sql]) -> Sql:
    return all_of(tests) if getattr(domain.expectation, "match_on", None) == "all" else any_of(tests)


def _by_value(domain: Domain) -> Sql:
    return in_pandas.passes_by_value(domain.expectation, domain.rows.where(domain.scope), domain.column)


def _meets_schema(domain: Domain) -> Sql:
    """Great Expectations would stop at text that is not JSON. Here its row fails."""
    parseable: Any = get_expectation_impl("expect_column_values_to_be_json_parseable")
    is_json = _by_value(replace(domain, expectation=parseable(column=domain.column.name)))
    return all_of([is_json, _by_value(replace(domain, scope=domain.where(is_json)))])


def _is_date(domain: Domain) -> Sql:
    return TRUE if domain.column.kind is Kind.TIME else _by_value(domain)


def _has_format(domain: Domain) -> Sql:
    if (column := domain.column).kind is Kind.TIME:
        raise CannotCheck(
            f"{column.name} was read as {column.type}, so its original text is gone. Give the format "
            "as the source's `date_format`, or declare the column as VARCHAR in `types`."
        )
    return _by_value(domain)


def _pair(domain: Domain, operator: str) -> Sql:
    return values.compare_columns(domain.columns[0], operator, domain.columns[1])


def _pair_in_set(domain: Domain) -> Sql:
    if not all(fits_a_subquery(column.sql) for column in domain.columns):
        raise NotCompiled
    members = [
        [
            NULL if value is None else values.member_of(c, value)
            for c, value in zip(domain.columns, pair, strict=True)
        ]
        for pair in domain.expectation.value_pairs_set
    ]
    if not (pairs := [expr("{pair}", pair=pair) for pair in members if all(pair)]):
        return FALSE
    first, second = names(distinct_names(["first", "second"], taken=[c.name for c in domain.columns]))
    return expr(
        """EXISTS (SELECT 1 FROM (VALUES {pairs}) AS allowed({first}, {second})
        WHERE {first} IS NOT DISTINCT FROM {a} AND {second} IS NOT DISTINCT FROM {b})""",
        pairs=pairs,
        first=first,
        second=second,
        a=values.comparable(domain.columns[0]),
        b=values.comparable(domain.columns[1]),
    )


def _agree(left: Column, right: Column) -> Sql:
    """Two nulls are equal."""
    both_missing = all_of([left.is_missing, right.is_missing])
    return expr("{same} IS TRUE", same=any_of([values.compare_columns(left, "=", right), both_missing]))


def _all_differ(domain: Domain) -> Sql:
    """Values of different kinds always differ, and two nulls are equal."""
    by_kind = defaultdict(list)
    for column in domain.columns:
        kind = Kind.NUMBER if column.kind is Kind.BOOLEAN else column.kind
        by_kind[column.type if kind is Kind.OTHER else kind].append(values.comparable(column))
    differ = [expr("list_unique([{xs}]) = list_count([{xs}])", xs=xs) for xs in by_kind.values()]
    nulls = total([cast(column.is_missing, "INTEGER") for column in domain.columns])
    return all_of([*differ, expr("{nulls} <= 1", nulls=nulls)])


def _adds_up(domain: Domain) -> Sql:
    values.require_numbers(*domain.columns)
    wanted = domain.expectation.sum_total
    if any(column.type in FLOAT_TYPES for column in domain.columns):
        # Floats are added from left to right, as in pandas, because the order affects rounding.
        terms = [column.number for column in domain.columns]
        return expr(
            "list_reduce([{terms}], lambda a, b: a + b) = {wanted}", terms=terms, wanted=float(wanted)
        )
    terms = [c.sql if c.type.startswith("DECIMAL") else cast(c.sql, "HUGEINT") for c in domain.columns]
    return expr("{added} = {wanted}", added=total(terms), wanted=Decimal(repr(wanted)))


_PER_ROW: dict[str, Callable[[Domain], Sql]] = {
    "column_values.null": lambda d: d.column.is_missing,
    "column_values.nonnull": lambda d: values.is_present(d.column),
    "column_values.between": lambda d: values.between(d.column, d.expectation),
    "column_values.in_set": _in_set,
    "column_values.not_in_set": _not(_in_set),
    "column_values.value_length.between": lambda d: _length(d, values.bounds(d.expectation)),
    "column_values.value_length.equals": lambda d: _length(d, [("=", d.expectation.value)]),
    "column_values.match_regex": lambda d: _matches(d, wanted=True),
    "column_values.match_regex_list": lambda d: _matches(d, wanted=True),
    "column_values.not_match_regex": lambda d: _matches(d, wanted=False),
    "column_values.not_match_regex_list": lambda d: _matches(d, wanted=False),
    "column_values.match_like_pattern": _is_like,
    "column_values.match_like_pattern_list": _is_like,
    "column_values.not_match_like_pattern": _not(_is_like),
    "column_values.not_match_like_pattern_list": _not(_is_like),
    "column_values.dateutil_parseable": _is_date,
    "column_values.match_strftime_format": _has_format,
    "column_values.json_parseable": _by_value,
    "column_values.match_json_schema": _meets_schema,
    "column_pair_values.equal": lambda d: _pair(d, "="),
    "column_pair_values.a_greater_than_b": lambda d: _pair(d, ">=" if d.expectation.or_equal else ">"),
    "column_pair_values.in_set": _pair_in_set,
    "multicolumn_values.equal": lambda d: all_of(_agree(d.column, other) for other in d.columns[1:]),
    "multicolumn_sum.equal": _adds_up,
    "select_column_values.unique.within_record": _all_differ,
}


def _is_unique(domain: Domain, checked: Sql) -> Learning[Sql]:
    if domain.known_unique or not (yield from any_repeats(domain.columns, domain.where(checked))):
        return TRUE
    keys = {f"key_{number}": column.value for number, column in enumerate(domain.columns)}
    rows = domain.rows.where(domain.where(checked)).project({ORDER: name(ORDER), **keys})
    repeated = rows.query("SELECT {keys} FROM {rows} GROUP BY {keys} HAVING count(*) > 1", keys=names(keys))
    failing = rows.query(
        "SELECT {order} FROM {rows} AS a JOIN {repeated} AS b ON {same}",
        order=name(ORDER),
        repeated=repeated.sql,
        same=same("a", "b", keys),
    )
    return expr("NOT {failing}", failing=among(failing))


def _is_in_order(domain: Domain, checked: Sql, operator: str) -> Learning[Sql]:
    """In the order in which the rows were read."""
    x = values.comparable(domain.column)
    previous = sql("lag({x}) OVER (ORDER BY {order})", x=x, order=name(ORDER))
    failing = domain.rows.query(
        "SELECT {order} FROM (SELECT {order}, {pair} FROM {rows} WHERE {checked}) WHERE NOT x {op} previous",
        order=name(ORDER),
        pair=aliased({"x": x, "previous": previous}),
        checked=domain.where(checked),
        op=Sql(operator if domain.expectation.strictly else f"{operator}="),
    )
    return known(expr("NOT {failing}", failing=among(failing)))


def _centre_and_spread(domain: Domain) -> Learning[list[float | None]]:
    found = yield from together([aggregate_metrics.mean(domain), aggregate_metrics.deviation(domain)])
    return [_finite(value) for value in found]


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _has_small_z_score(domain: Domain, checked: Sql) -> Learning[Sql]:
    mean, deviation = yield from _centre_and_spread(domain)
    if mean is None or not deviation:
        return TRUE
    score = expr("({x} - {mean}) / {deviation}", x=domain.column.number, mean=mean, deviation=deviation)
    threshold = domain.expectation.threshold
    if domain.expectation.double_sided:
        return expr("abs({score}) < {threshold}", score=score, threshold=abs(threshold))
    return expr("{score} < {threshold}", score=score, threshold=threshold)


def _is_no_outlier(domain: Domain, checked: Sql) -> Learning[Sql]:
    values.require_numbers(domain.column)
    x, multiplier = domain.column.number, domain.expectation.multiplier
    if domain.expectation.method == "iqr":
        low, high = map(
            _finite, (yield from aggregate_metrics.column_quantiles(domain, [0.25, 0.75], "linear"))
        )
        if low is None or high is None:
            return TRUE
        reach = multiplier * (high - low)
        return expr("{x} BETWEEN {low} AND {high}", x=x, low=low - reach, high=high + reach)
    mean, deviation = yield from _centre_and_spread(domain)
    if mean is None or deviation is None:
        return TRUE
    if (reach := multiplier * deviation) <= 0:
        return expr("{x} = {mean}", x=x, mean=mean)
    return expr("abs({x} - {mean}) < {reach}", x=x, mean=mean, reach=reach)


_ACROSS_ROWS: dict[str, Callable[[Domain, Sql], Learning[Sql]]] = {
    "column_values.unique": _is_unique,
    "compound_columns.unique": _is_unique,
    "column_values.increasing": lambda domain, checked: _is_in_order(domain, checked, ">"),
    "column_values.decreasing": lambda domain, checked: _is_in_order(domain, checked, "<"),
    "column_values.z_score.under_threshold": _has_small_z_score,
    "column_values.not_outliers": _is_no_outlier,
}
