"""Reading sources, against DuckDB's own readers, which guess types from a sample and check nothing.

python benchmarks/reading.py [--rows 5000000] [--files 5000] [--columns 1000] [--repeats 3]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from harness import PREPLINE, best_of, print_table, run_process

from prepline.engines.duck import DuckEngine
from prepline.sources import read_source
from prepline.spec.source import Source
from prepline.sql import Sql

ORDERS = """
SELECT i AS order_id, CAST(hash(i) % 200000 AS INTEGER) AS customer_id,
    DATE '2020-01-01' + CAST(hash(i, 1) % 2000 AS INTEGER) AS order_date,
    ['web', 'store', 'phone'][1 + i % 3] AS channel, 'category ' || i % 50 AS category,
    CASE WHEN i % 40 > 0 THEN (hash(i, 2) % 100000) / 100 END AS price, 1 + i % 9 AS quantity,
    (i % 30) / 100 AS discount, i % 11 = 0 AS returned
FROM range({rows}) AS t(i)
"""


def write_inputs(folder, rows, files, columns):
    def copy(query, file):
        duckdb.sql(f"COPY ({query}) TO '{folder / file}'")

    copy(ORDERS.format(rows=rows), "clean.csv")
    copy(ORDERS.format(rows=rows), "orders.parquet")
    copy(ORDERS.format(rows=rows // 5), "orders.jsonl")
    copy(ORDERS.format(rows=20), "small.csv")
    wide = ", ".join(f"(hash(i, {n}) % 10000) / 100 AS x{n}" for n in range(columns))
    copy(f"SELECT {wide} FROM range({max(100, rows // 500)}) AS t(i)", "wide.csv")
    clean = (folder / "clean.csv").read_bytes()
    middle = clean.index(b"\n", len(clean) // 2) + 1
    (folder / "ragged.csv").write_bytes(clean[:middle] + b"1,2\n" + clean[middle:])
    (folder / "many").mkdir()
    for number in range(files):
        (folder / "many" / f"{number:05}.csv").write_bytes((folder / "small.csv").read_bytes())


def read_ours(folder, path, memory_limit=None):
    with DuckEngine(memory_limit=memory_limit) as engine:
        rows = read_source(Source(path=path), engine, name="orders", root=folder, warn=print).rows
        return engine.fetch(Sql(summary(rows.data_columns[:9], rows.sql)))


def read_theirs(folder, path, reader):
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"CREATE TABLE t AS FROM {reader}", [str(folder / path)])
        return connection.execute(summary(connection.table("t").columns[:9], "t")).fetchall()


def summary(columns, table):
    """Costs both sides the same, and little."""
    return f"SELECT count(*), bit_xor(hash({', '.join(columns)})) FROM {table}"


def timed(repeats, action):
    results, started = [], time.process_time()
    seconds = best_of(repeats, lambda: results.append(action()))
    return seconds, (time.process_time() - started) / repeats, results[0]


def compare(folder, label, path, reader, repeats):
    ours, our_cpu, our_result = timed(repeats, lambda: read_ours(folder, path))
    theirs, their_cpu, their_result = timed(repeats, lambda: read_theirs(folder, path, reader))
    assert our_result == their_result, f"{label}: {our_result} != {their_result}"
    return [label, ours, theirs, ours / theirs, our_cpu / their_cpu]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"rows": 5_000_000, "files": 5_000, "columns": 1_000, "repeats": 3}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, options.rows, options.files, options.columns)
        jobs = [
            (f"CSV, {options.rows:,} rows", "clean.csv", "read_csv(?)"),
            ("The same with one ragged line", "ragged.csv", "read_csv(?, store_rejects = true)"),
            (f"{options.files:,} small CSV files", "many/*.csv", "read_csv(?, union_by_name = true)"),
            (f"CSV, {options.columns:,} columns", "wide.csv", "read_csv(?)"),
            (f"JSON Lines, {options.rows // 5:,} rows", "orders.jsonl", "read_json(?)"),
            (f"Parquet, {options.rows:,} rows", "orders.parquet", "read_parquet(?)"),
        ]
        header = ["Input", "prepline (s)", "DuckDB (s)", "Ratio", "Ratio of CPU time"]
        print_table(header, [compare(folder, *job, options.repeats) for job in jobs])

        size = (folder / "clean.csv").stat().st_size // 10**6
        limit = max(150, size * 2 // 3)
        seconds, _, result = timed(1, lambda: read_ours(folder, "clean.csv", f"{limit}MB"))
        assert result[0][0] == options.rows
        preview = min(run_process(PREPLINE, "preview", folder / "small.csv").seconds for _ in range(5))
        importing = min(run_process(sys.executable, "-c", "import duckdb").seconds for _ in range(5))
        others = [
            [f"A {size} MB file under `memory_limit: {limit}MB`", seconds, ""],
            ["`prepline preview` of a small file, against `import duckdb`", preview, preview / importing],
        ]
        print_table(["Task", "Seconds", "Ratio"], others)


if __name__ == "__main__":
    main()
