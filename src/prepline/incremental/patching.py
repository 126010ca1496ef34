"""The fast path: only the rows that differ are transformed, and the last release's table is patched."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution import Execution
from prepline.execution.batch import Batch, Difference
from prepline.execution.matching import among, without
from prepline.expectations.gate import NO_VALUE
from prepline.incremental.joined import JoinedChanges
from prepline.incremental.replay import Replay, through_last
from prepline.names import ORDER, find
from prepline.report import CheckReport
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.table import Table
from prepline.sql import FALSE
from prepline.state.context import Context, state_address
from prepline.state.tables import TableState
from prepline.user_sql import keeps_order, looks_across_rows
from prepline.warehouse.release import Address


def may_be_patched(context: Context, name: str, as_read: Relation) -> bool:
    """Whether, going by the pipeline file, each published row depends only on the rows of one key."""
    table = context.spec.tables[name]
    rule = table.split and table.split.test_where
    return (
        (table.load != "replace" or _follows_its_parent(context, name))
        and all(find(column, as_read.types) for column in table.key)
        and all(step.stays_within(table.key) for step in table.steps())
        and not (rule and looks_across_rows(rule))
    )


def _follows_its_parent(context: Context, name: str) -> bool:
    """For `load: replace`: whether it reads one table that may be patched, and takes nothing from all its rows."""
    spec, table = context.spec, context.spec.tables[name]
    [parent, *others] = table.origins
    return (
        table.sql is None
        and not others
        and spec.maker(parent, name) == parent
        and context.tables[parent].patchable
        and not (table.split or any(step.learns for step in table.steps()) or is_read_in_order(spec, name))
    )


def rows_are_traceable(table: Table, execution: Execution, as_read: Relation) -> bool:
    """Whether the stages left the key unchanged, compared no rows, and made no other table or state."""
    key = {as_read.column(column).name for column in table.key}
    return not (execution.beside or execution.state or key & execution.written or execution.compares_rows)


@dataclass(frozen=True)
class Patch:
    """What a run transforms in place of all rows."""

    difference: Difference
    """In the rows as read. A row that is transformed again is both removed and added."""
    joined: JoinedChanges


def plan(name: str, batch: Batch, joined: JoinedChanges | None, replay: Replay) -> Patch | None:
    """None if the table must be rebuilt."""
    difference = batch.difference if batch.changed else Difference(batch.rows.where(FALSE))
    if difference is None or joined is None:
        return None
    if joined.keys:
        if (affected := joined.affected(batch.rows, replay)) is None:
            return None
        if (affected := without(affected, difference.added).store()).count():
            if is_read_in_order(replay.catalog.spec, name):
                return None
            difference = _with_repeated(difference, among(batch.rows, affected, [ORDER]).store())
    difference = _by_whole_keys(replay.table, batch.rows, difference)
    return Patch(difference, joined) if difference else None


def is_read_in_order(spec: PipelineSpec, name: str) -> bool:
    """Whether a query passes on the order of the table's rows. A patch puts its rows last."""
    return any(name in node.queried() and keeps_order(node.query) for node in spec.dag.tables.values())


def _by_whole_keys(table: Table, rows: Relation, difference: Difference) -> Difference | None:
    """Unless the load merges, rows that share a key with those that came or went are transformed again too."""
    if table.merges:
        return difference
    if not table.key:
        # Published rows can only be found by their key.
        return None if difference.removed else difference
    key = [rows.column(column).name for column in table.key]
    changed = stack([difference.added, *filter(None, [difference.removed])])
    again = without(among(rows, changed, key), difference.added).store()
    return _with_repeated(difference, again) if again.count() else difference


def _with_repeated(difference: Difference, again: Relation) -> Difference:
    removed = stack([again, *filter(None, [difference.removed])])
    return Difference(stack([again, difference.added]).store(), removed.store())


def without_empty_warnings(checks: Sequence[CheckReport], rows: Relation) -> list[CheckReport]:
    """A load that only removes rows gives its checks no rows, which is no cause for a warning."""
    return [
        check.model_copy(update={"verdict": "pass", "observed": "no row is new"})
        if check.verdict == "warn" and check.observed == NO_VALUE and not rows.count()
        else check
        for check in checks
    ]


def ledger_of_the_rest(earlier: TableState, patch: Patch, vanished: int, replay: Replay) -> dict[str, int]:
    """The ledger's counts for the unchanged rows. Of the removed rows, `vanished` had been merged or filtered."""
    merged = _duplicates_among(patch.difference.removed, patch.joined.undone(replay))
    return {"merged": earlier.duplicates - merged, "filtered": earlier.ledger["filtered"] - vanished + merged}


def _duplicates_among(removed: Relation | None, replay: Replay) -> int:
    actions = through_last(replay.actions(), lambda step: not step.row_wise)
    if removed is None or replay.table.merges or not actions:
        return 0
    return sum(result.report.merged for result in replay.executor.run(replay.dataset(removed), actions))


@dataclass
class CheckColumnCache:
    """For checks that must see all rows: the columns that they read, kept as they were at their gate."""

    context: Context
    table: str
    difference: Difference | None
    rows: dict[Address, Relation] = field(default_factory=dict)
    is_stale: bool = False
    """True if the last release lacks columns that were asked for. The table must then be rebuilt."""

    def all_rows(self, gate: str, rows: Relation, columns: Sequence[str]) -> Relation:
        """These rows, with those of earlier loads that stay."""
        address, draft = state_address(self.table, f"gate {gate}"), self.context.draft
        rows = rows.select(dict.fromkeys([*columns, ORDER]))
        if self.difference is None:
            self.rows[address] = draft.write(f"table:{self.table}", address, rows)
            return self.rows[address]
        earlier, removed = draft.earlier(address), self.difference.removed
        if earlier is None or earlier.types != rows.types:
            self.is_stale = True
            return rows
        self.rows[address] = rows.store()
        return stack([without(earlier, removed) if removed else earlier, self.rows[address]])

    def patch(self) -> None:
        if self.difference:
            for address, rows in self.rows.items():
                self.context.draft.patch(address, rows, self.difference.removed, [ORDER])
