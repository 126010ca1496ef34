"""What a pipeline derives from its finished tables: cubes, samples and summaries."""

from dataclasses import dataclass, field
from typing import Any

from prepline.engines import Relation
from prepline.sql import Sql


@dataclass
class Output:
    """What a sample or a summary hands to the warehouse."""

    tables: dict[str, Relation]
    """By their names in the schema `main`: the output's own, and `<name>_…` for what stands beside it."""
    views: dict[str, Sql] = field(default_factory=dict)
    """Queries over those tables, by their bare names."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON for the report. It always has `size` and `error`."""
