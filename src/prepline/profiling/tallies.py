"""Each value of several columns with its count, and the values that seem to stand for a missing one."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from prepline.columns import Column
from prepline.engines import Relation
from prepline.profiling.findings import ColumnProfile, Frequency
from prepline.sources.cells import ERROR_CELLS, MARKERS
from prepline.sql import Sql, joined, sql

TOP_VALUES = 12
_COLUMNS_AT_ONCE = 40
_CELLS_AT_ONCE = 20_000_000

_MORE_WORDS = (
    "",
    "--",
    "---",
    ".",
    "??",
    "???",
    "n.a.",
    "nil",
    "\\n",
    "unknown",
    "missing",
    "empty",
    "(blank)",
)
MARKER_WORDS = sorted({word.lower() for word in (*MARKERS, *ERROR_CELLS, *_MORE_WORDS)})
_DAYS = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "2099-12-31", "9999-12-31")
_NINES = re.compile(r"-9+(\.9+)?|99+(\.9+)?")
_ROUND = re.compile(r"-?[1-9]0+")
_LEAST_VALUES = 4
_LEAST_VALUES_BESIDE_ZERO = 20


def batches(columns: Sequence[ColumnProfile], rows: int) -> Iterator[Sequence[ColumnProfile]]:
    size = max(1, min(_COLUMNS_AT_ONCE, _CELLS_AT_ONCE // max(rows, 1)))
    return (columns[start : start + size] for start in range(0, len(columns), size))


def tally(rows: Relation, columns: Sequence[ColumnProfile], about: Callable[[Column], Sql]) -> Relation:
    """A row for each value: its column's `place`, its count `n`, and what `about` selects from the value `v`."""
    template = """SELECT {place} AS place, n, {about}
        FROM (SELECT {x} AS v, count(*) AS n FROM {rows} GROUP BY 1) WHERE v IS NOT NULL"""
    parts = (
        sql(template, place=place, about=about(Column("v", one.type)), x=one.column.value, rows=rows.sql)
        for place, one in enumerate(columns)
    )
    return rows.engine.table(rows.engine.store(joined(" UNION ALL ", parts)))


def by_place(found: Sequence[tuple[Any, ...]]) -> Mapping[int, list[tuple[Any, ...]]]:
    """Rows that start with a column's place, without it."""
    grouped = defaultdict(list)
    for place, *rest in found:
        grouped[place].append(tuple(rest))
    return grouped


def is_placeholder_time(end: Frequency) -> bool:
    return end.value.startswith(_DAYS) or (end.value.startswith("1970-01-01") and end.count > 1)


def suspicious_end(column: ColumnProfile, inward: Sequence[Frequency]) -> bool:
    """Whether `inward[0]` looks like a sentinel such as -999. `inward` has the two values at each end, in order."""
    if column.distinct < _LEAST_VALUES or len(inward) < _LEAST_VALUES:
        return False
    end, beside, across = inward[0], inward[1], inward[-2]
    gap, span = abs(end.value - beside.value), abs(beside.value - across.value)
    text, repeats = f"{end.value:.15g}", end.count > 1
    if _NINES.fullmatch(text) and gap > span / 2 and (repeats or gap > 3 * span):
        return True
    if end.value == 0:
        is_rare = end.count < column.present / 2
        return repeats and is_rare and column.distinct >= _LEAST_VALUES_BESIDE_ZERO and gap > span / 4
    if end.value < 0 <= beside.value and (text == "-1" or _NINES.fullmatch(text) or _ROUND.fullmatch(text)):
        # On a scale that happens to start at -1, that value is no more frequent than the next.
        return repeats and (end.count > 2 * beside.count or gap > 3 * span / (column.distinct - 3))
    return end.count > 2 and bool(_ROUND.fullmatch(text)) and gap > 2 * span and column.distinct > 10
