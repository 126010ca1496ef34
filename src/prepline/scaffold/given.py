"""The tables in the files, folders and databases that `init` is given."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from prepline.engines.duck import DuckEngine
from prepline.profiling.inputs import WORKBOOKS, FoundTable, read_tables
from prepline.sources.given import root_for, source_options

NUMBERED = "[0-9]*"
MOST_LISTED = 20
_DATA_FILES = (
    *(".csv", ".tsv", ".data", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".gz"),
    *(".sqlite", ".sqlite3", ".db", ".duckdb", *WORKBOOKS),
)
# From the first digit of a file's name to its endings, such as `.csv.gz`.
_NUMBER = re.compile(r"[0-9][^/\\]*?(?=(\.[A-Za-z]+)+$)")

Warn = Callable[[str], None]


def tables_in(
    data: Sequence[str], settings: Sequence[str], engine: DuckEngine, warn: Warn
) -> Iterator[FoundTable]:
    """A long series of numbered files is one source, a glob, if the first has the columns of them all."""

    def read(item: str, warn: Warn) -> list[FoundTable]:
        tables = read_tables(source_options(item, settings), engine, root_for(item), warn)
        return [table for table in tables if table.reading.rows.data_columns]

    series: dict[str, list[str]] = {}
    for item in _expanded(data):
        series.setdefault(_NUMBER.sub(NUMBERED, item), []).append(item)
    for pattern, items in series.items():
        if len(items) > MOST_LISTED and set(glob.glob(pattern)) == set(items):  # noqa: PTH207
            warnings: list[str] = []
            first = _columns(read(items[0], lambda warning: None))
            if first and first == _columns(whole := read(pattern, warnings.append)):
                for warning in warnings:
                    warn(warning)
                yield from whole
                continue
        yield from (table for item in items for table in read(item, warn))


def _columns(tables: Sequence[FoundTable]) -> set[str] | None:
    """None for a database or several sheets, which a glob would not read."""
    is_a_file = len(tables) == 1 and "path" in tables[0].options
    return set(tables[0].reading.rows.data_columns) if is_a_file else None


def _expanded(data: Sequence[str]) -> Iterator[str]:
    """Each file once, and for a folder its data files."""
    seen = set()
    for item in data:
        files = [item]
        if "://" not in item and Path(item).is_dir():
            paths = (path for path in sorted(Path(item).iterdir()) if path.suffix.lower() in _DATA_FILES)
            files = [str(path) for path in paths if path.is_file() and not path.name.startswith((".", "~$"))]
        for file in files:
            if (same := os.path.realpath(file)) not in seen:
                seen.add(same)
                yield file
