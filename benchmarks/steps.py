"""Every step and method: learned and applied at each size, with the time and the peak memory.

Each measurement is a process of its own, which reads a Parquet file and computes every value of the result.
The time leaves out the start of Python; the memory does not. All cases at all sizes take far longer than the
other benchmarks, so choose with --only, --rows and --columns.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from fnmatch import fnmatch
from pathlib import Path

from harness import print_table, run_process

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from step_cases import CASES, KEY, TARGET, Lent, orders, other_tables, step_of, title

from prepline.engines.duck import DuckEngine
from prepline.errors import PreplineError
from prepline.planner import Plan
from prepline.sql import name, sql

TRACKED = """SELECT *, 'bench' AS _source, CAST(NULL AS VARCHAR) AS _file, {n} + 1 AS _row, {n} AS _order
FROM {rows}"""
WIDE_ROWS = 10_000


def write_table(path, rows, copies):
    """The wide table has so many independent draws of `amount`, and of `city` and `state`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = orders(rows)
    draws = [orders(rows, seed) for seed in range(1, copies)]
    more = {f"{c}_{i}": draw[c] for c in ("amount", "city", "state") for i, draw in enumerate(draws)}
    pq.write_table(pa.table(dict(zip(table.column_names, table.columns, strict=True)) | more), path)


def widened(case):
    """The case on all copies of its first column, and that column. None if it takes no list of columns."""
    [(step, fields)] = case.items()
    if "columns" not in fields:
        return None
    first, *others = fields["columns"]
    return {step: fields | {"columns": [f"{first}*", *others]}}, first


def measure(number, path, wide, memory_limit):
    import pyarrow as pa

    case, copied = widened(CASES[number]) if wide else (CASES[number], None)
    step = step_of(case)
    with DuckEngine(memory_limit=memory_limit, scratch=Path(path).parent) as engine:

        def lent(columns):
            table = pa.table(columns)
            table = table.append_column("n", pa.array(range(len(table))))
            return engine.from_arrow(table).query(TRACKED, n=name("n")).drop(["n"]).store()

        source = engine.table(sql("read_parquet({path})", path=path))
        source = source.select(c for c in source.columns if c.partition("_")[0] in (c, copied))
        rows = source.query(TRACKED, n=name("id")).store()
        started = time.perf_counter()
        plan = Plan(rows, KEY, TARGET, outside=Lent(lent, other_tables()), intact={c: c for c in rows.types})
        [report] = plan.fit([step])
        written = [sql("max({x})", x=name(c)) for c in plan.rows.data_columns if c not in plan.intact]
        left = plan.rows.aggregate([sql("count(*)"), *written])[0]
        seconds = time.perf_counter() - started
        assert left == rows.count() + report.added - report.quarantined - report.merged - report.filtered
    return f"{seconds:.3g}"


def report_one(options):
    """Prints the seconds. A step that refuses the size, or outlasts the patience, does not end the series."""

    def give_up():
        print(f"over {options.patience}", flush=True)
        os._exit(0)

    timer = threading.Timer(options.patience, give_up)
    timer.daemon = True
    timer.start()
    number, path, copies = options.measure
    try:
        print(measure(int(number), path, int(copies) > 1, options.memory_limit))
    except PreplineError as error:
        print(f"refused: {error.message[:70]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="globs such as 'impute-*' or scale-zscore")
    parser.add_argument("--skip", nargs="+", default=[], help="globs to leave out")
    parser.add_argument("--rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--columns", nargs="*", type=int, default=[1000], help=f"at {WIDE_ROWS:,} rows")
    parser.add_argument("--memory-limit", default="2GB")
    parser.add_argument("--patience", type=int, default=60, help="seconds to wait for one measurement")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return report_one(options)

    def chosen(case, globs):
        return any(fnmatch(text, glob) for glob in globs for text in (title(case), *case))

    sizes = {f"{rows:,} rows": (rows, 1) for rows in options.rows}
    sizes |= {f"{columns:,} columns": (WIDE_ROWS, columns) for columns in options.columns}
    limits = ["--memory-limit", options.memory_limit, "--patience", options.patience]
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for label, size in sizes.items():
            write_table(Path(folder, label), *size)
        for number, case in enumerate(CASES):
            if not chosen(case, options.only) or chosen(case, options.skip):
                continue
            line = [title(case) + (f" by {by[0]}" if (by := case.get("impute", {}).get("by")) else "")]
            for label, (_, copies) in sizes.items():
                if copies > 1 and not widened(case):
                    line += ["", ""]
                    continue
                arguments = ["--measure", number, Path(folder, label), copies]
                run = run_process(sys.executable, __file__, *arguments, *limits)
                line += [run.output.strip(), run.peak_gb]
            print(*(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in line), file=sys.stderr)
            lines.append(line)
    return print_table(["Step", *(text for label in sizes for text in (f"{label} (s)", "Peak (GB)"))], lines)


if __name__ == "__main__":
    main()
