"""What the executor gives for one step, and for several in a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from prepline.engines import Relation
from prepline.execution.dataset import Dataset
from prepline.execution.learned import LearnedStep
from prepline.report import CheckReport, StepReport


@dataclass(frozen=True)
class StepResult:
    """The result of a step, a gate or a split."""

    data: Dataset
    report: StepReport
    stage: str = ""
    learned: LearnedStep | None = None
    """None for a gate or a split."""
    checks: Sequence[CheckReport] = ()
    quarantined: Relation | None = None
    """Stored rows with a `_reason`. None if there are none."""
    beside: Mapping[str, Relation] = field(default_factory=dict)
    state: Mapping[str, Relation] = field(default_factory=dict)
    written: frozenset[str] = frozenset()
    """Columns that a row step has added, rewritten, dropped or renamed."""
    renames: Mapping[str, str] = field(default_factory=dict)
    compares_rows: bool = False
    """Whether a check that quarantines compares a row with others."""


@dataclass(frozen=True)
class Execution:
    """The sum of consecutive results. It keeps only the last dataset, so the engine can free the others."""

    data: Dataset
    reports: Sequence[StepReport] = ()
    quarantined: Sequence[Relation] = ()
    beside: Mapping[str, Relation] = field(default_factory=dict)
    state: Mapping[str, Relation] = field(default_factory=dict)
    written: frozenset[str] = frozenset()
    compares_rows: bool = False

    def followed_by(self, result: StepResult) -> "Execution":
        return Execution(
            data=result.data,
            reports=[*self.reports, result.report] if result.learned else self.reports,
            quarantined=[*self.quarantined, *filter(None, [result.quarantined])],
            beside={**self.beside, **result.beside},
            state={**self.state, **result.state},
            written=self.written | result.written,
            compares_rows=self.compares_rows or result.compares_rows,
        )


def stored_if_any(rows: Relation | None) -> tuple[Relation | None, int]:
    """For quarantined rows: the stored rows, or None if there are none, and their number."""
    if rows is None:
        return None, 0
    stored = rows.store()
    count = stored.count()
    return stored if count else None, count
