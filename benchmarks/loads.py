"""Incremental loads: 1% new rows against the full load, and the last of many small loads against an early one.

python benchmarks/loads.py [--rows 20000000] [--loads 100]
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import duckdb
import job
from harness import PREPLINE, print_table, run_process
from ruamel.yaml import YAML

from prepline import Pipeline

SMALL_ROWS = 1000


def pipeline_for(folder, load):
    """The benchmark job over all order files. Under `merge`, the load takes the place of `dedupe`."""
    spec = YAML(typ="safe").load(job.PIPELINE)
    spec["sources"]["orders"] = "orders*.csv"
    sales = spec["tables"]["sales"]
    sales["load"] = load
    if load == "merge":
        sales["integrate"] = [step for step in sales["integrate"] if "dedupe" not in step]
    file = folder / f"{load}.yaml"
    file.write_text(json.dumps(spec))
    return file


def verify(file):
    """Against the order files themselves."""
    with duckdb.connect(file.with_suffix(".duckdb"), read_only=True) as connection:
        orders = "SELECT DISTINCT order_id, returned FROM read_csv($files)"
        totals = "SELECT count(*), sum(order_id), sum(returned) FROM"
        files = {"files": str(file.with_name("orders*.csv"))}
        expected = connection.execute(f"{totals} ({orders})", files).fetchall()
        found = connection.execute(f"{totals} sales").fetchall()
        in_cube = connection.execute("SELECT orders FROM sales_cube.total").fetchall()
    if found != expected or in_cube != [expected[0][:1]]:
        sys.exit(f"{file.stem}: the table has {found} and its cube {in_cube}, but the files {expected}")


def one_percent(folder, load, rows):
    file, more = pipeline_for(folder, load), folder / "orders_new.csv"
    command = [PREPLINE, "run", file, "--direct", "--json"]
    full = run_process(*command)
    job.write_orders(more, rows // 100, first=rows)
    added = run_process(*command)
    unchanged = run_process(*command)
    way = json.loads(added.output)["tables"]["sales"]["details"]["way"]
    verify(file)
    more.unlink()
    return [load, full.seconds, added.seconds, way, full.seconds / added.seconds, unchanged.seconds]


def many_small(folder, load, loads):
    """In one process, so that the time of imports hides nothing."""
    job.generate(folder, 100 * SMALL_ROWS)
    file, seconds = pipeline_for(folder, load), []
    pipeline = Pipeline.from_file(file)
    for number in range(loads):
        job.write_orders(folder / f"orders_{number:04}.csv", SMALL_ROWS, first=(100 + number) * SMALL_ROWS)
        started = time.perf_counter()
        pipeline.run(direct=True)
        seconds.append(time.perf_counter() - started)
    verify(file)
    early, late = median(seconds[2:7]), median(seconds[-5:])
    return [load, early, late, late / early, pipeline.warehouse_path.stat().st_size / 1e6]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="0 leaves this part out")
    parser.add_argument("--loads", type=int, default=100, help="0 leaves this part out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.rows:
            folder = job.generate(Path(scratch, "large"), options.rows).parent
            header = ["load", f"{options.rows:,} rows, s", "1% more, s", "way", "ratio", "unchanged, s"]
            print_table(header, [one_percent(folder, load, options.rows) for load in ("merge", "append")])
        if options.loads:
            header = ["load", "5th load, s", f"{options.loads}th load, s", "ratio", "warehouse, MB"]
            print_table(header, [many_small(Path(scratch, "small"), "merge", options.loads)])


if __name__ == "__main__":
    main()
