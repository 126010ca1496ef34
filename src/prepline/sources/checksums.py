"""Checksums of files and of rows, which tell whether a source has changed."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from prepline.engines import Relation
from prepline.names import ROW, TRACKING
from prepline.plain import fingerprint
from prepline.sources.files import partition_folders, stamp
from prepline.sql import names, sql
from prepline.stats.random import seeded_hash

# Up to here, reading files to compare them is cheap beside loading them.
_BYTES_COMPARED_BY_CONTENT = 50_000_000
_CHUNK = 1 << 20


def content_digest(path: Path, size: int | None = None) -> str:
    """Of the whole file, or of its first bytes."""
    digest, size = hashlib.sha256(), path.stat().st_size if size is None else size
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK, size - file.tell())):
            digest.update(chunk)
    return digest.hexdigest()


def files_version(paths: Sequence[Path]) -> str:
    present = [path for path in paths if path.is_file()]
    small = sum(path.stat().st_size for path in present) <= _BYTES_COMPARED_BY_CONTENT
    return fingerprint(
        [
            (path.name, content_digest(path) if small else stamp(path), *partition_folders(path))
            for path in present
        ]
    )


def rows_version(relations: Iterable[Relation | None]) -> str:
    """From each row's position and its values as text. DuckDB's own hash confuses 0.00 with -0.01."""
    sums = []
    for rows in filter(None, relations):
        values = names(column for column in rows.types if column == ROW or column not in TRACKING)
        digest = sql("sum(CAST({x} AS DECIMAL(38, 0)))", x=seeded_hash(values, "rows"))
        sums.append((rows.types, rows.aggregate([digest])))
    return fingerprint(sums)
