"""The state that an incremental load keeps from run to run."""

from pathlib import PurePosixPath
from typing import Any, NamedTuple

from prepline.report import Record
from prepline.sources.files import Stamp, partition_folders
from prepline.sources.formats import is_plain_text


class Content(Record):
    size: int = 0
    digest: str = ""
    whole_lines: bool = False


class Unit(Record):
    origin: str
    file: str | None = None
    """None for a database or a table."""
    content: Content = Content()
    stamp: Stamp | None = None
    gone: bool = False
    rewritten: bool = False
    """Rows that were merged from it may no longer be in it."""
    last_row: int = 0
    turn: int = 0
    """The `_order` of its latest row."""
    provisional: str | None = None
    """A column that was first inferred to be text while the file's last line may have ended within it."""

    @property
    def may_be_cut(self) -> bool:
        """Whether its last row may be only the start of a line that is still being written."""
        binary = not is_plain_text(self.file or "")
        return bool(self.file and self.last_row) and not (self.gone or binary or self.content.whole_lines)

    @property
    def partitions(self) -> tuple[str, ...]:
        return tuple(partition_folders(PurePosixPath(self.file or "")))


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
    columns: dict[str, int] = {}
    """Each column that it has had, with the `_order` from which rows have it."""
    absent: list[str] = []
    """Those that its latest rows lack."""


class Mode(NamedTuple):
    load: str
    key: list[str]
    deletes: bool


class LoadMemory(Record):
    format: int = 2
    mode: Mode | None = None
    origins: dict[str, Origin] = {}
    units: dict[int, Unit] = {}
    next_order: int = 0
    replaced: int = 0
    """Replaced versions that are no longer kept."""

    @classmethod
    def stored_as(cls, document: dict[str, Any]) -> "LoadMemory":
        memory = cls.model_validate(document)
        for name, origin in document.get("origins", {}).items() if "format" not in document else ():
            memory._upgrade(name, origin["files"])
        return memory

    def new_unit(self, unit: Unit) -> int:
        number = next(reversed(self.units), 0) + 1
        self.units[number] = unit
        return number

    def _upgrade(self, origin: str, files: dict[str, Any]) -> None:
        """Format 1 listed a source's files apart, and gave no unit to one whose content another had."""
        # Its checksums of rows were of another kind.
        self.origins[origin].version = None
        units = [unit for unit in self.units.values() if unit.origin == origin and unit.file]
        current = {unit.file: unit for unit in units if not unit.gone}
        contents = {(unit.content.digest, unit.partitions) for unit in units}
        last = max((unit.file or "" for unit in units), default="")
        for file, seen in files.items():
            skipped = Unit.model_validate({"origin": origin, "file": file, **seen})
            other_partition = (
                skipped.partitions and (skipped.content.digest, skipped.partitions) not in contents
            )
            if file in current:
                current[file].stamp = skipped.stamp
            # These two kinds were skipped wrongly. Left unknown, they are loaded now.
            elif not (other_partition or (self.mode and self.mode.key and file > last)):
                self.new_unit(skipped)
