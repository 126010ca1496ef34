"""Runs the benchmarks that have a target, in one sitting, and says which targets hold. It takes half an hour.

python benchmarks/targets.py
"""

import subprocess
import sys
from pathlib import Path

from harness import print_table

LARGE = "20,000,000"
PEERS = "--peers pandas dbt polars duckdb"


def run(line):
    """The lines of the tables that a script prints, each with its cells by their titles."""
    script, *arguments = line.split()
    print(f"## {line}\n", flush=True)
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output, flush=True)
    lines = []
    for table in (block.splitlines() for block in output.split("\n\n") if block.startswith("|")):
        titles, _, *rows = (row.strip("| ").split(" | ") for row in table)
        lines += [dict(zip(titles, row, strict=True)) for row in rows]
    return lines


def figures(lines, title, *cells):
    """From the lines that hold all these cells."""
    chosen = (line for line in lines if title in line and set(cells) <= set(line.values()))
    return [float(line[title].rstrip("×")) for line in chosen]


def full_load():
    small = run(f"load.py --rows 150 10000 {PEERS} --direct --repeats 3")
    lines = small + run(f"load.py --rows 2000000 5000000 20000000 {PEERS} --memory-limit 1GB")
    for rows in ("150", "10,000", "5,000,000"):
        yield f"Against pandas, {rows} rows", figures(lines, "Against prepline", rows, "pandas")[0], 2, None
    for peer, must, aim in (("pandas", 2, 3.5), ("dbt", 1.25, 2), ("polars", 0.8, 1), ("duckdb", 0.8, 1)):
        yield f"Against {peer}, {LARGE} rows", figures(lines, "Against prepline", LARGE, peer)[0], must, aim
    yield "Peak GB under a 1 GB limit", figures(lines, "Peak GB", LARGE, "prepline, 1GB limit")[0], -2, -1.5
    [tenth], [whole] = (figures(lines, "Seconds", rows, "prepline") for rows in ("2,000,000", LARGE))
    yield "Time for ten times the rows", whole / tenth, -11, None


def other_paths():
    shapes = run("shapes.py")
    [narrow], [wide] = (figures(shapes, "Load, s", shape) for shape in ("wide_100", "wide_1000"))
    yield "Time for ten times the columns", wide / narrow, -11, None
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
    found = [*full_load(), *other_paths()]
    table = [(label, value, verdict(value, must), verdict(value, aim)) for label, value, must, aim in found]
    print_table(["Target", "Measured", "Must", "Aim"], table)
    sys.exit(any(must.endswith("missed") for _, _, must, _ in table))
