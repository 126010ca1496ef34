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
from prepline.names import distinct_names, normalise
from prepline.profiling import ColumnProfile, Profile, profile_rows
from prepline.profiling.keys import is_named_as_id
from prepline.sources.discovery import FoundTable, read_tables, root_for, source_options
from prepline.sources.formats import FORMATS

NUMBERED = "[0-9]*"
MOST_LISTED = 20
_DATA_FILES = (
    *(suffix for each in FORMATS for suffix in each.suffixes),
    *(".data", ".gz", ".sqlite", ".sqlite3", ".db", ".duckdb"),
)
# From the first digit of a file's name to its endings, such as `.csv.gz`.
_NUMBER = re.compile(r"[0-9][^/\\]*?(?=(\.[A-Za-z]+)+$)")

Warn = Callable[[str], None]

PASSWORD_VARIABLE = "PREPLINE_SOURCE_URL"
_LONGEST_NAME = 48
_NEAR = 2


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


@dataclass(frozen=True)
class Variable:
    """Stands for a value that is read from the environment."""

    name: str


@dataclass
class NewTable:
    name: str
    sources: dict[str, dict[str, Any]]
    rows: Relation
    profile: Profile
    columns: dict[str, ColumnProfile] = field(init=False)

    def __post_init__(self) -> None:
        self.columns = {one.name: one for one in self.profile.columns}

    @property
    def key(self) -> list[str]:
        return self.meant_as_key(self.profile.keys)

    def meant_as_key(self, keys: Sequence[list[str]]) -> list[str]:
        """A key that is unique only by chance would block a later load, so its name must say that it is one."""
        places = list(self.columns)
        named = (key for key in keys if all(map(is_named_as_id, key)))
        # Far to the right, a unique id is more likely a reference to another table.
        return next((key for key in named if key[0] == "id" or places.index(key[0]) < 3), [])


def find_tables(
    data: Sequence[str], settings: Sequence[str], folder: Path, engine: DuckEngine, warn: Warn
) -> list[NewTable]:
    found = list(tables_in(data, settings, engine, warn))
    if not found:
        raise DataError("there is no table in that data.")
    names = distinct_names(_name(_stem(table)) for table in found)
    groups: list[dict[str, FoundTable]] = []
    for name, table in zip(names, found, strict=True):
        group = next((group for group in groups if all(_stack(table, one) for one in group.values())), None)
        if group is None:
            groups.append(group := {})
        group[name] = table
    tables: list[NewTable] = []
    secrets = _secrets(found, warn)
    for group in groups:
        name = _shared_name(list(group), [*names, *(table.name for table in tables)])
        intake = full_batch({source: table.reading for source, table in group.items()}, warn)
        rows = intake.rows.store() if len(group) > 1 else intake.rows
        sources = {source: _portable(table, folder, secrets) for source, table in group.items()}
        tables.append(NewTable(name, sources, rows, profile_rows(rows, name, intake.rejected)))
    return tables


def _stem(table: FoundTable) -> str:
    """A table, query or sheet gives its own name, and a file gives its stem."""
    if not table.source.has_files or table.title != Path(table.source.place).name:
        return table.title
    path = Path(table.source.place.removesuffix(".gz").replace(NUMBERED, "*"))
    return path.stem if normalise(path.stem) else path.parent.name


def _name(text: str) -> str:
    name = normalise(text)[:_LONGEST_NAME].strip("_") or "data"
    return f"data_{name}" if name[0].isdigit() else name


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


def _secrets(found: Sequence[FoundTable], warn: Warn) -> dict[str, Variable]:
    shown = {table.options[table.source.key]: table.source.place for table in found}
    secret = [url for url in shown if shown[url] != url]
    secrets = dict(zip(secret, map(Variable, distinct_names(PASSWORD_VARIABLE for _ in secret)), strict=True))
    for url, variable in secrets.items():
        warn(f"no password is written to a file. Before a run, set {variable.name} to {shown[url]}")
    return secrets


def _portable(table: FoundTable, folder: Path, secrets: dict[str, Variable]) -> dict[str, Any]:
    options = dict(table.options)
    if {dialect["header"] for dialect in table.reading.details.get("dialects", ())} == {False}:
        # Set explicitly, so that no later batch has its first row taken for a header.
        options.setdefault("header", False)
    key, local = table.source.key, table.source.with_local_path(lambda path: _from_project(path, folder))
    options[key] = local or secrets.get(options[key], options[key])
    return options


def _from_project(given: str, folder: Path) -> str:
    """Relative for data in or beside the project, so that the two can move together."""
    path = Path(given).expanduser()
    if not (path.is_absolute() or path.is_file()):
        path = Path(glob.escape(str(Path.cwd()))) / path
    path = path.parent.resolve() / path.name
    relative = Path(os.path.relpath(path, folder.resolve()))
    if relative.parts.count("..") >= _NEAR or os.path.commonpath([path, folder.resolve()]) == path.anchor:
        return path.as_posix()
    return ("./" if relative.parts[0].startswith("~") else "") + relative.as_posix()
