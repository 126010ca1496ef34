"""A table in Parquet files: its parts, the query that reads them, and which of them are due for compaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from prepline.engines.parquet import POSITION, exact, scan
from prepline.engines.spark.types import castable
from prepline.sql import Sql, aliased, cast, joined, name, sql
from prepline.warehouse.storage import Place, variable_for

DELETED = {"position": "BIGINT"}
"""The columns of a part's deletions."""
PART, PART_ROW = "_prepline part", "_prepline row"
"""A row's part, and its `POSITION` there under a name that may be stored."""
_MERGE_RATIO = 3
_MOST_DELETED = 0.2


@dataclass(frozen=True)
class Part:
    """A folder of files that were written together, and never change. Several tables may read it."""

    folder: str
    files: dict[str, int | None]
    """Each with its size in bytes, in the order of their rows."""
    rows: int = 0
    stored_as: dict[str, str] = field(default_factory=dict)
    """The table's columns that have another name in the files."""
    spark_can_read: bool = True
    deletions: Sequence["Part"] = ()
    """They hold the positions of the rows that the table no longer has."""

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self:
        return cls(**{**document, "deletions": [cls.of(part) for part in document["deletions"]]})

    @property
    def live_rows(self) -> int:
        return self.rows - sum(part.rows for part in self.deletions)


Scan = Callable[[Part, Mapping[str, str], bool], Sql]
"""What stands after FROM for a part's files, given the types that are read, and whether positions are."""


@dataclass(frozen=True)
class ParquetTable:
    place: Place
    types: dict[str, str]
    """Empty for a table from before there were parts. That has one folder, and only its view knows the types."""
    parts: Sequence[Part]

    @classmethod
    def of(cls, document: Mapping[str, Any] | Sequence[str]) -> Self:
        if isinstance(document, Mapping):
            return cls(Place(*document["place"]), document["types"], list(map(Part.of, document["parts"])))
        folder = Path(document[0]).parent
        files = dict.fromkeys(Path(file).name for file in document)
        return cls(Place(str(folder.parent), None), {}, [Part(folder.name, files)])

    @property
    def root(self) -> Path:
        return Path(self.place.absolute)

    @property
    def rows(self) -> int:
        return sum(part.live_rows for part in self.parts)

    def files(self) -> Iterator[tuple[Path, int | None]]:
        for part in self.parts:
            for one in (part, *part.deletions):
                yield from ((self.root / one.folder / file, size) for file, size in one.files.items())

    def damage(self) -> str | None:
        """What is wrong with the first file that is not as it was written."""
        for file, size in self.files():
            if not file.exists():
                return f"{file} is missing"
            if size not in (None, found := file.stat().st_size):
                return f"{file} has {found:,} bytes, and was written with {size:,}"
        return None

    def view(self) -> Sql:
        """It names the files by their absolute paths, unless a variable says that their folder has moved."""
        template = "coalesce(getvariable({variable}), {root})"
        root = sql(template, variable=variable_for(self.root), root=exact(self.root))

        def files(part: Part, _: Mapping[str, str], positions: bool) -> Sql:
            paths = [sql("{root} || {file}", root=root, file=f"/{part.folder}/{f}") for f in part.files]
            return scan(paths, positions)

        return self.query(files)

    def query(self, files: Scan, positions: bool = False) -> Sql:
        """With `positions`, each row also has its part's number and its position there."""
        if not self.parts:
            nulls = {column: cast(None, castable(kind)) for column, kind in self.types.items()}
            return sql("SELECT {nulls} WHERE FALSE", nulls=aliased(nulls))
        selects = (self._select(number, files, positions) for number in range(len(self.parts)))
        return joined(" UNION ALL ", selects)

    def _select(self, number: int, files: Scan, positions: bool) -> Sql:
        part = self.parts[number]
        stored = {column: part.stored_as.get(column, column) for column in self.types}
        values = {column: cast(name("t", stored[column]), kind) for column, kind in self.types.items()}
        if positions:
            values |= {PART: cast(number, "INTEGER"), PART_ROW: name("t", POSITION)}
        types = {stored[column]: kind for column, kind in self.types.items()}
        rows = files(part, types, positions or bool(part.deletions))
        select = sql("SELECT {values} FROM {rows} AS t", values=aliased(values), rows=rows)
        if not part.deletions:
            return select
        deleted = ParquetTable(self.place, DELETED, part.deletions).query(files)
        template = '{select} ANTI JOIN ({deleted}) AS deleted ON {position} = deleted."position"'
        return sql(template, select=select, deleted=deleted, position=name("t", POSITION))


def compaction_groups(parts: Sequence[Part]) -> list[tuple[Sequence[Part], bool]]:
    """The parts in consecutive groups, each with whether it is due to be rewritten as one part.

    A part is merged with all later ones once those have three times its rows. So the number of parts, and how
    often a row is rewritten, grow with the logarithm of the table's size. A part that has lost over a fifth
    of its rows is rewritten alone, which costs four rows at most for each that was deleted.
    """
    groups: list[tuple[Sequence[Part], bool]] = []
    later = sum(part.live_rows for part in parts)
    for number, part in enumerate(parts):
        later -= part.live_rows
        if later >= _MERGE_RATIO * part.live_rows:
            return [*groups, (parts[number:], True)]
        groups.append(([part], part.rows - part.live_rows > _MOST_DELETED * part.rows))
    return groups
