"""The engine for a frame. Starting one takes as long as all the work on a small frame, so those share one."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.sql import sql

_SMALL_BYTES = 500_000
_local = threading.local()


class _Shared:
    """One thread's engine. It starts no threads of its own, so the process may fork."""

    def __init__(self) -> None:
        self.engine = DuckEngine(threads=1)
        self.engine.execute(sql("SET async_threads = 0"))
        # Small frames never spill, and a pool's workers end without cleaning up.
        self.engine.scratch.rmdir()
        weakref.finalize(self, self.engine.close)


@contextmanager
def in_an_engine(table: pa.Table) -> Iterator[Relation]:
    """A large table is read where it lies."""
    if table.nbytes > _SMALL_BYTES:
        with DuckEngine() as engine:
            yield engine.from_arrow(table)
        return
    if not hasattr(_local, "shared"):
        _local.shared = _Shared()
    # Storing also makes the engine drop what earlier frames left.
    yield _local.shared.engine.from_arrow(table).store()
