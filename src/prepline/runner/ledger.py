"""A table's ledger, which covers all the rows that it rests on, also where only some were stepped."""

from collections.abc import Mapping
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.errors import Blocked, PreplineError
from prepline.execution import Plan, quarantine
from prepline.execution.batch import Batch
from prepline.report import TableReport


@dataclass
class Ledger:
    report: TableReport
    intake: Batch
    plan: Plan
    max_quarantined: float

    def __post_init__(self) -> None:
        intake, report = self.intake, self.report
        report.sources, report.added, report.filtered = intake.sources, 0, 0
        report.quarantined = self.plan.quarantine(intake.rejected) if intake.rejected else 0
        report.merged = intake.replaced
        self._read = intake.rows.count() + report.quarantined + report.merged
        whole = self.plan.rows is intake.rows
        report.read = self._read if whole else self.plan.rows.count() + report.quarantined + report.merged

    def limit_quarantine(self, rows: Relation | None = None) -> None:
        if self.report.quarantined > self.max_quarantined * self._read + 1e-9:
            rows = rows or quarantine.quarantine_table(self.plan.quarantined, self.intake.rows)
            self.report.details["quarantine"] = quarantine.summary(rows)
            raise Blocked(quarantine.too_many(rows, self._read, self.max_quarantined))

    def carry_over(self, earlier: Mapping[str, int], quarantined: Relation) -> None:
        """Add what steps had `filtered` and `merged` of the rows that were not stepped again."""
        report = self.report
        report.read, report.quarantined = self._read, quarantined.count()
        report.filtered += earlier["filtered"]
        report.merged += earlier["merged"]
        self.limit_quarantine(quarantined)

    def close(self, published: Relation, quarantined: Relation) -> None:
        report = self.report
        report.kept = published.count()
        if report.kept != report.expected:
            raise PreplineError(
                f"the ledger expects {report.expected:,} rows, but there are {report.kept:,}. A step made or "
                "lost rows without saying so, or an expression such as random() gives another answer each time."
            )
        if report.quarantined:
            report.details["quarantine"] = quarantine.summary(quarantined)
