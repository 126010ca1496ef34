"""Rows from MariaDB and from a generator against dlt, and a delivery to PostgreSQL against a bare COPY.

python benchmarks/connectors.py --rows 1000000

The rows are generated. Each load is a whole process into a new DuckDB file.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from harness import PREPLINE, QUIET, own_environment, print_table, run_process

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mariadb import PASSWORD, running_mariadb
from postgres import INITDB, running_server

PEERS = Path(__file__).parent / "peers"
DLT = ["dlt[duckdb,sql_database,parquet]", "connectorx", "pymysql", "pandas"]
TOTALS = (
    "SELECT count(*), sum(id), sum(quantity), round(sum(price)), count(note), count(DISTINCT city) FROM {}"
)
ORDERS = """CREATE TABLE orders (id BIGINT PRIMARY KEY, customer INT, quantity TINYINT, price DECIMAL(10, 2),
    weight DOUBLE, city VARCHAR(40), note TEXT, placed_at DATETIME)"""
FILL = """INSERT INTO orders SELECT seq, seq * 7919 % 50000, seq % 9, seq * 31 % 100000 / 100, seq % 977 / 8e0,
    concat('city ', seq % 500), IF(seq % 3 = 0, NULL, concat('note "', md5(seq), '"')),
    '2024-01-01' + INTERVAL seq SECOND FROM seq_1_to_{}"""


def best(repeats, folder, *command):
    """The best run, and the totals of the table that it wrote."""
    runs = []
    for _ in range(repeats):
        for path in (*folder.glob("out.*"), *folder.glob("pipelines")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        environment = os.environ | QUIET | {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(folder)}
        runs.append(run_process(*command, cwd=folder, env=environment))
    with duckdb.connect(folder / "out.duckdb", read_only=True) as connection:
        totals = connection.sql(TOTALS.format("main.orders")).fetchall()
    return min(runs, key=lambda run: run.seconds), totals


def write_pipeline(folder, source, **settings):
    spec = {
        "warehouse": "out.duckdb",
        "sources": {"s": source},
        "tables": {"orders": {"from": "s"}},
        **settings,
    }
    (folder / "p.yaml").write_text(json.dumps(spec))


def against_dlt(title, folder, source, few, peers, repeats):
    """`few` is the source with ten rows, which shows what a run takes before it reads any."""
    write_pipeline(folder, source)
    python, run = own_environment("dlt", DLT) / "python", [PREPLINE, "run", "p.yaml"]
    commands = {"prepline": run, "prepline --direct": [*run, "--direct"]}
    commands |= {f"dlt, {peer[0]}": [python, PEERS / "with_dlt.py", *peer] for peer in peers}
    found = {name: best(repeats, folder, *command) for name, command in commands.items()}
    if len({str(totals) for _, totals in found.values()}) > 1:
        sys.exit(f"the versions disagree: { {name: totals for name, (_, totals) in found.items()} }")
    fastest = min(run.seconds for name, (run, _) in found.items() if name.startswith("dlt"))
    for name, (measured, _) in found.items():
        yield title, name, measured.seconds, fastest / measured.seconds, measured.peak_gb
    write_pipeline(folder, few)
    floor = best(repeats, folder, *run)[0]
    yield title, "prepline, 10 rows", floor.seconds, fastest / floor.seconds, floor.peak_gb


def delivery(folder, source, repeats):
    """The peer is psql, which copies a CSV file that is there already into an empty table."""
    with running_server() as server:
        write_pipeline(folder, source, deliver={"bi": {"url": server.url}})
        copy = [INITDB.parent / "psql", "-Xq", server.url, "-c", "\\copy bare FROM 'orders.csv' CSV"]
        seconds = {"first": [], "again": [], "bare": []}
        for _ in range(repeats):
            server.execute("DROP TABLE IF EXISTS orders, bare")
            for kind, options in (("first", []), ("again", ["--refit"])):
                server.execute("CHECKPOINT")
                run = run_process(PREPLINE, "run", "p.yaml", "--direct", "--json", *options, cwd=folder)
                sent = json.loads(run.output)["deliveries"]["bi"]
                assert sent["status"] == "delivered"
                seconds[kind].append(sent["seconds"])
                server.execute("VACUUM orders")
            with duckdb.connect(folder / "out.duckdb", read_only=True) as connection:
                connection.sql("FROM orders").write_csv(str(folder / "orders.csv"), header=False)
            server.execute("CREATE TABLE bare (LIKE orders)", "CHECKPOINT")
            time.sleep(1)
            seconds["bare"].append(run_process(*copy, cwd=folder).seconds)
            if server.psql(TOTALS.format("orders")) != server.psql(TOTALS.format("bare")):
                sys.exit("the delivery disagrees with the copy")
    bare = min(seconds["bare"])
    for title, kind in (("Into a new table", "first"), ("In place of as many rows", "again")):
        yield title, min(seconds[kind]), bare, min(seconds[kind]) / bare


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, running_mariadb() as server:
        folder, shop, function = Path(name), server.new_database(), f"{PEERS / 'generated_orders.py'}:orders"
        shop.execute(ORDERS, FILL.format(options.rows))
        url = shop.url.replace(PASSWORD, PASSWORD.replace("@", "%40").replace("/", "%2F"))
        table, few = {"url": url, "table": "orders"}, {"url": url, "query": "SELECT * FROM orders LIMIT 10"}
        backends = [
            [backend, url.replace("mysql", "mysql+pymysql", 1)] for backend in ("connectorx", "pyarrow")
        ]
        lines = [*against_dlt("MariaDB", folder, table, few, backends, options.repeats)]
        generated, few = ({"python": function, "args": {"rows": rows}} for rows in (options.rows, 10))
        ways = [[way, options.rows] for way in ("records", "records as Arrow")]
        lines += against_dlt("A generator", folder, generated, few, ways, options.repeats)
        print_table(["Source", "Version", "Seconds", "Against dlt", "Peak GB"], lines)
        print_table(
            ["Delivery", "Seconds", "COPY, s", "Times that"], list(delivery(folder, table, options.repeats))
        )
