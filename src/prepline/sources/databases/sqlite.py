"""SQLite, where any column may hold any type. Arrow drivers refuse such columns, so values travel as text."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from numbers import Number
from typing import TYPE_CHECKING, Any

from prepline.engines import Relation
from prepline.errors import DataError, PassingFault
from prepline.sources.databases.common import (
    cursor_position,
    database_file,
    earliest_time,
    limited,
    selection,
    wanted_positions,
)
from prepline.sources.parts import Holds, Job, Part, Span, exact_path
from prepline.sql import TRUE, Sql, cast, name, names, sql

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_CELLS = 500_000
_PURE = {int: "BIGINT", float: "DOUBLE", bytes: "BLOB"}


def read_sqlite(job: Job) -> Part:
    address = database_file(job).absolute().as_uri() + "?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            tables = connection.execute(
                "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view')"
            )
            rows = selection(job, tables.fetchall())
            empty = connection.execute(sql("SELECT * FROM {rows} LIMIT 0", rows=rows).text)
            headers = [column[0] for column in empty.description]
            wanted = [headers[position] for position in wanted_positions(job, headers)]
            query = sql(
                "SELECT {wanted} FROM {rows} WHERE {new}",
                wanted=names(wanted),
                rows=rows,
                new=_new(job, headers),
            )
            return _part(job, connection.execute(limited(job, query).text), wanted)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise PassingFault("another program holds the database for writing.") from None
        # Text that is not UTF-8 would be quoted.
        raise DataError(f"SQLite says: {str(error).partition(' with text ')[0]}.") from None


def _new(job: Job, headers: Sequence[str]) -> Sql:
    """Values that SQLite cannot compare are fetched too, and judged once they have a type."""
    if (position := cursor_position(job, headers)) is None:
        return TRUE
    x = name(headers[position])
    if moment := earliest_time(job):
        # Its times are rounded to milliseconds.
        template = "coalesce(typeof({x}) <> 'text' OR julianday({x}) >= julianday({since}, '-1 second'), 1)"
        return sql(template, x=x, since=moment.isoformat())
    if isinstance(job.since, Number):
        return sql("typeof({x}) NOT IN ('integer', 'real') OR {x} >= {since}", x=x, since=job.since)
    return TRUE


def _part(job: Job, cursor: sqlite3.Cursor, headers: list[str]) -> Part:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema((f"c{index}", pa.large_string()) for index in range(len(headers)))
    kinds: list[set[type]] = [set() for _ in headers]
    path, count = job.scratch_file(), 0
    with pq.ParquetWriter(
        path, schema, compression="none", use_dictionary=False, write_statistics=False
    ) as out:
        while batch := cursor.fetchmany(max(100, _BATCH_CELLS // len(headers))):
            columns = zip(zip(*batch, strict=True), kinds, strict=True)
            out.write_batch(pa.record_batch([_text(values, seen) for values, seen in columns], schema=schema))
            count += len(batch)
    reader = sql("read_parquet({path}, hive_partitioning = false)", path=exact_path(path))
    rows = Relation(job.engine, reader, dict.fromkeys(schema.names, "VARCHAR"))
    typed = {
        column: _typed(job, name(column), seen) for column, seen in zip(rows.columns, kinds, strict=True)
    }
    values = {column: value for column, (value, _) in typed.items()}
    return Part(rows.project(values), headers, [holds for _, holds in typed.values()], [Span(0, 1, count)])


def _text(values: Sequence[Any], seen: set[type]) -> "pa.Array":
    import pyarrow as pa

    kinds = set(map(type, values)) - {type(None)}
    seen |= kinds
    if kinds in ({str}, {int}, set()):
        return pa.array(values).cast(pa.large_string())
    return pa.array([_printed(value) for value in values], pa.large_string())


def _printed(value: object) -> str | None:
    if isinstance(value, bytes):
        return "\\x" + value.hex(" ").replace(" ", "\\x") if value else ""
    return None if value is None else str(value)


def _typed(job: Job, x: Sql, kinds: set[type]) -> tuple[Sql, Holds]:
    if kinds <= {str}:
        return x, Holds.MAYBE_DATES
    if len(kinds) == 1:
        return cast(x, _PURE[next(iter(kinds))]), Holds.TYPED
    if str not in kinds and job.source.decimal == ",":
        return sql("replace({x}, '.', ',')", x=x), Holds.PRINTED
    return x, Holds.PRINTED if float in kinds else Holds.WRITTEN
