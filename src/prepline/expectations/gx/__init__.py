"""Imports Great Expectations, and tells its built-in expectations from custom ones.

Call `warm_up` before importing any module of this package.
"""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from threading import Lock
from typing import Any

from prepline.imports import without_collecting

_DEFINING_ATTRIBUTES = ("_validate", "get_validation_dependencies", "map_metric", "metric_dependencies")
_SPARK_CONNECT = "pyspark.sql.connect"
# Great Expectations has circular imports, which can fail if two threads import it at once.
_importing = Lock()


def warm_up() -> None:
    """Import Great Expectations, with its analytics off. Safe to call from any thread."""
    with _importing:
        if "great_expectations" not in sys.modules:
            os.environ["GX_ANALYTICS_ENABLED"] = "false"
            with without_collecting(), _without_unusable_spark_connect():
                import_module("great_expectations")


@contextmanager
def warming_up() -> Iterator[None]:
    """Import Great Expectations while the body waits for the engine or the disk.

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


def built_in_kind(expectation: Any) -> str | None:
    """The name of its built-in type, also for a subclass that only changes defaults. None if it is custom."""
    return _kind_of(expectation.__class__)


@cache
def _kind_of(model: Any) -> str | None:
    for base in model.__mro__:
        if base.__module__.startswith("great_expectations.expectations.core."):
            same = all(
                getattr(model, part, None) == getattr(base, part, None) for part in _DEFINING_ATTRIBUTES
            )
            return base.expectation_type if same else None
    return None


def is_query(expectation: Any) -> bool:
    return built_in_kind(expectation) == "unexpected_rows_expectation"
