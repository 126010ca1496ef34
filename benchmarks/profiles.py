"""`prepline profile` against ydata-profiling's minimal mode, as whole processes, from CSV to a page.

python benchmarks/profiles.py --rows 1000000
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import job
from harness import PREPLINE, print_table, run_process

PEER = Path(__file__).parent / "peers" / "with_ydata.py"
# It imports pkg_resources, which later versions of setuptools lack.
PEER_PACKAGES = ["ydata-profiling", "setuptools<81"]
QUIET = {"YDATA_PROFILING_NO_ANALYTICS": "true", "DO_NOT_TRACK": "1", "SCARF_NO_ANALYTICS": "true"}


def peer_python():
    environment = Path(tempfile.gettempdir()) / "prepline-peer-ydata"
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, environment], check=True)
    subprocess.run(
        ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", environment, *PEER_PACKAGES], check=True
    )
    return environment / "bin" / "python"


def disagreements(ours, theirs):
    for column in ours["columns"]:
        figures = {**column, **column["quantiles"]}
        for figure, value in theirs[column["name"]].items():
            if not math.isclose(figures[figure], value, rel_tol=1e-9):
                yield column["name"], figure, figures[figure], value


def compare(rows, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job.generate(folder, rows)
        [data] = folder.rglob("*.csv")
        commands = {
            "prepline": [PREPLINE, "profile", data, "--out", "ours.html", "--format", "json"],
            "ydata-profiling, minimal": [peer_python(), PEER, data, "theirs.html"],
        }
        best = {
            name: min(
                (run_process(*command, cwd=folder, env=os.environ | QUIET) for _ in range(repeats)),
                key=lambda run: run.seconds,
            )
            for name, command in commands.items()
        }
    ours, theirs = best.values()
    if wrong := list(disagreements(json.loads(ours.output), json.loads(theirs.output.splitlines()[-1]))):
        sys.exit(f"ydata-profiling disagrees with prepline: {wrong}")
    return [
        (f"{rows:,}", name, run.seconds, run.seconds / ours.seconds, run.peak_gb)
        for name, run in best.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    lines = [line for rows in options.rows for line in compare(rows, options.repeats)]
    print_table(["Rows", "Version", "Seconds", "Against prepline", "Peak GB"], lines)
