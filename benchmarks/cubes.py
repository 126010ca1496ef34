"""Cubes against plain DuckDB: the build, routed queries, and a lattice of 12 dimensions."""

import argparse
import math
import tempfile
import time
from pathlib import Path

from harness import best_of, print_table

from prepline.cubes.build import build_cube
from prepline.cubes.routing import route
from prepline.engines.duck import DuckEngine
from prepline.spec.cube import Cube
from prepline.sql import Sql, name, sql
from prepline.steps.scope import Scope

MEASURES = {"revenue": "sum(amount)", "orders": "count(*)", "mean": "avg(amount)"}
DIMENSIONS = {
    "time": {"date": "day", "levels": ["quarter", "year"]},
    "category": "category",
    "country": "country",
}
WIDE = {f"d{i}": members for i, members in enumerate([2, 3, 4, 5, 7, 10, 12, 20, 30, 50, 100, 1000])}
AGGREGATES = ", ".join(MEASURES.values())
QUERIES = [
    (["year"], None, "SELECT year(day), {} FROM sales GROUP BY 1 ORDER BY 1"),
    (["year", "country"], None, "SELECT year(day), country, {} FROM sales GROUP BY 1, 2 ORDER BY 1, 2"),
    (
        ["category"],
        "year = 2023 AND country = 'country 3'",
        "SELECT category, {} FROM sales WHERE year(day) = 2023 AND country = 'country 3' "
        "GROUP BY 1 ORDER BY 1",
    ),
]


def make_sales(engine, rows):
    wide = ", ".join(
        f"(hash(i * 32 + {5 + place}) % {members})::SMALLINT AS {column}"
        for place, (column, members) in enumerate(WIDE.items())
    )
    engine.connection.execute(
        f"""CREATE TABLE sales AS SELECT DATE '2021-01-01' + (hash(i * 32 + 1) % 1461)::INTEGER AS day,
            'category ' || hash(i * 32 + 2) % 12 AS category, 'country ' || hash(i * 32 + 3) % 20 AS country,
            hash(i * 32 + 4) % 100000 / 100 AS amount, {wide}
        FROM range({rows}) AS r(i)"""
    )


def publish(engine, schema, dimensions):
    rows = engine.table(name("sales"))
    cube = Cube.model_validate({"from": "sales", "dimensions": dimensions, "measures": MEASURES})
    built = build_cube(schema, cube, rows, Scope(rows.types))
    assert all(check.verdict == "pass" for check in built.checks)
    engine.execute(sql("CREATE SCHEMA IF NOT EXISTS {schema}", schema=name(schema)))
    for table, cells in built.tables.items():
        engine.execute(
            sql("CREATE OR REPLACE TABLE {t} AS FROM {cells}", t=name(schema, table), cells=cells.sql)
        )
    return cube, built


def group_by(engine, grouping):
    engine.connection.execute(
        f"""CREATE OR REPLACE TABLE peer AS SELECT year, quarter, category, country, {AGGREGATES}
        FROM (SELECT year(day) AS year, quarter(day) AS quarter, * FROM sales) GROUP BY {grouping}"""
    )


def compare_query(engine, schema, definition, by, where, template):
    def routed():
        return route(schema, definition, engine, by, where).answer.fetch()

    def direct():
        return engine.fetch(Sql(template.format(AGGREGATES)))

    for ours, theirs in zip(routed(), direct(), strict=True):
        assert all(a == b or math.isclose(a, b, rel_tol=1e-9) for a, b in zip(ours, theirs, strict=True))
    ours, theirs = best_of(20, routed), best_of(3, direct)
    return [", ".join(by) + (f" where {where}" if where else ""), ours * 1000, theirs * 1000, theirs / ours]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--memory-limit", default="1GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, DuckEngine(memory_limit=options.memory_limit) as engine:
        engine.execute(
            sql("ATTACH {file} AS release; USE release", file=str(Path(folder) / "release.duckdb"))
        )
        make_sales(engine, options.rows)

        ours = best_of(3, lambda: publish(engine, "small", DIMENSIONS))
        builds = [["prepline, with its check of the totals", ours, 1.0]]
        for grouping in (
            "CUBE (year, quarter, category, country)",
            "ROLLUP (year, quarter), CUBE (category, country)",
        ):
            theirs = best_of(2, lambda grouping=grouping: group_by(engine, grouping))
            builds.append([f"GROUP BY {grouping}", theirs, theirs / ours])
        print_table([f"Build, {options.rows:,} rows", "Seconds", "Against prepline"], builds)

        _, small = publish(engine, "small", DIMENSIONS)
        started = time.perf_counter()
        cube, wide = publish(engine, "wide", {column: column for column in WIDE})
        seconds, details = time.perf_counter() - started, wide.details
        assert details["stored_rows"] <= cube.max_rows
        assert len(details["cuboids"]) <= cube.max_cuboids

        queries = [compare_query(engine, "small", small.definition, *query) for query in QUERIES]
        deep = "SELECT d3, d9, {} FROM sales GROUP BY 1, 2 ORDER BY 1, 2"
        queries.append(compare_query(engine, "wide", wide.definition, ["d3", "d9"], None, deep))
        print_table(["Query", "Routed, ms", "On the table, ms", "Times as fast"], queries)
        print_table(
            ["12 dimensions", "Cuboids", "Rows stored", "Budget", "Scans", "Seconds"],
            [
                [
                    "4,096 cuboids",
                    len(details["cuboids"]),
                    details["stored_rows"],
                    cube.max_rows,
                    details["scans"],
                    seconds,
                ]
            ],
        )


if __name__ == "__main__":
    main()
