"""The type of a column once computed numbers are written into it: nothing may be cut off."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.sql import Sql, cast
from prepline.stats.asks import Learning
from prepline.stats.quantiles import extent

_EXACT_IN_A_DOUBLE = 2**53
_ROOM_IN_A_DECIMAL = 1e28
_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_GREATEST_FLOAT = 3.4e38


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
