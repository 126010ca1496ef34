"""A run's record, as the page has it: without what is sensitive, and without what nobody would read."""

from collections import Counter
from typing import Any

from prepline.dashboard.redactor import PageRedactor, shortened
from prepline.privacy import HIDDEN
from prepline.report import LEDGER, CheckReport, OutputReport, RunReport, StageReport, StepReport, TableReport

_SAMPLE_ROWS = 600
_SAMPLE_COLUMNS = 12
_WARNINGS = 100
_LISTED = 5000

# Numbers for checks, the same from run to run. A description cannot serve, as it may have to be withheld.
CheckKeys = dict[tuple[str, str, str], int]


class Presenter:
    """`in_full` adds what the steps found, which only the release and the latest run show."""

    def __init__(self, redactor: PageRedactor, keys: CheckKeys, *, in_full: bool) -> None:
        self.redactor, self.keys, self.in_full = redactor, keys, in_full
        self._sample_rows = _SAMPLE_ROWS if in_full else _SAMPLE_ROWS // 10

    def run(self, report: RunReport) -> dict[str, Any]:
        return {
            "withheld": self.redactor.withholds_all,
            "error": self.redactor.text(report.error, 10_000),
            "prefect_url": report.prefect_url,
            "warning_count": len(report.warnings),
            "warnings": [text for w in report.warnings[:_WARNINGS] if (text := self.redactor.text(w))],
            "tables": [self.table(name, table) for name, table in report.tables.items()],
            "outputs": [self.output(output) for output in report.outputs.values()],
        }

    def table(self, name: str, table: TableReport) -> dict[str, Any]:
        details = table.details
        return {
            "name": name,
            **{entry: getattr(table, entry) for entry in LEDGER},
            **{key: details[key] for key in ("unchanged", "built_by", "new_rows", "way") if key in details},
            "sources": list(table.sources.items()),
            "stages": [self._stage(name, stage) for stage in table.stages],
            "split": self._split(details["split"]) if "split" in details else None,
            "drift": self._details(details.get("drift", {})),
            "quarantine": self._quarantine(details["quarantine"]) if "quarantine" in details else None,
        }

    def output(self, output: OutputReport) -> dict[str, Any]:
        return {
            **output.model_dump(include={"kind", "name", "table", "rows", "seconds"}),
            "unchanged": bool(output.details.get("unchanged")),
            "checks": [self._check(output.name, output.kind, check) for check in output.checks],
            "details": self._details(output.details),
        }

    def _stage(self, table: str, stage: StageReport) -> dict[str, Any]:
        return {
            "name": stage.name,
            "rows": stage.rows,
            "seconds": round(stage.seconds, 4),
            "steps": [self._step(step) for step in stage.steps],
            "checks": [self._check(table, stage.name, check) for check in stage.checks],
        }

    def _step(self, step: StepReport) -> dict[str, Any]:
        return {
            **step.model_dump(exclude={"counts", "details"}),
            "changed": sum(counts.get("changed", 0) for counts in step.counts.values()),
            "counts": {c: step.counts[c] for c in self.redactor.names(step.counts)} if self.in_full else {},
            "details": self._details(step.details),
        }

    def _details(self, details: dict[str, Any]) -> dict[str, Any]:
        """Steps leave out the values of the columns that they knew to be sensitive."""
        return shortened(details, _LISTED) if self.in_full and not self.redactor.withholds_all else {}

    def _check(self, table: str, gate: str, check: CheckReport) -> dict[str, Any]:
        shown = {
            "key": self.keys.setdefault((table, gate, check.description), len(self.keys)),
            "description": self.redactor.text(check.description, 500)
            or _unquoted(check.name, self.redactor.names(check.columns)),
            "verdict": check.verdict,
            "on_fail": check.on_fail,
            "observed": self.redactor.text(check.observed, 1000),
            "failing_rows": check.failing_rows,
        }
        if check.result and check.failing_rows is None and not self.redactor.withholds_all:
            shown |= _measured(check.result)
        if check.sample and self._sample_rows > 0:
            shown["sample"] = self._sample(check.sample)
        return shown

    def _sample(self, sample: list[dict[str, Any]]) -> dict[str, Any]:
        # Each takes a share of what is left, so that the last of many failing checks still has a row.
        rows = sample[: max(1, self._sample_rows // 12)]
        self._sample_rows -= len(rows)
        columns = list(rows[0])[:_SAMPLE_COLUMNS]
        cells = ([shortened(row.get(column)) for column in columns] for row in rows)
        return self.redactor.table(columns, cells)

    def _split(self, split: dict[str, Any]) -> dict[str, Any]:
        hidden = {"class": HIDDEN} if self.redactor.withholds_all else {}
        return {
            "rows": split["rows"],
            "classes": [shortened(one | hidden, _LISTED) for one in split["classes"]],
        }

    def _quarantine(self, summary: dict[str, Any]) -> dict[str, Any]:
        rows = self.redactor.table(summary["columns"], summary["rows"])
        return {"reasons": reasons(summary["reasons"], self.redactor), **rows}


def reasons(counts: list[Any], redactor: PageRedactor) -> list[tuple[str, str, int]]:
    """Rows by reason and source. A reason may quote a rule's values."""
    shown = Counter[tuple[str, str]]()
    for reason, source, count in counts:
        shown[redactor.text(reason, 500) or HIDDEN, source] += count
    return [(*place, count) for place, count in shown.items()]


def _unquoted(check: str, columns: list[str]) -> str:
    words = check.replace("_", " ")
    return f"{words}: {', '.join(columns[:5])}" if columns else words


def _measured(result: dict[str, Any]) -> dict[str, Any]:
    """The figure that a check observed and its bounds, for a chart of its history."""
    bounds = result.get("expectation_config", {}).get("kwargs", {})
    found = {
        "value": result.get("result", {}).get("observed_value"),
        "low": bounds.get("min_value"),
        "high": bounds.get("max_value"),
    }
    return {key: value for key, value in found.items() if type(value) in (int, float)}
