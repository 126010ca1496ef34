"""A starter suite: what the next batch should have in common with this one.

The rows are cut into segments, in the order in which they were read. A column that is alike in all of them
gets narrow bounds. One that changes between segments, as in a sorted or growing table, gets wide ones.
"""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import correlation, median
from typing import Any

from prepline.columns import Kind
from prepline.profiling import ColumnProfile, bounded_sample
from prepline.profiling.findings import share
from prepline.profiling.keys import is_named_as_id
from prepline.profiling.texts import LONGEST_SHOWN
from prepline.scaffold.tables import NewTable
from prepline.sql import Sql, cast, sql
from prepline.stats.distributions import distance

_SAMPLE = 5_000
_SEGMENTS = 4
_LEAST_VALUES = 20
_MORE_MISSING = 0.1
# The smallest changes of unit that people meet are miles to kilometres, and Celsius to Fahrenheit.
_LEEWAY = 1.25
_LEEWAY_FOR_CONSTANTS = 9
_MOVES_ON = re.compile(r"(.*_)?(year|quarter|month|week|weekday|day|date|hour|period|season|batch|version)")
_MOST_CATEGORIES = 60
_MOST_FOREIGN = 25
_STEADY = 0.3
_SIGNIFICANT = 2.5  # standard errors
_NEARLY_ALL = 0.98
_TRAITS = {"a letter": r"[^\W\d_]", "a digit": r"\d", "a space": " ", "an @": "@"}

Expectation = dict[str, Any]


@dataclass
class _ColumnSample:
    """A column, with a sample of its cells in order."""

    about: ColumnProfile
    cells: Sequence[Any]

    def __post_init__(self) -> None:
        self.values = [cell for cell in self.cells if cell is not None]

    def expect(self, kind: str, note: str, **arguments: Any) -> Expectation:
        return _expectation(kind, note, column=self.about.name, **arguments)


def starter_suite(table: NewTable) -> dict[str, Any]:
    profile = table.profile
    found = [
        _expectation(
            "table_columns_to_match_set",
            "New columns are allowed.",
            column_set=list(table.columns),
            exact_match=False,
        )
    ]
    if profile.rows:
        sample = bounded_sample(table.rows, profile.rows, _SAMPLE)
        cells = sample.fetch(
            "SELECT {x} FROM {rows} ORDER BY _order", x=[_cell(one) for one in profile.columns]
        )
        seen = [_ColumnSample(*pair) for pair in zip(profile.columns, zip(*cells, strict=True), strict=True)]
        for place, column in enumerate(seen):
            found += _nulls(column)
            found += _magnitude(column) if column.about.kind is Kind.NUMBER else []
            found += (
                _text(column, seen[max(0, place - 1) : place + 2]) if column.about.kind is Kind.TEXT else []
            )
        found += _sequence([column for column in seen if column.about.kind is Kind.TIME])
    return {"name": f"{table.name}.extract", "expectations": found, "meta": {}}


def _cell(one: ColumnProfile) -> Sql:
    column = one.column
    if one.kind in (Kind.NUMBER, Kind.TIME):
        return column.number if one.kind is Kind.NUMBER else sql("epoch({x})", x=column.sql)
    return sql("left({x}, {most})", x=cast(column.sql, "VARCHAR"), most=LONGEST_SHOWN)


def _expectation(kind: str, note: str, **arguments: Any) -> Expectation:
    return {"type": f"expect_{kind}", "kwargs": arguments, "notes": note, "meta": {}, "severity": "critical"}


def _segments(cells: Sequence[Any]) -> list[Sequence[Any]]:
    parts = min(_SEGMENTS, len(cells))
    return [cells[len(cells) * part // parts : len(cells) * (part + 1) // parts] for part in range(parts)]


def _nulls(seen: _ColumnSample) -> Iterator[Expectation]:
    about, size = seen.about, len(seen.cells)
    usual = about.missing / (about.present + about.missing)
    standard_error = math.sqrt((usual * (1 - usual) + 1 / size) / size)
    shares = [segment.count(None) / len(segment) for segment in _segments(seen.cells)]
    drift = max(0.0, max(shares) - min(shares) - 5 * standard_error)
    mostly = math.floor(100 * (1 - usual - _MORE_MISSING - min(3 * standard_error, 0.25) - 1.5 * drift)) / 100
    if mostly > 0:
        note = f"Detects a jump in nulls. {share(about.missing, about.present + about.missing)} were missing."
        yield seen.expect("column_values_to_not_be_null", note, mostly=mostly)


def _magnitude(seen: _ColumnSample) -> Iterator[Expectation]:
    """A new unit moves the median. That is taken on one side of zero, since zero is the same in any unit."""
    about = seen.about
    sign = 1 if sum(v > 0 for v in seen.values) >= sum(v < 0 for v in seen.values) else -1
    sizes = [v * sign for v in seen.values if 1e-200 < v * sign < 1e200]
    is_rare = len(sizes) < max(3, min(_LEAST_VALUES, len(seen.cells) / 2))
    if is_rare or is_named_as_id(about.name) or _MOVES_ON.fullmatch(about.name):
        return
    ends = [bound and float(f"{bound * sign:.3g}") for bound in _median_bounds(sizes, about)][::sign]
    arguments: dict[str, Any] = {
        k: end for k, end in zip(("min_value", "max_value"), ends, strict=True) if end
    }
    if not arguments:
        return
    if len(sizes) < len(seen.values) or about.zeros or about.infinite:
        side = {"operator": ">" if sign > 0 else "<", "parameter": 0}
        arguments["row_condition"] = {"type": "comparison", "column": {"name": about.name}, **side}
    note = f"Detects a changed unit or a shifted column. The median was {median(sizes) * sign:.4g}."
    yield seen.expect("column_median_to_be_between", note, **arguments)


def _median_bounds(sizes: Sequence[float], about: ColumnProfile) -> tuple[float | None, float | None]:
    """For positive values in the order of their rows."""
    ranked, segments = sorted(sizes), [sorted(segment) for segment in _segments(sizes)]
    reach, leeway = min(0.5, 0.1 + 1.5 / math.sqrt(len(sizes))), _LEEWAY + 4 / len(sizes)
    low, high = (ranked[round((len(sizes) - 1) * (0.5 + side * reach))] for side in (-1, 1))
    rises, falls = (len(sizes) >= 2 * _SEGMENTS and _climbs(segments[::way]) for way in (1, -1))
    if about.column.is_whole and (rises or falls):
        # A counter, which may go on or start again.
        return None, None
    if about.column.is_whole and about.distinct == 1:
        leeway = _LEEWAY_FOR_CONSTANTS
    elif _comes_in_runs(sizes) or _has_a_trend(sizes, ranked):
        medians = [median(segment) for segment in segments]
        low, high, drift = min(low, *medians), max(high, *medians), max(medians) / min(medians)
        # Later batches will continue the trend, so the bounds are widened.
        leeway *= max(drift, min(drift, 1.5) ** 4)
    # The median of small whole numbers moves by whole steps.
    step = int(about.column.is_whole)
    low, high = min(low / leeway, max(low - step, low / 2)), max(high * leeway, high + step)
    return None if falls else low, None if rises else high


def _has_a_trend(values: Sequence[float], ranked: Sequence[float]) -> bool:
    if ranked[0] == ranked[-1]:
        return False
    ranks = [bisect_left(ranked, value) for value in values]
    return abs(correlation(range(len(values)), ranks)) * math.sqrt(len(values)) > _SIGNIFICANT


def _comes_in_runs(values: Sequence[float]) -> bool:
    """Whether neighbouring rows lie on the same side of the middle more often than they would in random order."""
    middle = median(values)
    splits = ([value > middle for value in values], [value >= middle for value in values])
    sides = min(splits, key=lambda split: abs(2 * sum(split) - len(values)))
    expected = 2 * (above := sum(sides) / len(sides)) * (1 - above)
    changes = sum(a != b for a, b in pairwise(sides))
    return changes < expected * (len(sides) - _SIGNIFICANT * math.sqrt(len(sides)))


def _climbs(segments: Sequence[Sequence[float]]) -> bool:
    """Whether each sorted segment lies mostly above the one before, as a counter's do."""
    steps = all(a[len(a) * 3 // 4] <= b[len(b) // 4] for a, b in pairwise(segments))
    return steps and median(segments[0]) < median(segments[-1])


def _text(seen: _ColumnSample, neighbours: Sequence[_ColumnSample]) -> Iterator[Expectation]:
    """Each of these fails when the values of another column slide into this one."""
    about, tally = seen.about, Counter(seen.values)
    if not tally or about.lengths is None:
        return
    is_steady = about.distinct > 1 and not _MOVES_ON.fullmatch(about.name) and _is_steady(seen.values)
    is_whole = about.lengths.greatest < LONGEST_SHOWN
    is_closed = is_whole and about.distinct <= min(_MOST_CATEGORIES, len(seen.values) / 5)
    if is_closed and is_steady:
        note = "Detects a shifted column. Some new values are allowed."
        yield seen.expect("column_values_to_be_in_set", note, value_set=sorted(tally), mostly=0.6)
        return
    for other in neighbours:
        if other is not seen and other.about.kind is Kind.TEXT:
            yield from _foreign_values(seen, other)
    if about.distinct >= _LEAST_VALUES / 2 and len(seen.values) >= _LEAST_VALUES:
        yield from _traits(seen)


def _is_steady(values: Sequence[str]) -> bool:
    first, second = Counter(values[: len(values) // 2]), Counter(values[len(values) // 2 :])
    kinds = list(first | second)
    changes = sum(a != b for a, b in pairwise(values))
    # Where each value comes in one run, the table is sorted by it and more values are yet to come.
    if changes < 2 * len(kinds):
        return False
    return (
        distance([first[kind] for kind in kinds], [second[kind] for kind in kinds], ordered=False) <= _STEADY
    )


def _foreign_values(seen: _ColumnSample, other: _ColumnSample) -> Iterator[Expectation]:
    own, theirs = set(seen.values), Counter(other.values)
    frequent = [value for value, count in theirs.most_common(_MOST_FOREIGN) if count > 1]
    foreign = [value for value in frequent if len(value) < LONGEST_SHOWN]
    covered = sum(theirs[value] for value in foreign) / max(1, len(other.values))
    # Columns that share values, as origin and destination do, cannot be told apart by them.
    if covered >= _STEADY and own.isdisjoint(frequent):
        note = f"Detects a shifted column. These are values of {other.about.name}."
        mostly = round(1 - covered / 2, 2)
        yield seen.expect("column_values_to_not_be_in_set", note, value_set=sorted(foreign), mostly=mostly)


def _traits(seen: _ColumnSample) -> Iterator[Expectation]:
    assert seen.about.lengths
    shortest, longest = seen.about.lengths
    note = f"Detects a shifted column. Values had {shortest} to {longest} characters."
    lengths = {"min_value": shortest * 2 // 3, "max_value": longest * 3 // 2 + 2}
    yield seen.expect("column_value_lengths_to_be_between", note, **lengths, mostly=0.6)
    for trait, pattern in _TRAITS.items():
        having = sum(map(bool, map(re.compile(pattern).search, seen.values))) / len(seen.values)
        if having >= _NEARLY_ALL:
            note = f"Detects a shifted column. Nearly all values had {trait}."
            yield seen.expect("column_values_to_match_regex", note, regex=pattern, mostly=0.5)
        elif having <= 1 - _NEARLY_ALL and trait != "an @" and longest < LONGEST_SHOWN:
            note = f"Detects a shifted column. Hardly any value had {trait}."
            yield seen.expect("column_values_to_not_match_regex", note, regex=pattern, mostly=0.5)


def _sequence(times: Sequence[_ColumnSample]) -> Iterator[Expectation]:
    """Dates move on from batch to batch, but one that came before another still does."""
    for one, other in pairwise(times):
        for early, late in ((one, other), (other, one)):
            both = [(a, b) for a, b in zip(early.cells, late.cells, strict=True) if None not in (a, b)]
            in_order = len(both) >= max(_LEAST_VALUES, 0.9 * len(one.cells)) and all(a <= b for a, b in both)
            if in_order and sum(a < b for a, b in both) > len(both) / 2:
                columns = {"column_A": late.about.name, "column_B": early.about.name}
                options = {"or_equal": True, "ignore_row_if": "either_value_is_missing", "mostly": 0.6}
                yield _expectation(
                    "column_pair_values_a_to_be_greater_than_b",
                    "Detects a shifted column.",
                    **columns,
                    **options,
                )
