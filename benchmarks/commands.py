"""Every command as a whole process, on the benchmark job at two sizes, against `python -c "import duckdb"`.

python benchmarks/commands.py [--rows 1000 1000000] [--times 3] [--only cube]
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path

import job
from harness import PREPLINE, print_table, run_process

COUNT = "query job.yaml 'SELECT count(*) AS orders FROM sales' --format json"
TOTAL = "cube job.yaml sales_cube --measures orders --format json"
COMMANDS = {
    "--help": "--help",
    "query": COUNT,
    "cube": "cube job.yaml sales_cube --by year,country",
    "cube --where": "cube job.yaml sales_cube --by category --where 'year = 2023'",
    "preview": "preview orders.csv",
    "check": "check job.yaml",
    "show": "show job.yaml sales",
    "show --sql": "show job.yaml sales --sql",
    "apply": "apply job.yaml sales orders.csv --out applied.parquet",
    "export": "export job.yaml sales --out sales.parquet",
    "explain": "explain job.yaml sales 1000000",
    "profile": "profile orders.csv",
    "init": "init orders.csv customers.parquet --dir new",
    "runs": "runs job.yaml",
    "rollback": "rollback job.yaml",
    "dashboard": "dashboard job.yaml --out page.html",
}
# One timing tells enough about a command that takes longer.
LONG_SECONDS = 1.5


def call(folder, line):
    return run_process(PREPLINE, *shlex.split(line), cwd=folder)


def publish_twice(folder, rows):
    """A rollback needs an earlier release, which may be a small one."""
    job.generate(folder, 500)
    call(folder, "run job.yaml --direct")
    job.write_orders(folder / "orders.csv", rows)
    kept = json.loads(call(folder, "run job.yaml --direct --json").output)["tables"]["sales"]["kept"]
    for line in (COUNT, TOTAL):
        assert json.loads(call(folder, line).output) == [{"orders": kept}]


def timings(folder, line, times):
    started = time.perf_counter()
    for _ in range(times):
        yield call(folder, line).seconds
        shutil.rmtree(folder / "new", ignore_errors=True)
        if line.startswith("rollback"):
            # Once only: each is a release, and pushes an earlier one out.
            call(folder, f"{line} --undo")
            return
        if time.perf_counter() - started > LONG_SECONDS:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--only", default="", help="time the commands whose names hold this")
    options = parser.parse_args()
    floor = min(run_process(sys.executable, "-c", "import duckdb").seconds for _ in range(10))
    lines = {label: [f"`{label}`"] for label in COMMANDS if options.only in label}
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            publish_twice(Path(folder), rows)
            for label, line in lines.items():
                seconds = min(timings(Path(folder), COMMANDS[label], options.times))
                line += [seconds, seconds / floor]
    print(f'`python -c "import duckdb"` takes {floor:.3f} s.\n')
    sizes = [title for rows in options.rows for title in (f"{rows:,} rows, s", f"Times that, {rows:,}")]
    print_table(["Command", *sizes], lines.values())


if __name__ == "__main__":
    main()
