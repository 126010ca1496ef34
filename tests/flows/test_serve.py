"""A real `prepline serve`, with a tick every few seconds."""

from contextlib import contextmanager

import duckdb
import httpx
import psutil
import pytest
from flow_support import (
    PREPLINE,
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


@contextmanager
def serving(folder, port, *files):
    log = folder / "log"
    with log.open("w") as output, started(PREPLINE, "serve", *files, "--port", port, stderr=output) as serve:
        until(lambda: "Serving" in log.read_text() or serve.poll() is not None)
        assert serve.poll() is None, log.read_text()
        yield serve
    assert "Traceback" not in log.read_text()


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
        assert "lack of memory" in webhook.notices[0]["text"]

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
    assert len(recorded("SELECT id FROM flow_run WHERE state_type = 'CRASHED'")) >= 2
    assert not recorded("SELECT id FROM flow_run WHERE state_type IN ('RUNNING', 'PENDING')")
    assert recorded("SELECT paused FROM deployment") == [1]


def test_runs_from_the_ui_take_turns_can_be_cancelled_and_outlast_the_server(tmp_path, webhook, monkeypatch):
    port, never = free_port(), {"cron": "0 0 29 2 *"}
    slow = obedient_project(tmp_path, schedule=never)
    second = {"tables": {"copy": {"from": ["orders"]}}, "warehouse": "shop.duckdb"}
    other = project(tmp_path, "other", schedule=never, notify={"webhook": webhook.url}, **second)
    (tmp_path / "order").touch()
    api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=60, auth=("ada", "pass"))
    # The server drops a connection on which it has answered 503.
    api.headers["Connection"] = "close"
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "ada:pass")

    def start(name, **parameters):
        [deployment] = api.post("/deployments/filter", json={"flows": {"name": {"any_": [name]}}}).json()
        body = {"parameters": parameters, "state": {"type": "SCHEDULED"}}
        # While SQLite is busy the server answers 503, and clients try again.
        while (
            answer := api.post(f"/deployments/{deployment['id']}/create_flow_run", json=body)
        ).status_code == 503:
            pass
        return answer.raise_for_status().json()["id"]

    def state(run):
        return api.get(f"/flow_runs/{run}").json()["state"]

    with api, serving(tmp_path, port, slow, other) as serve:
        [server] = psutil.Process(serve.pid).children()
        assert api.post("/flows/filter", auth=None).status_code == 401
        first = start("shop")
        process = caught_waiting(tmp_path)
        waiting = start("other", dry_run=True)
        again = finished(PREPLINE, "serve", slow, "--port", 0)
        assert again.returncode == 1 and "being served already" in again.stderr
        assert state(waiting)["type"] == "SCHEDULED"

        api.post(f"/flow_runs/{first}/set_state", json={"state": {"type": "CANCELLING"}})
        until(lambda: state(waiting)["type"] == "COMPLETED")
        assert state(waiting)["message"].startswith("passed")
        assert state(first)["type"] == "CANCELLED"
        assert not alive([process])

        server.kill()
        until(lambda: "started again" in (tmp_path / "log").read_text())
        other.write_text("sources: {}")
        start("other")
        until(lambda: webhook.events() == ["failed"])
        assert "other.yaml has" in webhook.notices[0]["text"]
        serve.terminate()
        serve.wait(60)
