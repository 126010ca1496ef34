"""What each kind of summary gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from prepline.engines import Relation
from prepline.sql import Sql


@dataclass
class Result:
    table: Relation
    stands_for: Sequence[str]
    """The columns that were summarized."""
    measure: str
    error: float | None
    details: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, Relation] = field(default_factory=dict)
    views: dict[str, Callable[[Sql], Sql]] = field(default_factory=dict)
    """Each makes a query from the name of the summary's table."""
