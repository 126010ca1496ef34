"""Every sample, summary and reduction step on one large table, within a memory limit.

Each runs in a process of its own, on a table in a DuckDB file. Its result is then checked against plain SQL
on that table; the time is that of the reduction alone, and the peak memory that of the whole process.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from harness import print_table, run_process

from prepline.engines.duck import DuckEngine
from prepline.execution import Dataset, Executor
from prepline.outputs.samples import draw_sample
from prepline.outputs.summaries import summarize
from prepline.spec.sample import Sample
from prepline.spec.summary import Summary
from prepline.sql import name, sql
from prepline.steps import Pca, Scope, SelectFeatures, Wavelet

SIGNAL = ["x1", "x2", "x3", "x4"]
KEYLESS = "sample srswor, no key"
CASES = {
    "sample srswor": Sample(from_="t", fraction=0.01),
    KEYLESS: Sample(from_="t", fraction=0.01),
    "sample srswr": Sample(from_="t", method="srswr", fraction=0.01),
    "sample stratified": Sample(from_="t", method="stratified", by=["shop"], fraction=0.01),
    "sample cluster": Sample(from_="t", method="cluster", by=["shop"], size=10),
    **{
        f"histogram {method}": Summary(from_="t", histogram={"column": "x1", "method": method, "buckets": 20})
        for method in ("width", "depth", "v_optimal", "maxdiff")
    },
    "histogram singleton": Summary(from_="t", histogram={"column": "shop", "method": "singleton"}),
    "histogram, 3 levels": Summary(from_="t", histogram={"column": "x1", "method": "depth", "levels": 3}),
    "regression": Summary(from_="t", regression={"y": "y", "x": ["x1"]}),
    "loglinear": Summary(
        from_="t", loglinear={"margins": [["shop", "kind"], ["kind", "day"], ["shop", "day"]]}
    ),
    "clusters": Summary(from_="t", clusters={"columns": SIGNAL, "k": 8}),
    **{f"select_features {m}": SelectFeatures(method=m) for m in ("forward", "backward", "stepwise", "tree")},
    "pca": Pca(columns=SIGNAL, components=2, standardize=False),
    "wavelet": Wavelet(columns=SIGNAL, keep=2),
}


def write_table(path, rows):
    with duckdb.connect(path) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("CREATE MACRO u(i, salt) AS hash(i * 8 + salt) % 10000000 / 1e7")
        connection.execute(
            """CREATE TABLE t AS SELECT *, 3 * x1 + (kind = 'k1')::INT + u(id, 7) AS y FROM (
                SELECT (u(i, 0) * 999)::INT AS shop, 'k' || (u(i, 1) * 7)::INT AS kind,
                    (u(i, 2) * 6)::INT AS day, u(i, 3) ** 2 AS x1, round(u(i, 4), 3) AS x2,
                    round(x2 + u(i, 5), 3) AS x3, round(u(i, 6), 3) AS x4, i AS id
                FROM range(?) AS r(i)
            )""",
            [rows],
        )


def reduce(label, rows):
    """The reduced rows, stored, and the report's details."""
    case, key = CASES[label], [] if label == KEYLESS else ["id"]
    if isinstance(case, Sample | Summary):
        rows = rows.drop(["id"]) if label == KEYLESS else rows
        output = (draw_sample if isinstance(case, Sample) else summarize)(
            "out", case, rows, Scope(rows.types, key)
        )
        return output.tables["out"], output.details
    result = Executor().run_one(Dataset.of(rows, key, "y"), case)
    return result.data.rows.store(), result.report.details


def agreement(label, rows, result, details):
    """What the reduction gave, and what plain SQL says that it should."""

    def one(relation, aggregate):
        return relation.aggregate([sql(aggregate)])[0]

    case, count = CASES[label], rows.count()
    if label == "sample cluster":
        whole = rows.query("FROM {rows} WHERE shop IN (SELECT shop FROM {drawn})", drawn=result.sql)
        return result.count(), whole.count()
    if isinstance(case, Sample):
        return result.count(), math.floor(count / 100 + 0.5)
    if label == "regression":
        return one(result, "max(coefficient) FILTER (term = 'x1')"), one(rows, "regr_slope(y, x1)")
    if isinstance(case, Summary):
        return one(result, 'sum("count")'), count * (
            3 if label in ("loglinear", "histogram, 3 levels") else 1
        )
    if label == "pca":
        variance = one(rows, "var_pop(x1) + var_pop(x2) + var_pop(x3) + var_pop(x4)")
        return one(result, "var_pop(pc1) + var_pop(pc2)"), variance * (1 - details["error"]["value"])
    if label == "wavelet":
        return one(result, "avg(w1)"), one(rows, "avg(x1 + x2 + x3 + x4) / 2")
    return sorted(details["kept"]), ["kind", "x1"]


def run_case(label, path, memory_limit):
    with DuckEngine(memory_limit=memory_limit) as engine:
        engine.execute(sql("ATTACH {path} AS source (READ_ONLY)", path=path))
        rows = engine.table(name("source", "t"))
        started = time.perf_counter()
        result, details = reduce(label, rows)
        seconds = time.perf_counter() - started
        ours, theirs = agreement(label, rows, result, details)
        if ours != theirs and not (isinstance(ours, float) and math.isclose(ours, theirs, rel_tol=1e-8)):
            sys.exit(f"{label} gave {ours}, not {theirs}")
        print(
            json.dumps(
                [
                    seconds,
                    f"{details['size']['saved']:.2%}",
                    "{value:.3g} ({measure})".format(**details["error"]),
                ]
            )
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--memory-limit", default="1GB")
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        run_case(*options.case, options.memory_limit)
        return
    with tempfile.TemporaryDirectory() as folder:
        path, results = Path(folder) / "table.duckdb", []
        write_table(path, options.rows)
        for label in (label for label in CASES if options.only in label):
            run = run_process(
                sys.executable, __file__, "--memory-limit", options.memory_limit, "--case", label, path
            )
            seconds, saved, error = json.loads(run.output)
            results.append([label, seconds, run.peak_gb, saved, error])
    print(f"{options.rows:,} rows of 9 columns, `memory_limit: {options.memory_limit}`\n")
    print_table(["Reduction", "Seconds", "Peak GB", "Size saved", "Error"], results)


if __name__ == "__main__":
    main()
