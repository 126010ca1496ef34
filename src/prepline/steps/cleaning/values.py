"""Writing values into a column: typed values are read as its type, and computed numbers widen it."""

import math
import re
from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BeforeValidator

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.plain import plain
from prepline.sql import Sql, case, cast, sql
from prepline.stats.asks import Learning
from prepline.stats.quantiles import extent

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MOST_DIGITS = 38

_EXACT_IN_A_DOUBLE = 2**53
_ROOM_IN_A_DECIMAL = 1e28
_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_GREATEST_FLOAT = 3.4e38


def _dates_as_text(value: object) -> object:
    return str(value) if isinstance(value, date | time) else value


# A value in the pipeline file.
Scalar = Annotated[bool | int | float | str, BeforeValidator(_dates_as_text)]


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(plain(value))


def read_as(value: object, column: Column) -> Any:
    """The value as JSON holds it for the column, the same however it was spelled. Raises ValueError."""
    text = as_text(value)
    if column.kind is Kind.NUMBER:
        return _number(text, column)
    if column.kind is Kind.BOOLEAN:
        if text.lower() not in _TRUTHS:
            raise ValueError(text)
        return _TRUTHS[text.lower()]
    if column.kind is Kind.TIME:
        return _timestamp(datetime.fromisoformat(text), column)
    if column.type == '"NULL"':
        raise ValueError(text)
    return text


def _number(text: str, column: Column) -> float | int | str:
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ValueError(text) from None
    if number.is_nan():
        raise ValueError(text)
    if column.type in FLOAT_TYPES or math.isinf(number) or abs(number.adjusted()) >= _MOST_DIGITS:
        return plain(float(number))
    # A fraction stays text, which a decimal column reads exactly.
    return int(number) if number == int(number) else format(number, "f").rstrip("0")


def _timestamp(timestamp: datetime, column: Column) -> str:
    if offset := timestamp.utcoffset():
        timestamp -= offset
    if column.type != "DATE":
        return timestamp.replace(tzinfo=None).isoformat()
    if timestamp.time() != time():
        raise ValueError(timestamp)
    return timestamp.date().isoformat()


def is_huge(*values: float | None) -> bool:
    """Whether whole numbers of this size would lose digits as doubles, but not as decimals."""
    return _EXACT_IN_A_DOUBLE <= max(abs(value or 0) for value in values) < _ROOM_IN_A_DECIMAL


def holds_huge(column: Column) -> Learning[bool]:
    if column.kind is not Kind.NUMBER or column.type in FLOAT_TYPES:
        return False
    _, low, high = yield from extent(column.finite)
    return is_huge(low, high)


def fractional_type(column: Column, *, huge: bool = False) -> str:
    """A type for the column's own values and for any fraction."""
    if column.type in FLOAT_TYPES:
        return column.type
    return "DECIMAL(38,9)" if huge else "DOUBLE"


def type_holding(column: Column, values: Iterable[Any], *, huge: bool = False) -> str:
    """The column's own type if the values fit it exactly, else a wider one."""
    if column.kind is not Kind.NUMBER:
        return "VARCHAR" if column.kind is Kind.TEXT else column.type
    if column.type == "DOUBLE" or all(_fits(value, column) for value in set(values) - {None}):
        return column.type
    return "DOUBLE" if column.type == "FLOAT" else fractional_type(column, huge=huge)


def widened(column: Column, type_name: str) -> Sql:
    return column.value if type_name == column.type else cast(column.value, type_name)


def clipped(column: Column, low: object, high: object, type_name: str) -> Sql:
    """The value in that type, held between the limits. NaN becomes a null."""
    x = column.sql
    nan = [(sql("isnan({x})", x=x), None)] if column.type in FLOAT_TYPES else []
    limits = [
        (sql(f"{{x}} {sign} {{limit}}", x=x, limit=limit), cast(limit, type_name))
        for sign, limit in (("<", low), (">", high))
    ]
    return case([*nan, *limits], x if type_name == column.type else cast(x, type_name))


def _fits(value: Any, column: Column) -> bool:
    number = Decimal(str(value))
    if column.type in FLOAT_TYPES:
        return not _GREATEST_FLOAT < abs(float(number)) < math.inf
    if not number.is_finite():
        return False
    if column.is_whole:
        size = 2 ** _BITS[column.type.removeprefix("U")]
        least = 0 if column.type.startswith("U") else -size // 2
        return number == int(number) and least <= number < least + size
    digits, decimals = map(int, re.findall(r"\d+", column.type))
    return abs(number) < 10 ** (digits - decimals) and not any(
        f"{number:f}".partition(".")[2][decimals:].strip("0")
    )
