"""The benchmark job on DuckDB and on Spark, with the memory that Spark's driver takes.

python benchmarks/spark.py --rows 1000000 10000000 --master "local-cluster[2,1,2048]"
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import job
import psutil
from harness import PREPLINE, print_table, run_process


def run_on_spark(pipeline):
    """Seconds, and the peak GB of the driver's Python and of its Java. A local master's Java also executes."""
    started, peaks = time.perf_counter(), [0, 0]
    with tempfile.TemporaryFile("w+") as said:
        driver = psutil.Popen([PREPLINE, "run", pipeline, "--direct"], stdout=said, stderr=subprocess.STDOUT)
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
        on_spark = Path(scratch, "on_spark.yaml")
        on_spark.write_text(f"engine: {json.dumps(engine)}\n{pipeline.read_text()}")
        duck = run_process(PREPLINE, "run", pipeline, "--direct")
        measured = run_on_spark(on_spark)
        ours, theirs = (job.statistics(file.with_suffix(".duckdb")) for file in (on_spark, pipeline))
    # Both engines draw the same split, so nothing is left to chance.
    if wrong := [name for name in ours if not math.isclose(ours[name], theirs[name], rel_tol=1e-9)]:
        sys.exit(f"the engines disagree on {wrong}")
    return f"{rows:,}", duck.seconds, *measured


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--master", default="local-cluster[2,1,2048]")
    parser.add_argument("--driver-memory", default="1g", help="Java grows to about this, whatever it needs")
    options = parser.parse_args()
    header = ["Rows", "DuckDB, seconds", "Spark, seconds", "Driver's Python, GB", "Driver's Java, GB"]
    print_table(header, [compare(rows, options) for rows in options.rows])
