"""Every step, as a class named in CamelCase, and what it takes to write a new one."""

from typing import Any

from prepline.columns import Column, Kind
from prepline.steps.base import Change, ColumnStep, Learned, Outcome, RowStep, Step, TableStep
from prepline.steps.registry import built_in_modules, step_class
from prepline.steps.scope import Scope

__all__ = [
    "Change",
    "Column",
    "ColumnStep",
    "Kind",
    "Learned",
    "Outcome",
    "RowStep",
    "Scope",
    "Step",
    "TableStep",
]


def _class_names() -> dict[str, str]:
    return {name.title().replace("_", ""): name for name in built_in_modules()}


def __getattr__(name: str) -> Any:
    if name[:1].isupper() and (step := _class_names().get(name)):
        return step_class(step)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_class_names()]
