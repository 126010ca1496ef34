"""Helpers that many tests share."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

from prepline.engines.duck import DuckEngine
from prepline.execution import Dataset, Executor, Mode
from prepline.names import FILE, ORDER, ROW, SOURCE, TRACKING
from prepline.steps.scope import Catalog

ROOT = Path(__file__).parent.parent


def new_engine(threads=None):
    """With PREPLINE_TEST_ENGINE=spark, the tests of steps and gates hold Spark to their answers."""
    if os.environ.get("PREPLINE_TEST_ENGINE") == "spark":
        from spark_support import spark_engine

        return spark_engine()
    return DuckEngine(threads=threads)


def public_data(relative):
    """A public data set that is not part of the project. The test skips where it is absent."""
    path = Path(os.environ.get("PREPLINE_TEST_DATA", ROOT.parent / "shared" / "data")) / relative
    if not path.exists():
        pytest.skip(f"the public data set {relative} is absent; set PREPLINE_TEST_DATA")
    return path


def relation(columns, engine=None):
    """Rows as a source gives them, from a dict of lists or an Arrow table."""
    table = pa.table(columns)
    count = table.num_rows
    tracking = {
        SOURCE: pa.array(["test"] * count, pa.string()),
        FILE: pa.nulls(count, pa.string()),
        ROW: pa.array(range(1, count + 1), pa.int64()),
        ORDER: pa.array(range(count), pa.int64()),
    }
    for name, values in tracking.items():
        if name not in table.column_names:
            table = table.append_column(name, values)
    return (engine or new_engine()).from_arrow(table).store()


def values(rows):
    """A relation as a dict of lists, in source order, without the columns that track rows."""
    table = rows.arrow("SELECT * FROM {rows} ORDER BY _order")
    return {name: data for name, data in table.to_pydict().items() if name not in (*TRACKING, SOURCE)}


class Fitted:
    """Steps learned from rows and applied to them."""

    def __init__(self, steps, columns, engine=None, key=(), target=None, outside=None, seed=0):
        self.warnings, self.catalog = [], outside or Catalog()
        executor = Executor(catalog=self.catalog, seed=seed, warn=self.warnings.append)
        data = Dataset.of(relation(columns, engine), key, target)
        self.execution = executor.execute(data, steps if isinstance(steps, list) else [steps])
        self.data, self.reports = self.execution.data, self.execution.reports
        self.steps = self.data.learned
        self.rows = values(self.data.rows)
        self.learned = [learned.values for learned in self.steps]

    def apply(self, columns):
        """The rows and reports that the learned steps give on new data."""
        execution = self._execute("apply", relation(columns, self.data.rows.engine))
        return values(execution.data.rows), execution.reports

    def undo(self, columns=None):
        """The inverse of the learned steps, on these rows or on those that the steps gave."""
        rows = relation(columns, self.data.rows.engine) if columns else self.data.rows
        return values(self._execute("invert", rows).data.rows)

    def _execute(self, verb, rows):
        executor = Executor(Mode(verb, new_data=True), self.catalog)
        return executor.execute(Dataset.of(rows, self.data.key, self.data.target), self.steps)
