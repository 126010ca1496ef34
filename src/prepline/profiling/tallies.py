"""Each value of several columns with its count. All else about a column is taken from these, not from rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from prepline.columns import Column
from prepline.engines import Relation
from prepline.profiling.findings import ColumnProfile
from prepline.sql import Sql, joined, sql

TOP_VALUES = 12
_COLUMNS_AT_ONCE = 40
_CELLS_AT_ONCE = 20_000_000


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
