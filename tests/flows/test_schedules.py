import asyncio
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from flow_support import PREPLINE, finished, project
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from prepline.spec.schedule import Schedule

START = datetime(2027, 1, 1, 0, 0, 1, tzinfo=UTC)


def planned(schedule, start, count):
    """What Prefect's scheduler makes of the schedule that `serve` sends it."""
    from prefect.server.schemas.schedules import CronSchedule

    from prepline.flows.deployments import prefect_schedule

    return asyncio.run(CronSchedule(**prefect_schedule(schedule).model_dump()).get_dates(count, start))


def ticks(schedule, after, count):
    return [after := schedule.next_tick(after) for _ in range(count)]


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 5-5 * * *", ["Sat 02 05:00", "Sun 03 05:00"]),
        ("0 0 * * 1-1", ["Mon 04 00:00", "Mon 11 00:00"]),
        ("0 23/2 * * *", ["Sat 02 23:00", "Sun 03 23:00"]),
        ("0 0 */2 * 1", ["Mon 11 00:00", "Mon 25 00:00"]),
        ("0 0 3 * 1", ["Sun 03 00:00", "Mon 04 00:00"]),
        ("0 0 * * MON-SUN", ["Sun 03 00:00", "Mon 04 00:00"]),
        ("0 0 * * sun-sun", ["Sun 03 00:00", "Sun 10 00:00"]),
        ("@weekly", ["Sun 03 00:00", "Sun 10 00:00"]),
    ],
)
def test_a_schedule_means_what_it_does_to_cron(cron, expected):
    found = ticks(Schedule(cron=cron), datetime(2027, 1, 2, 0, 0, 30, tzinfo=UTC), 2)
    assert [f"{tick:%a %d %H:%M}" for tick in found] == expected


@pytest.mark.parametrize("cron", ["@hourly", "0 0-23 * * *"])
@pytest.mark.parametrize(
    "start", [datetime(2027, 3, 27, 22, tzinfo=UTC), datetime(2027, 10, 30, 22, tzinfo=UTC)]
)
def test_an_hourly_schedule_runs_every_hour_over_a_clock_change(cron, start):
    found = ticks(Schedule(cron=cron, timezone="Europe/Berlin"), start, 6)
    assert found == [start + timedelta(hours=hours) for hours in range(1, 7)]


@pytest.mark.parametrize("change", [date(2027, 3, 28), date(2027, 10, 31)])
def test_half_past_two_in_berlin_comes_once_a_day_over_a_clock_change(change):
    schedule, berlin = Schedule(cron="30 2 * * *", timezone="Europe/Berlin"), ZoneInfo("Europe/Berlin")
    start = datetime(change.year, change.month, change.day, tzinfo=UTC) - timedelta(days=1, hours=6)
    # The scheduler plans anew all the time, also within the hour that is skipped or repeated.
    moments = [start + timedelta(minutes=10 * step) for step in range(6 * 66)]
    found = {tick for moment in moments for tick in ticks(schedule, moment, 3)}
    assert found == {tick.astimezone(UTC) for moment in moments for tick in planned(schedule, moment, 3)}
    local = [tick.astimezone(berlin) for tick in sorted(found)]
    assert [tick.date() for tick in local] == [change + timedelta(days=day) for day in range(-1, 5)]
    hours = [2, 3 if change.month == 3 else 2, 2, 2, 2, 2]
    assert [(tick.hour, tick.minute) for tick in local] == [(hour, 30) for hour in hours]


@pytest.mark.parametrize(
    "cron", ["*/15 6-18 * * mon-fri", "0 0 L * *", "0 9 * * 1#2", "0 0 29 2 *", "@daily", "* * * * * */10"]
)
def test_usual_schedules_are_taken(cron):
    assert planned(Schedule(cron=cron), START, 2) == ticks(Schedule(cron=cron), START, 2)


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
def test_prefect_shows_the_very_ticks_of_every_schedule_that_is_taken(cron):
    try:
        schedule = Schedule(cron=cron)
    except ValidationError:
        return
    assert planned(schedule, START, 2) == ticks(schedule, START, 2)


def test_serve_refuses_a_file_without_a_schedule(tmp_path):
    done = finished(PREPLINE, "serve", project(tmp_path))
    assert done.returncode == 2
    assert "has no `schedule`" in done.stderr
