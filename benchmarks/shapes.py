"""Loads of unusual shapes, `--direct`, against DuckDB merely copying the same files into a database.

python benchmarks/shapes.py --only wide_1000 tables_50
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import duckdb
from harness import PREPLINE, print_table, run_process

NUMBERS = {
    "split": {"test": 0.3},
    "clean": [{"impute": {"columns": "numeric"}}, {"outliers": {"columns": "numeric", "action": "clip"}}],
    "transform": [{"scale": {"columns": "numeric", "method": "zscore"}}],
    "expect": {"transform": [{"check": {"where": "x0 IS NOT NULL"}}]},
}
COPY = """import duckdb, json, sys
connection = duckdb.connect("copy.duckdb")
for name, files in json.loads(sys.argv[1]).items():
    connection.execute(f"CREATE TABLE {name} AS FROM read_csv('{files}')")"""


def write(folder, name, columns, rows, partition=""):
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        query = f"SELECT i AS id, {columns} FROM range({rows}) AS r (i)"
        connection.execute(f"COPY ({query}) TO '{folder / name}' (FORMAT csv {partition})")


def numbers(count):
    return ", ".join(
        f"if(hash(i, {c}) % 20 > 0, hash({c}, i) % 100000 / 100, NULL) AS x{c}" for c in range(count)
    )


def wide(count):
    def make(folder):
        write(folder, "s.csv", numbers(count), 20_000)
        return {"s": "s.csv"}, {"t": {"from": "s", "key": "id", **NUMBERS}}

    return make


def long_text(folder):
    write(folder, "s.csv", "repeat(' Lorem  ipsum ' || md5(i::TEXT), 100) AS body", 50_000)
    steps = {"integrate": [{"dedupe": {}}], "clean": [{"tidy_text": {"columns": "body", "case": "lower"}}]}
    return {"s": "s.csv"}, {"t": {"from": "s", "key": "id", "split": {"test": 0.3}, **steps}}


def text_keys(folder):
    write(folder, "s.csv", f"md5(i::TEXT) AS code, md5((i // 3)::TEXT) AS owner, {numbers(1)}", 2_000_000)
    write(folder, "o.csv", "md5(i::TEXT) AS owner, i % 90 AS age", 700_000)
    steps = [{"dedupe": {"by": "code"}}, {"join": {"with": "o", "using": "owner", "columns": "age"}}]
    return {"s": "s.csv", "o": "o.csv"}, {"t": {"from": "s", "key": "code", "integrate": steps, **NUMBERS}}


def skewed_groups(folder):
    write(
        folder,
        "s.csv",
        f"'g' || floor(1e5 / (1 + hash(i) % 1000 * (hash(-i) % 100))) AS g, {numbers(1)}",
        2_000_000,
    )
    steps = {"split": {"folds": 5, "group": "g"}, "clean": [{"impute": {"columns": "x0", "by": "g"}}]}
    return {"s": "s.csv"}, {"t": {"from": "s", "key": "id", **steps}}


def small_files(folder):
    write(folder, "parts", f"i // 20 AS part, {numbers(4)}", 100_000, ", PARTITION_BY (part)")
    return {"s": "parts/*/*.csv"}, {"t": {"from": "s", "key": "id", "load": "append", **NUMBERS}}


def many_tables(folder):
    for number in range(50):
        write(folder, f"s{number}.csv", numbers(8), 2000)
    tables = {f"t{number}": {"from": f"s{number}", "key": "id", **NUMBERS} for number in range(50)}
    return {f"s{number}": f"s{number}.csv" for number in range(50)}, tables


SHAPES = {
    "wide_100": wide(100),
    "wide_1000": wide(1000),
    "long_text": long_text,
    "text_keys": text_keys,
    "skewed_groups": skewed_groups,
    "files_5000": small_files,
    "tables_50": many_tables,
}


def prepare(shape, folder):
    sources, tables = SHAPES[shape](folder)
    (folder / "shape.yaml").write_text(json.dumps({"sources": sources, "tables": tables}))
    return sources


def measure(shape):
    with tempfile.TemporaryDirectory() as scratch:
        sources = prepare(shape, Path(scratch))
        ours = run_process(PREPLINE, "run", "shape.yaml", "--direct", cwd=scratch)
        copy = run_process(sys.executable, "-c", COPY, json.dumps(sources), cwd=scratch)
    return shape, ours.seconds, copy.seconds, ours.seconds / copy.seconds, ours.peak_gb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    results = [measure(shape) for shape in parser.parse_args().only]
    print_table(["Shape", "Load, s", "Copy, s", "Ratio", "Peak GB"], results)
