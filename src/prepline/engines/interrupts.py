"""Python handles a signal only once a query has returned, so a thread ends the query first."""

import signal
import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

connections: "WeakSet[DuckDBPyConnection]" = WeakSet()


def interrupt_queries_on_signals() -> None:
    """For a process of our own: in any other, signals are its owner's business."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def watch() -> None:
        while reader.recv(1):
            for connection in list(connections):
                # It may have been closed.
                with suppress(Exception):
                    connection.interrupt()

    threading.Thread(target=watch, daemon=True).start()
