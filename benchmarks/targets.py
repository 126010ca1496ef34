"""Runs the benchmarks that have a target, in one sitting, and says which targets hold. It takes half an hour.

python benchmarks/targets.py
"""

import shlex
import subprocess
import sys
from pathlib import Path

from harness import print_table

LARGE = "20,000,000"
PEERS = "--peers pandas dbt"


def run(line):
    """The lines of the tables that a script prints, each with its cells by their titles."""
    script, *arguments = shlex.split(line)
    print(f"## {line}\n", flush=True)
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output, flush=True)
    lines = []
    for table in (block.splitlines() for block in output.split("\n\n") if block.startswith("|")):
        titles, _, *rows = (row[2:-2].split(" | ") for row in table)
        lines += [dict(zip(titles, row, strict=True)) for row in rows]
    return lines


def figures(lines, title, *cells):
    """From the lines that hold all these cells."""
    chosen = (line for line in lines if title in line and set(cells) <= set(line.values()))
    return [float(line[title].rstrip("×")) for line in chosen]


def warehouse():
    versions = "'one file' storage 'one file, limited' 'storage, limited'"
    lines = run(f"warehouse.py --versions {versions} --growth 0.3")
    lines += run("warehouse.py --scale 5 --versions storage --repeats 1")
    for scale, load, version, must, aim in (
        ("1", "first load", "one file", 1, 1.4),
        ("1", "first load", "storage", 1.4, 2),
        ("1", "night", "one file", 1, 2),
        ("5", "night", "storage", 2, 5),
    ):
        of_scale = [line for line in lines if line.get("Scale") == scale]
        [ratio] = figures(of_scale, "Against dbt", load, version)
        yield f"Warehouse at scale {scale}, {load}, {version}, against dbt", ratio, must, aim
    for what, cell in (("Time", "Seconds"), ("Bytes written", "MB in new files")):
        yield f"{what} for a night in ten times the warehouse", figures(lines, "Ratio", cell)[0], -1.5, -1.1
    peaks = [
        peak for store in ("one file", "storage") for peak in figures(lines, "Peak GB", f"{store}, limited")
    ]
    yield "Warehouse, peak GB under a 1 GB limit", max(peaks), -2, -1.5
    yield "Many tables against dbt", figures(run("many_tables.py --checked"), "Against prepline")[0], 1, 2


def full_load():
    lines = run(f"load.py --rows 10000 {PEERS} --direct --repeats 3")
    lines += run(f"load.py --rows 2000000 20000000 {PEERS} --storage --memory-limit 1GB --repeats 1")
    for rows in ("10,000", LARGE):
        yield (
            f"Orders against pandas, {rows} rows",
            figures(lines, "Against prepline", rows, "pandas")[0],
            2,
            3.5,
        )
    [dbt], [one_file], [storage] = (
        figures(lines, "Seconds", LARGE, version) for version in ("dbt", "prepline", "prepline, storage")
    )
    yield f"Orders against dbt, {LARGE} rows, one file", dbt / one_file, 1.3, 1.6
    yield f"Orders against dbt, {LARGE} rows, storage", dbt / storage, 1.6, 2
    yield (
        "Orders, peak GB under a 1 GB limit",
        figures(lines, "Peak GB", LARGE, "prepline, limited")[0],
        -2,
        -1.5,
    )
    yield (
        "Time for ten times the rows",
        one_file / figures(lines, "Seconds", "2,000,000", "prepline")[0],
        -11,
        None,
    )


def other_paths():
    shapes = run("shapes.py")
    [narrow], [wide] = (figures(shapes, "Load, s", shape) for shape in ("wide_100", "wide_1000"))
    yield "Time for ten times the columns", wide / narrow, -11, None
    yield (
        "The slowest step on 1,000 columns against its share",
        max(figures(run("steps.py --wide"), "Worst")),
        -5,
        None,
    )
    yield "1% more rows against the full load", min(figures(run("loads.py"), "ratio", "difference")), 4, 10
    yield "The slowest cube query against the table", min(figures(run("cubes.py"), "Times as fast")), 20, 100
    yield "A gate against Great Expectations", figures(run("gates.py"), "Ratio", "20")[0], 10, 20
    yield "`profile` against ydata-profiling", figures(run("profiles.py"), "Against prepline")[1], 5, 20
    yield "`Recipe` against scikit-learn", min(figures(run("recipe.py"), "Ratio", "5,000,000 rows")), 2, 4
    commands = run("commands.py")
    for command in ("--help", "query", "cube", "preview"):
        ratio = figures(commands, "Times that, 1,000", f"`{command}`")[0]
        yield f"Time of `{command}` against `import duckdb`", ratio, -6, -3


def verdict(value, bound):
    """A negative bound is a ceiling."""
    if bound is None:
        return ""
    holds = value >= bound if bound > 0 else value <= -bound
    return f"{'≥' if bound > 0 else '≤'} {abs(bound):g}{'' if holds else ', missed'}"


if __name__ == "__main__":
    found = [*warehouse(), *full_load(), *other_paths()]
    table = [(label, value, verdict(value, must), verdict(value, aim)) for label, value, must, aim in found]
    print_table(["Target", "Measured", "Must", "Aim"], table)
    sys.exit(any(must.endswith("missed") for _, _, must, _ in table))
