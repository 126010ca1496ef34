"""The benchmark job on DuckDB and on Spark, with the memory that Spark's driver takes.

python benchmarks/spark.py --rows 1000000 10000000 --master "local-cluster[2,1,2048]"

With `--against ../earlier/src`, another checkout of prepline runs the job on Spark too, straight afterwards.
"""

import argparse
import compileall
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import job
import psutil
from harness import PREPLINE, print_table, run_process


def run_on_spark(pipeline, source=None):
    """Seconds, and the peak GB of the driver's Python and of its Java. A local master's Java also executes."""
    # Spark hands the driver's environment on to local executors, so they import the same code.
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    started, peaks = time.perf_counter(), [0, 0]
    with tempfile.TemporaryFile("w+") as said:
        driver = psutil.Popen(
            [PREPLINE, "run", pipeline, "--direct"], stdout=said, stderr=subprocess.STDOUT, env=environment
        )
        while driver.poll() is None:
            with suppress(psutil.Error):
                now = [driver.memory_info().rss, sum(java.memory_info().rss for java in driver.children())]
                peaks = list(map(max, peaks, now))
            time.sleep(0.2)
        if driver.returncode:
            said.seek(0)
            sys.exit(f"the run on Spark failed:\n{said.read()}")
    return time.perf_counter() - started, *(peak / 1e9 for peak in peaks)


def compare(rows, options):
    with tempfile.TemporaryDirectory() as scratch:
        pipeline = job.generate(scratch, rows)
        engine = {
            "spark": {"master": options.master, "config": {"spark.driver.memory": options.driver_memory}}
        }
        duck = run_process(PREPLINE, "run", pipeline, "--direct")
        theirs = job.statistics(pipeline.with_suffix(".duckdb"))

        def checked_run(title, source=None):
            file = Path(scratch, f"{title}.yaml")
            file.write_text(f"engine: {json.dumps(engine)}\n{pipeline.read_text()}")
            measured, ours = run_on_spark(file, source), job.statistics(file.with_suffix(".duckdb"))
            # Both engines draw the same split, so nothing is left to chance.
            if wrong := [name for name in ours if not math.isclose(ours[name], theirs[name], rel_tol=1e-9)]:
                sys.exit(f"{file.name} and DuckDB disagree on {wrong}")
            return measured

        measured = checked_run("on_spark")
        if options.against:
            seconds, *_ = checked_run("other_checkout", options.against)
            measured = (*measured, seconds, measured[0] / seconds)
    return f"{rows:,}", duck.seconds, *measured


def checkout(path):
    source = Path(path).resolve()
    if not (source / "prepline" / "__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{source} holds no prepline. Give the `src` of a checkout.")
    compileall.compile_dir(source, quiet=1)
    return source


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--master", default="local-cluster[2,1,2048]")
    parser.add_argument("--driver-memory", default="1g", help="Java grows to about this, whatever it needs")
    parser.add_argument("--against", type=checkout, help="the `src` of another checkout of prepline")
    options = parser.parse_args()
    header = ["Rows", "DuckDB, seconds", "Spark, seconds", "Driver's Python, GB", "Driver's Java, GB"]
    header += ["Other checkout, seconds", "Ratio"] if options.against else []
    print_table(header, [compare(rows, options) for rows in options.rows])
