"""What the dashboard costs: its page at 1,000 runs and 500 columns, and its share of loads of each shape.

python benchmarks/dashboard.py [--rows 2000000] [--runs 1000] [--columns 500] [--tables 40]
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
from harness import PREPLINE, best_of, print_table, run_process

# The command as it is, with a clock on the one call in which a load works for the dashboard.
CLOCKED = """
import time
import prepline.runner.table as table
from prepline.cli import main

def clocked(*arguments, keep=table.keep_snapshot, **options):
    started = time.perf_counter()
    keep(*arguments, **options)
    with open("spent", "a") as spent:
        print(time.perf_counter() - started, file=spent)

table.keep_snapshot = clocked
main()
"""
VALUES = (
    "CASE WHEN i % 50 > 0 THEN (i * {n} % 10007) / 7 END",
    "'word ' || (i * {n} % 97)",
    "i * {n} % 1000",
    "DATE '2020-01-01' + CAST(i * {n} % 2000 AS INTEGER)",
)
STEPS = {
    "clean": [{"impute": {"columns": ["numeric"], "method": "mean"}}],
    "transform": [{"scale": {"columns": ["numeric"]}}],
}


def project(folder, rows, columns, ending="csv", tables=1, table=()):
    folder.mkdir()
    values = ", ".join(f"{VALUES[n % 4].format(n=n + 11)} AS c{n}" for n in range(columns))
    duckdb.sql(f"COPY (SELECT {values} FROM range({rows}) AS r(i)) TO '{folder}/data.{ending}'")
    declared = {
        "sources": {f"s{n}": f"data.{ending}" for n in range(tables)},
        "tables": {f"t{n}": {"from": [f"s{n}"], **dict(table)} for n in range(tables)},
    }
    (folder / "flow.yaml").write_text(json.dumps(declared))
    return folder / "flow.yaml"


def load(file):
    return run_process(sys.executable, "-c", CLOCKED, "run", file, "--direct", "--json", cwd=file.parent)


def loads(folder, options):
    shapes = [
        ("small", 2000, 10, "csv", 1, STEPS),
        ("long", options.rows, 8, "csv", 1, STEPS),
        ("long and narrow, no steps", options.rows, 1, "parquet", 1, {}),
        ("wide", 2000, options.columns, "csv", 1, STEPS),
        ("wide, no steps", 2000, options.columns, "parquet", 1, {}),
        ("many tables, no steps", 2000, 10, "csv", options.tables, {}),
    ]
    for place, (title, rows, columns, ending, tables, steps) in enumerate(shapes):
        file = project(folder / f"load{place}", rows, columns, ending, tables, steps)
        run, spent = load(file), list(map(float, file.with_name("spent").read_text().split()))
        assert [table["kept"] for table in json.loads(run.output)["tables"].values()] == [rows] * tables
        assert len(spent) == tables
        yield (
            title,
            f"{tables} × {rows:,} × {columns}",
            run.seconds,
            sum(spent),
            f"{sum(spent) / run.seconds:.1%}",
        )
        shutil.rmtree(file.parent)


def multiply_runs(file, runs):
    [record] = file.with_suffix(".duckdb.prepline").glob("runs/*.json")
    text = record.read_text()
    for run in range(runs - 1):
        earlier = f"20000101-{run:06}"
        record.with_stem(earlier).write_text(text.replace(record.stem, earlier))


def pages(folder, options):
    first = None
    for columns in (10, options.columns):
        checks = [{"check": {"where": f"c{n} IS NOT NULL", "on_fail": "warn"}} for n in range(columns)]
        file = project(
            folder / f"page{columns}", 2000, columns, table={**STEPS, "expect": {"extract": checks}}
        )
        load(file)
        for runs in (1, options.runs):
            multiply_runs(file, runs)
            page = file.with_suffix(".html")
            command = PREPLINE, "dashboard", file, "--out", page
            seconds = best_of(3, lambda command=command: run_process(*command))
            assert page.read_text(encoding="utf-8").count('"status":"published"') == runs
            first = first or seconds
            yield f"{runs:,}", columns, seconds, seconds / first, page.stat().st_size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"rows": 2_000_000, "runs": 1000, "columns": 500, "tables": 40}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        header = ["Runs", "Columns, each with a check", "Page (s)", "Times the first", "MB"]
        print_table(header, list(pages(Path(folder), options)))
        header = ["Load", "Tables × rows × columns", "Load (s)", "For the dashboard (s)", "Share"]
        print_table(header, list(loads(Path(folder), options)))


if __name__ == "__main__":
    main()
