"""Runs as the page shows them: a summary of each, redacted reports of the latest, and those that were missed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from prepline.dashboard.project import Project
from prepline.dashboard.redactor import Budget, PageRedactor, shortened
from prepline.privacy import HIDDEN
from prepline.report import LEDGER, CheckReport, OutputReport, RunReport, StageReport, StepReport, TableReport
from prepline.spec.schedule import Schedule
from prepline.warehouse.history import RunFilter
from prepline.warehouse.records import RunLog

MOST_TIMES = 500
# In seconds: how early and how late a run may start and still count, and how long it is waited for.
_EARLY, _LATE, _GRACE = 60, 3600, 900
MOST_LISTED = 2000
MOST_DETAILED = 45
_LATEST_OF_ANY_KIND = 10
_BYTES_READ = 8_000_000
_BYTES_SHOWN = 2_500_000

_SAMPLE_ROWS = 600
_SAMPLE_COLUMNS = 12
_WARNINGS = 100
_LISTED = 5000

# An id for each check that is the same in every run. Descriptions cannot be ids, as they may be redacted.
CheckKeys = dict[tuple[str, str, str], int]


class History:
    def __init__(self, project: Project) -> None:
        self.project, self._log = project, RunLog(project.warehouse)
        # Another pipeline file may publish to the same warehouse.
        self.heads = self._log.heads(MOST_LISTED, RunFilter.read(project.claim))

    def redactor(self, report: RunReport) -> PageRedactor:
        # A rollback reads no data, and so records no sensitive columns.
        return PageRedactor.of(
            () if report.status == "rolled_back" else self.project.sensitive, report.sensitive
        )

    def listed(self) -> list[dict[str, Any]]:
        """Oldest first."""
        recent = len(self.heads) - MOST_DETAILED
        return [
            {
                "id": head.run_id,
                "status": head.status,
                "undelivered": head.undelivered,
                "some_tables": bool(head.unselected),
                "started_at": head.started_at.isoformat(),
                "seconds": round(head.seconds, 3),
                "error": head.error
                and self.redactor(head).text(head.error, 2000 if place >= recent else 200),
            }
            for place, head in enumerate(self.heads)
        ]

    def detailed(self, keys: CheckKeys) -> dict[str, Any]:
        """Reports by run id, as many as fit the page. The latest finished run is always included."""
        shown: dict[str, Any] = {}
        budget = Budget(_BYTES_SHOWN)
        for report in self.latest():
            run = Presenter(self.redactor(report), keys, in_full=not shown).run(report)
            if not budget.takes(run) and shown:
                break
            shown[report.run_id] = run
        return shown

    def latest(self) -> Iterator[RunReport]:
        """Newest first. Beyond the latest few, runs that changed nothing are skipped."""
        ended = [head for head in reversed(self.heads) if head.status != "running"]
        relevant = [
            head.run_id
            for place, head in enumerate(ended)
            if place < _LATEST_OF_ANY_KIND or head.status != "unchanged"
        ]
        return self._log.read(self._within_budget(relevant[:MOST_DETAILED]))

    def _within_budget(self, run_ids: Sequence[str]) -> Iterator[str]:
        """The runs whose records fit the reading budget. At least two, so that new failures can be marked."""
        read = 0
        for place, run_id in enumerate(run_ids):
            with suppress(FileNotFoundError):
                read += self._log.path(run_id).stat().st_size
            if read > _BYTES_READ and place > 1:
                return
            yield run_id


def timetable(schedule: Schedule, runs: Sequence[RunReport], now: datetime) -> dict[str, Any]:
    """`runs` come oldest first. Nothing before the first of them counts as missed."""
    loads = [run for run in runs if run.status not in ("passed", "rolled_back") and not run.unselected]
    following = next(_times(schedule, now), None)
    missed = list(_missed(schedule, loads, now, following or float("inf"))) if loads else []
    return {
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "next": following and _iso(following),
        "missed": [_iso(due) for due in reversed(missed)],
    }


def _missed(
    schedule: Schedule, loads: Sequence[RunReport], now: datetime, following: float
) -> Iterator[float]:
    starts = [run.started_at.timestamp() for run in loads]
    for due in islice(_times(schedule, now, reverse=True), MOST_TIMES):
        if due < starts[0]:
            return
        interval, following = following - due, due
        early = min(_EARLY, interval / 2)
        place = bisect_left(starts, due - early)
        came = place < len(starts) and starts[place] < due + min(_LATE, interval - early)
        was_busy = place > 0 and starts[place - 1] + loads[place - 1].seconds >= due
        if not (came or was_busy) and now.timestamp() >= due + min(_GRACE, interval):
            yield due


def _times(schedule: Schedule, now: datetime, reverse: bool = False) -> Iterator[float]:
    return map(datetime.timestamp, schedule.parsed(now, reverse))


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Presenter:
    """`in_full` adds what the steps found, which only the release and the latest run show."""

    def __init__(self, redactor: PageRedactor, keys: CheckKeys, *, in_full: bool) -> None:
        self.redactor, self.keys, self.in_full = redactor, keys, in_full
        self._sample_rows = _SAMPLE_ROWS if in_full else _SAMPLE_ROWS // 10

    def run(self, report: RunReport) -> dict[str, Any]:
        return {
            "withheld": self.redactor.withholds_all,
            "error": self.redactor.text(report.error, 10_000),
            **report.left_out(),
            "unselected": report.unselected,
            "nothing_new": report.nothing_new,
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
        # An unchanged table has no later stage, so its `references` are recorded with the first.
        gate = "" if check.name == "references" else gate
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
        # Each check takes a share of the remaining rows, so that the last of many failing checks still has a row.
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
