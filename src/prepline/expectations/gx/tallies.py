"""A long text column with few distinct values is counted once, and then checked on those values alone."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.names import distinct_names
from prepline.sql import Sql, name, sql

LONG = 1_000_000
# Which rows come first decides only the way of counting, never a count.
_PROBED_ROWS = 100_000
_ROWS_PER_VALUE = 8


@dataclass(frozen=True)
class Tally:
    values: Relation
    """The column, each value once and nulls too, beside the number of its rows."""
    weight: Sql

    def count(self, *conditions: Sql) -> list[int]:
        """The rows of the table that meet each condition."""
        template = "coalesce(sum(CASE WHEN {condition} THEN {weight} END), 0)"
        return self.values.aggregate([sql(template, condition=c, weight=self.weight) for c in conditions])


@dataclass
class _Tallied:
    is_long: bool
    columns: dict[str, Tally | None] = field(default_factory=dict)


_tallied: WeakKeyDictionary[Relation, _Tallied] = WeakKeyDictionary()


def tally_of(rows: Relation, column: Column) -> Tally | None:
    """None where that would save nothing."""
    if column.kind is not Kind.TEXT or rows.costly:
        return None
    if rows not in _tallied:
        _tallied[rows] = _Tallied(rows.count() >= LONG)
    known = _tallied[rows]
    if known.is_long and column.name not in known.columns:
        known.columns[column.name] = _count(rows, column) if _repeats_itself(rows, column) else None
    return known.columns.get(column.name)


def _repeats_itself(rows: Relation, column: Column) -> bool:
    template = "SELECT count(DISTINCT x) FROM (SELECT {x} AS x FROM {rows} LIMIT {most})"
    return rows.fetch(template, x=column.sql, most=_PROBED_ROWS)[0][0] * _ROWS_PER_VALUE <= _PROBED_ROWS


def _count(rows: Relation, column: Column) -> Tally:
    weight = name(*distinct_names(["rows"], taken=[column.name]))
    counted = rows.query("SELECT {x}, count(*) AS {n} FROM {rows} GROUP BY {x}", x=column.sql, n=weight)
    return Tally(counted.store(), weight)
