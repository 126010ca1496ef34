"""Loads that are killed, or meet a full disk, a second run, a reader, a writer or a database that goes away.

python benchmarks/faults.py [--kills 200] [--others 10] [--seed 0]

After each, the warehouse must be the old or the new release, whole. The next run must succeed with no row lost
or doubled, and no process or scratch file may stay.
"""

import argparse
import multiprocessing
import os
import random
import resource
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb
import psutil
from harness import print_table

from prepline import Pipeline

PIPELINE = """
sources:
  orders: orders/*.csv
  events: {url: "sqlite:///events.sqlite", table: events, cursor: id}
tables:
  orders:
    from: orders
    load: merge
    key: [id]
    clean: [{impute: {columns: [amount], method: mean}}]
    expect: {clean: [{check: {where: amount > 0}}]}
  events: {from: events, load: append}
cubes:
  totals: {from: orders, dimensions: {place: [shop]}, measures: {revenue: sum(amount)}}
"""
STATE = """SELECT (SELECT (count(*), sum(amount)) FROM orders), (SELECT revenue FROM totals.total),
    (SELECT (count(*), sum(id)) FROM events),
    (SELECT sum(kept) FROM _prepline.ledgers SEMI JOIN _prepline.release USING (run_id))"""
ROWS = 200
# Runs start from a process that has done the imports, so that a kill falls into the work.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["prepline.pipeline", "prepline.outputs.cubes.build", "sqlglot", "pyarrow.parquet", "pandas"]
)


def load(folder, outcome, file_size):
    os.setsid()
    tempfile.tempdir = str(folder / "tmp")
    if file_size is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    report = Pipeline.from_file(folder / "shop.yaml").run(direct=True, raise_on_failure=False)
    outcome.send((report.status, report.error))


class Load:
    def __init__(self, folder, file_size=None):
        self._outcome, theirs = PROCESSES.Pipe(duplex=False)
        self.process = PROCESSES.Process(target=load, args=(folder, theirs, file_size))
        self.process.start()

    def wait(self):
        """Its status and its error."""
        self.process.join()
        for process in psutil.process_iter():
            with suppress(OSError):
                require(os.getsid(process.pid) != self.process.pid, f"process {process.pid} stayed")
        if self.process.exitcode == -9:
            return "killed", None
        require(self.process.exitcode == 0, "a run ended with a traceback")
        return self._outcome.recv()


def require(condition, fault):
    if not condition:
        sys.exit(f"FAULT: {fault}")


def state_in(connection):
    return connection.execute(STATE).fetchall()[0]


class Shop:
    """The sources, and what the warehouse must hold once they are loaded."""

    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.warehouse, self.database = folder / "shop.duckdb", folder / "events.sqlite"
        self.amounts, self.events, self.seconds = {}, 0, 0
        for inner in ("orders", "tmp"):
            (folder / inner).mkdir()
        (folder / "shop.yaml").write_text(PIPELINE)
        self.add_rows()
        self.recover()

    def add_rows(self):
        top = len(self.amounts) + ROWS
        new = {key: self.chance.randint(1, 99) for key in self.chance.sample(range(top), ROWS)}
        lines = "".join(f"{key},{key % 7},{amount}\n" for key, amount in new.items())
        (self.folder / "orders" / f"{self.events:08}.csv").write_text(f"id,shop,amount\n{lines}")
        with closing(sqlite3.connect(self.database)) as connection, connection:
            connection.execute("CREATE TABLE IF NOT EXISTS events (id INTEGER)")
            connection.executemany(
                "INSERT INTO events VALUES (?)", zip(range(self.events, self.events + ROWS))
            )
        self.amounts, self.events = self.amounts | new, self.events + ROWS

    def expected(self):
        orders, revenue = len(self.amounts), sum(self.amounts.values())
        return (orders, revenue), revenue, (self.events, sum(range(self.events))), orders + self.events

    @contextmanager
    def reading(self):
        with duckdb.connect() as connection:
            connection.execute(f"ATTACH '{self.warehouse}' AS w (READ_ONLY); USE w")
            yield connection

    def state(self):
        with self.reading() as connection:
            return state_in(connection)

    def meet(self, fault):
        """Gives the status of the run that met the fault, and the release that it left."""
        old = self.expected()
        self.add_rows()
        status, found = fault(self), self.state()
        require(found in (old, self.expected()), f"{fault.__name__}: {found} is neither release")
        release = "old" if found == old else "new"
        require(
            status == "killed" or (status == "published") == (release == "new"), f"{status}, yet {release}"
        )
        self.recover()
        return status, release

    def recover(self):
        started = time.perf_counter()
        status, error = Load(self.folder).wait()
        if status == "published":
            self.seconds = time.perf_counter() - started
        require(status in ("published", "unchanged"), f"the next run {status}: {error}")
        require(self.state() == self.expected(), "rows were lost or doubled")
        left = [
            path for pattern in ("tmp/*", "*/scratch", "*.wal", "*.tmp") for path in self.folder.glob(pattern)
        ]
        require(not left, f"{left} stayed")


def kill(shop):
    """Half of the kills come as the run begins to publish, which takes only a moment."""
    run = Load(shop.folder)
    if shop.chance.random() < 0.5:
        time.sleep(shop.chance.uniform(0, shop.seconds))
    else:
        records = shop.folder / "shop.duckdb.prepline" / "runs"
        known, ledgers = set(records.glob("*.json")), b'"orders"'
        while run.process.is_alive() and not any(
            ledgers in p.read_bytes() for p in {*records.glob("*.json")} - known
        ):
            time.sleep(0.005)
        time.sleep(shop.chance.uniform(0, shop.seconds / 5))
    run.process.kill()
    return run.wait()[0]


def full_disk(shop):
    size = shop.warehouse.stat().st_size
    return Load(shop.folder, shop.chance.choice([0, 2000, size // 2, size, size + 300_000])).wait()[0]


def second_run(shop):
    runs = [Load(shop.folder), Load(shop.folder)]
    statuses = sorted(run.wait()[0] for run in runs)
    require(statuses == ["published", "unchanged"], f"two runs ended {statuses}")
    return statuses[0]


def reader(shop):
    """One stays connected throughout, and others come and go."""
    with shop.reading() as connection:
        old, run = state_in(connection), Load(shop.folder)
        while run.process.is_alive():
            require(shop.state() in (old, shop.expected()), "a reader saw half a load")
        require(state_in(connection) == old, "a reader's release changed under it")
    status, error = run.wait()
    require(status == "published", f"a reader stopped the run: {error}")
    return status


def writer(shop):
    with duckdb.connect(shop.warehouse) as connection:
        connection.execute("CREATE OR REPLACE TABLE mine AS SELECT $n AS n", {"n": shop.events})
        status, error = Load(shop.folder).wait()
    require(f"PID {os.getpid()}" in str(error), f"the writer was not named: {status}, {error}")
    return status


def database_goes_away(shop):
    run = Load(shop.folder)
    time.sleep(shop.chance.uniform(0, shop.seconds))
    away = shop.database.rename(shop.folder / "away")
    status, _ = run.wait()
    away.rename(shop.database)
    return status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--others", type=int, default=10, help="runs for each of the other faults")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    faults = [kill] * options.kills + [
        full_disk,
        second_run,
        reader,
        writer,
        database_goes_away,
    ] * options.others
    with tempfile.TemporaryDirectory() as folder:
        shop = Shop(Path(folder), options.seed)
        shop.chance.shuffle(faults)
        outcomes = Counter()
        for fault in faults:
            status, release = shop.meet(fault)
            outcomes[fault.__name__.replace("_", " "), status, release] += 1
            if fault is kill and status != "killed":
                # It came too late, so it does not count.
                faults.append(kill)
    print_table(
        ["fault", "the run", "release left", "runs"], [[*key, n] for key, n in sorted(outcomes.items())]
    )


if __name__ == "__main__":
    main()
