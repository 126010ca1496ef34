"""What `explain` tells. Values are as JSON holds them, and those of sensitive columns are hidden."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Origin:
    source: str | None = None
    file: str | None = None
    row: int | None = None

    def __str__(self) -> str:
        parts = (self.source, self.file, None if self.row is None else f"row {self.row}")
        return ", ".join(filter(None, parts)) or "a row that a step made"


@dataclass(frozen=True)
class CellChange:
    column: str
    action: str
    """`changed`, `added`, `dropped`, or `renamed`, for which `before` and `after` are the names."""
    before: Any = None
    after: Any = None


@dataclass
class Event:
    stage: str
    step: str
    changes: list[CellChange] = field(default_factory=list)
    note: str | None = None


@dataclass
class Way:
    """One row, from where it was read to where it ended."""

    origin: Origin
    read: dict[str, Any]
    events: list[Event] = field(default_factory=list)
    fate: str = "kept"
    """`kept`, `quarantined`, `filtered`, `merged` or `replaced`."""
    reason: str | None = None
    published: dict[str, Any] | None = None


@dataclass
class Explanation:
    table: str
    key: dict[str, Any]
    rows: list[Way] = field(default_factory=list)
    """Each row that had the key, and those that were merged with it."""
    upstream: list["Explanation"] = field(default_factory=list)
    """The same rows in the tables that this one is built from."""
    notes: list[str] = field(default_factory=list)
