"""Projects and processes for the tests of flows."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

PREPLINE = str(Path(sys.executable).with_name("prepline"))
STAGES = ["extract", "integrate", "clean", "transform", "reduce", "write"]
GOOD, BAD = "id,price\n1,10\n2,20\n", "id,price\n3,10\n3,20\n"

# A step that does what the file `order` beside it says.
PLUGIN = '''
import os, time
from pathlib import Path
from prepline.errors import PassingFault
from prepline.steps import ColumnStep

HERE = Path(__file__).parent

class Obey(ColumnStep):
    """Obey."""

    def rewrite(self, column, learned, scope):
        order = HERE / "order"
        if order.exists() and order.read_text() == "raise":
            raise ValueError("cannot read ada@example.org")
        if order.exists():
            (HERE / "new").write_text(str(os.getpid()))
            (HERE / "new").replace(HERE / "waiting")
        while order.exists():
            time.sleep(0.05)
        return column.sql
'''


def project(folder, name="shop", table=(), **fields):
    """A pipeline whose key blocks `BAD`, so that Great Expectations need not be loaded."""
    (folder / "in").mkdir(parents=True, exist_ok=True)
    (folder / "in" / "1.csv").write_text(GOOD)
    sales = {"from": ["orders"], "key": ["id"], **dict(table)}
    file = folder / f"{name}.yaml"
    file.write_text(json.dumps({"sources": {"orders": "in/*.csv"}, "tables": {"sales": sales}, **fields}))
    return file


def obedient_project(folder, table=(), **fields):
    table = {"clean": [{"obey": {"columns": ["price"]}}], **dict(table)}
    file = project(folder, table=table, plugins=["obey.py"], **fields)
    (folder / "obey.py").write_text(PLUGIN)
    return file


def caught_waiting(folder):
    """The process of the run that the step holds, once it does."""
    until((folder / "waiting").exists)
    process = psutil.Process(int((folder / "waiting").read_text()))
    (folder / "waiting").unlink()
    return process


@contextmanager
def started(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=180, **options)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def recorded(query):
    """The first column of a query over Prefect's own database."""
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"]) / "prefect.db", timeout=30)) as database:
        return [row[0] for row in database.execute(query)]


class Api:
    """Prefect's REST API, as its UI uses it."""

    def __init__(self, port, process=None, auth=None):
        self.url, self.process, self.auth = f"http://127.0.0.1:{port}/api", process, auth

    def call(self, path, body=None, method="POST"):
        def ask():
            return httpx.request(
                method, self.url + path, json=body, auth=self.auth, timeout=60, trust_env=False
            )

        # While SQLite is busy the server answers 503, and clients try again.
        while (answer := ask()).status_code == 503:
            time.sleep(0.1)
        return answer.raise_for_status().json() if answer.content else None

    def listed(self, kind, flow=None, **filters):
        return self.call(
            f"/{kind}/filter", {"flows": {"name": {"any_": [flow]}}, **filters} if flow else filters
        )

    def runs(self, flow, *types):
        filters = {"flow_runs": {"state": {"type": {"any_": types}}}} if types else {}
        return self.listed("flow_runs", flow, sort="EXPECTED_START_TIME_ASC", **filters)

    def state(self, run):
        return self.call(f"/flow_runs/{run}", method="GET")["state"]

    def cancel(self, run):
        self.call(f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})

    def start(self, flow, **parameters):
        [deployment] = self.listed("deployments", flow)
        body = {"parameters": parameters, "state": {"type": "SCHEDULED"}}
        return self.call(f"/deployments/{deployment['id']}/create_flow_run", body)["id"]
