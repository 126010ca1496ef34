"""Replays a table's steps, and follows rows back to where they were read and on to where they end.

Values are given as JSON holds them, and those of sensitive columns are hidden.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

from prepline.columns import Column, Kind
from prepline.commands.published import Published, released_split, rows_as_read
from prepline.engines import Relation
from prepline.errors import at, counted, listing
from prepline.execution import Dataset, Executor, Mode, StepResult
from prepline.execution.executor import Operation
from prepline.execution.stages import Gate, stages_of
from prepline.names import FILE, ORDER, OWN, PARTITION, REASON, ROW, SOURCE, TRACKING
from prepline.plain import plain
from prepline.privacy import HIDDEN, is_hidden_in_quarantine, sensitive_columns
from prepline.spec.table import GATES
from prepline.sql import aliased, cast, name, same, sql
from prepline.steps.base import Step, TableStep
from prepline.warehouse.release import Address

MOST_ROWS = 20
Cells = dict[str, Any]
# A row's `_order` at each checkpoint that it reached, by the checkpoint's number.
Path = dict[int, int]


@dataclass(frozen=True)
class Checkpoint:
    """The rows after a step, a gate or the split. A row is identified by its `_order`."""

    stage: str
    title: str
    rows: Relation
    key: list[str]
    step: Step | None = None
    before: Relation | None = None
    quarantined: Relation | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    merged: bool = False
    groups: Relation | None = None
    """Where rows were merged: for each row before, the values that it has in common with its group."""
    renumbered: Relation | None = None
    """Where rows were renumbered: each row's `_order`, with its parent's as `_row`."""

    def successors(self, order: int) -> Relation:
        """What became of a row of the checkpoint before, unless it was merged into another."""
        if self.renumbered is not None:
            return self.renumbered.where(sql("_row = {order}", order=order))
        return only(self.rows, order)

    def parent(self, order: int) -> int | None:
        """None for a row that the step made from nothing."""
        if self.renumbered is not None:
            return next(
                (row for (row,) in only(self.renumbered, order).fetch("SELECT _row FROM {rows}")), None
            )
        return order if self.before and only(self.before, order).count() else None

    def absorbed_by(self, order: int) -> Relation | None:
        """The rows of the checkpoint before that were merged into this one."""
        group = self._group_of(order)
        return group and group.query(_NOT_AMONG, others=self.rows.sql)

    def absorber_of(self, order: int) -> int | None:
        group = self._group_of(order)
        staying = orders(group.query(_AMONG, others=self.rows.sql), 1) if group else []
        return staying[0] if staying else None

    def _group_of(self, order: int) -> Relation | None:
        if self.groups is None:
            return None
        alike = same("a", "b", [column for column in self.groups.types if column != ORDER])
        template = "SELECT a._order FROM {rows} AS a JOIN {one} AS b ON {alike}"
        return self.groups.query(template, one=only(self.groups, order).sql, alike=alike)


_AMONG = "SELECT * FROM {rows} WHERE _order IN (SELECT _order FROM {others})"
_NOT_AMONG = "SELECT * FROM {rows} WHERE _order NOT IN (SELECT _order FROM {others})"


def only(rows: Relation, order: int) -> Relation:
    return rows.where(sql("_order = {order}", order=order))


def orders(rows: Relation, most: int) -> list[int]:
    found = rows.fetch("SELECT _order FROM {rows} ORDER BY 1 LIMIT {most}", most=most)
    return [order for (order,) in found]


def replay(published: Published, table: str) -> list[Checkpoint]:
    """All rows take part, as a step may compare them. Steps apply what the release has learned."""
    executor = published.executor(table, Mode("refresh", counting=False, materializing=True))
    with at(f"table {table}"):
        data = published.dataset(table, rows_as_read(published, table))
        checkpoints = [Checkpoint("extract", "read", data.rows, data.key_columns)]
        stages = stages_of(
            published.spec.tables[table], published.steps(table), _operations(published, table)
        )
        for result in executor.run_stages(data, stages):
            checkpoints.append(_checkpoint(executor, data, result))
            data = result.data
    return checkpoints


def _operations(published: Published, table: str) -> dict[str, Operation]:
    declared = published.spec.tables[table]
    # Checks are slow to start, and matter here only if rows were quarantined.
    left = published.release.find(Address("quarantine", table))
    any_left = bool(left and left.fetch("SELECT 1 FROM {rows} WHERE _order IS NOT NULL LIMIT 1"))
    operations: dict[str, Operation] = {
        stage: Gate(declared, stage, published.catalog(table))
        for stage in GATES
        if any_left and declared.checks_of(stage)
    }
    return operations | ({"split": partial(released_split, published, table)} if declared.split else {})


def _checkpoint(executor: Executor, before: Dataset, result: StepResult) -> Checkpoint:
    learned, report = result.learned, result.report
    checkpoint = Checkpoint(
        stage=result.stage,
        title=report.step,
        rows=result.data.rows,
        key=result.data.key_columns,
        step=learned.step if learned else None,
        before=before.rows,
        quarantined=result.quarantined,
        renames={
            old: result.renames[old] for old in before.rows.types if result.renames.get(old, old) != old
        },
        merged=report.merged > 0,
    )
    if learned is None or not isinstance(step := learned.step, TableStep):
        return checkpoint
    scope = executor.scope(before, step)
    if checkpoint.merged and (shared := step.merges_by(before.rows, scope)) is not None:
        values = aliased({ORDER: name(ORDER)} | {f"value_{place}": x for place, x in enumerate(shared)})
        return replace(checkpoint, groups=before.rows.query("SELECT {values} FROM {rows}", values=values))
    if not checkpoint.merged and (report.added or step.reshapes):
        # Steps pass `_row` on, so in a second run it can carry each parent's number.
        traced = before.rows.with_columns({ROW: name(ORDER)})
        again = step.run(traced, replace(scope, warn=lambda message: None), learned.values)
        return replace(
            checkpoint, renumbered=again.rows.select([ORDER, ROW]).where(sql("_row IS NOT NULL")).store()
        )
    return checkpoint


@dataclass(frozen=True)
class Origin:
    source: str | None = None
    file: str | None = None
    row: int | None = None

    def __str__(self) -> str:
        parts = (self.source, self.file, None if self.row is None else f"row {self.row}")
        return ", ".join(filter(None, parts)) or "a row that a step made"


@dataclass(frozen=True)
class CellChange:
    column: str
    action: str
    """`changed`, `added`, `dropped`, or `renamed`, for which `before` and `after` are the names."""
    before: Any = None
    after: Any = None


@dataclass
class Event:
    stage: str
    step: str
    changes: list[CellChange] = field(default_factory=list)
    note: str | None = None


@dataclass
class RowTrace:
    """One row, from where it was read to where it ended."""

    origin: Origin
    read: dict[str, Any]
    events: list[Event] = field(default_factory=list)
    fate: str = "kept"
    """`kept`, `quarantined`, `filtered`, `merged` or `replaced`."""
    reason: str | None = None
    published: dict[str, Any] | None = None


@dataclass
class Explanation:
    """The result of `explain`."""

    table: str
    key: dict[str, Any]
    rows: list[RowTrace] = field(default_factory=list)
    """Each row that had the key, and those that were merged with it."""
    upstream: list["Explanation"] = field(default_factory=list)
    """The same rows in the tables that this one is built from."""
    notes: list[str] = field(default_factory=list)


def cells(rows: Relation, most: int = 1) -> list[Cells]:
    columns = [Column(*item) for item in rows.types.items()]
    values = [c.value if c.kind in (Kind.NUMBER, Kind.BOOLEAN) else cast(c.sql, "VARCHAR") for c in columns]
    found = rows.fetch("SELECT {values} FROM {rows} ORDER BY ALL LIMIT {most}", values=values, most=most)
    return [dict(zip(rows.types, row, strict=True)) for row in found]


def origin_of(row: Cells) -> Origin:
    return Origin(row.get(SOURCE), row.get(FILE), row.get(ROW))


def masked(column: str, value: Any) -> Any:
    is_short = isinstance(value, Decimal) and Decimal(repr(float(value))) == value
    return HIDDEN if is_hidden_in_quarantine(column) else plain(float(value) if is_short else value)


def shown(row: Cells, *, own: bool = True) -> Cells:
    unseen = {*(TRACKING if own else OWN), PARTITION}
    return {column: masked(column, value) for column, value in row.items() if column not in unseen}


class RowTracer:
    def __init__(self, checkpoints: Sequence[Checkpoint]) -> None:
        self.checkpoints = checkpoints
        self.left_out = False

    def paths(self, seeds: Iterable[tuple[int, int]]) -> list[Path]:
        """A seed is a checkpoint's number and a row of it. Rows that were merged with a seed come last."""
        found: list[Path] = []
        waiting = list(seeds)
        while waiting:
            place, order = waiting.pop(0)
            if any(path.get(place) == order for path in found):
                continue
            if len(found) == MOST_ROWS:
                self.left_out = True
                break
            found.append(path := self._through(place, order))
            waiting += self._merged_with(path)
        return found

    def row(self, place: int, order: int) -> Cells:
        return cells(only(self.checkpoints[place].rows, order))[0]

    def trace(self, path: Path) -> RowTrace:
        first, last = min(path), max(path)
        row = self.row(first, path[first])
        trace = RowTrace(origin_of(row), shown(row, own=False))
        for place in range(first + 1, last + 1):
            checkpoint, before, row = self.checkpoints[place], row, self.row(place, path[place])
            event = Event(checkpoint.stage, checkpoint.title, _changes(checkpoint, before, row))
            event.note = self._note(checkpoint, path[place - 1], path[place])
            trace.events += [event] if checkpoint.step or event.changes else []
        if last + 1 == len(self.checkpoints):
            trace.published = shown(row)
        else:
            self._end(trace, last + 1, path[last])
        return trace

    def _through(self, place: int, order: int) -> Path:
        path = {place: order}
        while (first := min(path)) and (parent := self.checkpoints[first].parent(path[first])) is not None:
            path[first - 1] = parent
        for later in range(place + 1, len(self.checkpoints)):
            if not (successors := orders(self.checkpoints[later].successors(path[later - 1]), 1)):
                break
            path[later] = successors[0]
        return path

    def _merged_with(self, path: Path) -> Iterator[tuple[int, int]]:
        last = max(path)
        if last + 1 < len(self.checkpoints):
            absorber = self.checkpoints[last + 1].absorber_of(path[last])
            yield from [] if absorber is None else [(last + 1, absorber)]
        for place, order in path.items():
            if absorbed := self.checkpoints[place].absorbed_by(order):
                yield from ((place - 1, other) for other in orders(absorbed, MOST_ROWS))

    def _note(self, checkpoint: Checkpoint, before: int, after: int) -> str | None:
        if (absorbed := checkpoint.absorbed_by(after)) and (count := absorbed.count()):
            return f"{counted(count, 'other row')} merged into this one"
        if checkpoint.renumbered and (count := checkpoint.successors(before).count()) > 1:
            return f"the row became {count:,} rows, and this is one of them"
        return f"with {listing(inputs)}" if checkpoint.step and (inputs := checkpoint.step.inputs()) else None

    def _end(self, trace: RowTrace, place: int, order: int) -> None:
        checkpoint = self.checkpoints[place]
        if checkpoint.quarantined and (left := cells(only(checkpoint.quarantined, order).select([REASON]))):
            trace.fate, trace.reason = "quarantined", left[0][REASON]
        elif checkpoint.merged:
            absorber = checkpoint.absorber_of(order)
            into = "another row" if absorber is None else origin_of(self.row(place - 1, absorber))
            trace.fate, trace.reason = "merged", f"into {into}"
        else:
            rule = checkpoint.step.settings().get("where") if checkpoint.step else None
            trace.fate, trace.reason = "filtered", f"by {checkpoint.title}"
            trace.reason += f": {rule}" if rule and not sensitive_columns() else ""
        trace.events.append(Event(checkpoint.stage, checkpoint.title, note=f"{trace.fate} here"))


def _changes(checkpoint: Checkpoint, before: Cells, after: Cells) -> list[CellChange]:
    renamed = [CellChange(old, "renamed", old, new) for old, new in checkpoint.renames.items()]
    before = {checkpoint.renames.get(column, column): value for column, value in before.items()}
    old, new = shown(before), shown(after)
    return [
        *renamed,
        *(CellChange(c, "changed", old[c], new[c]) for c in new if c in old and before[c] != after[c]),
        *(CellChange(c, "added", after=new[c]) for c in new if c not in old),
        *(CellChange(c, "dropped", before=old[c]) for c in old if c not in new),
    ]
