"""What runs show on a real Prefect server, and how they are cancelled there."""

import json
import sqlite3
import sys

import duckdb
import pytest
from flow_support import (
    PREPLINE,
    STAGES,
    caught_waiting,
    finished,
    obedient_project,
    project,
    started,
    until,
)

pytestmark = pytest.mark.slow


def task_states(api, flow):
    return {task["name"]: task["state_type"] for task in api.listed("task_runs", flow)}


def logs(api, flow_run):
    return api.listed("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}})


def test_a_run_shows_with_its_id_tasks_log_and_artifacts(tmp_path, api):
    file = project(tmp_path, "shown", {"clean": [{"filter": {"where": "price > 10"}}]})
    report = json.loads(finished(PREPLINE, "run", file, "--json").stdout)
    [flow_run] = api.runs("shown")
    assert (report["status"], flow_run["state_type"]) == ("published", "COMPLETED")
    assert (flow_run["name"], flow_run["tags"]) == (report["run_id"], [])
    assert report["prefect_url"] == f"{api.url.removesuffix('/api')}/runs/flow-run/{flow_run['id']}"
    expected = dict.fromkeys([*(f"{stage} sales" for stage in STAGES), "publish"], "COMPLETED")
    until(lambda: task_states(api, "shown") == expected)
    tasks = {task["id"]: task["name"] for task in api.listed("task_runs", "shown")}
    lines = {
        (tasks.get(log["task_run_id"]), line)
        for log in logs(api, flow_run)
        for line in log["message"].split("\n")
    }
    assert lines >= {
        ("extract sales", "orders: read 1 file: in/1.csv"),
        ("extract sales", "2 rows from orders"),
        ("integrate sales", "pass: the key (id) is unique"),
        ("clean sales", "step filter: 1 filtered"),
        ("write sales", "2 read, 0 added, 1 kept, 0 quarantined, 0 merged, 1 filtered"),
    }
    pages = {artifact["key"]: artifact["data"] for artifact in api.listed("artifacts", "shown")}
    assert "| sales | 2 | 0 | 1 | 0 | 0 | 1 |" in pages["shown-ledger"]
    assert "| sales | integrate | the key (id) is unique | pass |" in pages["shown-gates"]
    with duckdb.connect(tmp_path / "shown.duckdb", read_only=True) as release:
        assert release.sql("SELECT prefect_url FROM _prepline.runs").fetchall() == [(report["prefect_url"],)]


def test_a_blocked_run_triggers_automations_on_failed_and_on_blocked_and_logs_no_row(tmp_path, api):
    flow = api.call("/flows/", {"name": "alarm"})
    deployment = api.call("/deployments/", {"name": "alarm", "flow_id": flow["id"]})
    for state in ("Failed", "Blocked"):
        trigger = {"type": "event", "posture": "Reactive", "expect": [f"prefect.flow-run.{state}"]}
        trigger["match_related"] = {"prefect.resource.role": "flow", "prefect.resource.name": "gated"}
        action = {"type": "run-deployment", "deployment_id": deployment["id"], "parameters": {"on": state}}
        api.call("/automations/", {"name": state, "trigger": trigger, "actions": [action]})
    file = project(tmp_path, "gated")
    (tmp_path / "in" / "1.csv").write_text("id,price\nVALUE,1\nVALUE,2\n")
    assert "VALUE" in finished(PREPLINE, "run", file).stderr
    [flow_run] = api.runs("gated")
    assert flow_run["state_name"] == "Blocked"
    until(lambda: sorted(run["parameters"]["on"] for run in api.runs("alarm")) == ["Blocked", "Failed"], 60)
    until(lambda: task_states(api, "gated").get("integrate sales") == "FAILED")
    shown = json.dumps([flow_run, logs(api, flow_run), api.listed("task_runs", "gated")])
    assert "fail (block): the key (id) is unique" in shown
    assert "VALUE" not in shown


def test_the_task_of_a_lazy_step_is_the_one_that_fails(tmp_path, api):
    file = project(tmp_path, "lazy", {"transform": [{"derive": {"n": "CAST('x' || price AS INTEGER)"}}]})
    assert "step derive" in finished(PREPLINE, "run", file).stderr
    unfinished = {name: state for name, state in task_states(api, "lazy").items() if state != "COMPLETED"}
    assert unfinished == {"transform sales": "FAILED", "write sales": "CANCELLED"}


def test_the_flow_for_work_pools_announces_a_broken_file(tmp_path, api, webhook):
    file = project(tmp_path, tables={}, notify={"webhook": webhook.url})
    done = finished(sys.executable, "-c", f"from prepline.flows import load; load({str(file)!r})")
    assert (done.returncode, webhook.events()) == (1, ["failed"])
    assert "shop.yaml has" in api.runs("prepline")[-1]["state"]["message"]


COMMAND = [PREPLINE, "run"]
IN_A_THREAD = """
import sys
from concurrent.futures import ThreadPoolExecutor
from prepline import Pipeline
print(ThreadPoolExecutor().submit(Pipeline.from_file(sys.argv[1]).run, raise_on_failure=False).result().error)
"""
BY_HAND = """
import sys
from prepline.flows import open_run
from prepline.tasks import perform
from prefect import flow
from prepline import Pipeline

@flow(name="by-hand")
def mine():
    with open_run(Pipeline.from_file(sys.argv[1])) as run:
        for unit in run.units():
            perform(unit)
mine()
"""
ENDLESS = {
    "postgres": "SELECT 1 AS id FROM pg_sleep(600)",
    "duckdb": "SELECT count(*) AS id FROM range(1000000000000) WHERE range % 7 = 3",
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i AS id FROM n WHERE i < 0",
}


def cancel(api, flow, process, folder):
    [flow_run] = api.runs(flow, "RUNNING")
    api.cancel(flow_run["id"])
    assert "the run was cancelled in Prefect." in "".join(process.communicate(timeout=60))
    assert api.state(flow_run["id"])["type"] == "CANCELLED"
    assert not (folder / f"{flow}.duckdb").exists()


@pytest.mark.parametrize("database", ENDLESS)
def test_a_python_run_is_cancelled_during_a_query(tmp_path, api, database, request):
    source = {"url": f"{database}:///source.db", "query": ENDLESS[database]}
    if database == "postgres":
        source["url"] = request.getfixturevalue("postgres").url
    else:
        {"duckdb": duckdb, "sqlite": sqlite3}[database].connect(str(tmp_path / "source.db")).close()
    with started(
        sys.executable, "-c", IN_A_THREAD, project(tmp_path, database, sources={"orders": source})
    ) as run:
        until(lambda: task_states(api, database).get("extract sales") == "RUNNING")
        cancel(api, database, run, tmp_path)


@pytest.mark.parametrize(
    ("flow", "command"), [("command", COMMAND), ("by-hand", [sys.executable, "-c", BY_HAND])]
)
def test_a_run_is_cancelled_within_a_plugin(tmp_path, api, flow, command):
    file = obedient_project(tmp_path, name=flow)
    (tmp_path / "order").touch()
    with started(*command, file) as run:
        caught_waiting(tmp_path)
        cancel(api, flow, run, tmp_path)
    assert run.returncode == 1


def test_a_run_that_is_cancelled_just_before_its_end_publishes_nothing(tmp_path, api):
    file = obedient_project(tmp_path, name="nearly")
    (tmp_path / "order").touch()
    with started(*COMMAND, file) as run:
        caught_waiting(tmp_path)
        [flow_run] = api.runs("nearly")
        api.cancel(flow_run["id"])
        (tmp_path / "order").unlink()
        assert run.wait(60) == 1
    assert api.state(flow_run["id"])["type"] == "CANCELLED"
    assert not (tmp_path / "nearly.duckdb").exists()
