"""Helpers that many tests share."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

from prepline.engines.duck import DuckEngine
from prepline.execution import Plan
from prepline.names import FILE, ORDER, ROW, SOURCE, TRACKING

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

    def __init__(self, steps, columns, engine=None, **options):
        self.warnings = []
        self.plan = Plan(relation(columns, engine), warn=self.warnings.append, **options)
        self.reports = list(self.plan.fit(steps if isinstance(steps, list) else [steps]))
        self.rows = values(self.plan.rows)
        self.learned = [learned.values for learned in self.plan.learned]

    def apply(self, columns):
        """The rows and reports that the learned steps give on new data."""
        rows = relation(columns, self.plan.rows.engine)
        plan = Plan(
            rows, key=self.plan.key, target=self.plan.target, outside=self.plan.outside, new_data=True
        )
        reports = [plan.apply(learned) for learned in self.plan.learned]
        return values(plan.rows), reports

    def undo(self, columns=None):
        """The inverse of the learned steps, on these rows or on those that the steps gave."""
        rows = relation(columns, self.plan.rows.engine) if columns else self.plan.rows
        plan = Plan(rows, key=self.plan.key, target=self.plan.target, new_data=True)
        for learned in reversed(self.plan.learned):
            plan.undo(learned)
        return values(plan.rows)
