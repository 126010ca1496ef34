"""`history`: every version of each row, with the time for which it held."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.expectations import run_gate
from prepline.expectations.locality import judges_rows_alone
from prepline.names import ORDER
from prepline.planner import Plan
from prepline.runner.loads.merging import Merged
from prepline.runner.matching import among
from prepline.spec.table import GATES, Table
from prepline.sql import FALSE, TRUE, Sql, cast, literal, name, names, sql

VALID_FROM, VALID_TO, DELETED = "_valid_from", "_valid_to", "_deleted"


def logged(rows: Relation, valid_from: Sql, deleted: Sql = FALSE) -> Relation:
    return rows.with_columns({VALID_FROM: cast(valid_from, "TIMESTAMPTZ"), DELETED: deleted})


def new_versions(merged: Merged, kept: Relation, log: Relation, time: Sql | None, now: datetime) -> Relation:
    """What a merge adds to the log. Versions hold from their cursor's `time`, or else from the run's start."""
    values = kept.data_columns
    # A row that another file repeats is no new version.
    changed = among(merged.arrived, among(kept, merged.arrived, values), values, absent=True)
    # A row that is outranked at once may be a late version. It is logged if it never was.
    unseen = among(merged.passed_over, stack([log.select(kept.columns), merged.arrived]), values, absent=True)
    first_of_each = unseen.query(
        "SELECT min(_order) AS _order FROM {rows} GROUP BY {values}", values=names(values)
    )
    versions = stack([changed, among(unseen, first_of_each, [ORDER])])
    valid_from = sql("coalesce({time}, {now})", time=cast(time, "TIMESTAMPTZ"), now=now)
    return stack([logged(versions, valid_from), logged(merged.deleted, literal(now), TRUE)])


def with_validity(log: Relation, key: Sequence[str]) -> Relation:
    """Each version holds until the next entry for its key, which may be a deletion."""
    template = """SELECT * FROM (
        SELECT *, lead(_valid_from) OVER (PARTITION BY {key} ORDER BY _valid_from, _order) AS _valid_to FROM {rows}
    ) WHERE NOT _deleted"""
    return log.query(template, key=names(key)).drop([DELETED]).store()


def history_rows(versions: Relation, table: Table, learned: Plan, root: Path) -> Relation:
    """The versions as the table would show them: through its steps and quarantine rules.

    Steps that compare rows make no sense across versions. Those that only remove rows are skipped, and
    any other ends the way.
    """
    rows = versions.drop([VALID_FROM, VALID_TO])
    plan = replace(
        learned, rows=rows, key=table.key, target=table.target, hides_target=table.split is not None
    )
    plan.learned, plan.quarantined, plan.beside, plan.state, plan.written = [], [], {}, {}, set()
    steps = iter(learned.learned)
    for stage in GATES:
        for step in islice(steps, len(table.steps_of(stage))):
            if step.step.row_wise and not step.step.reshapes:
                plan.apply(step)
            elif not step.step.only_removes_rows:
                return _dated(plan.rows, versions)
        if checks := [check for check in table.checks_of(stage) if judges_rows_alone(check, root)]:
            plan.rows = run_gate(plan.rows, checks, root=root).kept
    return _dated(plan.rows, versions)


def _dated(rows: Relation, versions: Relation) -> Relation:
    template = (
        "SELECT {columns}, v._valid_from, v._valid_to FROM {rows} AS r JOIN {versions} AS v USING (_order)"
    )
    columns = [name("r", column) for column in (*rows.published().columns, ORDER)]
    return rows.query(template, columns=columns, versions=versions.sql)
