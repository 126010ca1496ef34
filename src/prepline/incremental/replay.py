"""Runs a table's learned steps on other rows than the run's own: old versions, samples and removed rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile

from prepline.engines import Relation
from prepline.execution import Dataset, Executor, LearnedStep, Mode
from prepline.execution.executor import Action
from prepline.execution.stages import STAGES, row_filter, stages_of
from prepline.spec.table import Table
from prepline.state.catalog import PipelineCatalog
from prepline.steps.base import Step


@dataclass(frozen=True)
class Replay:
    """It neither warns, blocks nor asks for a review."""

    table: Table
    target: str | None
    learned: Sequence[LearnedStep]
    catalog: PipelineCatalog

    @property
    def executor(self) -> Executor:
        # These rows carry no split, so any of them may be a test row.
        mode = Mode("apply", may_use_target=False if self.table.split else None, counting=False)
        return Executor(mode, replace(self.catalog, reviewing=False), self.catalog.spec.seed)

    def dataset(self, rows: Relation) -> Dataset:
        return Dataset.of(rows, self.table.key, self.target)

    def actions(self, as_long_as: Callable[[Step], bool] = lambda step: True) -> list[Action]:
        """The steps, and between them filters for the rows that gates quarantine."""
        actions = chain.from_iterable(self._stages().values())
        return list(takewhile(lambda a: not isinstance(a, LearnedStep) or as_long_as(a.step), actions))

    def actions_before(self, stage: str, position: int) -> list[Action]:
        """Those of the earlier stages, and the first steps of this one."""
        stages = self._stages()
        earlier = (action for name in STAGES[: STAGES.index(stage)] for action in stages[name])
        return [*earlier, *stages[stage][:position]]

    def _stages(self) -> dict[str, list[Action]]:
        table, catalog = self.table, self.catalog
        learned = [
            LearnedStep(item.step.without_blocking(), item.values, item.from_target) for item in self.learned
        ]
        filters = {stage: row_filter(table, stage, catalog) for stage in STAGES if table.checks_of(stage)}
        return stages_of(table, learned, filters)


def is_step(action: Action, test: Callable[[Step], bool]) -> bool:
    return isinstance(action, LearnedStep) and test(action.step)


def through_last(actions: Sequence[Action], test: Callable[[Step], bool]) -> Sequence[Action]:
    """The actions up to and including the last step that passes the test."""
    return actions[: max((place for place, a in enumerate(actions, 1) if is_step(a, test)), default=0)]
