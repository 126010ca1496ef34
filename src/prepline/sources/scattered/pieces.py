"""A piece of a file, and what an executor makes of it."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from typing import Any

from prepline.engines import Relation
from prepline.engines.parquet import write_file
from prepline.engines.spark.embedded import executors_engine
from prepline.errors import DataError, PreplineError
from prepline.names import ORDER, ROW
from prepline.privacy import hiding
from prepline.sources.delimited import Reader
from prepline.sources.parquet import read_stretch
from prepline.sources.parts import Holds, Job, Part, Span
from prepline.sources.places import located
from prepline.sources.sorting import Format, Sorter
from prepline.sources.spelling.conversion import INDEX
from prepline.spec.source import Source
from prepline.sql import Sql, cast

PIECE = "_piece"


@dataclass(frozen=True)
class Piece:
    number: int
    file: int
    path: Path
    """Of the file as the pipeline names it."""
    start: int
    stop: int | None
    """Rows of a Parquet file. Bytes of a text file, whose last piece has no stop."""
    text: Path | None = None
    """The text in UTF-8."""
    form: Format | None = None
    line: int = 0
    """The number that is given to its first line."""


@dataclass
class Harvest:
    piece: Piece
    end: int = 0
    """Where the next piece must start."""
    lines: int = 0
    fault: str | None = None
    size: int = 0
    rows: Path | None = None
    """`_row` counts from the piece's `line`, and `_order` from 0."""
    malformed: Path | None = None
    types: dict[str, str] = field(default_factory=dict)
    layout: tuple[tuple[str, ...], tuple[Holds, ...], str | None] = ((), (), None)
    """The headers, what each column holds, and the delimiter."""
    warnings: list[str] = field(default_factory=list)
    set_aside: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Harvester:
    source: Source
    root: Path
    folder: Path
    """Shared with the driver."""
    sensitive: frozenset[str]

    def harvest(self, piece: Piece) -> Harvest:
        engine, found = executors_engine(), Harvest(piece, end=piece.stop or 0)
        with tempfile.TemporaryDirectory(dir=engine.scratch) as folder, hiding(self.sensitive):
            job = Job(self.source, engine, self.root, Path(folder), [piece.path])
            try:
                self._keep(job, _text(job, found) if piece.form else _parquet(job, piece), found)
            except PreplineError as error:
                # It may come of a start inside a quoted value, which only the driver can tell.
                found.fault = error.message
        return found

    def _keep(self, job: Job, part: Part, found: Harvest) -> None:
        numbered = part.rows.store().with_columns({INDEX: Sql("rowid")})
        found.size = numbered.count()
        if found.size != sum(span.size for span in part.spans):
            raise DataError("the file changed while it was read, or has a column `file_row_number`.")
        rows = located(job, numbered, part.spans).select([*part.rows.columns, ROW, ORDER])
        found.rows, found.types = self._written(rows, found.piece), dict(part.rows.types)
        found.layout = (tuple(part.headers), tuple(part.holds), part.delimiter)
        if job.malformed.spans:
            found.malformed = self._written(job.malformed.rows(), found.piece)
        found.warnings, found.set_aside = job.warnings, job.details.get("set_aside", [])

    def _written(self, rows: Relation, piece: Piece) -> Path:
        """Under a new name, as an attempt that Spark gave up may still be writing."""
        file = self.folder / f"{token_hex(10)}.parquet"
        write_file(rows.with_columns({PIECE: cast(piece.number, "BIGINT")}), file)
        return file


def _text(job: Job, found: Harvest) -> Part:
    piece, reader = found.piece, Reader(job)
    assert piece.form and piece.text
    sorter = Sorter(job, 0, piece.form, reader.spool(piece.form))
    sorter.line = piece.line
    with piece.text.open("rb") as stream:
        stream.seek(piece.start)
        if piece.stop is None:
            sorter.sort(stream, whole=True)
        else:
            found.end = piece.start + sorter.sort_stretch(stream, max(0, piece.stop - piece.start))
    found.lines = sorter.line - piece.line
    spool = sorter.spool
    return Part(
        spool.rows(), piece.form.layout.headers, [Holds.WRITTEN] * spool.width, spool.spans, spool.delimiter
    )


def _parquet(job: Job, piece: Piece) -> Part:
    return read_stretch(job, Span(0, piece.start + 1, (piece.stop or 0) - piece.start))
