"""Counting what row steps did to cells. The counts of consecutive steps share one scan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.sql import Sql, count_where, name, sql

CHANGED = "changed"
LEFT_MISSING = "left_missing"
Counts = dict[str, dict[str, int]]
"""Numbers of cells, by column and label."""
# Each later step's projection repeats all the evidence, so there is a point at which to count.
_MOST_WAITING = 5000


@dataclass(frozen=True)
class Projection:
    before: Relation
    layout: Mapping[str, Sql]
    after: Relation


@dataclass
class Tally:
    """Repeats the steps' projections in a query of its own, which carries each step's evidence along."""

    _follows: Relation | None = None
    _rows: Relation | None = None
    _waiting: dict[str, tuple[Counts, str, str]] = field(default_factory=dict)
    """What each column of evidence counts for."""

    def add(
        self,
        counts: Counts,
        step: Projection,
        conditions: Mapping[tuple[str, str], Sql],
        rewritten: Sequence[str] = (),
        filled: Sequence[str] = (),
    ) -> None:
        """Count the `conditions` before the step, the cells that differ in `rewritten`, and nulls in `filled`."""
        if step.before is not self._follows:
            self.count()
        taken = {column.lower() for column in (*step.before.types, *step.layout, *self._waiting)}
        free = (column for number in count() if (column := f"_tally_{number}") not in taken)
        old = {column: Column(next(free), step.before.types[column]) for column in rewritten}
        kept = {was.name: Column(column, was.type).value for column, was in old.items()}
        self._project(self._rows or step.before, {**step.layout, **kept}, counts, conditions, free)
        after = {(c, CHANGED): _differs(was, Column(c, step.after.types[c])) for c, was in old.items()}
        after |= {(column, LEFT_MISSING): sql("{x} IS NULL", x=name(column)) for column in filled}
        assert self._rows
        self._project(self._rows, {column: name(column) for column in step.layout}, counts, after, free)
        self._follows = step.after
        if len(self._waiting) > _MOST_WAITING:
            self.count()

    def waits_for(self, counts: Counts) -> bool:
        return any(waiting is counts for waiting, _, _ in self._waiting.values())

    def count(self) -> None:
        """Runs the scan, and fills in the counts."""
        waiting, rows = self._waiting, self._rows
        self._follows, self._rows, self._waiting = None, None, {}
        if rows is not None:
            # One column's evidence stands together, so that a wide table's scans each derive few columns.
            order = sorted(waiting, key=lambda evidence: waiting[evidence][1])
            for evidence, total in zip(
                order, rows.aggregate([count_where(name(e)) for e in order]), strict=True
            ):
                counts, column, label = waiting[evidence]
                counts[column][label] = total

    def _project(
        self,
        rows: Relation,
        columns: Mapping[str, Sql],
        counts: Counts,
        conditions: Mapping[tuple[str, str], Sql],
        free: Iterator[str],
    ) -> None:
        layout = {**columns, **{evidence: name(evidence) for evidence in self._waiting}}
        for (column, label), condition in conditions.items():
            layout[evidence := next(free)] = condition
            self._waiting[evidence] = (counts, column, label)
            counts.setdefault(column, {})[label] = 0
        # Nothing asks these rows for their types.
        self._rows = rows.project(layout, dict.fromkeys(layout, ""))


def _differs(old: Column, new: Column) -> Sql:
    if new.type == old.type or (new.kind is old.kind and old.kind is not Kind.OTHER):
        return sql("{new} IS DISTINCT FROM {old}", new=new.sql, old=old.sql)
    return sql("CAST({new} AS VARCHAR) IS DISTINCT FROM CAST({old} AS VARCHAR)", new=new.sql, old=old.sql)
