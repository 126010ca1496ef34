"""The expectations that judge rows, as conditions in SQL. They are keyed by the metric that they rest on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import combinations
from typing import Any

from great_expectations.expectations.registry import get_expectation_impl

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.expectations.gx import across_rows, in_pandas, statistics, values
from prepline.expectations.gx.regexes import for_engine
from prepline.expectations.gx.subject import NotCompiled, Subject
from prepline.expectations.judge import Unsuited
from prepline.names import distinct_names
from prepline.sql import (
    FALSE,
    NULL,
    TRUE,
    Sql,
    all_of,
    any_of,
    cast,
    expr,
    fits_a_subquery,
    joined,
    names,
    sql,
    total,
)
from prepline.stats.asks import Learning, aggregate, known, together

# Comparing every column with every other grows with the square, and a chain of sums nests deeply.
_MOST_COLUMNS = 50
_ABOUT_GAPS = ("column_values.null", "column_values.nonnull")
_ABOUT_SETS = ("column_values.in_set", "column_values.not_in_set")


def judged(subject: Subject) -> Sql:
    """True of the rows that have what the expectation looks at."""
    if subject.expectation.map_metric in _ABOUT_GAPS:
        return TRUE
    present = [values.is_present(column) for column in subject.columns]
    match getattr(subject.expectation, "ignore_row_if", None):
        case "neither" | "never":
            return TRUE
        case "either_value_is_missing" | "any_value_is_missing":
            return all_of(present)
    return any_of(present)


def passes(subject: Subject) -> Learning[Sql]:
    """True of those judged rows that meet the expectation."""
    metric = subject.expectation.map_metric
    if metric in across_rows.TESTS:
        return (yield from across_rows.TESTS[metric](subject, judged(subject)))
    if metric not in _TESTS:
        raise NotCompiled
    return _TESTS[metric](subject)


def failure(passes: Sql) -> Sql:
    return expr("{passes} IS NOT TRUE", passes=passes)


def count(subject: Subject, passes: Sql) -> Learning[list[int]]:
    """The rows in scope, those of them that are judged, and those of them that fail."""
    metric, seen, fails = subject.expectation.map_metric, judged(subject), failure(passes)
    # Rows that are derived would be derived once more to be grouped, which costs more than a look in a set.
    grouped = (
        metric in _TESTS and metric not in _ABOUT_GAPS and (subject.rows.stored or metric not in _ABOUT_SETS)
    )
    if grouped and (tally := subject.tally()):
        return tally.count(TRUE, seen, all_of([fails, seen]))
    if len(subject.columns) > 1:
        return (yield from aggregate(subject.count(), subject.count(seen), subject.count(fails, seen)))
    failing = (
        known(0) if metric in _ABOUT_GAPS or passes == TRUE else _failing(subject, subject.count(fails, seen))
    )
    rows, present, failed = yield from together(
        [statistics.rows(subject), statistics.present(subject), failing]
    )
    if metric in _ABOUT_GAPS:
        return [rows, rows, present if metric == "column_values.null" else rows - present]
    return [rows, present, failed]


def _failing(subject: Subject, counted: Sql) -> Learning[int]:
    """Where the least and the greatest value are within the bounds, no other need be compared with them."""
    column = subject.column
    if subject.expectation.map_metric == "column_values.between" and column.kind in (Kind.NUMBER, Kind.TIME):
        ends = (sql(end, x=subject.within(column.sql)) for end in ("min({x})", "max({x})"))
        within = (
            values.between(_Extreme(column.name, column.type, end), subject.expectation) for end in ends
        )
        if (yield from aggregate(all_of(within)))[0]:
            return 0
    return (yield from aggregate(counted))[0]


@dataclass(frozen=True)
class _Extreme(Column):
    aggregate: Sql

    @property
    def sql(self) -> Sql:
        return self.aggregate


def _not(test: Callable[[Subject], Sql]) -> Callable[[Subject], Sql]:
    return lambda subject: expr("NOT {test}", test=test(subject))


def _in_set(subject: Subject) -> Sql:
    return values.is_in(subject.column, subject.expectation.value_set)


def _length(subject: Subject, comparisons: list[tuple[str, object]]) -> Sql:
    if any(not isinstance(bound, int | float) for _, bound in comparisons):
        raise Unsuited("a length is a number, not a date.")
    length = sql("length({x})", x=values.as_text(subject.column))
    return all_of(expr("{n} {op} {bound}", n=length, op=Sql(op), bound=bound) for op, bound in comparisons)


def _matches(subject: Subject, *, wanted: bool) -> Sql:
    expectation = subject.expectation
    patterns = [for_engine(p) for p in getattr(expectation, "regex_list", None) or [expectation.regex]]
    if None in patterns:
        return _by_value(subject)
    text = values.as_text(subject.column)
    found = _combined(subject, [sql("regexp_matches({x}, {p})", x=text, p=pattern) for pattern in patterns])
    return found if wanted else expr("NOT {found}", found=found)


def _is_like(subject: Subject) -> Sql:
    expectation, text = subject.expectation, values.as_text(subject.column)
    patterns = getattr(expectation, "like_pattern_list", None) or [expectation.like_pattern]
    template = "{x} LIKE {pattern} ESCAPE {escape}" if expectation.escape else "{x} LIKE {pattern}"
    return _combined(
        subject, [expr(template, x=text, pattern=p, escape=expectation.escape) for p in patterns]
    )


def _combined(subject: Subject, tests: list[Sql]) -> Sql:
    return all_of(tests) if getattr(subject.expectation, "match_on", None) == "all" else any_of(tests)


def _by_value(subject: Subject) -> Sql:
    rows = tally.values if (tally := subject.tally()) else subject.rows.where(subject.scope)
    return in_pandas.passes_by_value(subject.expectation, rows, subject.column)


def _meets_schema(subject: Subject) -> Sql:
    """Great Expectations would stop at a text that is no JSON. Here its row fails."""
    parseable: Any = get_expectation_impl("expect_column_values_to_be_json_parseable")
    is_json = _by_value(replace(subject, expectation=parseable(column=subject.column.name)))
    return all_of([is_json, _by_value(replace(subject, scope=subject.where(is_json)))])


def _is_date(subject: Subject) -> Sql:
    return TRUE if subject.column.kind is Kind.TIME else _by_value(subject)


def _has_format(subject: Subject) -> Sql:
    if (column := subject.column).kind is Kind.TIME:
        raise Unsuited(
            f"{column.name} was read as {column.type}, so it has no spelling left to check. Give the format "
            "as the source's `date_format`, or declare the column as VARCHAR in `types`."
        )
    return _by_value(subject)


def _pair(subject: Subject, operator: str) -> Sql:
    return values.compare_columns(subject.columns[0], operator, subject.columns[1])


def _pair_in_set(subject: Subject) -> Sql:
    if not all(fits_a_subquery(column.sql) for column in subject.columns):
        raise NotCompiled
    members = [
        [
            NULL if value is None else values.member_of(c, value)
            for c, value in zip(subject.columns, pair, strict=True)
        ]
        for pair in subject.expectation.value_pairs_set
    ]
    if not (pairs := [expr("{pair}", pair=pair) for pair in members if all(pair)]):
        return FALSE
    first, second = names(distinct_names(["first", "second"], taken=[c.name for c in subject.columns]))
    return expr(
        """EXISTS (SELECT 1 FROM (VALUES {pairs}) AS allowed({first}, {second})
        WHERE {first} IS NOT DISTINCT FROM {a} AND {second} IS NOT DISTINCT FROM {b})""",
        pairs=pairs,
        first=first,
        second=second,
        a=values.comparable(subject.columns[0]),
        b=values.comparable(subject.columns[1]),
    )


def _agree(left: Column, right: Column) -> Sql:
    """Two nulls are equal."""
    both_missing = all_of([left.is_missing, right.is_missing])
    return expr("{same} IS TRUE", same=any_of([values.compare_columns(left, "=", right), both_missing]))


def _all_differ(subject: Subject) -> Sql:
    if len(subject.columns) > _MOST_COLUMNS:
        raise NotCompiled
    return expr("NOT {some}", some=any_of(_agree(a, b) for a, b in combinations(subject.columns, 2)))


def _adds_up(subject: Subject) -> Sql:
    values.require_numbers(*subject.columns)
    wanted = subject.expectation.sum_total
    if any(column.type in FLOAT_TYPES for column in subject.columns):
        terms, wanted = [column.number for column in subject.columns], float(wanted)
    else:
        terms = [c.sql if c.type.startswith("DECIMAL") else cast(c.sql, "HUGEINT") for c in subject.columns]
        wanted = Decimal(repr(wanted))
    # From left to right, as pandas adds: with floats the order shows.
    added = joined(" + ", terms) if len(terms) <= _MOST_COLUMNS else total(terms)
    return expr("{added} = {wanted}", added=added, wanted=wanted)


_TESTS: dict[str, Callable[[Subject], Sql]] = {
    "column_values.null": lambda s: s.column.is_missing,
    "column_values.nonnull": lambda s: values.is_present(s.column),
    "column_values.between": lambda s: values.between(s.column, s.expectation),
    "column_values.in_set": _in_set,
    "column_values.not_in_set": _not(_in_set),
    "column_values.value_length.between": lambda s: _length(s, values.bounds(s.expectation)),
    "column_values.value_length.equals": lambda s: _length(s, [("=", s.expectation.value)]),
    "column_values.match_regex": lambda s: _matches(s, wanted=True),
    "column_values.match_regex_list": lambda s: _matches(s, wanted=True),
    "column_values.not_match_regex": lambda s: _matches(s, wanted=False),
    "column_values.not_match_regex_list": lambda s: _matches(s, wanted=False),
    "column_values.match_like_pattern": _is_like,
    "column_values.match_like_pattern_list": _is_like,
    "column_values.not_match_like_pattern": _not(_is_like),
    "column_values.not_match_like_pattern_list": _not(_is_like),
    "column_values.dateutil_parseable": _is_date,
    "column_values.match_strftime_format": _has_format,
    "column_values.json_parseable": _by_value,
    "column_values.match_json_schema": _meets_schema,
    "column_pair_values.equal": lambda s: _pair(s, "="),
    "column_pair_values.a_greater_than_b": lambda s: _pair(s, ">=" if s.expectation.or_equal else ">"),
    "column_pair_values.in_set": _pair_in_set,
    "multicolumn_values.equal": lambda s: all_of(_agree(s.column, other) for other in s.columns[1:]),
    "multicolumn_sum.equal": _adds_up,
    "select_column_values.unique.within_record": _all_differ,
}
