"""Every step and method: learned and applied at each size, with the time and the peak memory.

Each size is a process of its own, which loads its table once. A measurement computes every value of the step's
result. The peak is that of the process meanwhile, with the table and the libraries in it. `match` has its own
benchmark, and is left out beyond a million rows.
"""

import argparse
import gc
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import psutil
import pyarrow as pa
from harness import print_table

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from step_cases import CASES, KEY, TARGET, Lent, orders, other_tables, step_of, title

from prepline.engines.duck import DuckEngine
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
    more = {f"{copied}_{seed}": orders(rows, seed)[copied] for seed in range(1, copies)}
    table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | more)
    return engine.from_arrow(table).query(TRACKED, n=name("id")).store()


def widened(case):
    """The case on all copies of its first column, and that column. None if it takes no list of columns."""
    [(step, fields)] = case.items()
    if "columns" not in fields or step == "match":
        return None
    first, *others = fields["columns"]
    return {step: fields | {"columns": [f"{first}*", *others]}}, first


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
    clock = time.process_time if options.cpu else time.perf_counter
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


def one_size(cases, count, copies, options):
    """Two cells for each case."""
    cells, tables = [], {}
    with (
        tempfile.TemporaryDirectory() as folder,
        DuckEngine(memory_limit=options.memory_limit, scratch=Path(folder)) as engine,
    ):
        for case in cases:
            sized, copied = (widened(case) or (None, None)) if copies > 1 else (case, None)
            if sized is None or ("match" in case and count > MOST_MATCHED):
                cells.append(["", ""])
                continue
            if copied not in tables:
                tables[copied] = load(engine, count, copied, copies)
                pa.default_memory_pool().release_unused()
            cells.append(measure(sized, tables[copied], options))
            print(
                count,
                copies,
                label(case),
                *(f"{x:.3g}" if isinstance(x, float) else x for x in cells[-1]),
                file=sys.stderr,
            )
    return cells


def label(case):
    return title(case) + (f" by {by[0]}" if (by := case.get("impute", {}).get("by")) else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="globs such as 'impute-*' or scale-zscore")
    parser.add_argument("--skip", nargs="+", default=[], help="globs to leave out")
    parser.add_argument("--rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--columns", nargs="*", type=int, default=[1000], help=f"at {WIDE_ROWS:,} rows")
    parser.add_argument("--memory-limit", default="4GB")
    parser.add_argument("--patience", type=int, default=60, help="seconds to wait for one measurement")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()

    def chosen(case, globs):
        return any(fnmatch(text, glob) for glob in globs for text in (title(case), *case))

    cases = [case for case in CASES if chosen(case, options.only) and not chosen(case, options.skip)]
    sizes = {f"{rows:,} rows": (rows, 1) for rows in options.rows}
    sizes |= {f"{columns:,} columns": (WIDE_ROWS, columns) for columns in options.columns}
    lines = [[label(case)] for case in cases]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in sizes.values():
            for line, cells in zip(lines, pool.submit(one_size, cases, *size, options).result(), strict=True):
                line += cells
    print_table(["Step", *(text for size in sizes for text in (f"{size} (s)", "Peak (GB)"))], lines)


if __name__ == "__main__":
    main()
