"""Checksums of files and of rows, which tell whether a source has changed."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from prepline.engines import Relation
from prepline.names import TRACKING
from prepline.plain import fingerprint
from prepline.sql import names, sql

# Up to here, reading files to compare them is cheap beside loading them.
_BYTES_COMPARED_BY_CONTENT = 50_000_000


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path) -> list[int]:
    """Unlike the time of modification, the time of change cannot be set back."""
    found = path.stat()
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def files_version(paths: Sequence[Path]) -> str:
    present = [path for path in paths if path.is_file()]
    small = sum(path.stat().st_size for path in present) <= _BYTES_COMPARED_BY_CONTENT
    return fingerprint([(path.name, content_digest(path) if small else stamp(path)) for path in present])


def rows_version(relations: Iterable[Relation | None]) -> str:
    """The engine's hash may change with its version, which at worst causes one needless rebuild."""
    sums = [
        (
            rows.types,
            rows.aggregate(
                [sql("sum(hash({columns}))", columns=names(c for c in rows.types if c not in TRACKING))]
            ),
        )
        for rows in relations
        if rows is not None
    ]
    return fingerprint(sums)
