"""A warehouse of TPC-H's eight tables against dbt-duckdb: the first load, and a night with 1% more orders.

python benchmarks/warehouse.py --scale 1 5 --data plain quoted crlf text-keys postgres --growth 0.3
"""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import duckdb
import tpch
from harness import PREPLINE, QUIET, own_environment, print_table, run_process
from load import OWN_PACKAGES, PEERS
from ruamel.yaml import YAML

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres import INITDB, running_server

PIPELINE = Path(__file__).with_name("warehouse.yaml")
PARTS = 100
CURSORS = {"orders": "o_orderkey", "lineitem": "l_orderkey"}
TOTALS = [
    *(f"SELECT count(*) FROM {table}" for table in [*tpch.WHOLE, "orders"]),
    """SELECT count(*), sum(revenue), count(DISTINCT o_custkey), sum(year(o_orderdate)), sum(length(p_brand)),
        count(*) FILTER (c_mktsegment = 'BUILDING'), sum(length(trim(l_comment))) FROM lineitem""",
]


class Files:
    """The last part arrives for the night."""

    def __init__(self, folder, parts):
        self.folder, self.parts = folder, parts
        self.last = {
            tpch.part(folder / "data", table, parts): folder / f"{table}.last" for table in tpch.IN_PARTS
        }

    def before_first_load(self):
        for file, aside in self.last.items():
            file.rename(aside)

    def before_night(self):
        for file, aside in self.last.items():
            aside.rename(file)

    def sources(self):
        return {}

    def export(self, *, night):
        """The command that gives dbt its files, if they are not there."""
        return []


class Postgres(Files):
    """`orders` and `lineitem` lie in PostgreSQL. prepline reads them by a cursor; for dbt, psql exports them."""

    def __init__(self, folder, parts, server):
        super().__init__(folder, parts)
        self.server, self.firsts = server, {}
        for table, key in CURSORS.items():
            files = [tpch.part(folder / "data", table, number) for number in range(1, parts + 1)]
            last = duckdb.read_csv(str(files[-1]))
            [(self.firsts[table],)] = last.min(key).fetchall()
            types = [str(kind).replace("DOUBLE", "float8") for kind in last.types]
            server.execute(f"CREATE TABLE {table} ({', '.join(map(' '.join, zip(last.columns, types)))})")
            for file in files:
                self._copy(table, file)
            server.execute(f"CREATE INDEX ON {table} ({key})", f"VACUUM ANALYZE {table}")
            shutil.copy(files[-1], folder / f"{table}.last")

    def _copy(self, table, file):
        self.server.psql(f"\\copy {table} FROM '{file}' CSV HEADER")

    def before_first_load(self):
        for table, key in CURSORS.items():
            self.server.execute(f"DELETE FROM {table} WHERE {key} >= {self.firsts[table]}", f"VACUUM {table}")
            for file in (self.folder / "data" / table).iterdir():
                file.unlink()

    def before_night(self):
        for table in CURSORS:
            self._copy(table, self.folder / f"{table}.last")

    def sources(self):
        return {
            table: {"url": self.server.url, "table": table, "cursor": key} for table, key in CURSORS.items()
        }

    def export(self, *, night):
        command = [INITDB.parent / "psql", "-Xq", self.server.url]
        for table, key in CURSORS.items():
            new = f"WHERE {key} >= {self.firsts[table]}" if night else ""
            file = tpch.part(self.folder / "data", table, self.parts if night else 1)
            command += ["-c", f"\\copy (SELECT * FROM {table} {new}) TO '{file}' CSV HEADER"]
        return command


class Prepline:
    def __init__(self, given, stem, load="merge", **settings):
        self.folder, self.stem = given.folder, stem
        spec = YAML(typ="safe").load(PIPELINE) | settings
        spec["sources"] |= given.sources()
        for table in tpch.IN_PARTS:
            spec["tables"][table]["load"] = load
        (self.folder / f"{stem}.yaml").write_text(json.dumps(spec))
        self.warehouse = self.folder / f"{stem}.duckdb"
        self.cube = "SELECT revenue, lines FROM sales_cube.total"

    def run(self, *, night):
        return run_process(PREPLINE, "run", f"{self.stem}.yaml", cwd=self.folder, env=os.environ | QUIET)

    def files(self):
        """What it keeps: the warehouse, earlier releases and Parquet files."""
        own = [path for path in self.folder.glob(f"{self.stem}.*") if path.suffix != ".yaml"]
        return [file for path in own for file in (path, *path.rglob("*")) if file.is_file()]

    def clear(self):
        for path in self.folder.glob(f"{self.stem}.*"):
            if path.suffix != ".yaml":
                shutil.rmtree(path) if path.is_dir() else path.unlink()


class Dbt(Prepline):
    def __init__(self, given):
        self.folder, self.stem, self.given = given.folder, "dbt", given
        shutil.copytree(PEERS / "dbt_warehouse", self.folder, dirs_exist_ok=True)
        self.program = own_environment("dbt", OWN_PACKAGES["dbt"]) / "dbt"
        self.warehouse = self.folder / "dbt.duckdb"
        self.cube = "SELECT revenue, lines FROM sales_cube ORDER BY lines DESC LIMIT 1"
        self._call("parse")

    def _call(self, *arguments, part="*"):
        # A change in the environment parses only the models that read it. One in `--vars` would parse all.
        environment = os.environ | QUIET | {"TPCH_PART": str(part)}
        return run_process(self.program, *arguments, "--quiet", cwd=self.folder, env=environment)

    def run(self, *, night):
        export = self.given.export(night=night)
        seconds = run_process(*export).seconds if export else 0
        built = self._call("build", part=self.given.parts if night else "*")
        return replace(built, seconds=built.seconds + seconds)


def totals(version):
    with duckdb.connect(version.warehouse, read_only=True) as connection:
        return [value for query in [*TOTALS, version.cube] for value in connection.sql(query).fetchall()[0]]


def measure(version, *, night):
    """The run, the megabytes in the files that it made, and the totals of its tables."""
    os.sync()
    before = {file.stat().st_ino for file in version.files()}
    run = version.run(night=night)
    made = {file.stat().st_ino: file.stat().st_size for file in version.files()}
    return run, sum(size for file, size in made.items() if file not in before) / 1e6, totals(version)


def compare(scale, parts, data, chosen, options):
    """For each load and version: its best run, and the megabytes in new files."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tpch.generate(folder / "data", scale, parts, data)
        is_served = data == "postgres"
        given = (
            Postgres(folder, parts, stack.enter_context(running_server()))
            if is_served
            else Files(folder, parts)
        )
        limit = {"memory_limit": options.memory_limit}
        known = {
            "one file": lambda: Prepline(given, "file"),
            "storage": lambda: Prepline(given, "stored", storage="stored.tables"),
            "replace": lambda: Prepline(given, "replaced", load="replace"),
            "one file, limited": lambda: Prepline(given, "limited", **limit),
            "storage, limited": lambda: Prepline(given, "both", storage="both.tables", **limit),
            "dbt": lambda: Dbt(given),
        }
        versions, found = {name: known[name]() for name in chosen}, {}
        for _ in range(options.repeats):
            for load, prepare in (("first load", given.before_first_load), ("night", given.before_night)):
                prepare()
                runs = {name: measure(version, night=load == "night") for name, version in versions.items()}
                first, *others = (values for _, _, values in runs.values())
                if not all(
                    math.isclose(*pair, rel_tol=1e-9) for other in others for pair in zip(first, other)
                ):
                    sys.exit(f"the versions disagree: {[(name, run[2]) for name, run in runs.items()]}")
                for name, (run, megabytes, _) in runs.items():
                    found.setdefault((load, name), []).append((run, megabytes))
            for version in versions.values():
                version.clear()
    return {key: min(runs, key=lambda each: each[0].seconds) for key, runs in found.items()}


def against_dbt(scale, data, options):
    found = compare(scale, PARTS, data, [*options.versions, "dbt"], options)
    for (load, name), (run, megabytes) in found.items():
        ratio = found[load, "dbt"][0].seconds / run.seconds
        made = round(megabytes) if name != "dbt" or load == "first load" else ""
        yield f"{scale:g}", data, load, name, run.seconds, ratio, run.peak_gb, made


def growth(scale, options):
    """Parts of one size, so that the night brings as many rows to both warehouses."""
    nights = [
        compare(size, round(PARTS * size), "plain", ["storage"], options)["night", "storage"]
        for size in (scale, 10 * scale)
    ]
    (small, few), (large, many) = nights
    yield "Seconds", small.seconds, large.seconds, large.seconds / small.seconds
    yield "MB in new files", few, many, many / few


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, nargs="*", default=[1])
    parser.add_argument(
        "--data", nargs="+", default=["plain"], choices=["plain", *tpch.SPELLINGS, "postgres"]
    )
    parser.add_argument(
        "--versions", nargs="+", default=["one file", "storage"], help="also replace; with ', limited'"
    )
    parser.add_argument("--memory-limit", default="1GB")
    parser.add_argument("--growth", type=float, help="time one night at this scale, and at ten times as much")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    if lines := [
        line for scale in options.scale for data in options.data for line in against_dbt(scale, data, options)
    ]:
        print_table(
            ["Scale", "Data", "Load", "Version", "Seconds", "Against dbt", "Peak GB", "New files, MB"], lines
        )
    if options.growth:
        print_table(
            ["A night", f"Scale {options.growth:g}", "Ten times that", "Ratio"],
            growth(options.growth, options),
        )
