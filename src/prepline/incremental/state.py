"""The state that an incremental load keeps from run to run."""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field

from prepline.report import Record
from prepline.sources.files import Stamp
from prepline.sources.formats import is_plain_text
from prepline.sources.parts import partition_folders


class _Frozen(Record):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)


class Content(_Frozen):
    size: int = 0
    digest: str = ""
    whole_lines: bool = False


class Partition(_Frozen):
    """What can be read again and compared with its staged rows: one file, or a whole database source or table."""

    origin: str
    file: str | None = None
    """None for a database or a table."""
    content: Content = Content()
    stamp: Stamp | None = None
    gone: bool = False
    rewritten: bool = False
    """Rows that were merged from it may no longer be in it."""
    last_row: int = 0
    last_order: int = Field(default=0, alias="turn")
    """The `_order` of its latest row."""
    provisional: str | None = None
    """A column that was inferred as text while its value in the file's last line may have been half written."""

    @property
    def may_end_in_partial_row(self) -> bool:
        """Whether its last row may be only the start of a line that is still being written."""
        binary = not is_plain_text(self.file or "")
        return bool(self.file and self.last_row) and not (self.gone or binary or self.content.whole_lines)

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(partition_folders(PurePosixPath(self.file or "")))


class Cursor(_Frozen):
    value: Any
    type: str


class Origin(_Frozen):
    """A source or a table in `from`."""

    place: str = ""
    """A fingerprint that identifies a source which was renamed."""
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


class LoadState(Record):
    model_config = ConfigDict(serialize_by_alias=True)

    format: int = 2
    mode: Mode | None = None
    origins: dict[str, Origin] = {}
    partitions: dict[int, Partition] = Field(default={}, alias="units")
    next_order: int = 0
    replaced: int = 0
    """Replaced versions that are no longer kept."""

    @classmethod
    def stored_as(cls, document: dict[str, Any]) -> "LoadState":
        state = cls.model_validate(document)
        for name, origin in document.get("origins", {}).items() if "format" not in document else ():
            state._upgrade(name, origin["files"])
        return state

    def new_partition(self, partition: Partition) -> int:
        number = next(reversed(self.partitions), 0) + 1
        self.partitions[number] = partition
        return number

    def set_partition(self, number: int, partition: Partition) -> None:
        self.partitions[number] = partition

    def update_partition(self, number: int, **fields: object) -> None:
        self.partitions[number] = self.partitions[number].model_copy(update=fields)

    def keep_only_partition(self, number: int) -> None:
        self.partitions = {number: self.partitions[number]}

    def update_origin(self, name: str, **fields: object) -> None:
        self.origins[name] = self.origins.get(name, Origin()).model_copy(update=fields)

    def rename_origin(self, old: str, new: str) -> None:
        self.origins[new] = self.origins.pop(old)
        for number in [number for number, partition in self.partitions.items() if partition.origin == old]:
            self.update_partition(number, origin=new)

    def replace_origins(self, left: Collection[str], arrived: Iterable[str]) -> None:
        """Forgets those that left. The others get options that none has, so that they count as edited."""
        self.partitions = {n: p for n, p in self.partitions.items() if p.origin not in left}
        self.origins = {name: origin for name, origin in self.origins.items() if name not in left}
        self.origins |= dict.fromkeys(arrived, Origin(options=""))

    def set_mode(self, mode: Mode) -> None:
        self.mode = mode

    def set_next_order(self, order: int) -> None:
        self.next_order = order

    def count_replaced(self, rows: int) -> None:
        self.replaced += rows

    def _upgrade(self, origin: str, files: dict[str, Any]) -> None:
        """Format 1 listed a source's files apart, and gave no partition to one whose content another had."""
        # Its checksums of rows were of another kind.
        self.update_origin(origin, version=None)
        partitions = [
            partition
            for partition in self.partitions.values()
            if partition.origin == origin and partition.file
        ]
        current = {
            partition.file: n
            for n, partition in self.partitions.items()
            if partition.origin == origin and not partition.gone
        }
        contents = {(partition.content.digest, partition.folders) for partition in partitions}
        last = max((partition.file or "" for partition in partitions), default="")
        for file, seen in files.items():
            skipped = Partition.model_validate({"origin": origin, "file": file, **seen})
            other_folder = skipped.folders and (skipped.content.digest, skipped.folders) not in contents
            if file in current:
                self.update_partition(current[file], stamp=skipped.stamp)
            # These two kinds were skipped wrongly. Left unknown, they are loaded now.
            elif not (other_folder or (self.mode and self.mode.key and file > last)):
                self.new_partition(skipped)
