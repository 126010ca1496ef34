"""Comparing keys whose types differ between sources, without rounding either."""

from collections.abc import Callable

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.sql import Sql, case, cast, sql, try_cast


def comparable(left: Column, right: Column) -> tuple[Sql, Sql] | None:
    """Two expressions that are equal where the keys mean the same. None for types with nothing in common."""
    if left.type == right.type:
        return left.value, right.value
    for one, other, order in ((left, right, 1), (right, left, -1)):
        if convert := _conversion(one, other):
            first, second = (convert(one, other), other.value)[::order]
            return first, second
    # The engines widen these by themselves, and lose nothing by it.
    return (left.value, right.value) if left.kind is right.kind else None


def _conversion(column: Column, to: Column) -> Callable[[Column, Column], Sql] | None:
    if column.kind is Kind.TEXT and to.kind is not Kind.TEXT:
        return _from_text
    if column.type in FLOAT_TYPES and _is_exact(to):
        return _from_float
    if (column.type, to.type) == ("FLOAT", "DOUBLE"):
        return _by_digits
    return None


def _is_exact(column: Column) -> bool:
    return column.kind is Kind.NUMBER and column.type not in FLOAT_TYPES


def _from_text(column: Column, to: Column) -> Sql:
    text = sql("trim({x})", x=cast(column.sql, "VARCHAR"))
    # As a date, a time of day would be cut off.
    converted = try_cast(text, "TIMESTAMP" if to.type == "DATE" else to.type)
    if not _is_exact(to):
        return converted
    # A cast alone would round 1.6 to 2, and read 0x1F.
    spelling = f"^[+-]?[0-9]+([.][0-9]{{0,{to.decimals}}}0*)?$"
    return case([(sql("regexp_matches({text}, {spelling})", text=text, spelling=spelling), converted)])


def _from_float(column: Column, to: Column) -> Sql:
    converted = try_cast(column.value, to.type)
    return case([(sql("{back} = {x}", back=cast(converted, column.type), x=column.sql), converted)])


def _by_digits(column: Column, to: Column) -> Sql:
    """Widened directly, a float's 0.1 is not a double's."""
    return cast(cast(column.value, "VARCHAR"), to.type)
