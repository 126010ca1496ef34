"""Runs as users start them, on real Prefect servers."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import httpx
import psutil
import pytest
from flow_support import (
    BAD,
    PREPLINE,
    STAGES,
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
from support import ROOT

from prepline.flows.server import PrivateServer

slow = pytest.mark.slow


def test_direct_never_imports_prefect(tmp_path, webhook):
    file = project(tmp_path, schedule={"cron": "0 2 * * *"}, notify={"webhook": webhook.url})
    done = finished(sys.executable, "-X", "importtime", PREPLINE, "run", file, "--direct")
    assert done.returncode == 0
    assert "| duckdb" in re.sub(" +", " ", done.stderr)
    assert "prefect" not in done.stderr


def test_a_profile_s_server_that_does_not_answer_fails_the_run_with_one_message(tmp_path, webhook):
    home, port = Path(os.environ["PREFECT_HOME"]), free_port()
    home.mkdir()
    address = f"http://ada:SECRET@127.0.0.1:{port}/api"
    (home / "profiles.toml").write_text(f'active = "work"\n[profiles.work]\nPREFECT_API_URL = "{address}"\n')
    done = finished(PREPLINE, "run", project(tmp_path, notify={"webhook": webhook.url}), "--json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "failed")
    [message] = done.stderr.splitlines()
    assert f"http://127.0.0.1:{port}/api does not answer" in message
    assert "--direct" in message
    assert webhook.events() == ["failed"]
    assert not (home / "prefect.db").exists()


@slow
def test_a_damaged_prefect_database_is_named_and_left(tmp_path):
    database = Path(os.environ["PREFECT_HOME"]) / "prefect.db"
    shutil.rmtree(database.parent)
    database.parent.mkdir()
    database.write_text("not a database " * 100)
    done = finished(PREPLINE, "run", project(tmp_path))
    [message] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "PREFECT_HOME" in message and "--direct" in message
    assert database.read_text() == "not a database " * 100


@slow
def test_two_first_runs_at_once_one_published_and_one_blocked(tmp_path):
    shutil.rmtree(os.environ["PREFECT_HOME"])
    many = {f"t{number}": {"from": ["orders"]} for number in range(20)}
    good, bad = project(tmp_path / "a", "R&D", tables=many), project(tmp_path / "b", sensitive=["id"])
    (tmp_path / "b" / "in" / "1.csv").write_text("id,price\nSECRET,1\nSECRET,2\n")
    with started(PREPLINE, "run", good, "--json") as one, started(PREPLINE, "run", bad, "--json") as two:
        (published, _), (blocked, message) = one.communicate(), two.communicate()
    assert (one.returncode, two.returncode) == (0, 1)
    assert [json.loads(report)["status"] for report in (published, blocked)] == ["published", "blocked"]
    assert json.loads(published)["prefect_url"] is None
    assert message.count("blocked: table sales") == 1
    assert "Traceback" not in message and "Task run" not in message
    assert recorded("SELECT state_name FROM flow_run ORDER BY 1") == ["Blocked", "Completed"]
    assert len(recorded("SELECT id FROM task_run WHERE state_type = 'COMPLETED'")) == 20 * len(STAGES) + 2
    assert recorded("SELECT name || run_count FROM task_run WHERE state_type = 'FAILED'") == [
        "integrate sales1"
    ]
    assert recorded("SELECT key FROM artifact ORDER BY 1") == [
        "r-d-gates",
        "r-d-ledger",
        "shop-gates",
        "shop-ledger",
    ]
    # It registers no block types, so it must not tell a later server that they are there.
    assert "block-auto-registration" not in recorded("SELECT key FROM configuration")
    stored = [file for file in (tmp_path / "prefect").rglob("*") if file.is_file()]
    assert not any(b"SECRET" in file.read_bytes() or file.parent.name == "storage" for file in stored)


@slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_hand_wired_flow_reports_and_no_process_connects_beyond_the_machine(tmp_path):
    for folder in ("flows", "tasks", "expectations", "data", "warehouse"):
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.duckdb*", "reports")
        )
    # Nothing that would switch telemetry off for prepline, and a proxy that must not be used.
    proxy = free_port()
    environment = {
        name: os.environ[name] for name in ("PATH", "PYTHONPATH", "PREFECT_HOME") if name in os.environ
    }
    environment |= {"HOME": str(tmp_path), "HTTP_PROXY": f"http://127.0.0.1:{proxy}"}
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,sendto,sendmmsg",
        "-s0",
        "-o",
        tmp_path / "calls",
    ]
    done = finished(*trace, sys.executable, "-B", tmp_path / "flows" / "nightly.py", env=environment)
    assert done.returncode == 0, done.stderr
    calls = (tmp_path / "calls").read_text()
    assert set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(.+?)"', calls)) - {"::1"} == {"127.0.0.1"}
    assert not {"53", str(proxy)} & set(re.findall(r"htons\((\d+)\)", calls))
    assert len((tmp_path / "warehouse" / "reports" / "top_customers.csv").read_text().splitlines()) == 11
    assert {"clean sales", "aggregate sales_cube", "report top_customers"} < set(
        recorded("SELECT name FROM task_run")
    )
    assert recorded("SELECT key FROM artifact ORDER BY 1") == ["retail-gates", "retail-ledger"]


@slow
def test_a_run_that_is_stopped_or_killed_leaves_no_process_and_does_not_stay_running(tmp_path):
    file = obedient_project(tmp_path)
    (tmp_path / "order").touch()
    for number, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]:
        with started(PREPLINE, "run", file, "--json", start_new_session=True) as run:
            [server] = caught_waiting(tmp_path).children(recursive=True)
            [address] = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
            assert address.ip == "127.0.0.1"
            assert httpx.post(f"http://127.0.0.1:{address.port}/api/flows/filter").status_code == 401
            # As a terminal does, to the whole group.
            os.killpg(run.pid, number)
            report, messages = run.communicate(timeout=120)
        assert run.returncode == status
        assert "Traceback" not in messages
        until(lambda server=server: not alive([server]), 20)
        if number != signal.SIGKILL:
            assert json.loads(report)["error"] == "the run was interrupted."
            assert not (tmp_path / "shop.duckdb.prepline" / "scratch").exists()
    assert recorded("SELECT state_type FROM flow_run") == ["CRASHED"] * 3
    assert set(recorded("SELECT state_type FROM task_run")) == {"COMPLETED", "CRASHED"}


@slow
def test_a_run_whose_server_goes_away_finishes_with_a_warning(tmp_path, monkeypatch):
    # With so many tasks, trying to send each of their events would take ten minutes.
    tables = {f"t{number}": {"from": ["orders"]} for number in range(5)}
    file = obedient_project(tmp_path)
    spec = json.loads(file.read_text())
    file.write_text(json.dumps({**spec, "tables": spec["tables"] | tables}))
    (tmp_path / "order").touch()
    with closing(PrivateServer()) as server:
        server.wait_until_ready()
        monkeypatch.setenv("PREFECT_API_URL", server.api_url)
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", server.password)
        monkeypatch.setenv("PREFECT_CLIENT_MAX_RETRIES", "0")
        with started(PREPLINE, "run", file, "--json") as run:
            caught_waiting(tmp_path)
            server.close()
            (tmp_path / "order").unlink()
            report = json.loads(run.communicate(timeout=120)[0])
    assert (run.returncode, report["status"]) == (0, "published")
    assert any("stopped answering" in warning for warning in report["warnings"])


def test_a_signal_during_a_query_ends_the_run_without_a_traceback(tmp_path):
    endless = "(SELECT count(*) FROM range(1000000000000) WHERE range % 7 = 3)"
    with duckdb.connect(tmp_path / "slow.duckdb") as database:
        database.execute("CREATE TABLE t (id INTEGER)")
    source = {"url": "duckdb:///slow.duckdb", "query": f"SELECT {endless} AS id"}
    with started(PREPLINE, "run", project(tmp_path, sources={"orders": source}), "--direct", "--json") as run:
        until((tmp_path / "shop.duckdb.prepline" / "runs").exists)
        # Nothing but the query takes this long once the run is open.
        process = psutil.Process(run.pid)
        opened = process.cpu_times().user
        until(lambda: process.cpu_times().user > opened + 1.5)
        run.terminate()
        report, messages = run.communicate(timeout=60)
    assert run.returncode in (130, 143)
    assert json.loads(report)["error"] == "the run was interrupted."
    assert not messages.strip()


SCRIPT = """
import asyncio, json, sys
from concurrent.futures import ThreadPoolExecutor
from prepline import Pipeline, tasks
from prepline.errors import Blocked, PassingFault
from prepline.flows import load, open_run, prefect_server
from prepline.runner.run import Run
from prefect import flow

good, other, bad = sys.argv[1:]
perform, faults = Run.perform, [PassingFault("the database is busy.")]

def unsteady(run, unit):
    if faults:
        raise faults.pop()
    perform(run, unit)

Run.perform = unsteady

async def notebook():
    return Pipeline.from_file(good).run().status

found = [asyncio.run(notebook())]
with ThreadPoolExecutor() as threads:
    found += threads.map(lambda file: Pipeline.from_file(file).run().status, [good, other])

@flow
def mine():
    found.append(Pipeline.from_file(bad).run(raise_on_failure=False).status)
    found.append(load(good, dry_run=True).status)
    try:
        load(bad)
    except Blocked as fault:
        found.append(fault.report.status)
    with open_run(Pipeline.from_file(good)) as run:
        for stage in "extract", "integrate", "clean", "transform", "reduce", "write":
            getattr(tasks, stage)("sales")
        tasks.publish()
    found.append(run.report.status)

with prefect_server():
    mine()
print(json.dumps(found))
"""


@slow
def test_runs_in_one_process_retried_in_threads_as_subflows_and_wired_by_hand(tmp_path):
    files = [project(tmp_path / name) for name in ("good", "other", "bad")]
    (tmp_path / "bad" / "in" / "1.csv").write_text(BAD)
    done = finished(sys.executable, "-c", SCRIPT, *files)
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr
    statuses = ["published", "unchanged", "published", "blocked", "passed", "blocked", "unchanged"]
    assert json.loads(done.stdout) == statuses
    assert recorded("SELECT name FROM task_run WHERE run_count > 1") == ["extract sales"]
    assert len(recorded("SELECT id FROM flow_run WHERE parent_task_run_id IS NOT NULL")) == 3
    assert len(recorded("SELECT id FROM task_run WHERE name = 'publish' AND state_type = 'COMPLETED'")) == 5


@slow
def test_the_private_server_keeps_a_pipeline_s_latest_runs_and_all_of_the_user_s(tmp_path):
    script = """
import sys
from prepline.flows import prefect_server, states
from prefect import flow
from prepline import Pipeline

states.KEPT_RUNS = 1
with prefect_server():
    for _ in range(3):
        flow(name="shop")(lambda: None)()
for _ in range(4):
    print(Pipeline.from_file(sys.argv[1]).run().run_id)
"""
    ids = finished(sys.executable, "-c", script, project(tmp_path)).stdout.split()
    kept = recorded("SELECT name FROM flow_run ORDER BY created")
    assert (len(kept), kept[3:]) == (5, ids[-2:])
    assert len(recorded("SELECT id FROM artifact")) == 4
    for table in ("task_run", "log", "artifact"):
        owners = f"SELECT flow_run.name FROM {table} LEFT JOIN flow_run ON flow_run.id = flow_run_id"
        assert set(ids[-2:]) <= set(recorded(owners)) <= set(kept)
