"""What an incremental load remembers."""

from typing import Any, NamedTuple

from prepline.report import Record


class Content(Record):
    """What tells a file from all others."""

    size: int = 0
    digest: str = ""
    head: str = ""
    """A digest of the first lines, by which a file that has grown from this one finds it."""
    whole_lines: bool = False


class Seen(Record):
    stamp: list[int]
    content: Content


class Unit(Record):
    origin: str
    file: str | None = None
    """None for a database or a table."""
    content: Content = Content()
    former: list[str] = []
    """Digests of what the file held earlier."""
    gone: bool = False
    rewritten: bool = False
    """Rows that were merged from it may no longer be in it."""
    last_row: int = 0
    turn: int = 0
    """The `_order` of its latest row."""


class Cursor(Record):
    value: Any
    type: str


class Origin(Record):
    """A source or a table in `from`."""

    place: str = ""
    """A fingerprint by which a source is known under another name."""
    options: str | None = None
    renames: dict[str, str] = {}
    version: str | None = None
    cursor: Cursor | None = None
    newest: float | None = None
    """For `freshness`: the greatest time in its cursor, in seconds."""
    files: dict[str, Seen] = {}


class Mode(NamedTuple):
    load: str
    key: list[str]
    deletes: bool


class LoadMemory(Record):
    mode: Mode | None = None
    origins: dict[str, Origin] = {}
    units: dict[int, Unit] = {}
    next_order: int = 0
    replaced: int = 0
    """Replaced versions that are no longer kept."""

    def new_unit(self, unit: Unit) -> int:
        number = max(self.units, default=0) + 1
        self.units[number] = unit
        return number
