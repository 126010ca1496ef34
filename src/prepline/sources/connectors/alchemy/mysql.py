"""MySQL and MariaDB, whose server writes each row as one line of CSV.

Python's drivers would round a FLOAT, drop a TIMESTAMP's zone, and take several times as long to make each value.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa
import sqlglot
from sqlalchemy.dialects.mysql import CHAR
from sqlglot.errors import SqlglotError

from prepline.engines import Relation
from prepline.errors import DataError, counted
from prepline.sources.connectors import database
from prepline.sources.connectors.alchemy import rows as generic
from prepline.sources.connectors.database import DatabaseJob
from prepline.sources.parts import LONGEST_RECORD, Part, Span, Spool, typed_part
from prepline.sql import Sql, case, cast, count_where, name, sql, try_cast

_ZONED = "TIMESTAMPTZ"
# By the protocol's codes for the types of columns.
_BIGINT, _BIT, _GEOMETRY, _DECIMALS = 8, 16, 255, (0, 246)
_TYPES = {
    **dict.fromkeys((1, 2, 3, _BIGINT, 9, 13), "BIGINT"),
    **{4: "FLOAT", 5: "DOUBLE", 6: "VARCHAR", 7: _ZONED, 10: "DATE", 11: "TIME", 12: "TIMESTAMP", 14: "DATE"},
}
_DATES = ("DATE", "TIMESTAMP", _ZONED)
_MOST_DIGITS, _MOST_PLACES = 38, 18
_ROWS_AT_ONCE = 2_000


class _Column(NamedTuple):
    header: str
    code: int
    type: str

    @property
    def cell(self) -> "sa.ColumnElement[Any]":
        """Empty for a null. It is null only if it would be longer than the server allows."""
        x: Any = sa.column(self.header)
        if self.type in ("VARCHAR", "BLOB"):
            value = sa.func.st_astext(x) if self.code == _GEOMETRY else x
            text = sa.func.hex(x) if self.type == "BLOB" else sa.func.replace(_in_utf8(value), '"', '""')
            # The dot tells an empty text from a null.
            return sa.func.IF(x.is_(None), "", sa.func.concat('".', text, '"'))
        if self.type == _ZONED:
            # This gives the stored instant, also in the hour that the session's zone repeats.
            return sa.func.IF(x.is_(None), "", sa.func.ifnull(sa.func.unix_timestamp(x), 0))
        # The server prints a FLOAT with six digits, and a BIT as bytes.
        exact = x * sa.literal_column("1e0") if self.type == "FLOAT" else x
        return sa.func.ifnull(sa.func.concat(x + 0 if self.code == _BIT else exact), "")


def read(job: DatabaseJob, connection: sa.Connection) -> Part:
    source = generic.selection(job, connection, job.source.query and _keeping_its_order(job.source.query))
    headers = generic.headers_of(connection, source)
    described = _described(connection, source, headers)
    columns = [described[position] for position in database.wanted_positions(job, headers)]
    # The first cell is no value, so that no line is empty.
    cells = [part for column in columns for part in (",", column.cell)]
    query = sa.select(sa.cast(sa.func.concat("0", *cells, "\n"), sa.BINARY)).select_from(source)
    if (position := database.cursor_position(job, headers)) is not None:
        query = query.where(*_new(job, described[position]))
    spool, size = Spool(job, len(columns) + 1), 0
    for batch in generic.batches(connection, query.limit(job.head), _ROWS_AT_ONCE):
        lines = [line for (line,) in batch]
        if None in lines or max(map(len, lines)) > LONGEST_RECORD:
            raise DataError(
                f"a row is longer than {LONGEST_RECORD // 2**20} MB, or than the server's `max_allowed_packet`. "
                "Leave its largest column out with `columns`."
            )
        spool.add_lines(0, size + 1, b"".join(lines), len(lines))
        size += len(lines)
    return typed_part(_typed(job, spool.rows(), columns), [c.header for c in columns], [Span(0, 1, size)])


def _keeping_its_order(query: str) -> str:
    """The server ignores the ORDER BY of a subquery that has no LIMIT."""
    try:
        parsed = sqlglot.parse_one(query, dialect="mysql")
    except SqlglotError:
        return query
    is_unlimited = parsed.args.get("order") and not parsed.args.get("limit")
    return f"{database.query_text(query)}LIMIT {2**63 - 1}" if is_unlimited else query


def _in_utf8(x: Any) -> "sa.ColumnElement[Any]":
    return sa.cast(x, CHAR(charset="utf8mb4")).collate("utf8mb4_bin")


def _described(connection: sa.Connection, source: sa.FromClause, headers: Sequence[str]) -> list[_Column]:
    """Drivers do not tell a BLOB from a TEXT, nor which numbers are unsigned. One row of nulls shows both."""
    empty = sa.select(*map(sa.column, headers)).select_from(source).limit(0).subquery("empty")
    nulls = sa.select(sa.literal_column("1")).subquery("one").outerjoin(empty, sa.true())
    with connection.execute(sa.select(*empty.c).select_from(nulls)) as result:
        types: list[Any] = list(result.cursor.description)
    numbers = [
        sa.func.coalesce(x, sa.literal_column("-1"))
        if own[1] in (_BIGINT, *_DECIMALS)
        else sa.func.charset(x)
        for x, own in zip(empty.c, types, strict=True)
    ]
    with connection.execute(sa.select(*numbers).select_from(nulls)) as result:
        signed, charsets = list(result.cursor.description), result.one()
    return [
        _Column(header, own[1], _type_of(own, with_sign, charset))
        for header, own, with_sign, charset in zip(headers, types, signed, charsets, strict=True)
    ]


def _type_of(own: Sequence[Any], with_sign: Sequence[Any], charset: object) -> str:
    """From the descriptions of the column as it is, and of a number that may also be negative."""
    code, length, scale = own[1], with_sign[3], with_sign[5]
    if code in _DECIMALS:
        # The length counts the sign and the point.
        digits = length - 1 - bool(scale)
        if digits <= _MOST_DIGITS:
            return f"DECIMAL({digits},{scale})"
        return f"DECIMAL({_MOST_DIGITS},{min(scale, _MOST_PLACES)})"
    if code == _BIT:
        return "BOOLEAN" if own[3] == 1 else "UBIGINT"
    if code == _BIGINT and with_sign[1] in _DECIMALS:
        return "UBIGINT"
    return _TYPES.get(code) or ("BLOB" if charset == "binary" and code != _GEOMETRY else "VARCHAR")


def _new(job: DatabaseJob, cursor: _Column) -> list["sa.ColumnElement[bool]"]:
    x: Any = sa.column(cursor.header)
    is_date = cursor.type in _DATES
    kind = (
        datetime if is_date else Decimal if cursor.type.startswith(("BIGINT", "UBIGINT", "DECIMAL")) else str
    )
    # A zero date is a null.
    nulls = [x.is_(None), *([x == sa.literal_column("0")] if is_date else [])]
    return [sa.or_(*nulls, bound) for bound in generic.within(job, x, kind, is_zoned=cursor.type == _ZONED)]


def _typed(job: DatabaseJob, lines: Relation, columns: Sequence[_Column]) -> Relation:
    """A column whose type cannot hold one of its values, such as the 30th of February, stays text."""
    texts = {f"c{number}": column for number, column in enumerate(columns, 1)}
    doubtful = {
        key: c for key, c in texts.items() if c.type in (*_DATES, "TIME") or c.type.startswith("DECIMAL(38")
    }
    asks = [
        count_where(condition)
        for key, column in doubtful.items()
        for condition in (_is_zero(name(key), column), _does_not_fit(name(key), column))
    ]
    counts = iter(lines.aggregate(asks) if asks else ())
    values = {key: _value(name(key), column) for key, column in texts.items()}
    for key, column in doubtful.items():
        if zeros := next(counts):
            job.warn(f"column {column.header!r} has {counted(zeros, 'zero date')}, read as null.")
        if next(counts):
            job.warn(
                f"column {column.header!r} is read as text, because {column.type} does not hold all its values."
            )
            values[key] = case([(_is_zero(name(key), column), None)], name(key))
    return lines.project(values)


def _value(x: Sql, column: _Column) -> Sql:
    if column.type in ("VARCHAR", "BLOB"):
        return sql("substr({x}, 2)" if column.type == "VARCHAR" else "unhex(substr({x}, 2))", x=x)
    if column.type == _ZONED:
        microseconds = sql("CAST(CAST({x} AS DECIMAL(24, 6)) * 1000000 AS BIGINT)", x=x)
        return cast(sql("make_timestamp(NULLIF({n}, 0))", n=microseconds), _ZONED)
    return try_cast(x, column.type) if column.type in (*_DATES, "TIME") else cast(x, column.type)


def _is_zero(x: Sql, column: _Column) -> Sql:
    if column.type == _ZONED:
        return sql("CAST({x} AS DECIMAL(18, 6)) = 0", x=x)
    return sql("starts_with({x}, '0000-00-00')" if column.type in _DATES else "FALSE", x=x)


def _does_not_fit(x: Sql, column: _Column) -> Sql:
    if column.type.startswith("DECIMAL"):
        places = int(column.type.rstrip(")").partition(",")[2])
        pattern = rf"-?0*\d{{0,{_MOST_DIGITS - places}}}(\.\d{{0,{places}}}0*)?"
        return sql("NOT regexp_full_match({x}, {pattern})", x=x, pattern=pattern)
    template = "{x} IS NOT NULL AND {value} IS NULL AND NOT {zero}"
    return sql(template, x=x, value=_value(x, column), zero=sql("({z})", z=_is_zero(x, column)))
