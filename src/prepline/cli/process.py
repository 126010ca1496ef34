"""How a command that loads data behaves as a process."""

import os
import signal
import sys


def end_cleanly_on_sigterm(status: int = 128 + signal.SIGTERM) -> None:
    """As on Ctrl-C: the run is recorded, and its scratch files are removed."""
    from prepline.engines.interrupts import interrupt_queries_on_signals

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(status))
    interrupt_queries_on_signals()


def keep_prefect_quiet() -> None:
    """The command words its own messages. Prefect's log still goes to its server."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
