"""Sending other rows than a run's own the way of its table: old versions, samples, rows that leave."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice

from prepline.engines import Relation
from prepline.execution import LearnedStep, Plan
from prepline.expectations import run_gate
from prepline.spec.table import GATES, Table
from prepline.state.inputs import Lent
from prepline.steps.integration.join import Join


@dataclass
class Replay:
    """It neither warns, blocks nor asks for a review."""

    table: Table
    learned: Sequence[LearnedStep]
    lent: Lent

    def plan(self, rows: Relation) -> Plan:
        silent = copy(self.lent)
        silent.reviewing = False
        table, seed = self.table, self.lent.inputs.spec.seed
        plan = Plan(rows, table.key, table.target, seed, outside=silent, counting=False)
        plan.hides_target = table.split is not None
        return plan

    def steps(self, *plans: Plan) -> Iterator[LearnedStep]:
        """The steps, for the caller to apply. Between them, the plans lose the rows that gates quarantine."""
        waiting, root = iter(self.learned), self.lent.inputs.spec.folder
        for stage in GATES:
            yield from map(_lenient, islice(waiting, len(self.table.steps_of(stage))))
            for plan in plans if self.table.checks_of(stage) else ():
                plan.rows = run_gate(plan.rows, self.table.checks_of(stage), root=root, only_sift=True).kept


def _lenient(item: LearnedStep) -> LearnedStep:
    if isinstance(item.step, Join) and item.step.unmatched == "block":
        return LearnedStep(item.step.model_copy(update={"unmatched": "warn"}), item.values)
    return item
