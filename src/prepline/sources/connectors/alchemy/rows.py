"""A table or query of any dialect, with the types of the values that its driver gives."""

import json
import operator
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Number
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from prepline.errors import DataError
from prepline.sources.connectors import database
from prepline.sources.connectors.database import DatabaseJob
from prepline.sources.connectors.frames import FrameBuffer
from prepline.sources.parts import Part

_BATCH_CELLS = 200_000
_COMPARISONS = {">=": operator.ge, "<=": operator.le}
# Arrow takes a column of any one of these exactly.
_NATIVE = (bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal)
# The database may compare a time in its session's zone.
_ZONE_MARGIN = timedelta(days=1)


def read(job: DatabaseJob, connection: sa.Connection) -> Part:
    source = selection(job, connection)
    headers = headers_of(connection, source)
    wanted = [headers[position] for position in database.wanted_positions(job, headers)]
    query: Any = sa.select(*map(sa.column, wanted)).select_from(source)
    if (position := database.cursor_position(job, headers)) is not None:
        query = query.where(*_new(job, connection, source, sa.column(headers[position])))
    buffer = FrameBuffer(job)
    for batch in batches(connection, query.limit(job.head), max(1, _BATCH_CELLS // len(wanted))):
        arrays, is_mixed = zip(*map(_array, zip(*batch, strict=True)), strict=True)
        buffer.add_table(
            pa.Table.from_arrays(arrays, wanted), frozenset(n for n, m in enumerate(is_mixed) if m)
        )
    buffer.add_table(pa.Table.from_arrays([pa.nulls(0)] * len(wanted), wanted))
    return buffer.one_part()


def selection(job: DatabaseJob, connection: sa.Connection, query: str | None = None) -> sa.FromClause:
    """`query` stands in for the source's own."""
    if query := query or job.source.query:
        # SQLAlchemy would take `:name` for a parameter.
        return sa.text(database.query_text(query).replace(":", r"\:")).columns().subquery("q")
    inspector, named = sa.inspect(connection), (job.source.table or "").replace('"', "").lower()
    default = inspector.default_schema_name
    others = (
        [s for s in inspector.get_schema_names() if named.startswith(f"{s.lower()}.")] if "." in named else []
    )
    tables = [
        (schema, table, schema == default)
        for schema in dict.fromkeys(filter(None, [default, *others]))
        for table in (*inspector.get_table_names(schema), *inspector.get_view_names(schema))
    ]
    if not (default or others):
        raise DataError("`url` names no database. Add one, or write `table` as `database.table`.")
    schema, table = database.chosen_table(job, tables)
    return sa.table(table, schema=schema)


def headers_of(connection: sa.Connection, source: sa.FromClause) -> list[str]:
    with connection.execute(sa.select(sa.text("*")).select_from(source).where(sa.false())) as empty:
        headers = list(empty.keys())
    if len(set(headers)) < len(headers):
        raise DataError("the query gives two columns of one name. Rename one with AS.")
    return headers


def batches(connection: sa.Connection, query: "sa.Select[Any]", size: int) -> Iterator[Sequence[Any]]:
    """Through a cursor on the server, where the driver has one."""
    with connection.execute(query, execution_options={"stream_results": True, "yield_per": size}) as result:
        try:
            yield from result.partitions()
        except BaseException:
            # Some drivers would fetch all the other rows before they close the cursor.
            connection.invalidate()
            raise


def within(
    job: DatabaseJob, x: "sa.ColumnClause[Any]", kind: type, *, is_zoned: bool
) -> Iterator["sa.ColumnElement[bool]"]:
    """For a cursor whose values are of this `kind`."""
    for comparison, end in database.cursor_bounds(job):
        if isinstance(end, datetime) and issubclass(kind, date):
            margin = _ZONE_MARGIN * (-1 if comparison.text == ">=" else 1)
            yield _COMPARISONS[comparison.text](x, end + margin if is_zoned and 1 < end.year < 9999 else end)
        elif isinstance(end, int | Decimal) and issubclass(kind, Number):
            yield _COMPARISONS[comparison.text](x, end)


def _new(
    job: DatabaseJob, connection: sa.Connection, source: sa.FromClause, x: "sa.ColumnClause[Any]"
) -> Iterator["sa.ColumnElement[bool]"]:
    """Text is not compared, since the database's collation may sort it in another way."""
    example = connection.scalar(sa.select(x).select_from(source).where(x.is_not(None)).limit(1))
    for condition in within(job, x, type(example), is_zoned=bool(getattr(example, "tzinfo", None))):
        yield sa.or_(x.is_(None), condition)


def _array(values: Sequence[Any]) -> tuple[pa.Array, bool]:
    """With whether it is the text of values that no one type holds."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {memoryview, bytearray}:
        return pa.array([None if value is None else bytes(value) for value in values]), False
    zones = (
        {value.tzinfo is not None for value in values if value is not None}
        if kinds <= {datetime, time}
        else set()
    )
    if len(kinds) == 1 and kinds.issubset(_NATIVE) and len(zones) < 2 and (kinds, zones) != ({time}, {True}):
        try:
            array = pa.array(values, pa.timestamp("us", "UTC") if zones == {True} else None)
            # The width of a decimal must not depend on which rows came.
            return array.cast(pa.decimal128(38, array.type.scale)) if kinds == {Decimal} else array, False
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass
    texts = pa.array([None if value is None else _text(value) for value in values], pa.string())
    return texts, all(issubclass(kind, Number | date) for kind in kinds)


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str, ensure_ascii=False)
    return format(value, "f") if isinstance(value, Decimal) else str(value)
