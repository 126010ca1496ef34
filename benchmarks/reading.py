"""Reading sources, against DuckDB's own readers, which guess types from a sample and check nothing.

Workbooks and databases are set against the library that fetches their rows, followed by a plain copy into DuckDB.

python benchmarks/reading.py [--rows 5000000] [--files 5000] [--columns 1000] [--repeats 3]
"""

import argparse
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import xlsxwriter
from adbc_driver_postgresql import dbapi
from harness import PREPLINE, best_of, print_table, run_process
from python_calamine import CalamineWorkbook

from prepline.engines.duck import DuckEngine
from prepline.sources import connect, parse_source
from prepline.sql import Sql

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres import INITDB, running_server

ORDERS = """
SELECT i AS order_id, CAST(hash(i) % 200000 AS INTEGER) AS customer_id,
    DATE '2020-01-01' + CAST(hash(i, 1) % 2000 AS INTEGER) AS order_date,
    ['web', 'store', 'phone'][1 + i % 3] AS channel, 'category ' || i % 50 AS category,
    CASE WHEN i % 40 > 0 THEN (hash(i, 2) % 100000) / 100 END AS price, 1 + i % 9 AS quantity,
    (i % 30) / 100 AS discount, i % 11 = 0 AS returned
FROM range({rows}) AS t(i)
"""


EUROPEAN = """
SELECT * REPLACE (strftime(order_date, '%d/%m/%Y') AS order_date, replace(price::VARCHAR, '.', ',') AS price,
    replace(discount::VARCHAR, '.', ',') AS discount)
FROM ({orders})
"""


def write_inputs(folder, rows, files, columns):
    def copy(query, file, options=""):
        duckdb.sql(f"COPY ({query}) TO '{folder / file}' {options}")

    copy(ORDERS.format(rows=rows), "clean.csv")
    copy(ORDERS.format(rows=rows), "orders.parquet")
    copy(ORDERS.format(rows=rows // 5), "orders.jsonl")
    copy(ORDERS.format(rows=rows // 5), "orders.json", "(ARRAY)")
    copy(EUROPEAN.format(orders=ORDERS.format(rows=rows // 5)), "european.csv", "(DELIMITER ';')")
    copy(ORDERS.format(rows=20), "small.csv")
    wide = ", ".join(f"(hash(i, {n}) % 10000) / 100 AS x{n}" for n in range(columns))
    copy(f"SELECT {wide} FROM range({max(100, rows // 500)}) AS t(i)", "wide.csv")
    clean = (folder / "clean.csv").read_bytes()
    middle = clean.index(b"\n", len(clean) // 2) + 1
    (folder / "ragged.csv").write_bytes(clean[:middle] + b"1,2\n" + clean[middle:])
    (folder / "many").mkdir()
    for number in range(files):
        (folder / "many" / f"{number:05}.csv").write_bytes((folder / "small.csv").read_bytes())


def write_by_row(folder, rows):
    orders = duckdb.sql(ORDERS.format(rows=rows // 5))
    records = orders.fetchall()
    with closing(sqlite3.connect(folder / "orders.db")) as database, database:
        database.execute(f"CREATE TABLE orders ({', '.join(orders.columns)})")
        texts = ((*record[:2], str(record[2]), *record[3:]) for record in records)
        database.executemany(f"INSERT INTO orders VALUES ({', '.join('?' * len(orders.columns))})", texts)
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(folder / "orders.xlsx", options) as book:
        sheet = book.add_worksheet()
        for number, record in enumerate([orders.columns, *records[: rows // 25]]):
            sheet.write_row(number, 0, record)


def read_ours(folder, source, memory_limit=None):
    with DuckEngine(memory_limit=memory_limit) as engine:
        rows = connect(parse_source(source), folder).read(engine, name="orders", warn=print).rows
        return engine.fetch(Sql(summary(rows.data_columns[:9], rows.sql)))


def read_theirs(reader, fetched=None):
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        if fetched is not None:
            connection.register("fetched", fetched)
        connection.execute(f"CREATE TABLE t AS FROM {reader}")
        return connection.execute(summary(connection.table("t").columns[:9], "t")).fetchall()


def by_calamine(path):
    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    header, *rows = sheet.to_python()
    columns = ([None if cell == "" else cell for cell in column] for column in zip(*rows, strict=True))
    whole = ", ".join(f"{column}::BIGINT AS {column}" for column in ("order_id", "customer_id", "quantity"))
    return read_theirs(f"fetched SELECT * REPLACE ({whole})", pa.table(list(columns), header))


def by_sqlite3(path):
    with closing(sqlite3.connect(path)) as database:
        cursor = database.execute("SELECT * FROM orders")
        table = pa.table(list(map(list, zip(*cursor, strict=True))), [each[0] for each in cursor.description])
    return read_theirs("fetched SELECT * REPLACE (order_date::DATE AS order_date)", table)


def by_adbc(url):
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        return read_theirs("fetched", cursor.execute("SELECT * FROM orders").fetch_record_batch())


def on_postgres(folder, rows, repeats):
    with running_server() as server:
        with dbapi.connect(server.url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("orders", duckdb.sql(ORDERS.format(rows=rows)).to_arrow_table())
        source = {"url": server.url, "table": "orders"}
        return compare(
            folder, f"PostgreSQL, {rows:,} rows (ADBC)", source, lambda: by_adbc(server.url), repeats
        )


def summary(columns, table):
    """Costs both sides the same, and little."""
    return f"SELECT count(*), bit_xor(hash({', '.join(columns)})) FROM {table}"


def timed(repeats, action):
    results, started = [], time.process_time()
    seconds = best_of(repeats, lambda: results.append(action()))
    return seconds, (time.process_time() - started) / repeats, results[0]


def compare(folder, label, source, peer, repeats):
    ours, our_cpu, our_result = timed(repeats, lambda: read_ours(folder, source))
    theirs, their_cpu, their_result = timed(repeats, peer)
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
        write_by_row(folder, options.rows)
        rows, fifth = options.rows, options.rows // 5

        def file(label, path, reader, settings=""):
            return label, path, lambda: read_theirs(f"{reader}('{folder / path}'{settings})")

        jobs = [
            file(f"CSV, {rows:,} rows", "clean.csv", "read_csv"),
            file("The same with one ragged line", "ragged.csv", "read_csv", ", store_rejects = true"),
            file(
                f"Decimal commas and 25/04/2024, {fifth:,} rows",
                "european.csv",
                "read_csv",
                ", decimal_separator = ','",
            ),
            file(f"{options.files:,} small CSV files", "many/*.csv", "read_csv", ", union_by_name = true"),
            file(f"CSV, {options.columns:,} columns", "wide.csv", "read_csv"),
            file(f"JSON Lines, {fifth:,} rows", "orders.jsonl", "read_json"),
            file(f"A JSON array, {fifth:,} rows", "orders.json", "read_json"),
            file(f"Parquet, {rows:,} rows", "orders.parquet", "read_parquet"),
            (
                f"Workbook, {rows // 25:,} rows (python-calamine)",
                "orders.xlsx",
                lambda: by_calamine(folder / "orders.xlsx"),
            ),
            (
                f"SQLite, {fifth:,} rows (sqlite3)",
                {"url": "sqlite:///orders.db", "table": "orders"},
                lambda: by_sqlite3(folder / "orders.db"),
            ),
        ]
        results = [compare(folder, *job, options.repeats) for job in jobs]
        results += [on_postgres(folder, fifth, options.repeats)] if INITDB else []
        print_table(["Input", "prepline (s)", "Peer (s)", "Ratio", "Ratio of CPU time"], results)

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
