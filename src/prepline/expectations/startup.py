"""Imports Great Expectations without the third of its start-up that serves one rare expectation."""

import builtins
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from threading import Lock
from types import ModuleType, SimpleNamespace
from typing import Any

# These import scipy.stats and altair at the top, and use them only inside functions.
_SLOW_MODULES = frozenset(
    f"great_expectations.expectations.{module}"
    for module in (
        "core.expect_column_kl_divergence_to_be_less_than",
        "metrics.column_aggregate_metrics.column_bootstrapped_ks_test_p_value",
        "metrics.column_aggregate_metrics.column_parameterized_distribution_ks_test_p_value",
    )
)
# Its modules import each other in circles, which two threads must not enter at different places.
_importing = Lock()


def warm_up() -> None:
    """Safe to call from any thread, and free from the second call on."""
    with _importing:
        if "great_expectations" in sys.modules:
            return
        os.environ["GX_ANALYTICS_ENABLED"] = "false"
        collecting, finder = gc.isenabled(), _Finder()
        gc.disable()
        sys.meta_path = [finder, *sys.meta_path]
        try:
            import_module("great_expectations")
        finally:
            # A new list, since another thread may be walking the old one.
            sys.meta_path = [other for other in sys.meta_path if other is not finder]
            if collecting:
                gc.enable()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Gates never use its Spark back end. In a user's own process, though, the user may.
        if name == "pyspark" and "prepline.cli" in sys.modules:
            raise ModuleNotFoundError(name=name)
        if name == "pyspark.sql.connect" and _spark_connect_fails():
            raise ModuleNotFoundError(name=name)
        spec = PathFinder.find_spec(name, path) if name in _SLOW_MODULES else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def _spark_connect_fails() -> bool:
    """Without gRPC its import warns and fails. Under `python -c` it even ends the process, with status 0."""
    return find_spec("grpc") is None or not (
        hasattr(sys.modules["__main__"], "__file__") or hasattr(sys, "ps1")
    )


class _Loader(SourceFileLoader):
    """Gives one module its own `import`. No stand-in enters `sys.modules`, so other code never meets one."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import_later}
        super().exec_module(module)


class _Later:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._module), attribute)


def _import_later(
    name: str, outer: Any = None, inner: Any = None, fromlist: Any = (), level: int = 0
) -> object:
    if name == "altair":
        return _Later(name)
    if name == "scipy" and fromlist == ("stats",):
        return SimpleNamespace(stats=_Later("scipy.stats"))
    return __import__(name, outer, inner, fromlist, level)
