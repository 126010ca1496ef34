"""The times at which the schedule wanted a run, and none came."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from prepline.report import RunReport
from prepline.spec.schedule import Schedule

MOST_TIMES = 500
# In seconds: how early and how late a run may start and still count, and how long it is waited for.
_EARLY, _LATE, _PATIENCE = 60, 3600, 900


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
