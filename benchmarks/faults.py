"""Loads that are killed, or meet a full disk, a second run, a reader, a writer or a database that goes away.

python benchmarks/faults.py [--kills 200] [--others 10] [--seed 0] [--store file|parquet] [--prefect]

After each, the warehouse must be the old or the new release, whole. The next run must succeed with no row lost
or doubled, and no process, scratch file or unused Parquet file may stay. By default both stores are tried. With
`storage`, runs also meet missing and truncated files, and most of them compact some table.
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
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import psutil
from harness import print_table

from prepline import Pipeline
from prepline.flows.server import private_server, stop_private_server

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
STORES = {"file": "", "parquet": "storage: tables"}
STATE = """SELECT (SELECT (count(*), sum(amount)) FROM orders), (SELECT revenue FROM totals.total),
    (SELECT (count(*), sum(id)) FROM events),
    (SELECT sum(kept) FROM _prepline.ledgers SEMI JOIN _prepline.release USING (run_id))"""
ROWS = 200
# Runs start from a process that has done the imports, so that a kill falls into the work.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["prepline.pipeline", "prepline.outputs.cubes.build", "sqlglot", "pyarrow.parquet", "pandas"]
)


def load(folder, cwd, outcome, file_size, prefect):
    os.chdir(cwd)
    tempfile.tempdir = str(folder / "tmp")
    os.environ.pop("PREFECT_API_URL", None)
    os.environ.update(
        PREFECT_HOME=str(folder / "prefect"),
        PREFECT_LOGGING_LEVEL="CRITICAL",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        DO_NOT_TRACK="1",
    )
    if prefect:
        # It starts before the limit is set, so that the full disk is the warehouse's and not Prefect's.
        private_server().wait_until_ready()
    if file_size is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    report = Pipeline.from_file(folder / "shop.yaml").run(direct=not prefect, raise_on_failure=False)
    outcome.send((report.status, report.error))
    # A process of `multiprocessing` skips the handlers that do this at exit.
    stop_private_server()


class Load:
    def __init__(self, shop, file_size=None):
        self._records = shop.folder / "shop.duckdb.prepline" / "runs"
        self._known = set(self._records.glob("*.json"))
        # The processes that it starts are known by their working directory.
        self._cwd = os.path.realpath(tempfile.mkdtemp(dir=shop.folder))
        self._outcome, theirs = PROCESSES.Pipe(duplex=False)
        self.process = PROCESSES.Process(
            target=load, args=(shop.folder, self._cwd, theirs, file_size, shop.prefect)
        )
        self.process.start()

    def until(self, condition):
        while self.process.is_alive() and not condition():
            time.sleep(0.002)

    def until_recorded(self, text=b""):
        """A run is first recorded when it has the lock, and with its tables when it begins to publish."""
        self.until(lambda: any(text in p.read_bytes() for p in {*self._records.glob("*.json")} - self._known))

    def wait(self):
        """Its status and its error."""
        self.process.join()
        # Prefect's server ends by itself once it notices that its run has gone.
        deadline = time.monotonic() + 30
        while (left := self._processes()) and time.monotonic() < deadline:
            time.sleep(0.1)
        require(not left, f"processes {left} stayed")
        if self.process.exitcode == -9:
            return "killed", None
        require(self.process.exitcode == 0, "a run ended with a traceback")
        return self._outcome.recv()

    def _processes(self):
        return [process.pid for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == self._cwd]


def require(condition, fault):
    if not condition:
        sys.exit(f"FAULT: {fault}")


def state_in(connection):
    return connection.execute(STATE).fetchall()[0]


class Shop:
    """The sources, and what the warehouse must hold once they are loaded."""

    def __init__(self, folder, seed, store, prefect):
        self.folder, self.chance, self.prefect = folder, random.Random(seed), prefect
        self.warehouse, self.database = folder / "shop.duckdb", folder / "events.sqlite"
        self.amounts, self.events, self.seconds = {}, 0, 0
        for inner in ("orders", "tmp"):
            (folder / inner).mkdir()
        (folder / "shop.yaml").write_text(PIPELINE + STORES[store])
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
        run = Load(self)
        run.until_recorded()
        started = time.perf_counter()
        run.until_recorded(b'"orders"')
        seconds = time.perf_counter() - started
        status, error = run.wait()
        if status == "published":
            self.seconds = seconds
        require(status in ("published", "unchanged"), f"the next run {status}: {error}")
        require(self.state() == self.expected(), "rows were lost or doubled")
        left = [
            path for pattern in ("tmp/*", "*/scratch", "*.wal", "*.tmp") for path in self.folder.glob(pattern)
        ]
        releases = [self.warehouse, *self.folder.glob("*.prepline/releases/*")]
        left += self.parts() - {part for release in releases for part in self.parts_read_by(release)}
        require(not left, f"{left} stayed")

    def parts(self):
        return set(self.folder.glob("tables/*/*"))

    def parts_read_by(self, release, view="%"):
        with duckdb.connect() as connection:
            connection.execute(f"ATTACH '{release}' AS w (READ_ONLY, TYPE duckdb)")
            query = "SELECT sql FROM duckdb_views() WHERE database_name = 'w' AND view_name LIKE ?"
            views = str(connection.execute(query, [view]).fetchall())
        return {part for part in self.parts() if f"/{part.name}/" in views}


def kill(shop):
    """Some kills come as the run begins to publish, and some as it writes a Parquet file: both take only a moment."""
    parts, run = shop.parts(), Load(shop)
    moment = shop.chance.choice(["any", "publishing", *(["writing"] if parts else [])])
    if moment == "any":
        run.until_recorded()
        time.sleep(shop.chance.uniform(0, shop.seconds))
    elif moment == "publishing":
        run.until_recorded(b'"orders"')
        time.sleep(shop.chance.uniform(0, shop.seconds / 5))
    else:
        written = shop.chance.randint(1, 6)
        run.until(lambda: len(shop.parts() - parts) >= written)
    run.process.kill()
    return run.wait()[0]


def missing_file(shop):
    return _with_a_damaged_file(shop, Path.unlink)


def truncated_file(shop):
    return _with_a_damaged_file(shop, lambda file: os.truncate(file, file.stat().st_size // 2))


def _with_a_damaged_file(shop, damage):
    """It holds rows that the run needs, and is restored afterwards."""
    part = shop.chance.choice(sorted(shop.parts_read_by(shop.warehouse, "%/rows")))
    file = next(part.glob("*.parquet"))
    content = file.read_bytes()
    damage(file)
    status, error = Load(shop).wait()
    file.write_bytes(content)
    require(str(file.resolve()) in str(error), f"the damaged file was not named: {status}, {error}")
    return status


def full_disk(shop):
    size = shop.warehouse.stat().st_size
    status, error = Load(shop, shop.chance.choice([0, 2000, size // 2, size, size + 300_000])).wait()
    require(status == "published" or "space" in error, f"the error does not point to the disk: {error}")
    return status


def second_run(shop):
    runs = [Load(shop), Load(shop)]
    statuses = sorted(run.wait()[0] for run in runs)
    require(statuses == ["published", "unchanged"], f"two runs ended {statuses}")
    return statuses[0]


def reader(shop):
    """One stays connected throughout, and others come and go."""
    with shop.reading() as connection:
        old, run = state_in(connection), Load(shop)
        while run.process.is_alive():
            require(shop.state() in (old, shop.expected()), "a reader saw half a load")
        require(state_in(connection) == old, "a reader's release changed under it")
    status, error = run.wait()
    require(status == "published", f"a reader stopped the run: {error}")
    return status


def writer(shop):
    with duckdb.connect(shop.warehouse) as connection:
        connection.execute("CREATE OR REPLACE TABLE mine AS SELECT $n AS n", {"n": shop.events})
        status, error = Load(shop).wait()
    require(f"PID {os.getpid()}" in str(error), f"the writer was not named: {status}, {error}")
    return status


def database_goes_away(shop):
    run = Load(shop)
    run.until_recorded()
    time.sleep(shop.chance.uniform(0, shop.seconds))
    away = shop.database.rename(shop.folder / "away")
    status, _ = run.wait()
    away.rename(shop.database)
    return status


def outcomes_on(store, options):
    others = [full_disk, second_run, reader, writer, database_goes_away]
    others += [missing_file, truncated_file] if store == "parquet" else []
    faults, outcomes = [kill] * options.kills + others * options.others, Counter()
    with tempfile.TemporaryDirectory() as folder:
        shop = Shop(Path(folder), options.seed, store, options.prefect)
        shop.chance.shuffle(faults)
        for fault in faults:
            status, release = shop.meet(fault)
            outcomes[fault.__name__.replace("_", " "), status, release] += 1
            if fault is kill and status != "killed":
                # It came too late, so it does not count.
                faults.append(kill)
    return [[store, *key, n] for key, n in sorted(outcomes.items())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--others", type=int, default=10, help="runs for each of the other faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store", choices=STORES, help="by default, both")
    parser.add_argument(
        "--prefect", action="store_true", help="run through Prefect, with a server of its own"
    )
    options = parser.parse_args()
    stores = [options.store] if options.store else STORES
    rows = [row for store in stores for row in outcomes_on(store, options)]
    print_table(["store", "fault", "the run", "release left", "runs"], rows)


if __name__ == "__main__":
    main()
