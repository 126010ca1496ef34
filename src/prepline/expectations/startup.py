"""Imports Great Expectations, of which a gate needs a small part: a few expectations, and no data source."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from threading import RLock

from prepline.imports import Sparing, fill, own_process, uncollected

_GX = "great_expectations"
_CORE = f"{_GX}.expectations.core"
# In the order in which they are filled.
_HOLLOW = (f"{_GX}.data_context.data_context", f"{_GX}.data_context", _GX, f"{_GX}.expectations", _CORE)
_FOR_ONE_RARE_EXPECTATION = {"altair": _GX, "scipy.stats": _GX}
_FOR_ITS_OWN_RUNS = dict.fromkeys(
    (
        f"{_CORE}.unexpected_rows_expectation",
        f"{_GX}.metrics.metric_results",
        f"{_GX}.metrics.query.batch_table",
        f"{_GX}.validator.v1_validator",
    ),
    f"{_GX}.core.validation_definition",
)
# Its modules import each other in circles, which two threads must not enter at different places.
_importing = RLock()


def warm_up() -> None:
    """Enough for gates. Safe to call from any thread, and free from the second call on."""
    with _importing:
        if _GX in sys.modules:
            return
        os.environ["GX_ANALYTICS_ENABLED"] = "false"
        _sparing().install()
        with uncollected():
            vars(import_module(_GX))["__version__"] = import_module(f"{_GX}._version").get_versions()[
                "version"
            ]
            import_module(f"{_GX}.core")


@contextmanager
def warming_up() -> Iterator[None]:
    """Beside work that waits for the engine or the disk. That work must not import pandas, Arrow or NumPy."""
    with ThreadPoolExecutor(1) as thread:
        warmed = thread.submit(warm_up)
        yield
    warmed.result()


@cache
def load_expectation(kind: str) -> None:
    """Each of its own is in a module of that name. One that is still unknown is looked for among them all."""
    with _importing:
        if kind.isidentifier() and find_spec(f"{_CORE}.{kind}"):
            import_module(f"{_CORE}.{kind}")
        registry = import_module(f"{_GX}.expectations.registry")
        if kind not in registry.list_registered_expectation_implementations():
            load_everything()


@cache
def load_everything() -> None:
    with _importing, uncollected():
        warm_up()
        for package in _HOLLOW:
            fill(package)


def _sparing() -> Sparing:
    if own_process.is_set():
        later = _FOR_ONE_RARE_EXPECTATION | _FOR_ITS_OWN_RUNS
        return Sparing([_GX], ("py4j", "pyspark", "sqlalchemy"), later, _HOLLOW)
    return Sparing(
        [_GX], ["pyspark.sql.connect"] if _spark_connect_fails() else [], _FOR_ONE_RARE_EXPECTATION
    )


def _spark_connect_fails() -> bool:
    """Without gRPC its import warns and fails. Under `python -c` it even ends the process, with status 0."""
    return find_spec("grpc") is None or not (
        hasattr(sys.modules["__main__"], "__file__") or hasattr(sys, "ps1")
    )
