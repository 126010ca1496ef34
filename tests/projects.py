"""A pipeline in a folder of its own, driven as users drive it."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import duckdb

from prepline import Pipeline

PREPLINE = str(Path(sys.executable).with_name("prepline"))


class Project:
    def __init__(self, folder, pipeline, **files):
        """A file's name is given with `_` for its last point."""
        self.folder, self.file, self.warehouse = folder, folder / "pipeline.yaml", folder / "pipeline.duckdb"
        self.write("pipeline.yaml", pipeline)
        for name, text in files.items():
            self.write(".".join(name.rsplit("_", 1)), text)

    def write(self, name, text):
        (self.folder / name).write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return self.folder / name

    def edit(self, old, new):
        assert old in self.file.read_text()
        self.file.write_text(self.file.read_text().replace(old, new))

    @property
    def pipeline(self):
        return Pipeline.from_file(self.file)

    def run(self, **options):
        return self.pipeline.run(direct=True, raise_on_failure=False, **options)

    def publish(self):
        return self.pipeline.run(direct=True)

    def rows(self, query):
        return _query(self.warehouse, query)

    def command(self, name, *arguments):
        return command(name, self.file, *arguments, cwd=self.folder)

    def records(self, name, *arguments):
        result = self.command(name, *arguments, "--format", "json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


class OneTable:
    """A project whose pipeline is a dictionary that tests change between runs: the table `t` from `s`."""

    def __init__(self, folder, source="in/*.csv", *, name="p", **table):
        self.folder, self.file = folder, folder / f"{name}.yaml"
        self.warehouse = folder / "w.duckdb"
        self.source = {"path": source} if isinstance(source, str) else source
        self.table = {"from": ["s"], "max_quarantined": 1, **table}
        self.spec = {"warehouse": "w.duckdb", "sources": {"s": self.source}, "tables": {"t": self.table}}

    def write(self, file, *lines):
        path = self.folder / file
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def add(self, file, *lines):
        with (self.folder / file).open("a") as out:
            out.writelines(f"{line}\n" for line in lines)

    def sqlite(self, script):
        with closing(sqlite3.connect(self.folder / "db.sqlite")) as connection:
            connection.executescript(script)

    def pipeline(self):
        self.file.write_text(json.dumps(self.spec))
        return Pipeline.from_file(self.file)

    def run(self, status="published", **options):
        report = self.pipeline().run(direct=True, raise_on_failure=False, **options)
        assert status in (None, report.status), (report.status, report.error)
        for table in report.tables.values() if report.ok else ():
            assert table.kept == table.expected
        return report

    def way(self, **options):
        return self.run(**options).tables["t"].details["way"]

    def query(self, statement):
        return _query(self.warehouse, statement)

    def rows(self, columns="id, v", table="t"):
        return self.query(f"SELECT {columns} FROM {table} ORDER BY ALL")


def _query(warehouse, statement):
    with duckdb.connect() as connection:
        connection.execute(f"SET TimeZone = 'UTC'; ATTACH '{warehouse}' AS w (READ_ONLY); USE w")
        return connection.execute(statement).fetchall()


def command(*arguments, cwd=None):
    return subprocess.run(
        [PREPLINE, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, check=False
    )


def ledger(table):
    return table.read, table.added, table.kept, table.quarantined, table.merged, table.filtered


def entries(report, table="t"):
    """The entries of the ledger that are not 0."""
    return report.tables[table].model_dump(
        include={"read", "kept", "quarantined", "merged", "filtered"}, exclude_defaults=True
    )
