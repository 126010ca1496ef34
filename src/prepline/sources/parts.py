"""What connectors and formats work with: a `Job` in, raw `Part`s out, and at the end a typed `Reading`."""

import csv
import glob
import io
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import count
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from prepline import privacy
from prepline.engines import Relation
from prepline.engines.base import struct_leaves
from prepline.errors import DataError
from prepline.names import ROW, TRACKING
from prepline.plain import fingerprint
from prepline.sources.cells import Form
from prepline.sources.options import FileSource, Source
from prepline.sql import Sql, cast, name, names, sql
from prepline.stats.random import seeded_hash

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine
    from prepline.engines.spark.engine import SparkEngine

S_co = TypeVar("S_co", bound=Source, covariant=True)

# Past these limits, reading stops at once instead of exhausting the machine.
MOST_COLUMNS = 10_000
LONGEST_RECORD = 16 * 2**20
DEEPEST_JSON = 100
LARGEST_WORKBOOK = 2 * 2**30
MOST_CELLS = 100_000_000

_BUFFERED = 2**20
_MOST_SET_ASIDE = 10_000
"""Further rows are only counted."""


class InPlaceReadFailed(Exception):
    """The engine read other rows than were checked, as when the file is still being written. It is copied instead."""


class Holds(IntEnum):
    """How much type inference a column needs. If files disagree, the greatest value applies."""

    TYPED = 0
    MAYBE_DATES = 1
    """Text to keep as it is, unless it is all dates in ISO form."""
    WRITTEN = 2
    """Text in any notation."""
    PRINTED = 3
    """Text among which are numbers that the reader printed, so their decimal separator is known."""


class Span(NamedTuple):
    """Rows that follow each other in a file."""

    file: int
    row: int
    size: int


@dataclass(frozen=True)
class Part:
    """Rows of one layout. Scanned in order, they are the rows of the spans.

    Spark scans in no order, so there each row carries its position; see `places`.
    """

    rows: Relation
    headers: list[str]
    """A name for each column as the source writes it; empty for a column without one."""
    holds: list[Holds]
    spans: list[Span]
    delimiter: str | None = None
    all_named: bool = True
    """False for records, which name only the columns that they have."""
    forms: Sequence[Form] = ()
    """For each column, if a pre-scan has found them."""


@dataclass(frozen=True)
class Reading:
    """What reading a source gives."""

    rows: Relation
    """The typed columns, then `_source`, `_file`, `_row` and `_order`. Cheap to scan."""
    rejected: Relation | None = None
    """Malformed lines and rows with a value that does not fit, as text, with a `_reason`."""
    schema: dict[str, Any] = field(default_factory=dict)
    """The inferred schema, for the next run to pass back: each column's type, and the `headers` that mean it."""
    details: dict[str, Any] = field(default_factory=dict)
    """For the run report."""
    headers: dict[str | None, list[str]] = field(default_factory=dict)
    """The columns of each file that has rows, in order of name, or under None those of a database or frame.

    JSON has no entry, as a record names only the keys that it has.
    """

    def version(self) -> str:
        return rows_version([self.rows, self.rejected])


@dataclass
class Job(Generic[S_co]):
    """One attempt at reading a source."""

    source: S_co
    engine: "DuckEngine"
    label_of: Callable[[Path], str]
    folder: Path
    """For files that are needed only until the rows are stored."""
    files: Sequence[Path] = ()
    head: int | None = None
    since: object | None = None
    until: object | None = None
    spark: "SparkEngine | None" = None
    may_trust: bool = True
    """What a pre-scan finds in a file may be relied on when the file is read again."""
    schema: Mapping[str, Any] = field(default_factory=dict)
    """The inferred schema of the last release."""
    keys: Collection[str] = ()
    """The columns that some table has as its key."""
    quoted: set[str] = field(default_factory=set)
    """The headers whose values are in quotes, in a file that has other values without."""
    header_rows: dict[tuple[str, ...], Sequence[Sequence[str]]] = field(default_factory=dict)
    """For headers that were joined from several rows, those rows."""
    trusted: dict[Path, os.stat_result] = field(default_factory=dict)
    """The files that are read in place, each with its status before it was checked."""
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    malformed_on_spark: Relation | None = None
    """In place of `malformed`, where the executors read the files."""

    @property
    def knows_types(self) -> bool:
        """Whether a word among numbers is quarantined, and does not turn its column into text."""
        return bool(self.schema.get("columns") or self.source.types)

    @property
    def cursor_bounds(self) -> list[tuple[Sql, object]]:
        """`since` and `until`, where given, each with its comparison."""
        ends = ((">=", self.since), ("<=", self.until))
        return [(Sql(operator), end) for operator, end in ends if end is not None]

    _numbers: "count[int]" = field(default_factory=count)

    @cached_property
    def labels(self) -> list[str]:
        return list(map(self.label_of, self.files))

    @cached_property
    def malformed(self) -> "Spool":
        return Spool(self, 4)

    def scratch_file(self) -> Path:
        return self.folder / str(next(self._numbers))

    def warn(self, *texts: str) -> None:
        self.warnings += texts

    def report(self, **details: object) -> None:
        self.details |= details

    def note_header_rows(self, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """`rows` have the cells as the file has them, so that a stored column can be found by part of its header."""
        self.header_rows[tuple(headers)] = rows

    def note_quoted(self, headers: Iterable[str]) -> None:
        self.quoted.update(headers)

    def keep_first_reading(self, header: str, difference: str) -> None:
        """Warn that a column keeps the values that 0.1.0 gave it; see `naming.first_release_types`."""
        self.warn(
            f"column {header!r} is read as prepline 0.1.0 stored it: {difference}. To change that, give it "
            "a new name with `rename`, and load all its rows again."
        )

    def rely_on(self, path: Path) -> os.stat_result:
        return self.trusted.setdefault(path, path.stat())

    def reject_on_spark(self, lines: Relation) -> None:
        self.malformed_on_spark = lines

    def reject(self, file: int, row: int, reason: str, text: str) -> None:
        self.malformed.add_rows(file, row, [(self.labels[file], row, reason, text[: LONGEST_RECORD // 8])])

    def set_aside(self, file: int, row: int, kind: str, cells: Iterable[str]) -> None:
        entries = self.details.setdefault("set_aside", [])
        if len(entries) >= _MOST_SET_ASIDE:
            entries[-1]["more"] = entries[-1].get("more", 0) + 1
            return
        text = " ".join(filter(None, cells))
        shown = privacy.HIDDEN if privacy.sensitive_columns() else text[:100]
        entry = {"file": self.labels[file], "row": row, "kind": kind, "text": shown}
        entries.append(entry)


FileJob = Job[FileSource]


class Spool:
    """Well-formed delimited text in a scratch file: the quickest way from Python into the engine."""

    def __init__(
        self, job: Job[Source], width: int, delimiter: str = ",", line_end: str = "\n", skip: int = 0
    ) -> None:
        """It begins with `skip` lines that are no rows, so that it can be read along with files that do."""
        self.job, self.width, self.delimiter, self.line_end = job, width, delimiter, line_end
        self.spans: list[Span] = []
        self.path = job.scratch_file()
        self._skip, self._pending = skip, [f"-{line_end}".encode() * skip]
        self.size = self._held = len(self._pending[0])
        self.unscanned: list[tuple[int, int]] = []
        """Where the lines start and stop that no pre-scan has seen."""

    def add_lines(self, file: int, row: int, lines: bytes, size: int, *, scanned: bool = False) -> None:
        self.note(file, row, size)
        self._write(lines, scanned=scanned)

    def append(self, other: "Spool") -> None:
        for span in other.spans:
            self.note(*span)
        self._write(other.written().read_bytes())

    def add_rows(self, file: int, row: int, rows: Sequence[Sequence[object]]) -> None:
        self.note(file, row, len(rows))
        self.write_rows(rows)

    def write_rows(self, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator=self.line_end).writerows(rows)
        self._write(text.getvalue().encode(errors="backslashreplace"))

    def note(self, file: int, row: int, size: int) -> None:
        extend(self.spans, Span(file, row, size))

    def rows(self) -> Relation:
        engine, paths = self.job.engine, [self.written()]
        return delimited_rows(engine, paths, self.width, self.delimiter, self.line_end, skip=self._skip)

    def written(self) -> Path:
        self._flush()
        return self.path

    def _write(self, lines: bytes, *, scanned: bool = False) -> None:
        start, self.size = self.size, self.size + len(lines)
        if lines and not scanned:
            follows = self.unscanned and self.unscanned[-1][1] == start
            self.unscanned.append((self.unscanned.pop()[0] if follows else start, self.size))
        self._pending.append(lines)
        self._held += len(lines)
        if self._held > _BUFFERED:
            self._flush()

    def _flush(self) -> None:
        # No file stays open, as a glob may bring thousands of layouts.
        with self.path.open("ab") as out:
            out.writelines(self._pending)
        self._pending, self._held = [], 0


def places(rows: Relation) -> dict[str, Sql]:
    """The columns that tell where each row came from, if the rows have them."""
    return {column: name(column) for column in TRACKING if column in rows.types}


def extend(spans: list[Span], span: Span) -> None:
    last = spans[-1] if spans else None
    if last and (last.file, last.row + last.size) == (span.file, span.row):
        spans[-1] = Span(last.file, last.row, last.size + span.size)
    elif span.size:
        spans.append(span)


def delimited_rows(
    engine: "DuckEngine", paths: Sequence[Path], width: int, delimiter: str, line_end: str, *, skip: int
) -> Relation:
    """The files, one after the other, as text columns, with nothing left for the engine to guess."""
    types = {f"c{index}": "VARCHAR" for index in range(width)}
    reader = sql(
        "read_csv([{paths}], columns = {{{columns}}}, auto_detect = false, header = false, skip = {skip}, "
        "delim = {delimiter}, quote = '\"', escape = '\"', new_line = {line_end}, compression = 'none', "
        "hive_partitioning = false, max_line_size = {longest}, buffer_size = {longest})",
        paths=list(map(exact_path, paths)),
        columns=[sql("{column}: 'VARCHAR'", column=column) for column in types],
        skip=skip,
        delimiter=delimiter,
        line_end=line_end.encode("unicode_escape").decode(),
        longest=LONGEST_RECORD + 2**20,
    )
    return Relation(engine, reader, types, costly=True)


def partition_folders(path: PurePath) -> list[str]:
    """Folders named like `year=2024` stand for a column that the files leave out."""
    return [folder for folder in path.parent.parts if "=" in folder]


def exact_path(path: Path) -> Sql:
    """The engine takes every path for a glob."""
    return sql("{path}", path=glob.escape(str(path.absolute())))


def check_columns(count: int, remedy: str = "Check `delimiter`, or reshape the data first.") -> None:
    if count > MOST_COLUMNS:
        raise DataError(f"there are more than {MOST_COLUMNS:,} columns, which is the limit. {remedy}")


def too_long(line: int, remedy: str) -> DataError:
    return DataError(
        f"line {line:,} is longer than {LONGEST_RECORD // 2**20} MB, which is the limit. {remedy}"
    )


def too_fine(column: str) -> str:
    return f"column {column!r} is read as text, because no other type holds all its digits."


def leaf_types(rows: Relation, column: str) -> list[str]:
    """The types of the columns that `typed_part` makes of this one."""
    return list(typed_part(rows.select([column]), [column], []).rows.types.values())


def typed_part(
    rows: Relation, headers: list[str], spans: list[Span], holds: list[Holds] | None = None
) -> Part:
    """With nested objects as columns of their own."""
    flat = [
        (leaf_header, leaf, held)
        for header, column, held in zip(
            headers, rows.columns, holds or [Holds.TYPED] * len(headers), strict=True
        )
        for leaf_header, leaf in _leaves(rows, header, name(column), rows.types[column])
    ]
    check_columns(len(flat), "Choose fewer with a query, or reshape the data first.")
    columns = {f"c{index}": value for index, (_, value, _) in enumerate(flat)}
    return Part(rows.project(columns), [each[0] for each in flat], [each[2] for each in flat], spans)


def _leaves(rows: Relation, header: str, value: Sql, type_name: str) -> list[tuple[str, Sql]]:
    if type_name == '"NULL"' or (type_name.startswith("ENUM") and not type_name.endswith("]")):
        return [(header, cast(value, "VARCHAR"))]
    return [(" ".join([header, *path]), leaf) for path, leaf in struct_leaves(rows, value, type_name)]


def rows_version(relations: Iterable[Relation | None]) -> str:
    """From each row's position and its values as text. DuckDB's own hash confuses 0.00 with -0.01."""
    sums = []
    for rows in filter(None, relations):
        values = names(column for column in rows.types if column == ROW or column not in TRACKING)
        digest = sql("sum(CAST({x} AS DECIMAL(38, 0)))", x=seeded_hash(values, "rows"))
        sums.append((rows.types, rows.aggregate([digest])))
    return fingerprint(sums)
