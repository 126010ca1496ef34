"""A table's rows after each of its steps, and which row became which."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from prepline.commands.published import Published
from prepline.commands.tables import released_split, rows_as_read
from prepline.engines import Relation
from prepline.errors import at
from prepline.execution import Dataset, Executor, Mode, StepResult
from prepline.execution.executor import Operation
from prepline.execution.stages import Gate, stages_of
from prepline.names import ORDER, ROW
from prepline.spec.table import GATES
from prepline.sql import aliased, name, same, sql
from prepline.steps.base import Step, TableStep
from prepline.warehouse.release import Address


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
    """Where rows were numbered anew: each row's `_order`, with its parent's as `_row`."""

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
