"""A table's rows on their way through steps, split and gates, with the ledger kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from prepline.engines import Relation
from prepline.errors import Blocked, at, listing
from prepline.execution import LearnedStep, Plan
from prepline.execution.checks import filled_check, key_checks
from prepline.expectations import run_gate
from prepline.names import FILE, ROW, SOURCE
from prepline.privacy import examples
from prepline.report import CheckReport, StageReport, StepReport, TableReport
from prepline.spec.table import Table


@dataclass
class Stages:
    table: Table
    plan: Plan
    report: TableReport
    root: Path
    earlier: Sequence[LearnedStep] | None = None
    """Learned values to keep. Without them, the steps learn."""
    all_rows: Callable[[str, Relation, Sequence[str]], Relation] | None = None
    """From a gate's name, its rows and some columns, those columns of all the table's rows at that gate."""
    sifted_across_rows: bool = False
    """Whether a rule that quarantines compares a row with others."""

    def steps(self, stage: StageReport) -> None:
        self.plan.stage = stage.name
        for report in self._reports(stage.name):
            stage.steps.append(report)
            for entry in ("added", "quarantined", "merged", "filtered"):
                setattr(self.report, entry, getattr(self.report, entry) + getattr(report, entry))
            stage.checks += filled_check(report)

    def gate(self, stage: StageReport) -> None:
        plan = self.plan
        with at(f"gate {stage.name}"):
            if checks := self.table.checks_of(stage.name):
                all_rows = self.all_rows and partial(self.all_rows, stage.name)
                result = run_gate(plan.rows, checks, root=self.root, unique=plan.unique, all_rows=all_rows)
                self.sifted_across_rows |= result.sifted_across_rows
                stage.checks += result.reports
                plan.rows = result.kept
                if result.quarantined is not None:
                    self.report.quarantined += plan.quarantine(result.quarantined)
            if stage.name == "integrate" and plan.key:
                stage.checks += key_checks(plan.rows, plan.key, plan.unique)
                plan.key = plan.unique = [plan.rows.column(column).name for column in plan.key]
        stage.rows = self.report.expected

    def _reports(self, stage: str) -> list[StepReport]:
        steps = self.table.steps_of(stage)
        if self.earlier is None:
            return self.plan.fit(steps)
        done = len(self.plan.learned)
        return self.plan.refresh(islice(self.earlier, done, done + len(steps)))


def _first(check: CheckReport) -> str:
    if not check.sample:
        return ""
    row = check.sample[0]
    place = f"{row.get(FILE) or row.get(SOURCE)} row {row[ROW]}: " if row.get(ROW) else ""
    values = (f"{c} is {examples(c, [value])}" for c, value in row.items() if c not in (SOURCE, FILE, ROW))
    return f"\n  first:    {place}{listing(values)}"


def enforce(checks: Sequence[CheckReport], place: str, warn: Callable[[str], None]) -> None:
    """Stop the run if a check blocks, naming them all; pass the warnings on."""
    for check in checks:
        if check.verdict == "warn" or (check.verdict == "error" and not check.blocks):
            warn(f"{place}: expected: {check.description}; found: {check.observed}")
    if blocking := [check for check in checks if check.blocks]:
        error = Blocked(_failure(place, blocking, lambda c: f"\n  found:    {c.observed}{_first(c)}"))
        error.without_rows = _failure(place, blocking, lambda check: "")
        raise error


def _failure(place: str, checks: Sequence[CheckReport], details: Callable[[CheckReport], str]) -> str:
    lines = [f"\n  expected: {check.description}{details(check)}" for check in checks[:10]]
    more = f"\n  and {len(checks) - 10} more" if len(checks) > 10 else ""
    return f"{place} failed.{''.join(lines)}{more}"
