"""A table's stages as actions for the executor: its steps, each stage's gate, and the split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from prepline.engines import Relation
from prepline.errors import at
from prepline.execution.checks import key_checks
from prepline.execution.dataset import Dataset, StepResult, stored_if_any
from prepline.execution.executor import Action, Operation
from prepline.execution.learned import LearnedStep
from prepline.expectations import run_gate
from prepline.report import StepReport
from prepline.spec.table import Table
from prepline.steps.scope import Catalog

STAGES = ("extract", "integrate", "split", "clean", "transform", "reduce")


def stages_of(
    table: Table, learned: Sequence[LearnedStep], operations: Mapping[str, Operation]
) -> dict[str, list[Action]]:
    """Each stage's steps, and then its operation if it has one. `learned` replaces the first steps."""
    known = iter(learned)
    stages: dict[str, list[Action]] = {}
    for stage in STAGES:
        stages[stage] = [next(known, step) for step in table.steps_of(stage)]
        stages[stage] += [operations[stage]] if stage in operations else []
    return stages


@dataclass(frozen=True)
class Gate:
    """Runs a stage's checks and quarantines rows. A check that fails is only reported."""

    table: Table
    stage: str
    catalog: Catalog
    all_rows: Callable[[Relation, Sequence[str]], Relation] | None = None
    """For a load that transforms only the changed rows: gives the named columns for the whole table."""
    materializing: bool = False

    def __call__(self, data: Dataset) -> StepResult:
        data = data.materialized() if self.materializing else data
        result = StepResult(data, StepReport(step="gate"))
        with at(f"gate {self.stage}"):
            if checks := self.table.checks_of(self.stage):
                root, bind = self.catalog.path("."), self.catalog.bind
                gate = run_gate(
                    data.rows, checks, root=root, bind=bind, unique=data.unique, all_rows=self.all_rows
                )
                data, (quarantined, count) = data.with_rows(gate.kept), stored_if_any(gate.quarantined)
                result = StepResult(
                    data,
                    StepReport(step="gate", quarantined=count),
                    checks=gate.reports,
                    quarantined=quarantined,
                    compares_rows=gate.compares_rows,
                )
            if self.stage != "integrate" or not data.key:
                return result
            reports = [*result.checks, *key_checks(data.rows, data.key, data.unique)]
            key = [data.rows.column(column).name for column in data.key]
            return replace(result, data=replace(data, key=key, unique=key), checks=reports)


def row_filter(table: Table, stage: str, catalog: Catalog) -> Operation:
    """A gate that runs only the checks which quarantine a row for its own values, and reports nothing."""

    def run(data: Dataset) -> StepResult:
        checks, root = table.checks_of(stage), catalog.path(".")
        kept = run_gate(data.rows, checks, root=root, bind=catalog.bind, quarantine_only=True).kept
        return StepResult(data.with_rows(kept), StepReport(step="gate"))

    return run
