"""Cubes against plain DuckDB: the build, routed queries, and a lattice of 12 dimensions."""

import argparse
import math
import tempfile

from harness import best_of, print_table

from prepline import Pipeline
from prepline.engines.duck import DuckEngine
from prepline.outputs.cubes.build import build_cube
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
    ("small", ["year"], None, "SELECT year(day), {} FROM sales GROUP BY 1 ORDER BY 1"),
    (
        "small",
        ["year", "country"],
        None,
        "SELECT year(day), country, {} FROM sales GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    (
        "small",
        ["category"],
        "year = 2023 AND country = 'country 3'",
        "SELECT category, {} FROM sales WHERE year(day) = 2023 AND country = 'country 3' "
        "GROUP BY 1 ORDER BY 1",
    ),
    ("wide", ["d3", "d9"], None, "SELECT d3, d9, {} FROM sales GROUP BY 1, 2 ORDER BY 1, 2"),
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


def cube_of(dimensions):
    return Cube.model_validate({"from": "sales", "dimensions": dimensions, "measures": MEASURES})


def publish(engine):
    rows = engine.table(name("sales"))
    built = build_cube("small", cube_of(DIMENSIONS), rows, Scope(rows.types))
    assert all(check.verdict == "pass" for check in built.checks)
    # One transaction, as the peer has.
    engine.execute(sql("BEGIN; CREATE SCHEMA IF NOT EXISTS small"))
    for table, cells in built.tables.items():
        engine.execute(
            sql("CREATE OR REPLACE TABLE {t} AS FROM {cells}", t=name("small", table), cells=cells.sql)
        )
    engine.execute(sql("COMMIT"))


def group_by(engine, grouping):
    engine.connection.execute(
        f"""CREATE OR REPLACE TABLE peer AS SELECT year, quarter, category, country, {AGGREGATES}
        FROM (SELECT year(day) AS year, quarter(day) AS quarter, * FROM sales) GROUP BY {grouping}"""
    )


def compare_query(pipeline, release, cube, by, where, template):
    """No answer is kept: each call runs its query. The table's side is spared opening the file."""

    def plain():
        return pipeline.cube(cube, by, where)

    def direct():
        return release.query(template.format(AGGREGATES))

    first, their_first = best_of(1, plain), best_of(1, direct)
    for ours, theirs in zip(plain().to_numpy(), direct().to_numpy(), strict=True):
        assert all(a == b or math.isclose(a, b, rel_tol=1e-9) for a, b in zip(ours, theirs, strict=True))
    ours, theirs = best_of(5, plain), best_of(5, direct)
    label = ", ".join(by) + (f" where {where}" if where else "")
    return [label, first * 1000, their_first / first, ours * 1000, theirs / ours]


def compare_builds(engine, rows):
    ours = best_of(3, lambda: publish(engine))
    builds = [["prepline, with its check of the totals", ours, 1.0]]
    for grouping in (
        "CUBE (year, quarter, category, country)",
        "ROLLUP (year, quarter), CUBE (category, country)",
    ):
        theirs = best_of(3, lambda grouping=grouping: group_by(engine, grouping))
        builds.append([f"GROUP BY {grouping}", theirs, theirs / ours])
    by_year = "SELECT year, {} FROM {} WHERE year IS NOT NULL {} ORDER BY 1"
    alone = "AND quarter IS NULL AND category IS NULL AND country IS NULL"
    assert engine.fetch(Sql(by_year.format("orders", "small.by_year", ""))) == engine.fetch(
        Sql(by_year.format("#6", "peer", alone))
    )
    print_table([f"Build, {rows:,} rows", "Seconds", "Against prepline"], builds)


def compare_queries(folder, memory_limit):
    cubes = {"small": cube_of(DIMENSIONS), "wide": cube_of({column: column for column in WIDE})}
    pipeline = Pipeline(
        root=folder,
        warehouse="cubes.duckdb",
        memory_limit=memory_limit,
        sources={"sold": "sales.parquet"},
        tables={"sales": {"from": "sold"}},
        cubes=cubes,
    )
    wide, budget = pipeline.run(direct=True).outputs["cube:wide"], cubes["wide"]
    with pipeline.open() as release:
        release.query("SELECT 1")  # imports pandas
        queries = [compare_query(pipeline, release, *query) for query in QUERIES]
    print_table(
        ["`pipeline.cube`", "First call, ms", "Against the table's", "Later calls, ms", "Times as fast"],
        queries,
    )
    cuboids, stored = len(wide.details["cuboids"]), wide.details["stored_rows"]
    assert stored <= budget.max_rows
    assert cuboids <= budget.max_cuboids
    print_table(
        ["12 dimensions", "Cuboids stored", "Rows stored", "Budget", "Scans", "Seconds"],
        [["4,096 cuboids", cuboids, stored, budget.max_rows, wide.details["scans"], wide.seconds]],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--memory-limit", default="1GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with DuckEngine(memory_limit=options.memory_limit) as engine:
            engine.execute(sql("ATTACH {file} AS builds; USE builds", file=f"{folder}/builds.duckdb"))
            make_sales(engine, options.rows)
            compare_builds(engine, options.rows)
            engine.execute(sql("COPY sales TO {file}", file=f"{folder}/sales.parquet"))
        compare_queries(folder, options.memory_limit)


if __name__ == "__main__":
    main()
