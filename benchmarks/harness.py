"""Timing and reporting that all benchmarks share."""

import compileall
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psutil

import prepline

PREPLINE = str(Path(sys.executable).with_name("prepline"))
# As an installed package is, and as the peers are.
compileall.compile_dir(Path(prepline.__file__).parent, quiet=1)
QUIET = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_HOME": str(Path(tempfile.gettempdir()) / "prepline-peer-prefect"),
}


def own_environment(name, packages):
    """The folder of the programs in an environment of their own, which has the same DuckDB."""
    folder = Path(tempfile.gettempdir()) / f"prepline-peer-{name}"
    subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True)
    install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", folder]
    subprocess.run([*install, *packages, f"duckdb=={duckdb.__version__}"], check=True)
    return folder / "bin"


@dataclass
class Measured:
    seconds: float
    peak_gb: float
    output: str


def run_process(*command, cwd=None, env=None):
    """The whole process: its time, and the peak memory of it and its children together."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [str(part) for part in command], cwd=cwd, env=env, stdout=output, stderr=errors
        )
        while True:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
                )
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                status = process.wait(0.005 if time.perf_counter() - started < 1 else 0.05)
                break
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Measured(seconds, peak / 1e9, output.read())


def best_of(times, action):
    """The shortest time of a call, in seconds."""
    durations = []
    for _ in range(times):
        started = time.perf_counter()
        action()
        durations.append(time.perf_counter() - started)
    return min(durations)


def print_table(header, rows):
    """As Markdown, ready for docs/performance.md."""
    for row in [header, ["---"] * len(header), *rows]:
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
    print(flush=True)
