import asyncio
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from flow_support import PREPLINE, finished, project
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from prepline.spec.schedule import Schedule


def planned(schedule, start, count):
    """What Prefect's scheduler makes of the schedule that `serve` sends it."""
    from prefect.server.schemas.schedules import CronSchedule

    from prepline.flows.deployments import prefect_schedule

    return asyncio.run(CronSchedule(**prefect_schedule(schedule).model_dump()).get_dates(count, start))


@pytest.mark.parametrize("change", [date(2027, 3, 28), date(2027, 10, 31)])
def test_half_past_two_in_berlin_comes_once_a_day_over_a_clock_change(change):
    schedule, berlin = Schedule(cron="30 2 * * *", timezone="Europe/Berlin"), ZoneInfo("Europe/Berlin")
    start = datetime(change.year, change.month, change.day, tzinfo=UTC) - timedelta(days=1, hours=6)
    # The scheduler plans anew all the time, also within the hour that is skipped or repeated.
    moments = [start + timedelta(minutes=10 * step) for step in range(6 * 66)]
    ticks = {tick.astimezone(UTC) for moment in moments for tick in planned(schedule, moment, 3)}
    local = [tick.astimezone(berlin) for tick in sorted(ticks)]
    assert [tick.date() for tick in local] == [change + timedelta(days=day) for day in range(-1, 5)]
    hours = [2, 3 if change.month == 3 else 2, 2, 2, 2, 2]
    assert [(tick.hour, tick.minute) for tick in local] == [(hour, 30) for hour in hours]


@pytest.mark.parametrize(
    "cron", ["*/15 6-18 * * mon-fri", "0 0 L * *", "0 9 * * 1#2", "0 0 29 2 *", "@daily", "* * * * * */10"]
)
def test_usual_schedules_are_taken(cron):
    assert len(planned(Schedule(cron=cron), datetime(2027, 1, 1, tzinfo=UTC), 2)) == 2


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("every day", "five fields"),
        ("", "five fields"),
        ("0 30 2 * * *", "five fields"),
        ("60 2 * * *", "bad minute"),
        ("0 24 * * *", "bad hour"),
        ("0 0 30 2 *", "bad day-of-month"),
        ("0 0 * * funday", "bad day-of-week"),
        ("*/0 * * * *", "bad minute"),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_cause(cron, cause):
    with pytest.raises(ValidationError, match=cause):
        Schedule(cron=cron)


def field(*values):
    value = st.sampled_from(values)
    term = st.just("*") | value | st.builds("{}-{}".format, value, value)
    stepped = term | st.builds("{}/{}".format, term, st.sampled_from([1, 2, 7, 90]))
    return st.just("*") | value | st.lists(stepped, min_size=1, max_size=2).map(",".join)


@settings(max_examples=400)
@given(
    st.tuples(
        field("0", "5", "59"),
        field("0", "2", "23"),
        field("1", "15", "30", "31", "L", "LW"),
        field("1", "2", "apr", "12"),
        field("0", "1", "fri", "sun", "7", "1#2", "5L"),
    ).map(" ".join)
)
def test_prefect_can_plan_every_schedule_that_is_taken(cron):
    try:
        schedule = Schedule(cron=cron)
    except ValidationError:
        return
    assert planned(schedule, datetime(2027, 1, 1, tzinfo=UTC), 1)


def test_serve_refuses_a_file_without_a_schedule(tmp_path):
    done = finished(PREPLINE, "serve", project(tmp_path))
    assert done.returncode == 2
    assert "has no `schedule`" in done.stderr
