"""A project in a folder, which tests edit and run as a user would."""

import json
import sqlite3
from contextlib import closing

import duckdb

from prepline import Pipeline


class Project:
    """Its pipeline has the source `s` and the table `t`, unless told otherwise."""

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
        with duckdb.connect() as connection:
            connection.execute(f"SET TimeZone = 'UTC'; ATTACH '{self.warehouse}' AS w (READ_ONLY); USE w")
            return connection.execute(statement).fetchall()

    def rows(self, columns="id, v", table="t"):
        return self.query(f"SELECT {columns} FROM {table} ORDER BY ALL")


def ledger(report, table="t"):
    """The entries that are not 0."""
    return report.tables[table].model_dump(
        include={"read", "kept", "quarantined", "merged", "filtered"}, exclude_defaults=True
    )
