"""The result of a table's build so far, from which its report is made."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from prepline.execution import Execution, StepResult
from prepline.execution.checks import filled_check
from prepline.report import CheckReport, StageReport, StepReport, TableReport, expected_rows
from prepline.state.tables import TableState


@dataclass(frozen=True)
class Ledger:
    """Accounts for all source rows of a table, even if a load transformed only some of them."""

    read: int = 0
    added: int = 0
    kept: int = 0
    quarantined: int = 0
    merged: int = 0
    filtered: int = 0

    @property
    def expected(self) -> int:
        return expected_rows(self)

    def plus(self, step: StepReport) -> "Ledger":
        return Ledger(
            read=self.read,
            added=self.added + step.added,
            quarantined=self.quarantined + step.quarantined,
            merged=self.merged + step.merged,
            filtered=self.filtered + step.filtered,
        ).balanced()

    def balanced(self) -> "Ledger":
        """Until the rows are written and counted, `kept` is what the other entries leave."""
        return replace(self, kept=self.expected)


@dataclass(frozen=True)
class BuildResult:
    stages: Sequence[StageReport] = ()
    """The last one is the stage that is running, or that failed."""
    ledger: Ledger = Ledger()
    total_read: int = 0
    """Includes the rows that an incremental load leaves unchanged. The ledger adds those in the last stage."""
    sources: Mapping[str, int] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    execution: Execution | None = None
    """The rows, and those that are quarantined. None until the steps begin."""
    state: TableState | None = None
    """None until the table is finished."""

    def report(self) -> TableReport:
        return TableReport(
            **asdict(self.ledger),
            sources=dict(self.sources),
            stages=list(self.stages),
            details=dict(self.details),
        )

    @property
    def stage(self) -> StageReport:
        return self.stages[-1]

    def entering(self, stage: str) -> Self:
        """A retried stage keeps its report so far."""
        if self.stages and self.stage.name == stage:
            return self
        return replace(self, stages=[*self.stages, StageReport(name=stage)])

    def with_stage(self, **changes: Any) -> Self:
        return replace(self, stages=[*self.stages[:-1], self.stage.model_copy(update=changes)])

    def with_checks(self, checks: Sequence[CheckReport]) -> Self:
        return self.with_stage(checks=[*self.stage.checks, *checks])

    def with_details(self, **details: Any) -> Self:
        return replace(self, details={**self.details, **details})

    def followed_by(self, step: StepResult) -> Self:
        assert self.execution
        result = replace(
            self, execution=self.execution.followed_by(step), ledger=self.ledger.plus(step.report)
        )
        if step.learned is None:
            return result.with_checks(step.checks).with_stage(rows=result.ledger.expected)
        report, checks = filled_check(step.report)
        return result.with_checks(checks).with_stage(steps=[*self.stage.steps, report])
