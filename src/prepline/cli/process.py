"""How a long command behaves as a process: its signals, logging and progress display."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer

from prepline.cli.output import printable, say

# In a log, only work that lasts this long gets a line.
_SECONDS_WORTH_A_LINE = 2


@contextmanager
def progress() -> Iterator[Callable[[str | None], None]]:
    """Gives a function that takes the work now in hand, or None once there is none."""
    show = _spinner() if sys.stderr.isatty() else _lines()
    try:
        yield show
    finally:
        show(None)


def _spinner() -> Callable[[str | None], None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = display.add_task("starting")
    display.start()
    return lambda work: display.update(task, description=printable(work)) if work else display.stop()


def _lines() -> Callable[[str | None], None]:
    pending: list[Timer] = []

    def show(work: str | None) -> None:
        while pending:
            pending.pop().cancel()
        if work:
            pending.append(Timer(_SECONDS_WORTH_A_LINE, say, [f"… {work}"]))
            pending[0].start()

    return show


def end_cleanly_on_sigterm(status: int = 128 + signal.SIGTERM) -> None:
    """As on Ctrl-C: the run is recorded, and its scratch files are removed."""
    from prepline.engines.interrupts import interrupt_queries_on_signals

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(status))
    interrupt_queries_on_signals()


def keep_prefect_quiet() -> None:
    """The command words its own messages. Prefect's log still goes to its server."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
