"""Large files, read in pieces by Spark's executors. Each piece goes through the readers that one machine uses."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from secrets import token_hex
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from prepline.engines import Relation
from prepline.engines.duck import write_file
from prepline.engines.spark.embedded import executors_engine
from prepline.engines.spark.engine import SparkEngine
from prepline.errors import DataError, PreplineError, at
from prepline.names import ORDER, ROW
from prepline.privacy import hiding, sensitive_columns
from prepline.sources.assembly import located
from prepline.sources.formats.delimited import Reader
from prepline.sources.formats.encoding import CHUNK
from prepline.sources.formats.lines import Sorter, TextLayout
from prepline.sources.formats.parquet import read_parquet, read_row_groups
from prepline.sources.inference.conversion import INDEX
from prepline.sources.options import FileSource
from prepline.sources.parts import FileJob, Holds, Job, Part, Span, Spool
from prepline.sql import Sql, cast, names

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
    form: TextLayout | None = None
    line: int = 0
    """The number that is given to its first line."""


@dataclass
class PieceResult:
    piece: Piece
    end: int = 0
    """Where the next piece must start."""
    lines: int = 0
    ends_table: bool = False
    """Whether another table begins in it, so that the file's later pieces are left out."""
    error: str | None = None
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
class PieceReader:
    """Runs on an executor."""

    source: FileSource
    labels: Sequence[str]
    folder: Path
    """Shared with the driver."""
    sensitive: frozenset[str]
    schema: Mapping[str, Any]

    def read(self, piece: Piece) -> PieceResult:
        engine, found = executors_engine(), PieceResult(piece, end=piece.stop or 0)
        with tempfile.TemporaryDirectory(dir=engine.scratch) as folder, hiding(self.sensitive):
            job = Job(
                self.source,
                engine,
                lambda path: self.labels[piece.file],
                Path(folder),
                [piece.path],
                schema=self.schema,
            )
            try:
                self._keep(job, _text(job, found) if piece.form else _parquet(job, piece), found)
            except PreplineError as error:
                # The piece may have started inside a quoted value, which only the driver can tell.
                found.error = error.message
        return found

    def _keep(self, job: FileJob, part: Part, found: PieceResult) -> None:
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


def _text(job: FileJob, found: PieceResult) -> Part:
    piece = found.piece
    assert piece.form and piece.text
    spool = Spool(job, len(piece.form.layout.headers), piece.form.spool_delimiter)
    sorter = Sorter(job, 0, piece.form, spool, piece.line)
    with piece.text.open("rb") as stream:
        stream.seek(piece.start)
        if piece.stop is None:
            sorter.sort(stream, whole=True)
        else:
            found.end = piece.start + sorter.sort_chunk(stream, max(0, piece.stop - piece.start))
    found.lines, found.ends_table = sorter.line - piece.line, sorter.ended
    return Part(
        spool.rows(), piece.form.layout.headers, [Holds.WRITTEN] * spool.width, spool.spans, spool.delimiter
    )


def _parquet(job: FileJob, piece: Piece) -> Part:
    return read_row_groups(job, Span(0, piece.start + 1, (piece.stop or 0) - piece.start))


# An executor holds a piece in memory, several times over.
PIECE_BYTES = 32 * 2**20


def _text_pieces(job: FileJob, files: Sequence[int], shared: Path) -> Iterator[Piece]:
    """Each piece starts on a new line. Whether a record starts there is known once the piece before is read."""
    reader = Reader(job)
    for file in files:
        path = job.files[file].absolute()
        with at(job.labels[file]):
            found = reader.examine(file, path)
        if found:
            text, form = found.content, found.form
            # What was unpacked or recoded lies where only the driver sees it.
            plain = path if text.path == path else Path(shutil.move(text.path, shared / f"text_{file}"))
            first, size = found.start, plain.stat().st_size
            # The last piece is the longest, as it must hold all that may stand below the table.
            cuts = [
                _next_line(plain, cut) for cut in range(first + PIECE_BYTES, size - PIECE_BYTES, PIECE_BYTES)
            ]
            for start, stop in zip([first, *cuts], [*cuts, None], strict=True):
                yield Piece(0, file, path, start, stop, plain, form, form.layout.first_row)


def _parquet_pieces(job: FileJob, files: Sequence[int]) -> Iterator[Piece]:
    if files:
        # Reads only the footers, and refuses a damaged file.
        read_parquet(job, files)
    for file in files:
        metadata = pq.read_metadata(job.files[file])
        cuts, rows, size = [0], 0, 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            if size >= PIECE_BYTES:
                cuts, size = [*cuts, rows], 0
            # Encoded, a value may take far less than in memory.
            size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
            rows += group.num_rows
        for start, stop in pairwise([*cuts, rows]):
            yield Piece(0, file, job.files[file].absolute(), start, stop)


def _next_line(path: Path, position: int) -> int:
    with path.open("rb") as stream:
        stream.seek(position)
        ahead = stream.read(min(CHUNK, PIECE_BYTES // 2))
    return position + (ahead.find(b"\n") + 1 or ahead.find(b"\r") + 1)


# Below this the driver has read a source before Spark has started a task.
FEWEST_BYTES = 2**20
_ROWS = """SELECT {columns}, p.file AS _file, r._row + p.shift AS _row, r._order + p.start AS _order
    FROM {rows} AS r JOIN {pieces} AS p ON r._piece = p.piece"""
_MALFORMED = """SELECT c0, CAST(c1 AS BIGINT) + p.shift AS c1, c2, c3
    FROM {rows} AS r JOIN {pieces} AS p ON r._piece = p.piece"""


def is_large(job: FileJob) -> bool:
    return sum(path.stat().st_size for path in job.files) >= FEWEST_BYTES


def read_on_executors(
    job: FileJob, spark: SparkEngine, texts: Sequence[int], parquets: Sequence[int]
) -> list[Part]:
    folder = spark.new_folder(made=True)
    cut = sorted([*_text_pieces(job, texts, folder), *_parquet_pieces(job, parquets)], key=lambda p: p.file)
    reader = PieceReader(job.source, job.labels, folder, sensitive_columns(), job.schema)
    results, shifts = _read_pieces(
        [replace(piece, number=number) for number, piece in enumerate(cut)],
        lambda pieces: spark.on_executors(reader.read, pieces),
    )
    layouts: dict[object, list[PieceResult]] = {}
    for found, shift in zip(results, shifts, strict=True):
        _report(job, found, shift)
        layouts.setdefault((found.layout, *found.types.values()), []).append(found)
    pieces = spark.from_arrow(_directory(job, results, shifts))
    if malformed := [found.malformed for found in results if found.malformed]:
        lines = _table(spark, malformed, dict.fromkeys(("c0", "c1", "c2", "c3"), "VARCHAR"))
        job.reject_on_spark(lines.query(_MALFORMED, pieces=pieces.sql))
    parts = [_part(spark, alike, pieces) for alike in layouts.values()]
    spark.discard(folder)
    return parts


def _read_pieces(
    pieces: list[Piece], read: Callable[[list[Piece]], list[PieceResult]]
) -> tuple[list[PieceResult], list[int]]:
    """The result of each piece, and the offset to add to its line numbers.

    A piece is read again if it began inside a record. A file's last piece, and one with an error, are read again
    until their line numbers are right, because their messages quote them.
    """
    done: dict[int, PieceResult] = {}
    waiting = [p for p in pieces if p.stop is not None or not _follows(p, pieces)]
    while True:
        done |= {found.piece.number: found for found in read(waiting)}
        waiting, shifts, start, line = [], [], 0, 0
        results: list[PieceResult] = []
        for piece in pieces:
            if _follows(piece, pieces) and results and results[-1].ends_table and not waiting:
                continue
            wanted = replace(piece, start=start, line=line) if _follows(piece, pieces) else piece
            found = done.get(piece.number)
            exact = piece.stop is None or (found and found.error)
            if not found or found.piece.start != wanted.start or (exact and found.piece.line != wanted.line):
                waiting.append(wanted)
            results += [found] if found else []
            shifts.append(wanted.line - found.piece.line if found else 0)
            start, line = (found.end, wanted.line + found.lines) if found else (0, 0)
        if not waiting:
            return results, shifts


def _follows(piece: Piece, pieces: Sequence[Piece]) -> bool:
    return bool(piece.form and piece.number and pieces[piece.number - 1].file == piece.file)


def _report(job: FileJob, found: PieceResult, shift: int) -> None:
    if found.error:
        with at(job.labels[found.piece.file]):
            raise DataError(found.error)
    job.warn(*found.warnings)
    for entry in found.set_aside:
        job.details.setdefault("set_aside", []).append({**entry, "row": entry["row"] + shift})


def _directory(job: FileJob, results: Sequence[PieceResult], shifts: Sequence[int]) -> pa.Table:
    starts = list(accumulate((found.size for found in results), initial=0))[:-1]
    numbers = {"piece": range(len(results)), "shift": shifts, "start": starts}
    files = pa.array([job.labels[found.piece.file] for found in results], pa.string())
    return pa.table({"file": files, **{key: pa.array(values, pa.int64()) for key, values in numbers.items()}})


def _part(spark: SparkEngine, alike: Sequence[PieceResult], pieces: Relation) -> Part:
    types, (headers, holds, delimiter) = alike[0].types, alike[0].layout
    rows = _table(
        spark, [found.rows for found in alike if found.rows], {**types, ROW: "BIGINT", ORDER: "BIGINT"}
    )
    placed = rows.query(_ROWS, columns=names(types), pieces=pieces.sql)
    spans = [Span(found.piece.file, found.piece.start, found.size) for found in alike if found.size]
    return Part(placed, list(headers), list(holds), spans, delimiter)


def _table(spark: SparkEngine, files: Sequence[Path], types: Mapping[str, str]) -> Relation:
    folder = spark.new_folder(made=True)
    for file in files:
        file.rename(folder / file.name)
    return spark.scratch_table(folder, {**types, PIECE: "BIGINT"})
