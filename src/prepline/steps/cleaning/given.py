"""Values that a person typed, read as a column's type."""

import math
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BeforeValidator

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.plain import plain

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MOST_DIGITS = 38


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
        return _moment(datetime.fromisoformat(text), column)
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


def _moment(moment: datetime, column: Column) -> str:
    if offset := moment.utcoffset():
        moment -= offset
    if column.type != "DATE":
        return moment.replace(tzinfo=None).isoformat()
    if moment.time() != time():
        raise ValueError(moment)
    return moment.date().isoformat()
