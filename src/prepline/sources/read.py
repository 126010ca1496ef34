"""From a declared source to typed rows."""

import errno
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, QueryError, UsageError, at
from prepline.sources.assembly import assemble
from prepline.sources.connectors import read_database
from prepline.sources.connectors.frames import read_frame
from prepline.sources.files import (
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Stamp,
    source_files,
    stamps_of,
    unchanged,
)
from prepline.sources.formats.delimited import read_delimited
from prepline.sources.formats.encoding import first_bytes
from prepline.sources.formats.json import read_json
from prepline.sources.formats.parquet import read_parquet
from prepline.sources.formats.workbooks import read_workbooks
from prepline.sources.parts import Job, Misjudged, Part
from prepline.sources.reading import Reading
from prepline.spec.source import FILE_OPTIONS, Source

if TYPE_CHECKING:
    from prepline.engines.spark.engine import SparkEngine

_MOST_WARNINGS = 20
_MOST_FILES_LISTED = 100
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_Reader = Callable[[Job, Sequence[int]], list[Part]]
_KINDS: dict[_Reader, tuple[str, tuple[str, ...]]] = {
    read_delimited: ("delimited text", ("header", "names", "delimiter", "encoding")),
    read_workbooks: ("a workbook", ("sheet", "range", "header", "names")),
    read_json: ("JSON", ("records", "encoding")),
    read_parquet: ("Parquet", ()),
}


def read_source(
    source: Source,
    engine: DuckEngine,
    *,
    name: str,
    root: Path,
    warn: Callable[[str], None],
    settled: Mapping[str, Any] | None = None,
    files: Sequence[Path] | None = None,
    stamps: Mapping[Path, Stamp] | None = None,
    since: object | None = None,
    head: int | None = None,
    spark: "SparkEngine | None" = None,
) -> Reading:
    """Read a source, or just some of its `files`, the rows from cursor value `since`, or its first rows.

    `settled` is that of an earlier reading, whose types and spellings then hold. With `spark`, the rows end
    up there. It is a transient error if a file changes meanwhile or, given `stamps`, since these were taken.
    """
    paths = source_files(source, root) if files is None else files
    if source.path and not paths:
        raise DataError(f"no file matches {source.path} in {root}.")

    def attempt(*, may_trust: bool) -> tuple[Reading, Job]:
        with tempfile.TemporaryDirectory(dir=engine.scratch) as folder:
            job = Job(source, engine, root, Path(folder), paths, head, since, may_trust)
            try:
                parts = _parts(job, spark)
                with at(job.labels[0] if len(paths) == 1 else source.place):
                    reading = assemble(job, parts, name, settled or {})
            except QueryError as error:
                if job.trusted:
                    raise Misjudged from error
                raise
        if spark:
            reading.rows = spark.adopt(reading.rows)
            reading.rejected = reading.rejected and spark.adopt(reading.rejected)
        return reading, job

    with unchanged(stamps_of(paths if head is None else ()) if stamps is None else stamps):
        try:
            reading, job = attempt(may_trust=head is None)
        except Misjudged:
            reading, job = attempt(may_trust=False)
    _pass_on(job.warnings, warn, reading.details)
    if paths:
        reading.details |= {"files": job.labels[:_MOST_FILES_LISTED], "file_count": len(paths)}
    return reading


def _pass_on(warnings: Sequence[str], warn: Callable[[str], None], details: dict[str, Any]) -> None:
    for warning in warnings[:_MOST_WARNINGS]:
        warn(warning)
    if len(warnings) > _MOST_WARNINGS:
        details["more_warnings"] = warnings[_MOST_WARNINGS : 50 * _MOST_WARNINGS]
        warn(
            f"{len(warnings) - _MOST_WARNINGS:,} more warnings about this source are in the report's details."
        )


def _parts(job: Job, spark: "SparkEngine | None") -> list[Part]:
    if job.source.url:
        with at(job.source.place):
            return [read_database(job)]
    if not job.files:
        return [read_frame(job)]
    by_reader: dict[_Reader, list[int]] = {}
    try:
        for file, path in enumerate(job.files):
            by_reader.setdefault(_reader(path), []).append(file)
        if len(by_reader) == 1:
            _check_options(job, next(iter(by_reader)))
        if spark and by_reader.keys() <= {read_delimited, read_parquet}:
            from prepline.sources.distributed import is_large, read_on_executors

            if is_large(job):
                return read_on_executors(
                    job, spark, by_reader.get(read_delimited, []), by_reader.get(read_parquet, [])
                )
        return [part for reader, files in by_reader.items() for part in reader(job, files)]
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise DataError(
                f"{job.engine.scratch} cannot be written: {error.strerror}. Free some disk space."
            ) from None
        raise DataError(f"{error.filename or job.source.place} cannot be read: {error.strerror}.") from None


def _reader(path: Path) -> _Reader:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in PARQUET_SUFFIXES or first_bytes(path, 5) == b"PAR1\x15":
        return read_parquet
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbooks
    return read_json if suffix in (".json", ".jsonl", ".ndjson", ".geojson") else read_delimited


def _check_options(job: Job, reader: _Reader) -> None:
    kind, allowed = _KINDS[reader]
    for option in FILE_OPTIONS:
        if option not in allowed and getattr(job.source, option) is not None:
            raise UsageError(f"`{option}` does not apply to {kind}, which {job.labels[0]} is read as.")
