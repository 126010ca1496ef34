"""The runs: all of them in brief, the latest in detail, and those that the schedule wanted but did not get."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from prepline.dashboard.project import Project
from prepline.dashboard.redactor import Budget, PageRedactor
from prepline.dashboard.reports import CheckKeys, Presenter
from prepline.report import RunReport
from prepline.spec.schedule import Schedule
from prepline.warehouse.history import RunFilter
from prepline.warehouse.records import RunLog

MOST_TIMES = 500
# In seconds: how early and how late a run may start and still count, and how long it is waited for.
_EARLY, _LATE, _PATIENCE = 60, 3600, 900
MOST_LISTED = 2000
MOST_DETAILED = 45
_LATEST_OF_ANY_KIND = 10
_BYTES_READ = 8_000_000
_BYTES_SHOWN = 2_500_000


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
                "started_at": head.started_at.isoformat(),
                "seconds": round(head.seconds, 3),
                "error": head.error
                and self.redactor(head).text(head.error, 2000 if place >= recent else 200),
            }
            for place, head in enumerate(self.heads)
        ]

    def detailed(self, keys: CheckKeys) -> dict[str, Any]:
        """By id. The latest that has ended is always among them."""
        shown: dict[str, Any] = {}
        budget = Budget(_BYTES_SHOWN)
        for report in self.latest():
            run = Presenter(self.redactor(report), keys, in_full=not shown).run(report)
            if not budget.takes(run) and shown:
                break
            shown[report.run_id] = run
        return shown

    def latest(self) -> Iterator[RunReport]:
        """Newest first. Where most runs find nothing new, those that did something reach further back."""
        ended = [head for head in reversed(self.heads) if head.status != "running"]
        telling = [
            head.run_id
            for place, head in enumerate(ended)
            if place < _LATEST_OF_ANY_KIND or head.status != "unchanged"
        ]
        return self._log.read(self._affordable(telling[:MOST_DETAILED]))

    def _affordable(self, run_ids: Sequence[str]) -> Iterator[str]:
        """Two at least, to tell what is new."""
        read = 0
        for place, run_id in enumerate(run_ids):
            with suppress(FileNotFoundError):
                read += self._log.path(run_id).stat().st_size
            if read > _BYTES_READ and place > 1:
                return
            yield run_id


def timetable(schedule: Schedule, runs: Sequence[RunReport], now: datetime) -> dict[str, Any]:
    """`runs` come oldest first. Nothing before the first of them counts as missed."""
    loads = [run for run in runs if run.status not in ("passed", "rolled_back")]
    following = next(_times(schedule, now), None)
    missed = list(_missed(schedule, loads, now, following or float("inf"))) if loads else []
    return {
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "next": following and _spelled(following),
        "missed": [_spelled(due) for due in reversed(missed)],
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
        if not (came or was_busy) and now.timestamp() >= due + min(_PATIENCE, interval):
            yield due


def _times(schedule: Schedule, now: datetime, reverse: bool = False) -> Iterator[float]:
    return map(datetime.timestamp, schedule.parsed(now, reverse))


def _spelled(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
