"""What an incremental load remembers."""

from typing import Any

from prepline.report import Record


class Unit(Record):
    origin: str
    file: str | None = None
    """None for a database or a table."""
    size: int = 0
    stamp: list[int] = []
    digest: str = ""
    gone: bool = False
    repeats: int = 0
    """Rows that lost to a later row of their key in the same unit, when it was last read."""


class Cursor(Record):
    value: Any
    type: str


class LoadMemory(Record):
    mode: list[Any] = []
    """The kind of load, the key and `deletes`."""
    units: dict[int, Unit] = {}
    options: dict[str, str] = {}
    renames: dict[str, dict[str, str]] = {}
    versions: dict[str, str] = {}
    cursors: dict[str, Cursor] = {}
    newest: dict[str, float] = {}
    """For `freshness`: the greatest time in each source's cursor, in seconds."""
    next_order: int = 0
    replaced: int = 0
    """Replaced versions that are no longer kept."""

    def new_unit(self, unit: Unit) -> int:
        number = next(reversed(self.units), 0) + 1
        self.units[number] = unit
        return number
