"""A table's rows after each of its steps, and which row became which."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from prepline.commands.published import Published
from prepline.commands.replay import mark_sides, rows_as_read
from prepline.engines import Relation
from prepline.errors import at
from prepline.execution import LearnedStep, Plan
from prepline.execution.stages import Stages
from prepline.names import ENTITY, ORDER, ROW, find
from prepline.report import StageReport, TableReport
from prepline.spec.table import GATES
from prepline.sql import Sql, aliased, name, same, sql
from prepline.steps.base import Step, TableStep
from prepline.steps.general.reshaping import Aggregate
from prepline.steps.integration.dedupe import Dedupe
from prepline.steps.integration.fuse import Fuse
from prepline.steps.scope import Scope
from prepline.warehouse.release import Address


@dataclass
class Moment:
    """The rows once something was done. Rows are named by their `_order`, and nothing runs until asked."""

    stage: str
    title: str
    rows: Relation
    key: list[str]
    step: Step | None = None
    before: Relation | None = None
    quarantined: list[Relation] = field(default_factory=list)
    merged: bool = False
    groups: Relation | None = None
    """Where rows were merged: for each row before, the values that it has in common with its group."""
    offspring: Relation | None = None
    """Where rows were numbered anew: each row's `_order`, with its parent's as `_row`."""

    def successors(self, order: int) -> Relation:
        """What became of a row of the moment before, unless it was merged into another."""
        if self.offspring is not None:
            return self.offspring.where(sql("_row = {order}", order=order))
        return only(self.rows, order)

    def parent(self, order: int) -> int | None:
        """None for a row that the step made from nothing."""
        if self.offspring is not None:
            return next(
                (row for (row,) in only(self.offspring, order).fetch("SELECT _row FROM {rows}")), None
            )
        return order if self.before and only(self.before, order).count() else None

    def absorbed_by(self, order: int) -> Relation | None:
        """The rows of the moment before that were merged into this one."""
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


def replay(published: Published, table: str) -> list[Moment]:
    """All rows take part, as a step may compare them. Steps apply what the release has learned."""
    with at(f"table {table}"):
        plan = published.plan(table, rows_as_read(published, table), counting=False)
        return [Moment("extract", "read", plan.rows, _key(plan)), *_moments(published, table, plan)]


def _moments(published: Published, table: str, plan: Plan) -> Iterator[Moment]:
    declared, learned = published.spec.tables[table], iter(published.steps(table))
    stages = Stages(declared, plan, TableReport(), published.spec.folder)
    # Checks are slow to start, and matter here only if rows have left.
    left = published.release.find(Address("quarantine", table))
    sifted = bool(left and left.fetch("SELECT 1 FROM {rows} WHERE _order IS NOT NULL LIMIT 1"))
    for stage in GATES:
        for _ in declared.steps_of(stage):
            yield _after_step(stage, plan, next(learned))
        if sifted and declared.checks_of(stage):
            before, known = plan.rows, len(plan.quarantined)
            stages.gate(StageReport(name=stage))
            yield Moment(stage, "gate", plan.rows, _key(plan), None, before, plan.quarantined[known:])
        if stage == "integrate" and declared.split:
            before, plan.key = plan.rows, _key(plan)
            mark_sides(published, table, plan)
            yield Moment("split", "split", plan.rows, _key(plan), None, before)


def _after_step(stage: str, plan: Plan, learned: LearnedStep) -> Moment:
    step, before, known = learned.step, plan.rows, len(plan.quarantined)
    scope = plan.scope(step)
    [report] = plan.refresh([learned])
    plan.settle()
    moment = Moment(stage, step.step_name(), plan.rows, _key(plan), step, before, plan.quarantined[known:])
    moment.merged = report.merged > 0
    if moment.merged and (shared := _shared_by_merged(step, scope, before)) is not None:
        values = aliased({ORDER: name(ORDER)} | {f"value_{place}": x for place, x in enumerate(shared)})
        moment.groups = before.query("SELECT {values} FROM {rows}", values=values)
    elif isinstance(step, TableStep) and not moment.merged and (report.added or step.reshapes):
        # Steps pass `_row` on, so in a second run it can carry each parent's number.
        traced = before.with_columns({ROW: name(ORDER)})
        again = step.run(traced, replace(scope, warn=lambda message: None), plan.learned[-1].values)
        moment.offspring = again.rows.select([ORDER, ROW]).where(sql("_row IS NOT NULL")).store()
    return moment


def _shared_by_merged(step: Step, scope: Scope, rows: Relation) -> list[Sql] | None:
    if isinstance(step, Aggregate):
        return list(step.groups(scope).values())
    if isinstance(step, Dedupe | Fuse):
        by = step.by or (rows.data_columns if isinstance(step, Dedupe) else [ENTITY])
        return [column.value for column in scope.pick(by)]
    return None


def _key(plan: Plan) -> list[str]:
    return [find(column, plan.rows.types) or column for column in plan.key]
