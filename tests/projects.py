"""A pipeline in a folder of its own, driven as users drive it."""

import json
import subprocess
import sys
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
        with duckdb.connect() as connection:
            connection.execute(f"ATTACH '{self.warehouse}' AS w (READ_ONLY); USE w")
            return connection.execute(query).fetchall()

    def command(self, name, *arguments):
        return command(name, self.file, *arguments, cwd=self.folder)

    def records(self, name, *arguments):
        result = self.command(name, *arguments, "--format", "json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


def command(*arguments, cwd=None):
    return subprocess.run(
        [PREPLINE, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, check=False
    )


def ledger(table):
    return table.read, table.added, table.kept, table.quarantined, table.merged, table.filtered
