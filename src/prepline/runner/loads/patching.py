"""The fast path: only the rows that differ are stepped, and the last release's table is patched."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution import Plan
from prepline.execution.batch import Batch, Difference
from prepline.execution.matching import among, without
from prepline.execution.stages import Stages
from prepline.expectations.gate import NO_VALUE
from prepline.names import ORDER, find, normalise
from prepline.report import CheckReport
from prepline.runner.loads.replay import Replay
from prepline.spec.table import Table
from prepline.state.context import Context, state_address
from prepline.state.tables import TableState
from prepline.steps.base import Step
from prepline.steps.integration.dedupe import Dedupe
from prepline.user_sql import looks_across_rows
from prepline.warehouse.release import Address


class NeedsAllRows(Exception):
    """The difference alone turns out not to give the table, which is then built anew."""


def may_be_patched(table: Table, as_read: Relation) -> bool:
    """Whether each published row follows from the kept rows of one key, as far as the file tells."""
    rule = table.split and table.split.test_where
    return (
        table.load != "replace"
        and all(find(column, as_read.types) for column in table.key)
        and all(_stays_within_a_key(step, table.key) for step in table.steps())
        and not (rule and looks_across_rows(rule))
    )


def left_rows_traceable(stages: Stages, as_read: Relation) -> bool:
    """Whether the stages made nothing but rows, each on its own, with the key that they were read with."""
    plan, key = stages.plan, {as_read.column(column).name for column in stages.table.key}
    return not (plan.beside or plan.state or key & plan.written or stages.sifted_across_rows)


def _stays_within_a_key(step: Step, key: Sequence[str]) -> bool:
    if isinstance(step, Dedupe) and key:
        return step.by is None or set(map(normalise, key)) <= set(map(normalise, step.by))
    return step.row_wise and not step.reshapes


def difference_to_step(table: Table, intake: Batch) -> Difference | None:
    """Under `append`, kept rows that share a key with those that came or went are stepped again too."""
    difference = intake.difference
    if difference is None or table.merges:
        return difference
    if not table.key:
        # Published rows can only be found by their key.
        return None if difference.removed else difference
    key = [intake.rows.column(column).name for column in table.key]
    changed = stack([difference.added, *filter(None, [difference.removed])])
    again = without(among(intake.rows, changed, key), difference.added).store()
    if not again.count():
        return difference
    removed = stack([again, *filter(None, [difference.removed])])
    return Difference(stack([again, difference.added]).store(), removed.store())


def review_verdicts(checks: Sequence[CheckReport], plan: Plan) -> None:
    """A load that only removes rows leaves its checks none to see, which is no cause for a warning."""
    if any(check.verdict == "error" for check in checks):
        raise NeedsAllRows
    for check in checks:
        if check.verdict == "warn" and check.observed == NO_VALUE and not plan.rows.count():
            check.verdict, check.observed = "pass", "no row is new"


def ledger_of_the_rest(
    earlier: TableState, difference: Difference, vanished: int, replay: Replay
) -> dict[str, int]:
    """What steps had done to the rows that stay. Of those that left, `vanished` were merged or filtered."""
    merged = _duplicates_among(difference.removed, replay)
    return {"merged": earlier.duplicates - merged, "filtered": earlier.ledger["filtered"] - vanished + merged}


def _duplicates_among(removed: Relation | None, replay: Replay) -> int:
    waiting = sum(isinstance(item.step, Dedupe) for item in replay.learned)
    if removed is None or replay.table.merges or not waiting:
        return 0
    plan, merged = replay.plan(removed), 0
    for item in replay.steps(plan):
        merged += plan.apply(item).merged
        if not (waiting := waiting - isinstance(item.step, Dedupe)):
            break
    return merged


@dataclass
class Witnesses:
    """For checks that must see all rows: the columns that they read, kept as they were at their gate."""

    context: Context
    table: str
    difference: Difference | None
    rows: dict[Address, Relation] = field(default_factory=dict)

    def all_rows(self, gate: str, rows: Relation, columns: Sequence[str]) -> Relation:
        """These rows, with those of earlier loads that stay."""
        address, draft = state_address(self.table, f"gate {gate}"), self.context.draft
        rows = rows.select(dict.fromkeys([*columns, ORDER]))
        if self.difference is None:
            self.rows[address] = draft.write(f"table:{self.table}", address, rows)
            return self.rows[address]
        earlier, removed = draft.earlier(address), self.difference.removed
        if earlier is None or earlier.types != rows.types:
            raise NeedsAllRows
        self.rows[address] = rows.store()
        return stack([without(earlier, removed) if removed else earlier, self.rows[address]])

    def patch(self) -> None:
        if self.difference:
            for address, rows in self.rows.items():
                self.context.draft.patch(address, rows, self.difference.removed, [ORDER])
