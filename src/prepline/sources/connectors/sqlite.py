"""SQLite, where any column may hold any type. Arrow drivers refuse such columns, so Python fetches the rows."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import chain, groupby
from numbers import Number
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepline.engines.interrupts import interruptible
from prepline.errors import DataError, PassingFault
from prepline.sources.connectors import catalog, database
from prepline.sources.connectors.catalog import CatalogColumn, CatalogTable, ForeignKey
from prepline.sources.connectors.database import DatabaseFileConnector, DatabaseJob
from prepline.sources.parts import Holds, Part, Span, exact_path
from prepline.sql import TRUE, Sql, all_of, cast, expr, name, names, sql

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine

_BATCH_CELLS = 500_000
# Few enough rows to stay in the processor's cache, and to be gone before Python's collector looks at them.
_FETCHED_ROWS = 500
_TABLES = r"""
SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""
_COLUMNS = "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden <> 1 ORDER BY cid"
# An INTEGER PRIMARY KEY has no index, since it is the row's own id.
_KEY_INDEX = "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'"
_FOREIGN_KEYS = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
_EQUAL = "{b} = {a} COLLATE BINARY"


class SqliteConnector(DatabaseFileConnector):
    schemes = ("sqlite",)
    url_prefix = "sqlite:///"
    signature = rb"SQLite format 3\0"

    @staticmethod
    def table_names(path: Path, engine: "DuckEngine") -> list[str]:
        query = (
            r"SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
        )
        with _reporting_errors(), _opened(path) as connection:
            return sorted(table for (table,) in connection.execute(query))

    @staticmethod
    def tables_in_file(path: Path, engine: "DuckEngine") -> list[CatalogTable]:
        with _reporting_errors(), _opened(path) as connection, interruptible(connection.interrupt):
            return tables_of(connection)

    def fetch(self, job: DatabaseJob) -> Part:
        with _reporting_errors():
            connection = self.snapshots.hold(self.snapshot_key, lambda: _opened(self.existing_file()))
            with interruptible(connection.interrupt):
                tables = connection.execute(
                    "SELECT 'main', name, 1 FROM sqlite_master WHERE type IN ('table', 'view')"
                )
                rows = database.selection(job, tables.fetchall())
                empty = connection.execute(sql("SELECT * FROM {rows} LIMIT 0", rows=rows).text)
                headers = [column[0] for column in empty.description]
                wanted = [headers[position] for position in database.wanted_positions(job, headers)]
                query = sql(
                    "SELECT {wanted} FROM {rows} WHERE {new}",
                    wanted=names(wanted),
                    rows=rows,
                    new=_new(job, headers),
                )
                return _part(job, connection.execute(database.limited(job, query).text), wanted)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise PassingFault("another program holds the database for writing.") from None
        # Text that is not UTF-8 would be quoted.
        raise DataError(f"SQLite says: {str(error).partition(' with text ')[0]}.") from None


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Within one transaction, so that all queries see the same state. A run's tasks may change threads."""
    url = path.absolute().as_uri() + "?mode=ro"
    with closing(sqlite3.connect(url, uri=True, check_same_thread=False)) as connection:
        connection.execute("BEGIN")
        yield connection


def _new(job: DatabaseJob, headers: Sequence[str]) -> Sql:
    """Values that SQLite cannot compare are fetched too, and judged once they have a type."""
    if (position := database.cursor_position(job, headers)) is None:
        return TRUE
    return all_of(_within(name(headers[position]), *bound) for bound in database.cursor_bounds(job))


def _within(x: Sql, operator: Sql, end: object) -> Sql:
    if isinstance(end, datetime):
        # Its times are rounded to milliseconds.
        margin = "-1 second" if operator.text == ">=" else "+1 second"
        template = "coalesce(typeof({x}) <> 'text' OR julianday({x}) {op} julianday({end}, {margin}), 1)"
        return sql(template, x=x, op=operator, end=end.isoformat(), margin=margin)
    if isinstance(end, Number):
        return expr("typeof({x}) NOT IN ('integer', 'real') OR {x} {op} {end}", x=x, op=operator, end=end)
    return TRUE


def _part(job: DatabaseJob, cursor: sqlite3.Cursor, headers: list[str]) -> Part:
    """Each column travels as three, one for each type. A batch of mixed values goes as text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {int: pa.int64(), float: pa.float64(), str: pa.large_string()}
    schema = pa.schema((_field(n, kind), types[kind]) for n in range(len(headers)) for kind in types)
    kinds: list[set[type]] = [set() for _ in headers]
    path, count = job.scratch_file(), 0
    with pq.ParquetWriter(
        path, schema, compression="none", use_dictionary=False, write_statistics=False
    ) as out:
        for columns in _batches(cursor, len(headers)):
            arrays = []
            for values, seen in zip(columns, kinds, strict=True):
                found = set(map(type, values)) - {type(None)}
                seen |= found
                own = found.pop() if len(found) == 1 and bytes not in found else None
                filled = pa.array(values if own else list(map(_printed, values)), types[own or str])
                arrays += [filled if t == filled.type else pa.nulls(len(values), t) for t in types.values()]
            out.write_batch(pa.record_batch(arrays, schema=schema))
            count += len(columns[0])
    rows = job.engine.query(
        "SELECT * FROM read_parquet({path}, hive_partitioning = false)", path=exact_path(path)
    )
    typed = [_typed(job, index, seen) for index, seen in enumerate(kinds)]
    rows = rows.project({f"c{index}": value for index, (value, _) in enumerate(typed)})
    return Part(rows, headers, [holds for _, holds in typed], [Span(0, 1, count)])


def _batches(cursor: sqlite3.Cursor, width: int) -> Iterator[list[list[Any]]]:
    """Each as a list of columns."""
    while True:
        cells: list[Any] = []
        while len(cells) < _BATCH_CELLS and (rows := cursor.fetchmany(_FETCHED_ROWS)):
            cells += chain.from_iterable(rows)
        if not cells:
            return
        yield [cells[index::width] for index in range(width)]


def _field(index: int, kind: type) -> str:
    return f"{kind.__name__}{index}"


def _printed(value: object) -> str | None:
    if isinstance(value, bytes):
        return "\\x" + value.hex(" ").replace(" ", "\\x") if value else ""
    return None if value is None else str(value)


def _typed(job: DatabaseJob, index: int, kinds: set[type]) -> tuple[Sql, Holds]:
    text = name(_field(index, str))
    if kinds <= {str}:
        return text, Holds.MAYBE_DATES
    if len(kinds) == 1:
        return cast(text, "BLOB") if bytes in kinds else name(_field(index, *kinds)), Holds.TYPED
    x = sql(
        "coalesce({text}, {numbers})",
        text=text,
        numbers=[cast(name(_field(index, kind)), "VARCHAR") for kind in (int, float)],
    )
    if str not in kinds and job.source.decimal == ",":
        return sql("replace({x}, '.', ',')", x=x), Holds.PRINTED
    return x, Holds.PRINTED if float in kinds else Holds.WRITTEN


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
