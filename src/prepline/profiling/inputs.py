"""The tables in what a person points at: a file, the sheets of a workbook, or all of a database."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, at
from prepline.sources import Reading, read_source
from prepline.sources.given import checked_source
from prepline.spec.source import scheme_of
from prepline.sql import sql

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
Options = Mapping[str, Any]


@dataclass
class FoundTable:
    options: Options
    """The source, as a pipeline file would declare it."""
    reading: Reading

    @property
    def title(self) -> str:
        options = self.options
        place = Path(options["path"]).name if "path" in options else "query"
        return str(options.get("table") or options.get("sheet") or place)


def read_tables(
    options: Options, engine: DuckEngine, root: Path, warn: Callable[[str], None]
) -> Iterator[FoundTable]:
    """Of several, one that cannot be read is left out with a warning."""
    parts, errors = _parts(options, engine, root), []
    for part in parts:
        try:
            yield FoundTable(
                part, read_source(checked_source(part), engine, name="data", root=root, warn=warn)
            )
        except DataError as error:
            errors.append(error)
            if len(errors) == len(parts):
                raise errors[0] from None
            warn(f"{part.get('table') or part.get('sheet')} is left out: {error}")


def database_path(url: str) -> str | None:
    return url.partition("://")[2].removeprefix("/") if scheme_of(url) in ("sqlite", "duckdb") else None


def _parts(options: Options, engine: DuckEngine, root: Path) -> list[Options]:
    if "path" in options and (path := root / Path(options["path"]).expanduser()).is_file():
        if path.suffix.lower() in WORKBOOKS and "sheet" not in options and len(sheets := _sheets(path)) > 1:
            return [{**options, "sheet": sheet} for sheet in sheets]
        if scheme := _scheme(path):
            others = {key: value for key, value in options.items() if key != "path"}
            options = {"url": f"{scheme}:///{options['path']}", **others}
    if "table" in options or "query" in options or not (file := database_path(options.get("url", ""))):
        return [options]
    with at(file):
        if not (path := root / Path(file).expanduser()).is_file():
            raise DataError("there is no such file. An absolute path has four slashes before it.")
        tables = _sqlite_tables(path) if scheme_of(options["url"]) == "sqlite" else _duck_tables(path, engine)
        if not tables:
            raise DataError("the database has no table.")
    return [{**options, "table": table} for table in tables]


def _scheme(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(16)
    if start == b"SQLite format 3\0":
        return "sqlite"
    return "duckdb" if start[8:12] == b"DUCK" and start.endswith(b"\0") else None


def _sheets(path: Path) -> list[str]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    # The reader says what is wrong with a broken file.
    with suppress(CalamineError), CalamineWorkbook.from_path(path) as book:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]
    return []


def _sqlite_tables(path: Path) -> list[str]:
    query = r"SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
    try:
        with closing(sqlite3.connect(path.absolute().as_uri() + "?mode=ro", uri=True)) as connection:
            return sorted(table for (table,) in connection.execute(query))
    except sqlite3.Error as error:
        raise DataError(f"SQLite says: {error}.") from None


def _duck_tables(path: Path, engine: DuckEngine) -> list[str]:
    engine.execute(sql("ATTACH {path} AS listed (READ_ONLY, TYPE duckdb)", path=str(path)))
    # What a run on Spark publishes are views over Parquet files.
    query = """SELECT schema_name, table_name FROM (
            SELECT database_name, schema_name, table_name FROM duckdb_tables() UNION ALL
            SELECT database_name, schema_name, view_name FROM duckdb_views() WHERE contains(sql, 'read_parquet('))
        WHERE database_name = 'listed' AND schema_name <> '_prepline' ORDER BY ALL"""
    found = engine.fetch(sql(query))
    engine.execute(sql("DETACH listed"))
    return [table if schema == "main" else f"{schema}.{table}" for schema, table in found]
