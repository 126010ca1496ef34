"""The tables of a SQLite database. It lets a primary key be null, and enforces foreign keys only on request."""

import sqlite3
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from prepline.sources.connectors import catalog
from prepline.sources.connectors.catalog import CatalogColumn, CatalogTable, ForeignKey
from prepline.sql import Sql

_TABLES = r"""
SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""
_COLUMNS = "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden <> 1 ORDER BY cid"
# An INTEGER PRIMARY KEY has no index, since it is the row's own id.
_KEY_INDEX = "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'"
_FOREIGN_KEYS = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
_EQUAL = "{b} = {a} COLLATE BINARY"


def tables_of(connection: sqlite3.Connection) -> list[CatalogTable]:
    tables = [_table(connection, name) for (name,) in connection.execute(_TABLES).fetchall()]
    by_name = {table.name.encode().lower(): table for table in tables}
    return [
        table if table.unreadable else replace(table, foreign_keys=_foreign_keys(connection, table, by_name))
        for table in tables
    ]


def _fetcher(connection: sqlite3.Connection) -> catalog.Fetch:
    def fetch(query: Sql) -> list[Any]:
        return connection.execute(query.text).fetchall()

    return fetch


def _table(connection: sqlite3.Connection, name: str) -> CatalogTable:
    try:
        found = connection.execute(_COLUMNS, [name]).fetchall()
        key = [column for column, _, place in sorted(found, key=itemgetter(2)) if place]
        in_doubt = connection.execute(_KEY_INDEX, [name]).fetchall()
        holds = not in_doubt or catalog.key_holds(_fetcher(connection), ("main", name), key, "BINARY")
    except sqlite3.OperationalError as error:
        # A view of a table that is gone, or a virtual table whose module is not loaded.
        return CatalogTable("main", name, [], unreadable=f"SQLite says: {error}")
    columns = [CatalogColumn(column, type_name) for column, type_name, _ in found]
    return CatalogTable("main", name, columns, primary_key=key, key_holds=holds)


def _foreign_keys(
    connection: sqlite3.Connection, table: CatalogTable, by_name: dict[bytes, CatalogTable]
) -> list[ForeignKey]:
    """SQLite keeps the other table's names as they were typed, and ignores the case of their ASCII letters."""
    keys = []
    for _, rows in groupby(connection.execute(_FOREIGN_KEYS, [table.name]).fetchall(), key=itemgetter(0)):
        _, (other_name, *_), columns, typed = zip(*rows, strict=True)
        other = by_name.get(other_name.encode().lower()) or CatalogTable("main", other_name, [])
        known = {column.name.encode().lower(): column.name for column in other.columns}
        there = [known.get(each.encode().lower(), "") for each in typed] if typed[0] else other.primary_key
        key = ForeignKey(columns, other.id, there if all(there) and len(there) == len(columns) else [])
        holds = bool(key.columns_there) and catalog.foreign_key_holds(
            _fetcher(connection), table.id, key, [_EQUAL] * len(columns)
        )
        keys.append(replace(key, holds=holds))
    return keys
