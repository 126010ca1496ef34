"""Every step and method: learned and applied at each size, with the time and the peak memory.

python benchmarks/steps.py --wide --columns 200 --only 'impute-*'

Each size is a process of its own, which loads its table once. A measurement computes every value of the step's
result. The peak is that of the process meanwhile, with the table and the libraries in it. `match` has its own
benchmark, and is left out beyond a million rows.

On the wide table a step has two shares: the time of the median step, and ten times its own time on a tenth of the
columns. It may take five times each. Whole loads read and write the table too, so only the second applies to them.
"""

import argparse
import gc
import json
import math
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from importlib import import_module
from itertools import chain
from pathlib import Path
from statistics import median

import psutil
import pyarrow as pa
from harness import print_table

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from step_cases import CASES, KEY, TARGET, Lent, orders, other_tables, step_of, title

from prepline import Pipeline
from prepline.engines.duck import DuckEngine, write_file
from prepline.errors import PreplineError
from prepline.execution import Dataset, Executor
from prepline.sql import name, sql

TRACKED = """SELECT *, 'bench' AS _source, CAST(NULL AS VARCHAR) AS _file, {n} + 1 AS _row, {n} AS _order
FROM {rows}"""
WIDE_ROWS = 1_000
MOST_MATCHED = 1_000_000


def load(engine, rows, copied=None, copies=1):
    """The wide table has so many independent draws of one column."""
    table = orders(rows)
    more = {
        column: orders(rows, seed)[copied] for seed, column in enumerate(copies_of(copied, copies)) if seed
    }
    table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | more)
    return engine.from_arrow(table).query(TRACKED, n=name("id")).store()


def widened(case, copies):
    """The case on all copies of a column, and that column. Other steps have the copies to carry along."""
    [(step, fields)] = case.items()
    if "columns" in fields and step != "match":
        first, *others = fields["columns"]
        return {step: fields | {"columns": [f"{first}*", *others]}}, first
    if step == "repair":
        return {step: fields | {"dependent": ["state*"]}}, "state"
    each = copies_of("amount", copies)
    on_all = {
        "rename": {column: f"new_{column}" for column in each},
        "cast": dict.fromkeys(each, "float"),
        "derive": {f"twice_{column}": f"{column} * 2" for column in each},
        "aggregate": {"by": ["city"], "measures": {f"most_{column}": f"max({column})" for column in each}},
        "dedupe": {},
    }
    return {step: on_all.get(step, fields)}, "amount"


def copies_of(column, copies):
    return [column, *(f"{column}_{seed}" for seed in range(1, copies))]


def wide_loads(copies):
    """The fields of a table, for the parts of a load that are not steps."""
    between = [
        {"expect_column_values_to_be_between": {"column": c, "min_value": -1000}}
        for c in copies_of("amount", copies)
    ]
    return {
        "load-replace": {},
        "load-split": {"target": TARGET, "split": {"test": 0.3}},
        "load-gate": {"expect": {"clean": between}},
        "load-append": {"load": "append"},
        "load-merge": {"load": "merge"},
        "load-history": {"load": "history"},
    }


def time_load(fields, rows, clock):
    """A first run. An incremental table then gets a second, with a tenth as many rows."""
    rows = rows.published().drop(["_source", "tags"])
    later = rows.where(sql("id % 10 = 0")).with_columns({"weight": sql("weight + 1")})
    if fields.get("load") == "append":
        later = later.with_columns({"id": sql("id + {count}", count=rows.count())})
    seconds = 0
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "wide.yaml"
        table = {"from": "s", "key": KEY, **fields}
        file.write_text(json.dumps({"sources": {"s": "*.parquet"}, "tables": {"t": table}}))
        for number, part in enumerate([rows, later] if "load" in fields else [rows]):
            write_file(part, Path(folder) / f"{number}.parquet")
            started = clock()
            Pipeline.from_file(file).run(direct=True)
            seconds += clock() - started
    return seconds


def perform(case, rows):
    def lent(columns):
        table = pa.table(columns)
        table = table.append_column("n", pa.array(range(len(table))))
        return rows.engine.from_arrow(table).query(TRACKED, n=name("n")).drop(["n"]).store()

    executor = Executor(catalog=Lent(lent, other_tables()))
    result = executor.run_one(Dataset.of(rows, KEY, TARGET), step_of(case))
    data, report = result.data, result.report
    written = [sql("max({x})", x=name(c)) for c in data.rows.data_columns if c not in data.intact]
    [(left, *_)] = data.rows.fetch("SELECT {each} FROM {rows}", each=[sql("count(*)"), *written])
    assert left == rows.count() + report.added - report.quarantined - report.merged - report.filtered


@contextmanager
def watched(engine, patience):
    """Gives the list of memory readings, and ends a query that outlasts the patience."""
    readings, done, end = [], threading.Event(), time.perf_counter() + patience

    def watch():
        process = psutil.Process()
        while not (readings and done.wait(0.02)):
            readings.append(process.memory_info().rss / 1e9)
            if time.perf_counter() > end:
                engine.connection.interrupt()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


def measure(case, rows, options):
    """Seconds and peak. A step that refuses the size, or outlasts the patience, does not end the series."""
    clock = options.clock
    # Storing anything makes the engine drop what the last case left.
    gc.collect()
    rows.engine.query("SELECT 1 AS x").store()
    with watched(rows.engine, options.patience) as readings:
        started = clock()
        try:
            perform(case, rows)
            result = clock() - started
        except PreplineError as error:
            result = f"refused: {error.message[:70]}"
        except KeyboardInterrupt:
            if clock() - started < options.patience:
                raise
            result = f"over {options.patience}"
    return [result, max(readings)]


def one_size(cases, loads, count, copies, options):
    """Seconds and peak for each case, and then for each load."""
    # An import must not count as the time of the step that first needs it.
    for module in ("sklearn.cluster", "sklearn.tree"):
        import_module(module)
    cells = []
    with (
        tempfile.TemporaryDirectory() as folder,
        DuckEngine(memory_limit=options.memory_limit, scratch=Path(folder)) as engine,
    ):

        @cache
        def table(copied):
            rows = load(engine, count, copied, copies)
            pa.default_memory_pool().release_unused()
            return rows

        def note(step, seconds, peak):
            cells.append([seconds, peak])
            print(
                count,
                copies,
                step,
                *(f"{x:.3g}" if isinstance(x, float) else x for x in cells[-1]),
                file=sys.stderr,
            )

        for case in cases:
            sized, copied = widened(case, copies) if copies > 1 else (case, None)
            too_long = "match" in case and count > MOST_MATCHED
            note(label(case), *(["", ""] if too_long else measure(sized, table(copied), options)))
        if loads:
            # The first load of a process imports what the others need.
            time_load(wide_loads(1)["load-gate"], load(engine, count), options.clock)
        for kind in loads:
            note(kind, time_load(wide_loads(copies)[kind], table("amount"), options.clock), "")
    return cells


def label(case):
    return title(case) + (f" by {by[0]}" if (by := case.get("impute", {}).get("by")) else "")


def print_shares(labels, narrow, wide, columns):
    """A step that gave no time counts as endless."""
    narrow, wide = ([x if isinstance(x, float) else math.inf for x, _ in cells] for cells in (narrow, wide))
    steps = [seconds for title, seconds in zip(labels, wide, strict=True) if title not in wide_loads(1)]
    lines = [
        [
            title,
            few,
            many,
            "" if title in wide_loads(1) else many / median(steps),
            many / (10 * few) if few < math.inf else math.inf,
        ]
        for title, few, many in zip(labels, narrow, wide, strict=True)
    ]
    ratios = ["Times the median step", "Times its own share"]
    print_table(["Step", f"{columns // 10:,} columns (s)", f"{columns:,} columns (s)", *ratios], lines)
    worst = [
        (ratio, *max((line[place], line[0]) for line in lines if line[place] != ""))
        for place, ratio in enumerate(ratios, 3)
        if steps or place > 3
    ]
    print_table(["Ratio", "Worst", "Step"], worst)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="globs such as 'impute-*' or scale-zscore")
    parser.add_argument("--skip", nargs="+", default=[], help="globs to leave out")
    parser.add_argument("--rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--wide", dest="rows", action="store_const", const=[], help="only the wide table")
    parser.add_argument(
        "--columns", type=int, default=1000, help=f"at {WIDE_ROWS:,} rows; 0 for no wide table"
    )
    parser.add_argument("--memory-limit", default="4GB")
    parser.add_argument("--patience", type=int, default=60, help="seconds to wait for one measurement")
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="CPU time, for a busy machine",
    )
    options = parser.parse_args()
    if 0 < options.columns < 20:
        parser.error("--columns is 0, or at least 20")

    def chosen(*titles):
        only, skip = (
            any(fnmatch(t, glob) for glob in globs for t in titles) for globs in (options.only, options.skip)
        )
        return only and not skip

    cases = [case for case in CASES if chosen(title(case), *case)]
    loads = [title for title in wide_loads(1) if chosen(title)]
    labels = list(map(label, cases))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        if long := [pool.submit(one_size, cases, [], rows, 1, options).result() for rows in options.rows]:
            header = [text for rows in options.rows for text in (f"{rows:,} rows (s)", "Peak (GB)")]
            print_table(
                ["Step", *header],
                [[title, *chain(*cells)] for title, *cells in zip(labels, *long, strict=True)],
            )
        if options.columns:
            narrow, wide = (
                pool.submit(one_size, cases, loads, WIDE_ROWS, columns, options).result()
                for columns in (options.columns // 10, options.columns)
            )
            print_shares([*labels, *loads], narrow, wide, options.columns)


if __name__ == "__main__":
    main()
