"""A load as a Prefect flow, and the parts for a flow that you wire yourself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import prepline.tasks  # noqa: F401  (switches Prefect's telemetry off)
from prepline.imports import without_collecting

__all__ = ["load", "open_run", "prefect_server", "run_in_flow"]

if TYPE_CHECKING:
    from prepline.flows.connection import prefect_server
    from prepline.flows.loading import load, open_run, run_in_flow


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the server's process can be started before Prefect is loaded here.
    if name in __all__:
        module = "connection" if name == "prefect_server" else "loading"
        with without_collecting():
            return getattr(import_module(f"prepline.flows.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
