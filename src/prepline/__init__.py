"""prepline turns dirty sources into a validated DuckDB warehouse, data cubes and training sets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0.dev0"
__all__ = ["Pipeline", "Recipe"]

if TYPE_CHECKING:
    from prepline.pipeline import Pipeline
    from prepline.recipe import Recipe


def __getattr__(name: str) -> Any:
    # Imported on first use, so that each command pays only for what it needs.
    if name in __all__:
        return getattr(import_module(f"prepline.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
