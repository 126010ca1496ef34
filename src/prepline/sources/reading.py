"""What reading a source gives."""

from dataclasses import dataclass, field
from typing import Any

from prepline.engines import Relation


@dataclass
class Reading:
    rows: Relation
    """The typed columns, then `_source`, `_file`, `_row` and `_order`. Cheap to scan."""
    rejected: Relation | None = None
    """Malformed lines and rows with a value that does not fit, as text, with a `_reason`."""
    settled: dict[str, Any] = field(default_factory=dict)
    """For the next run to pass back."""
    details: dict[str, Any] = field(default_factory=dict)
    """For the run report."""
    headers: dict[str | None, list[str]] = field(default_factory=dict)
    """The columns of each file that has rows, in order of name, or under None those of a database or frame.

    JSON has no entry, as a record names only the keys that it has.
    """
