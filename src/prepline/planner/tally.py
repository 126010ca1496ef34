"""Counting what row steps did to cells. The counts of consecutive steps share one scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.report import StepReport
from prepline.sql import Sql, aliased, count_where, name, names, sql

CHANGED = "changed"
LEFT_MISSING = "left_missing"
# Beyond this many columns, planning the one query costs more than another scan.
_WIDEST = 300


@dataclass(frozen=True)
class Projection:
    before: Relation
    layout: Mapping[str, Sql]
    after: Relation


@dataclass
class Tally:
    """Repeats the steps' projections in a query of its own, which carries each step's evidence along."""

    _rows: Relation | None = None
    _query: Sql | None = None
    _carried: list[str] = field(default_factory=list)
    _waiting: list[tuple[StepReport, str, str, Sql]] = field(default_factory=list)

    def add(
        self,
        report: StepReport,
        step: Projection,
        conditions: Mapping[tuple[str, str], Sql],
        rewritten: Sequence[str] = (),
        filled: Sequence[str] = (),
    ) -> None:
        """Count the `conditions` before the step, the cells that differ in `rewritten`, and gaps in `filled`."""
        if step.before is not self._rows:
            self.settle()
        evidence: dict[str, Sql] = {}
        taken = {column.lower() for column in (*step.before.types, *step.layout, *self._carried)}
        free = (column for number in count() if (column := f"_tally_{number}") not in taken)

        def carried(value: Sql) -> str:
            evidence[column := next(free)] = value
            return column

        self._waiting += [(report, *entry, name(carried(test))) for entry, test in conditions.items()]
        old = {column: carried(Column(column, step.before.types[column]).value) for column in rewritten}
        self._extend({**step.layout, **evidence}, step.before, list(evidence))
        evidence = {}
        for column, was in old.items():
            differs = _differs(
                Column(was, step.before.types[column]), Column(column, step.after.types[column])
            )
            self._waiting.append((report, column, CHANGED, name(carried(differs))))
        for column in filled:
            gap = sql("{x} IS NULL", x=name(column))
            self._waiting.append((report, column, LEFT_MISSING, name(carried(gap))))
        self._extend(
            {**{column: name(column) for column in step.layout}, **evidence}, step.before, list(evidence)
        )
        self._rows = step.after
        if len(step.layout) + len(self._carried) > _WIDEST:
            self.settle()

    def settle(self) -> None:
        """Fill the reports in."""
        waiting, query, rows = self._waiting, self._query, self._rows
        self._rows, self._query, self._carried, self._waiting = None, None, [], []
        if waiting and query and rows:
            totals = Relation(rows.engine, query, {}).aggregate([count_where(test) for *_, test in waiting])
            for (report, column, label, _), total in zip(waiting, totals, strict=True):
                report.counts.setdefault(column, {})[label] = total

    def _extend(self, columns: Mapping[str, Sql], start: Relation, new: Sequence[str]) -> None:
        items = [*aliased(columns), *names(self._carried)]
        self._query = sql("(SELECT {items} FROM {rows})", items=items, rows=self._query or start.sql)
        self._carried += new


def _differs(old: Column, new: Column) -> Sql:
    if new.type == old.type or (new.kind is old.kind and old.kind is not Kind.OTHER):
        return sql("{new} IS DISTINCT FROM {old}", new=new.sql, old=old.sql)
    return sql("CAST({new} AS VARCHAR) IS DISTINCT FROM CAST({old} AS VARCHAR)", new=new.sql, old=old.sql)
