"""Many tables in Prefect: their dependencies, partial runs, and the parameters of a run."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import duckdb
import pytest
from flow_support import BAD, GOOD, PREPLINE, finished, project, started, until

from prepline import Pipeline
from prepline.errors import UsageError

slow = pytest.mark.slow
NEVER = {"cron": "0 0 29 2 *"}
QUOTED = "x' OR '${HOME}' = '{{ y }}"


def graph_of(api, flow):
    """Each task's state and the tasks before it, as the UI's graph gets them."""
    until(lambda: any(t["name"] == "publish" and t["end_time"] for t in api.listed("task_runs", flow)))
    [flow_run] = api.runs(flow)
    names = {task["id"]: task["name"] for task in api.listed("task_runs", flow)}
    nodes = api.call(f"/flow_runs/{flow_run['id']}/graph-v2", method="GET")["nodes"]
    parents = {names[task]: {names[parent["id"]] for parent in node["parents"]} for task, node in nodes}
    return parents, {names[task]: node["state_type"] for task, node in nodes}


def labels(folder, name):
    with duckdb.connect(folder / f"{name}.duckdb", read_only=True) as release:
        return release.sql("SELECT label FROM labelled").fetchall()


def with_variable(folder, name, **fields):
    tables = {"labelled": {"sql": "SELECT ${label} AS label"}, "sales": {"from": "orders", "key": ["id"]}}
    return project(folder, name, tables=tables, vars={"label": "plain"}, **fields)


@slow
def test_tasks_follow_what_their_tables_read(tmp_path, api):
    tables = {
        "sales": {"from": "orders"},
        "dear": {"sql": "FROM sales WHERE price > 10", "clean": [{"filter": {"where": "id > 0"}}]},
        "alone": {"sql": "FROM orders"},
        "both": {"sql": "FROM sales UNION ALL FROM dear"},
    }
    file = project(tmp_path, "graph", tables=tables, samples={"few": {"from": "dear", "size": 1}})
    done = finished(PREPLINE, "run", file)
    assert done.returncode == 0, done.stderr
    assert graph_of(api, "graph")[0] == {
        "extract sales": set(),
        "integrate sales": {"extract sales"},
        "clean sales": {"integrate sales"},
        "transform sales": {"clean sales"},
        "reduce sales": {"transform sales"},
        "write sales": {"reduce sales"},
        "extract dear": {"write sales"},
        "clean dear": {"extract dear"},
        "write dear": {"clean dear"},
        "extract alone": set(),
        "write alone": {"extract alone"},
        "extract both": {"write sales", "write dear"},
        "write both": {"extract both"},
        "sample few": {"write dear"},
        "publish": {"write alone", "write both", "sample few"},
    }


@slow
def test_each_failed_table_has_a_failed_task_and_no_row_reaches_prefect(tmp_path, api):
    reference = {"references": {"column": "id", "to": "good.id"}}
    tables = {
        "lazy": {"from": "orders", "transform": [{"derive": {"n": "CAST('x' || price AS INTEGER)"}}]},
        "twice": {"sql": "SELECT code FROM orders", "key": ["code"]},
        "private": {"sql": "SELECT CAST(email AS INTEGER) AS n FROM orders"},
        "below": {"sql": "FROM twice"},
        "good": {"sql": "SELECT 'one' AS id"},
        "orphans": {"sql": "SELECT code AS id FROM orders", "expect": {"integrate": [reference]}},
    }
    file = project(tmp_path, "several", tables=tables, sensitive=["email"])
    (tmp_path / "in" / "1.csv").write_text("code,price,email\nVALUE,1,SECRET\nVALUE,2,SECRET\n")
    done = finished(PREPLINE, "run", file, "--keep-going", "--json")
    assert (done.returncode, json.loads(done.stdout)["status"], "VALUE" in done.stderr) == (
        1,
        "partial",
        True,
    )
    parents, states = graph_of(api, "several")
    assert {name: state for name, state in states.items() if state != "COMPLETED"} == {
        "transform lazy": "FAILED",
        "write lazy": "CANCELLED",
        "integrate twice": "FAILED",
        "extract private": "FAILED",
        "write orphans": "FAILED",
    }
    assert "integrate twice" in parents["publish"] and "extract below" not in states
    [flow_run] = api.runs("several")
    assert flow_run["state_type"] == "FAILED" and "skipped: below" in flow_run["state"]["message"]
    logs = api.listed("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}})
    pages = {artifact["key"]: artifact["data"] for artifact in api.listed("artifacts", "several")}
    shown = json.dumps([flow_run, logs, api.listed("task_runs", "several"), pages["several-ledger"]])
    assert "Skipped: below" in shown
    # The gates artifact may quote a few values of columns that are not sensitive.
    assert "VALUE" not in shown and "SECRET" not in shown + pages["several-gates"]


OWN_FLOW = """
import sys
from prepline.flows import load, open_run
from prepline.tasks import perform
from prefect import flow
from prepline import Pipeline

file, label = sys.argv[1:]
print(*load(file, select=["labelled"], vars={"label": "first"}).tables)

@flow(name="own")
def own():
    with open_run(Pipeline.from_file(file), vars={"label": label}, keep_going=True) as run:
        run.perform_all(perform)

print(own(return_state=True).type.value)
"""


@slow
def test_load_and_open_run_take_parameters(tmp_path, api):
    file = with_variable(tmp_path, "own")
    (tmp_path / "in" / "1.csv").write_text(BAD)
    done = finished(sys.executable, "-c", OWN_FLOW, file, QUOTED)
    assert done.stdout.split() == ["labelled", "FAILED"], done.stderr
    assert labels(tmp_path, "own") == [(QUOTED,)]
    assert graph_of(api, "own")[0]["publish"] == {"write labelled", "integrate sales"}


@slow
def test_a_deployment_takes_parameters(tmp_path, api, webhook):
    def ended(**parameters):
        run = api.start("served", **parameters)
        until(lambda: api.state(run)["type"] in ("COMPLETED", "FAILED", "CRASHED"))
        return api.state(run)["type"]

    file = with_variable(tmp_path, "served", schedule=NEVER, notify={"webhook": webhook.url})
    (tmp_path / "in" / "1.csv").write_text(BAD)
    with started(PREPLINE, "serve", file, "--keep-going") as serve:
        assert serve.stderr.readline().startswith(f"{datetime.now():%Y-}")
        assert (ended(), labels(tmp_path, "served")) == ("FAILED", [("plain",)])
        assert ended(select=["labelled"], vars={"label": QUOTED}) == "COMPLETED"
        assert labels(tmp_path, "served") == [(QUOTED,)]
        serve.terminate()
        serve.wait(60)
    assert [notice["status"] for notice in webhook.notices] == ["partial"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"selct": ["sales"]}, "Did you mean 'select'"),
        ({"select": ["sale"]}, "Did you mean 'sales'"),
        ({"select": 3}, "`select` must be a list"),
        ({"dry_run": "yes"}, "`dry_run` must be true or false"),
        ({"vars": {"label": ["a"]}}, "`vars` must be a mapping"),
        ({"vars": {"FOLDER": "other"}}, "do not declare"),
    ],
)
def test_a_served_run_refuses_bad_parameters(tmp_path, parameters, message):
    from prepline.flows.loading import served_run

    file = with_variable(tmp_path, "shop", sources={"orders": "${FOLDER:-in}/*.csv"})
    with pytest.raises(UsageError, match=message):
        served_run(str(file), parameters)


def served(file, said):
    from prepline.flows.served import Console, ServedPipeline

    console = Console(said.append, ThreadPoolExecutor(1))
    return closing(ServedPipeline(Pipeline.from_file(file), datetime.now(UTC), console))


@slow
def test_serve_follows_included_files_and_query_files(tmp_path):
    file, said = project(tmp_path, include=["part*.yaml"], schedule=NEVER), []
    (tmp_path / "part.yaml").write_text("tables: {a: {sql: a.sql}}")
    (tmp_path / "a.sql").write_text("FROM sales")
    with served(file, said) as pipeline:
        for name, text, queries in [
            ("a.sql", "FROM sales", ["FROM sales"]),
            ("a.sql", "FROM orders", ["FROM orders"]),
            ("part2.yaml", "tables: {b: {sql: b.sql}}", ["FROM orders"]),
            ("b.sql", "FROM a", ["FROM orders", "FROM a"]),
        ]:
            (tmp_path / name).write_text(text)
            pipeline.reload()
            assert [table.sql for table in pipeline.spec.tables.values() if table.sql] == queries
    [message] = said
    assert "b.sql cannot be read" in message


def test_a_partial_run_is_a_failure_from_which_only_a_whole_run_recovers(tmp_path, webhook):
    tables = {
        "sales": {"from": "orders", "key": ["id"]},
        "below": {"sql": "FROM sales"},
        "other": {"from": "orders"},
    }
    file = project(tmp_path, tables=tables, notify={"webhook": webhook.url})
    (tmp_path / "in" / "1.csv").write_text(BAD)
    pipeline = Pipeline.from_file(file)
    partial = pipeline.run(direct=True, keep_going=True, raise_on_failure=False)
    pipeline.run(direct=True, select="other")
    [notice] = webhook.notices
    assert [notice[field] for field in ("event", "status", "failed", "skipped", "stale")] == [
        "failed",
        "partial",
        ["sales"],
        ["below"],
        [],
    ]
    assert "skipped: below" in notice["text"]
    (tmp_path / "in" / "1.csv").write_text(GOOD)
    whole = pipeline.run(direct=True)
    assert webhook.events() == ["failed", "recovered"]
    with served(file, []) as under_serve:
        assert [run.run_id for run in under_serve.recent_loads()] == [partial.run_id, whole.run_id]
