"""Small projects, run and shown through the command as a user would."""

import csv
import io
import json
import re
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from unittest.mock import patch

from prepline.cli import main
from prepline.dashboard.server import DashboardServer

VIEWS = ("overview", "run", "checks", "quarantine", "columns", "integration", "outputs")


@dataclass
class Called:
    status: int
    out: str
    err: str


def prepline(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    called = patch("sys.argv", ["prepline", *map(str, arguments)])
    # `run` would leave its handler for SIGTERM in the tests' process.
    with called, patch("signal.signal"), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return Called(status, out.getvalue(), err.getvalue())


@contextmanager
def serving(shop):
    with DashboardServer(shop.file, 0) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def data_of(page):
    return json.loads(re.search(r'<script type="application/json" id="data">(.*?)</script>', page, re.S)[1])


@dataclass
class Shop:
    folder: Path

    @property
    def file(self):
        return self.folder / "shop.yaml"

    @property
    def records(self):
        return self.folder / "shop.duckdb.prepline" / "runs"

    def rows(self, name, columns, tail=""):
        with (self.folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
            file.write(tail)

    def declare(self, table=(), **fields):
        """One table, `orders`, from orders.csv, unless the fields say otherwise."""
        tables = {
            "orders": {"from": ["web"], "max_quarantined": 0.5, **dict(table)},
            **fields.pop("tables", {}),
        }
        self.file.write_text(json.dumps({"sources": {"web": "orders.csv"}, "tables": tables, **fields}))

    def run(self, *options, ends="published"):
        called = prepline("run", self.file, "--direct", "--json", *options)
        assert called.out and json.loads(called.out)["status"] == ends, called.err
        return called

    def page(self):
        called = prepline("dashboard", self.file, "--out", self.folder / "page.html")
        assert called.status == 0, called.err
        return self.folder / "page.html"

    def data(self):
        return data_of(self.page().read_text(encoding="utf-8"))

    def columns(self):
        return {column["name"]: column for column in self.data()["release"]["tables"][0]["columns"]}
