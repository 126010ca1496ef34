"""A cube built and published in an engine, as a release would hold it."""

import json
import math

from support import relation

from prepline.engines.duck import DuckEngine
from prepline.outputs.cubes.build import build_cube
from prepline.outputs.cubes.definition import Definition
from prepline.outputs.cubes.routing import route
from prepline.spec.cube import Cube
from prepline.sql import name, sql
from prepline.steps.scope import Catalog, Scope


class Released(Catalog):
    def __init__(self, columns, others=None, **declared):
        self.engine, self.others, self.warnings = DuckEngine(threads=1), others, []
        self.cube = Cube.model_validate({"from": "facts", **declared})
        self.rows = relation(columns, self.engine)
        self.scope = Scope(self.rows.types, warn=self.warnings.append, outside=self)
        self.publish(self.rows, build_cube("c", self.cube, self.rows, self.scope))

    def rows_of(self, other):
        return relation(self.others[other], self.engine)

    def publish(self, rows, built):
        assert [check.observed for check in built.checks if check.verdict != "pass"] == []
        assert all(cells.query("FROM {rows}").types == cells.types for cells in built.tables.values())
        self.built, self.definition = built, json.loads(json.dumps(built.definition))
        self.engine.execute(sql("CREATE SCHEMA IF NOT EXISTS c"))
        tables = {name("c", table): cells for table, cells in built.tables.items()}
        for table, cells in {name("main", "facts"): rows.published(), **tables}.items():
            self.engine.execute(sql("CREATE OR REPLACE TABLE {t} AS FROM {rows}", t=table, rows=cells.sql))

    def route(self, *by, where=None, measures=None):
        return route("c", Definition.read(self.definition), self.engine, by, where, measures)

    def ask(self, *by, **options):
        return self.route(*by, **options).answer.fetch()

    def query(self, text):
        return self.engine.connection.execute(text).fetchall()


def alike(found, expected, margin=1e-9):
    def agree(a, b):
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=1e-9, abs_tol=margin) or (math.isnan(a) and math.isnan(b))
        return a == b and type(a) is type(b)

    cells = (
        pair for one, other in zip(found, expected, strict=True) for pair in zip(one, other, strict=True)
    )
    return len(found) == len(expected) and all(agree(a, b) for a, b in cells)
