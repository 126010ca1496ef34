"""Runs on a real Spark with two executor processes, all on 127.0.0.1."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import datetime

import psutil
import pytest
from projects import PREPLINE, Project
from spark_support import SMALL_DATA, contents, differences
from support import ROOT

from prepline import Pipeline

pytestmark = pytest.mark.spark

CONFIG = {
    **SMALL_DATA,
    "spark.sql.shuffle.partitions": "2",
    "spark.executor.extraJavaOptions": SMALL_DATA["spark.driver.extraJavaOptions"],
    "spark.locality.wait": "0",
}
# The command itself names only the stages that take long.
TELLING = """
import sys
from prepline import Pipeline
report = Pipeline.from_file(sys.argv[1]).run(direct=True, progress=lambda unit: print(unit, file=sys.stderr))
print(report.model_dump_json())
"""


@pytest.fixture(autouse=True)
def _needs_spark():
    pytest.importorskip("pyspark")


@contextmanager
def running(file, master, *, telling=True):
    engine = json.dumps({"spark": {"master": master, "config": CONFIG}})
    file.write_text(f"engine: {engine}\n{file.read_text()}")
    command = (
        [sys.executable, "-c", TELLING, file] if telling else [PREPLINE, "run", file, "--direct", "--json"]
    )
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
        try:
            yield driver
        finally:
            with suppress(psutil.NoSuchProcess):
                driver.kill()


def wait_for(driver, stage):
    said = []
    for line in driver.stderr:
        said.append(line)
        if stage in line:
            return
    pytest.fail(f"the run ended before {stage}: {said}")


def executors(driver):
    javas = [process for process in driver.children(recursive=True) if process.name() == "java"]
    return [process for process in javas if "CoarseGrainedExecutorBackend" in " ".join(process.cmdline())]


def assert_all_end(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    for _ in range(600):
        if not any(map(lives, processes)):
            return
        time.sleep(0.1)
    pytest.fail(f"left behind: {list(filter(lives, processes))}")


def assert_agrees(driver, file, twin):
    output, errors = driver.communicate()
    assert driver.returncode == 0, errors
    theirs = Pipeline.from_file(twin)
    ours, report = json.loads(output), theirs.run(direct=True)
    assert ours["warnings"] == report.warnings
    found = differences(contents(Pipeline.from_file(file).warehouse_path), contents(theirs.warehouse_path))
    # A version in a history starts with the run that read it.
    starts = [datetime.fromisoformat(ours["started_at"]), report.started_at]
    assert [(place, *values) for place, *values in found if values != starts] == []


@pytest.mark.long
def test_the_benchmark_job_agrees_although_an_executor_is_killed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import job

    file, twin = (job.generate(tmp_path / engine, 30_000) for engine in ("spark", "duckdb"))
    with running(file, "local-cluster[2,1,1024]") as driver:
        wait_for(driver, "split sales")
        started = driver.children(recursive=True)
        listening = [c.laddr.ip for p in started for c in p.net_connections() if c.status == "LISTEN"]
        assert {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
        victim, _ = executors(driver)
        victim.kill()
        wait_for(driver, "write sales")
        started += driver.children(recursive=True)
        assert_agrees(driver, file, twin)
    assert_all_end(started)
    as_read = [Pipeline.from_file(each).query("SELECT order_id FROM sales") for each in (file, twin)]
    assert as_read[0].equals(as_read[1])


@pytest.mark.long
def test_the_retail_project_agrees(tmp_path):
    for engine in ("spark", "duckdb"):
        for folder in ("data", "expectations", "flows", "tasks", "warehouse/models"):
            shutil.copytree(ROOT / folder, tmp_path / engine / folder)
    file, twin = (tmp_path / engine / "flows" / "retail.yaml" for engine in ("spark", "duckdb"))
    with running(file, "local[2]", telling=False) as driver:
        assert_agrees(driver, file, twin)


def test_a_killed_driver_leaves_the_last_release_and_no_process(tmp_path):
    pipeline = """
        sources: {rows: rows.csv}
        tables:
          first: {from: [rows]}
          second: {from: [first], clean: [impute: {columns: [x], method: median}]}
    """
    project = Project(tmp_path, pipeline, rows_csv="id,x\n1,1\n")
    project.publish()
    project.write("rows.csv", "id,x\n1,2\n2,\n")
    with running(project.file, "local[1]") as driver:
        wait_for(driver, "extract second")
        started = driver.children(recursive=True)
        driver.kill()
    assert started
    assert_all_end(started)
    assert project.rows("SELECT x FROM first") == [(1,)]
    storage = tmp_path / "pipeline.duckdb.prepline" / "parquet"
    assert list(storage.iterdir())
    assert project.run(engine="duckdb").status == "published"
    assert not list(storage.iterdir())
