"""Tells Great Expectations' own expectations, whose meaning is known here, from those of plugins."""

from functools import cache
from typing import Any

_MEANING = ("_validate", "get_validation_dependencies", "map_metric", "metric_dependencies")


def built_in_kind(expectation: Any) -> str | None:
    """Its name, also for a subclass that only gives one of them other defaults."""
    return _kind_of(expectation.__class__)


@cache
def _kind_of(model: Any) -> str | None:
    for base in model.__mro__:
        if base.__module__.startswith("great_expectations.expectations.core."):
            same = all(getattr(model, part, None) == getattr(base, part, None) for part in _MEANING)
            return base.expectation_type if same else None
    return None
