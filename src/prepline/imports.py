"""Keeps the garbage collector out of long imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting(*, freeze: bool = False) -> Iterator[None]:
    """Imports make a million objects that never die, and the collector would walk them again and again.

    With `freeze`, it never looks at any object that exists afterwards. That suits only prepline's own processes.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if collecting:
            gc.enable()
