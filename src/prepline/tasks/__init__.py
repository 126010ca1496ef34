"""The Prefect tasks of a load, one for each stage. They take names; the rows stay in the engine.

Call them in the order of `run.units()`, within `prepline.flows.open_run`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Prefect reads these as it is imported.
os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
)

__all__ = [
    "aggregate",
    "clean",
    "deliver",
    "extract",
    "integrate",
    "perform",
    "publish",
    "reduce",
    "sample",
    "split",
    "summarize",
    "transform",
    "write",
]

if TYPE_CHECKING:
    from prepline.tasks.stages import (
        aggregate,
        clean,
        deliver,
        extract,
        integrate,
        perform,
        publish,
        reduce,
        sample,
        split,
        summarize,
        transform,
        write,
    )


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the server's process can be started before Prefect is loaded here.
    if name in __all__:
        return getattr(import_module("prepline.tasks.stages"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
