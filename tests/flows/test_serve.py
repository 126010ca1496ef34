"""A real `prepline serve`, with a tick every few seconds."""

import json
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import duckdb
import httpx
import psutil
import pytest
from flow_support import (
    PREPLINE,
    Api,
    alive,
    caught_waiting,
    finished,
    free_port,
    obedient_project,
    project,
    recorded,
    started,
    until,
)

pytestmark = pytest.mark.slow
OFTEN = {"cron": "* * * * * */5"}
NEVER = {"cron": "0 0 29 2 *"}
# The command, with less patience.
IMPATIENT = """
from prepline.cli import main
from prepline.cli.run import _keep_prefect_quiet
_keep_prefect_quiet()
from prepline.flows import connection, scheduled, serving, states
connection._ANSWER_SECONDS = serving.OUTAGE_SECONDS = serving.REDELIVERY_SECONDS = 5
scheduled.LATE_SECONDS_IF_A_TICK_WAITS = 8
states.KEPT_RUNS = 2
main()
"""


@contextmanager
def serving(folder, port, *files, command=(PREPLINE,)):
    log, options = folder / "log", ["--port", port] if port else []
    with log.open("w") as output, started(*command, "serve", *files, *options, stderr=output) as serve:
        until(lambda: "Serving" in log.read_text() or serve.poll() is not None)
        assert serve.poll() is None, log.read_text()
        yield serve
    assert "Traceback" not in log.read_text()


def logged(folder, text):
    return until(lambda: text in (folder / "log").read_text())


def edit(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def ids(folder):
    if not (folder / "shop.duckdb").exists():
        return []
    with duckdb.connect(folder / "shop.duckdb", read_only=True) as release:
        return [row[0] for row in release.sql("SELECT id FROM sales ORDER BY id").fetchall()]


def arrive(folder, name, rows):
    (folder / "arriving").write_text(rows)
    (folder / "arriving").replace(folder / "in" / name)


def test_ticks_load_new_files_and_survive_kills(tmp_path, webhook):
    port, order = free_port(), tmp_path / "order"
    file = obedient_project(tmp_path, {"load": "append"}, schedule=OFTEN, notify={"webhook": webhook.url})
    with serving(tmp_path, port, file) as serve:
        page = httpx.get(f"http://127.0.0.1:{port}", headers={"Accept": "text/html"}, follow_redirects=True)
        assert "<title>Prefect Server</title>" in page.text
        until(lambda: ids(tmp_path) == [1, 2])
        arrive(tmp_path, "2.csv", "id,price\n4,40\n")
        until(lambda: ids(tmp_path) == [1, 2, 4])

        order.touch()
        arrive(tmp_path, "3.csv", "id,price\n5,50\n")
        caught_waiting(tmp_path).kill()
        until(lambda: webhook.events() == ["failed"])
        [notice], [crashed] = webhook.notices, Api(port).runs("shop", "CRASHED")
        assert "lack of memory" in notice["text"]
        assert (tmp_path / "shop.duckdb.prepline" / "runs" / f"{notice['run_id']}.json").exists()
        assert notice["run_id"] == crashed["name"] and notice["prefect_url"].endswith(crashed["id"])

        # The next run starts at once. While it lasts, ticks neither start nor pile up.
        run = caught_waiting(tmp_path)
        skipped = "SELECT id FROM flow_run WHERE state_name = 'Skipped'"
        before = len(recorded(skipped))
        until(lambda: len(recorded(skipped)) > before)
        processes = psutil.Process(serve.pid).children(recursive=True)
        assert len(processes) == 2 and run in processes
        serve.kill()
    until(lambda: not alive(processes), 20)

    order.unlink()
    with serving(tmp_path, port, file) as serve:
        until(lambda: webhook.events()[-1] == "recovered")
        assert ids(tmp_path) == [1, 2, 4, 5]
        processes = psutil.Process(serve.pid).children(recursive=True)
        serve.terminate()
        assert serve.wait(60) == 0
        assert not alive(processes)
    crashed = recorded("SELECT name FROM flow_run WHERE state_type = 'CRASHED' ORDER BY start_time")
    assert webhook.events()[:3] == ["failed", "failed", "recovered"]
    assert {notice["run_id"] for notice in webhook.notices[:2]} <= set(crashed)
    assert webhook.notices[0]["run_id"] != webhook.notices[1]["run_id"]
    assert not recorded("SELECT id FROM flow_run WHERE state_type IN ('RUNNING', 'PENDING')")
    assert recorded("SELECT paused FROM deployment") == [1]


@pytest.mark.long
def test_runs_from_the_ui_take_turns_can_be_cancelled_and_outlast_the_server(tmp_path, webhook, monkeypatch):
    port = free_port()
    slow = obedient_project(tmp_path, schedule=NEVER)
    second = {"tables": {"copy": {"from": ["orders"]}}, "warehouse": "shop.duckdb"}
    other = project(tmp_path, "other", schedule=NEVER, notify={"webhook": webhook.url}, **second)
    (tmp_path / "order").touch()
    api = Api(port, auth=("ada", "pass"))
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "ada:pass")
    with serving(tmp_path, port, slow, other, command=[sys.executable, "-c", IMPATIENT]) as serve:
        [server] = psutil.Process(serve.pid).children()
        assert httpx.post(f"{api.url}/flows/filter").status_code == 401
        first = api.start("shop")
        process = caught_waiting(tmp_path)
        waiting = api.start("other", dry_run=True)
        again = finished(PREPLINE, "serve", other, "--port", 0)
        assert again.returncode == 1 and "being served already" in again.stderr
        assert api.state(waiting)["type"] == "SCHEDULED"

        api.cancel(first)
        until(lambda: api.state(waiting)["type"] == "COMPLETED")
        assert api.state(waiting)["message"].startswith("passed")
        assert api.state(first)["type"] == "CANCELLED"
        assert not alive([process])

        server.kill()
        logged(tmp_path, "ended, and has been started again")
        text = other.read_text()
        other.write_text("sources: {}")
        broken = api.start("other")
        until(lambda: webhook.events() == ["failed"])
        assert "other.yaml has" in webhook.notices[0]["text"]
        assert webhook.notices[0]["prefect_url"].endswith(broken)

        # The webhook is down too at first.
        webhook.statuses = [404]
        [server] = psutil.Process(serve.pid).children()
        server.suspend()
        logged(tmp_path, "did not answer, and has been started again")
        until(lambda: webhook.events() == ["failed"] * 3)
        assert "has not answered" in webhook.notices[2]["text"]
        other.write_text(text)
        last = api.start("other")
        until(lambda: webhook.events()[3:] == ["recovered"])
        until(lambda: [run["id"] for run in api.runs("other", "COMPLETED", "FAILED")] == [broken, last])
        serve.terminate()
        serve.wait(60)


def test_ticks_at_the_start_and_while_stopped_run_and_edits_and_pauses_count(tmp_path, api):
    def every_minute_at(seconds):
        tick = (datetime.now(UTC) + timedelta(seconds=seconds)).replace(microsecond=0)
        return tick, {"cron": f"* * * * * {tick.second}"}

    def ran():
        return [datetime.fromisoformat(run["expected_start_time"]) for run in api.runs("ticks", "COMPLETED")]

    first, schedule = every_minute_at(3)
    file = project(tmp_path, "ticks", schedule=schedule)
    with serving(tmp_path, None, file) as serve:
        until(lambda: ran()[:1] == [first], 50)
        serve.terminate()
        serve.wait(60)
    missed, schedule = every_minute_at(1)
    edit(file, schedule=schedule)
    until(lambda: datetime.now(UTC) > missed)
    with serving(tmp_path, None, file) as serve:
        until(lambda: missed in ran(), 50)
        [deployment] = api.listed("deployments", "ticks")
        [switch] = deployment["schedules"]
        api.call(f"/deployments/{deployment['id']}/schedules/{switch['id']}", {"active": False}, "PATCH")
        edit(file, schedule=OFTEN)
        logged(tmp_path, "the schedule is paused")
        assert not api.runs("ticks", "SCHEDULED", "PENDING", "RUNNING")
        before = len(ran())
        [switch] = api.listed("deployments", "ticks")[0]["schedules"]
        api.call(f"/deployments/{deployment['id']}/schedules/{switch['id']}", {"active": True}, "PATCH")
        until(lambda: len(ran()) > before, 50)
        edit(file, warehouse="moved.duckdb")
        until((tmp_path / "moved.duckdb").exists, 50)
        until(
            lambda: sorted(found["paused"] for found in api.listed("deployments", "ticks")) == [False, True]
        )
        serve.terminate()
        serve.wait(60)


def test_a_run_that_hangs_is_announced_and_the_next_serve_announces_its_death(tmp_path, api, webhook):
    shared = {"name": "twin", "warehouse": "../shared.duckdb", "notify": {"webhook": webhook.url}}
    file = obedient_project(tmp_path / "a", schedule=OFTEN, **shared)
    twin = project(tmp_path / "b", schedule=NEVER, tables={"copy": {"from": ["orders"]}}, **shared)
    (tmp_path / "a" / "order").touch()
    with serving(tmp_path, None, file, twin, command=[sys.executable, "-c", IMPATIENT]) as serve:
        assert len(api.listed("deployments", "twin")) == 2
        run = caught_waiting(tmp_path / "a")
        until(lambda: webhook.events() == ["late"])
        [hanging] = api.runs("twin", "RUNNING")
        # As when the machine loses power.
        psutil.Process(serve.pid).suspend()
        run.kill()
    (tmp_path / "a" / "order").unlink()
    with serving(tmp_path, None, file) as serve:
        until(lambda: webhook.events() == ["late", "failed", "recovered"])
        assert api.state(hanging["id"])["type"] == "CRASHED"
        serve.terminate()
        serve.wait(60)
    for notice in webhook.notices[:2]:
        assert notice["run_id"] == hanging["name"] and notice["prefect_url"].endswith(hanging["id"])


def test_a_configured_server_that_freezes_is_announced(tmp_path, api, webhook):
    file = project(tmp_path, "frozen", schedule=NEVER, notify={"webhook": webhook.url})
    server = psutil.Process(api.process.pid)
    with serving(tmp_path, None, file, command=[sys.executable, "-c", IMPATIENT]):
        server.suspend()
        try:
            until(lambda: webhook.events() == ["failed"])
        finally:
            server.resume()
        assert f"{api.url} does not answer" in webhook.notices[0]["text"]
        logged(tmp_path, "answers again")
