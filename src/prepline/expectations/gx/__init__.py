"""All that imports Great Expectations. Call `warm_up` before importing a module of this package."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from threading import Lock

_SPARK_CONNECT = "pyspark.sql.connect"
# Its modules import each other in cycles, which two threads must not enter at different places.
_importing = Lock()


def warm_up() -> None:
    """Import Great Expectations, with its analytics off. Safe to call from any thread."""
    with _importing:
        if "great_expectations" not in sys.modules:
            os.environ["GX_ANALYTICS_ENABLED"] = "false"
            with _without_unusable_spark_connect():
                import_module("great_expectations")


@contextmanager
def warming_up() -> Iterator[None]:
    """Import it while the body waits for the engine or the disk.

    The body must not import pandas, Arrow or NumPy, which the other thread is importing.
    """
    with ThreadPoolExecutor(1) as thread:
        imported = thread.submit(warm_up)
        yield
    imported.result()


@contextmanager
def _without_unusable_spark_connect() -> Iterator[None]:
    """Great Expectations tries to import Spark Connect wherever PySpark is installed.

    Without gRPC that import warns and fails, and under `python -c` it ends the process with status 0.
    """
    is_script_or_shell = hasattr(sys.modules["__main__"], "__file__") or hasattr(sys, "ps1")
    if _SPARK_CONNECT in sys.modules or (is_script_or_shell and find_spec("grpc")):
        yield
        return
    # None is Python's own way to make an import fail.
    sys.modules[_SPARK_CONNECT] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[_SPARK_CONNECT]
