"""How far a source has been read."""

import re
from datetime import UTC, date, datetime, time, timedelta
from numbers import Number
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Engine, Relation
from prepline.errors import DataError
from prepline.incremental.state import Cursor, Origin
from prepline.plain import plain
from prepline.sql import Sql, cast, count_where, sql
from prepline.state.inputs import newest_time

_EARLIEST = datetime(1, 1, 3)
_ISO_DATE, _OTHER_DATE = r"^\d{4}[-/]\d\d[-/]\d\d", r"^\d\d?[-/. ]\w+[-/. ]\d\d"
# A row is stamped before its transaction commits, and a local clock goes back by an hour once a year.
DEFAULT_LOOKBACK = timedelta(hours=1)


def advanced(
    origin: Origin, rows: Relation, cursor: Column, now: datetime, looks_back: bool
) -> dict[str, Any]:
    """The origin's `newest` and `cursor` after these rows."""
    times = [t for t in (newest_time(rows, cursor.name, now), origin.newest) if t is not None]
    fields: dict[str, Any] = {"newest": max(times, default=None)}
    if cursor.kind is Kind.TEXT:
        _refuse_unordered_text(origin, rows, cursor)
    greatest = sql("max({x})", x=cursor.value)
    if origin.cursor:
        before = sql("TRY_CAST({value} AS {type})", value=origin.cursor.value, type=Sql(cursor.type))
        greatest = sql("greatest({now}, {earlier})", now=greatest, earlier=before)
    [value] = rows.aggregate([greatest])
    if value is None:
        return fields
    if isinstance(value, date):
        # One row stamped in the future would otherwise hide all that come before that day.
        value = min(value, _as_kind_of(value, now))
    elif looks_back:
        remedy = "Declare it a time in `types`, or remove" if cursor.kind is Kind.TEXT else "Remove"
        raise DataError(f"`lookback` is a time, but the cursor is {cursor.type}. {remedy} `lookback`.")
    return fields | {"cursor": Cursor(value=plain(value), type=cursor.type)}


def is_ordered(cursor: Cursor) -> bool:
    """Other text than an ISO time may go on with a value that sorts first, as `10` does before `9`."""
    return cursor.type != "VARCHAR" or bool(re.match(_ISO_DATE, cursor.value))


def _refuse_unordered_text(origin: Origin, rows: Relation, cursor: Column) -> None:
    other = rows.where(sql("NOT regexp_matches({x}, {iso})", x=cursor.sql, iso=_ISO_DATE))
    dated = count_where(sql("regexp_matches({x}, {date})", x=cursor.sql, date=_OTHER_DATE))
    *lengths, dates = other.aggregate(
        [*(sql(f"{f}(length({{x}}))", x=cursor.sql) for f in ("min", "max")), dated]
    )
    lengths += [len(origin.cursor.value)] if origin.cursor and not is_ordered(origin.cursor) else []
    if dates or len(set(filter(None, lengths))) > 1:
        raise DataError(
            f"{cursor.name!r} is text that does not sort as it grows, so new rows would seem old. Declare it a "
            "number or a time in the source's `types`, with `date_format` if need be, or remove `cursor`."
        )


def read_from(cursor: Cursor, lookback: timedelta | None, engine: Engine) -> object:
    """The least value of the cursor that is read again."""
    [(value,)] = engine.fetch(sql("SELECT {value}", value=cast(cursor.value, cursor.type)))
    if not isinstance(value, date | Number):
        return cursor.value
    if lookback is None and isinstance(value, datetime):
        lookback = DEFAULT_LOOKBACK
    if not (lookback and isinstance(value, date)):
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return _as_kind_of(value, moment - min(lookback, moment.replace(tzinfo=None) - _EARLIEST))


def _as_kind_of(model: date, moment: datetime) -> date:
    if not isinstance(model, datetime):
        return moment.date()
    return moment if model.tzinfo and moment.tzinfo else moment.replace(tzinfo=model.tzinfo and UTC)
