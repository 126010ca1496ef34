"""The full load against its peers, as whole processes, each into a fresh warehouse.

python benchmarks/load.py --rows 150 5000000 20000000 --peers pandas dbt polars duckdb
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import job
from harness import PREPLINE, QUIET, own_environment, print_table, run_process

PEERS = Path(__file__).parent / "peers"
OWN_PACKAGES = {"dbt": ["dbt-duckdb", "dbt-core<1.12"], "polars": ["polars", "pyarrow"]}


def peer_command(peer, folder):
    programs = (
        own_environment(peer, OWN_PACKAGES[peer]) if peer in OWN_PACKAGES else Path(sys.executable).parent
    )
    if peer == "pandas":
        # Great Expectations imports PySpark where it finds it, which this peer's user would not have.
        start = "import runpy, sys; sys.modules['pyspark'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
        return [programs / "python", "-c", start, PEERS / "with_pandas.py"]
    if peer != "dbt":
        return [programs / "python", PEERS / f"with_{peer}.py"]
    shutil.copytree(PEERS / "dbt", folder, dirs_exist_ok=True)
    return [programs / "dbt", "build", "--quiet"]


def measure(command, warehouse):
    """One run, with the statistics of its table and the seconds that reading all of that takes."""
    # No run should pay for the writes of the one before, or find its memory still mapped.
    os.sync()
    time.sleep(3 if (warehouse.parent / "orders.csv").stat().st_size > 1e8 else 0)
    run = run_process(*command, cwd=warehouse.parent, env=os.environ | QUIET)
    storage = warehouse.with_suffix(".tables")
    size = sum(file.stat().st_size for file in (warehouse, *storage.rglob("*.parquet")))
    found = job.statistics(warehouse), job.seconds_to_read(warehouse), size / 1e6
    shutil.rmtree(storage, ignore_errors=True)
    warehouse.unlink()
    shutil.rmtree(f"{warehouse}.prepline", ignore_errors=True)
    return run, *found


def compare(rows, options):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pipeline = job.generate(folder, rows)
        versions = {"prepline": ([PREPLINE, "run", pipeline], "job")}
        if options.direct:
            versions["prepline --direct"] = ([PREPLINE, "run", pipeline, "--direct"], "job")
        settings = {"storage": "storage: storage.tables"} if options.storage else {}
        settings |= {"limited": f"memory_limit: {options.memory_limit}"} if options.memory_limit else {}
        for stem, setting in settings.items():
            (folder / f"{stem}.yaml").write_text(f"{setting}\n{pipeline.read_text()}")
            versions[f"prepline, {stem}"] = ([PREPLINE, "run", f"{stem}.yaml"], stem)
        versions |= {peer: (peer_command(peer, folder), peer) for peer in options.peers}
        runs = {name: [] for name in versions}
        # In turns, so that a slow minute of the machine is nobody's alone.
        for _ in range(options.repeats):
            for name, (command, stem) in versions.items():
                runs[name].append(measure(command, folder / f"{stem}.duckdb"))
    best = {name: min(found, key=lambda each: each[0].seconds) for name, found in runs.items()}
    ours, our_statistics, *_ = best["prepline"]
    for name, (run, statistics, reading, size) in best.items():
        if wrong := job.disagreements(our_statistics, statistics):
            sys.exit(f"{name} disagrees with prepline: {wrong}")
        yield f"{rows:,}", name, run.seconds, run.seconds / ours.seconds, run.peak_gb, round(size), reading


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[150, 5_000_000])
    parser.add_argument(
        "--peers", nargs="*", default=["pandas"], choices=["pandas", "dbt", "polars", "duckdb"]
    )
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--direct", action="store_true", help="also time prepline without Prefect")
    parser.add_argument("--storage", action="store_true", help="also time prepline with Parquet files")
    parser.add_argument("--memory-limit", help="also time prepline under this limit")
    options = parser.parse_args()
    lines = [line for rows in options.rows for line in compare(rows, options)]
    print_table(
        ["Rows", "Version", "Seconds", "Against prepline", "Peak GB", "Files, MB", "Reading it, s"], lines
    )
