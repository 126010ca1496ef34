"""Stopping work that Python cannot stop by itself: it handles a signal only once a query has returned."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import WeakSet

from prepline.errors import RunCancelled

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Interrupt = Callable[[], object]

connections: "WeakSet[DuckDBPyConnection]" = WeakSet()
_interrupts: dict[Interrupt, "Cancellation | None"] = {}
_cancellation: ContextVar["Cancellation | None"] = ContextVar("cancellation", default=None)


@contextmanager
def interruptible(interrupt: Interrupt) -> Iterator[None]:
    """On a signal, or if the current run is cancelled, another thread calls `interrupt` to end the query."""
    _interrupts[interrupt] = _cancellation.get()
    try:
        yield
    finally:
        del _interrupts[interrupt]


def interrupt_queries_on_signals() -> None:
    """Only for prepline's own processes. As a library, prepline leaves signals to the program."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def watch() -> None:
        while reader.recv(1):
            _call([*(connection.interrupt for connection in list(connections)), *_interrupts])

    threading.Thread(target=watch, daemon=True).start()


class Cancellation:
    """Lets another thread stop one run, and no other run of the process."""

    def __init__(self) -> None:
        self.requested = False
        self._main_thread: int | None = None

    def request(self) -> None:
        """Call it again until the run ends, since a query may be just about to start."""
        self.requested = True
        _call(interrupt for interrupt, owner in list(_interrupts.items()) if owner is self)
        if thread := self._main_thread:
            signal.pthread_kill(thread, signal.SIGURG)

    def check(self) -> None:
        if self.requested:
            raise RunCancelled from None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The work inside may be stopped at any point. Whatever error that causes becomes `RunCancelled`."""
        token = _cancellation.set(self)
        try:
            with self._interrupting_python():
                yield
        except (Exception, KeyboardInterrupt) as error:
            if not isinstance(error, RunCancelled):
                self.check()
            raise
        finally:
            _cancellation.reset(token)

    @contextmanager
    def _interrupting_python(self) -> Iterator[None]:
        """Only a signal ends a plugin's loop or a wait for a lock, and only in the main thread."""
        if os.name != "posix" or threading.current_thread() is not threading.main_thread():
            yield
            return
        # SIGURG is ignored by default, so one that comes too late does no harm.
        previous = signal.signal(signal.SIGURG, lambda *_: self.check() if self._main_thread else None)
        try:
            self._main_thread = threading.get_ident()
            yield
        finally:
            self._main_thread = None
            signal.signal(signal.SIGURG, previous)


def _call(interrupts: Iterable[Interrupt]) -> None:
    for interrupt in interrupts:
        # Its connection may have been closed.
        with suppress(Exception):
            interrupt()
