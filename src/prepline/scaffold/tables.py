"""The tables of a new project: where `init` finds them, how they are stacked, and what their profiles say."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError
from prepline.execution.batch import full_batch
from prepline.names import distinct_names, find, normalise
from prepline.profiling import ColumnProfile, Profile, profile_rows
from prepline.profiling.keys import is_named_as_id
from prepline.scaffold.databases import DeclaredTable, declared_tables, link
from prepline.scaffold.naming import portable_sources, table_name
from prepline.sources.archives import without_codec
from prepline.sources.discovery import (
    FoundTable,
    catalog_of,
    read_tables,
    root_for,
    source_options,
)
from prepline.sources.formats import FORMATS
from prepline.sources.options import Options

NUMBERED = "[0-9]*"
MOST_LISTED = 20
_DATA_FILES = (
    *(suffix for each in FORMATS for suffix in each.suffixes),
    *(".data", ".gz", ".sqlite", ".sqlite3", ".db", ".duckdb"),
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
    for item in data:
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
    is_a_file = len(tables) == 1 and tables[0].source.has_files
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


@dataclass
class NewTable:
    name: str
    sources: list[str]
    rows: Relation
    profile: Profile
    declared: DeclaredTable | None = None
    columns: dict[str, ColumnProfile] = field(init=False)

    def __post_init__(self) -> None:
        self.columns = {one.name: one for one in self.profile.columns}

    @property
    def key(self) -> list[str]:
        return (self.declared and self.declared.key) or self.meant_as_key(self.profile.keys)

    @property
    def constrained(self) -> set[str]:
        """The columns of its key and its references, which no suggestion may change."""
        return {*self.key, *(self.declared.linked if self.declared else ())}

    def meant_as_key(self, keys: Sequence[list[str]]) -> list[str]:
        """A key that is unique only by chance would block a later load, so its name must say that it is one."""
        places = list(self.columns)
        named = (key for key in keys if all(map(is_named_as_id, key)))
        # Far to the right, a unique id is more likely a reference to another table.
        return next((key for key in named if key[0] == "id" or places.index(key[0]) < 3), [])


@dataclass
class Tables:
    profiled: list[NewTable]
    unread: list[DeclaredTable]
    """Those that are known from a database's catalog alone."""
    sources: dict[str, dict[str, Any]]
    """As the pipeline file declares them."""


def find_tables(
    data: Sequence[str],
    settings: Sequence[str],
    folder: Path,
    target: str | None,
    engine: DuckEngine,
    warn: Warn,
) -> Tables:
    """A database behind a URL may be of any size, so its rows are read only to try `settings`, or for the target."""
    catalogs = {
        item: catalog_of(source_options(item, settings), engine, root_for(item)) for item in _expanded(data)
    }
    found = list(
        tables_in([item for item, catalog in catalogs.items() if not catalog], settings, engine, warn)
    )
    tables, sources = _stacked(found, warn)
    options = {name: (_with_header(table), table.source) for name, table in sources.items()}
    unread = []
    for item, catalog in catalogs.items():
        kept = []
        for table in declared_tables(catalog, [*options, *(table.name for table in tables)], warn):
            has_target = target and find(target.removeprefix(f"{table.name}."), table.columns.values())
            if "://" in item and not (settings or has_target):
                unread.append(table)
            elif profiled := _profiled(table, engine, root_for(item), warn):
                tables.append(profiled)
            else:
                continue
            kept.append(table)
            options[table.name] = table.options, table.source
        link(kept, warn)
    if not options:
        raise DataError("there is no table in that data that can be read.")
    return Tables(tables, unread, portable_sources(options, folder, warn))


def _profiled(table: DeclaredTable, engine: DuckEngine, root: Path, warn: Warn) -> NewTable | None:
    try:
        [found] = read_tables(table.options, engine, root, warn)
    except DataError as error:
        warn(f"{table.label} is left out: {error}")
        return None
    intake = full_batch({table.name: found.reading}, warn)
    profile = profile_rows(intake.rows, table.name, intake.rejected)
    return NewTable(table.name, [table.name], intake.rows, profile, table)


def _stacked(found: Sequence[FoundTable], warn: Warn) -> tuple[list[NewTable], dict[str, FoundTable]]:
    """The tables, and their sources by name."""
    names = distinct_names(table_name(_stem(table)) for table in found)
    groups: list[dict[str, FoundTable]] = []
    for name, table in zip(names, found, strict=True):
        group = next((group for group in groups if all(_stack(table, one) for one in group.values())), None)
        if group is None:
            groups.append(group := {})
        group[name] = table
    tables: list[NewTable] = []
    for group in groups:
        name = _shared_name(list(group), [*names, *(table.name for table in tables)])
        intake = full_batch({source: table.reading for source, table in group.items()}, warn)
        rows = intake.rows.store() if len(group) > 1 else intake.rows
        tables.append(NewTable(name, list(group), rows, profile_rows(rows, name, intake.rejected)))
    return tables, {source: table for group in groups for source, table in group.items()}


def _stem(table: FoundTable) -> str:
    """A table, query or sheet gives its own name, and a file gives its stem."""
    if not table.source.has_files or table.title != Path(table.source.place).name:
        return table.title
    path = Path(without_codec(table.source.place).replace(NUMBERED, "*"))
    return path.stem if normalise(path.stem) else path.parent.name


def _stack(one: FoundTable, other: FoundTable) -> bool:
    """Files with the same columns are batches of one table. A database's tables are meant to be apart."""
    a, b = one.reading.rows, other.reading.rows
    if not (one.source.has_files and other.source.has_files) or set(a.data_columns) != set(b.data_columns):
        return False
    unlike = sum(a.column(column).kind is not b.column(column).kind for column in a.data_columns)
    return unlike <= len(a.data_columns) / 4


def _shared_name(sources: list[str], taken: list[str]) -> str:
    """`sales` for `sales_2024` and `sales_2025`."""
    words = zip(*(source.rstrip("0123456789_").split("_") for source in sources), strict=False)
    shared = "_".join(alike[0] for alike in takewhile(lambda each: len(set(each)) == 1, words))
    return shared if len(sources) > 1 and shared and shared not in taken else sources[0]


def _with_header(table: FoundTable) -> Options:
    options = dict(table.options)
    if {dialect["header"] for dialect in table.reading.details.get("dialects", ())} == {False}:
        # Set explicitly, so that no later batch has its first row taken for a header.
        options.setdefault("header", False)
    return options
