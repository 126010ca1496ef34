"""Compares a column with values from a suite, which JSON has stripped of their types."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.expectations.evaluator import CannotCheck
from prepline.sql import FALSE, Sql, all_of, cast, expr, literal, sql

_GREATEST_FLOAT = 3.4e38


def is_present(column: Column) -> Sql:
    """NULL for a null value, so never negate it."""
    # Engines sort NaN above infinity, and comparing costs half of what `Column.is_missing` does.
    if column.type in FLOAT_TYPES:
        return expr("{x} <= {greatest}", x=column.sql, greatest=cast("inf", column.type))
    return expr("{x} IS NOT NULL", x=column.sql)


def comparable(column: Column) -> Sql:
    """The column in the type that `operand` gives values for it. NaN becomes null."""
    if column.type.startswith("ENUM"):
        return cast(column.sql, "VARCHAR")
    return cast(column.sql, "INTEGER") if column.kind is Kind.BOOLEAN else column.value


def as_text(column: Column) -> Sql:
    if column.kind is Kind.BOOLEAN:
        return sql("CASE WHEN {x} THEN 'True' WHEN NOT {x} THEN 'False' END", x=column.sql)
    return column.sql if column.type == "VARCHAR" else cast(column.value, "VARCHAR")


def as_datetime(value: object) -> datetime | None:
    """A date, a timestamp or their ISO text as a timestamp in UTC."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    return datetime.combine(value, time()) if isinstance(value, date) else None


def operand(column: Column, value: Any) -> Sql | None:
    """The value as SQL that compares with the column. None if it is of another kind."""
    if column.kind in (Kind.NUMBER, Kind.BOOLEAN):
        return _number(column, value) if isinstance(value, Real | Decimal) and value == value else None
    if column.kind is Kind.TIME:
        timestamp = as_datetime(value)
        if timestamp and column.type == "DATE" and timestamp.time() == time():
            return literal(timestamp.date())
        if timestamp and column.type == "TIMESTAMP_NS":
            # A bound such as 9999-12-31 lies beyond what nanoseconds can count.
            timestamp = min(max(timestamp, datetime(1677, 9, 22)), datetime(2262, 4, 11))
        return literal(timestamp) if timestamp else None
    # YAML and Great Expectations both turn text that looks like a date into one.
    text = str(value) if isinstance(value, date | time) else value
    if not isinstance(text, str):
        return None
    if column.kind is Kind.TEXT:
        return literal(text)
    return sql("TRY_CAST({text} AS {type})", text=text, type=Sql(column.type))


def _number(column: Column, value: Any) -> Sql:
    if column.type == "FLOAT" and abs(value) < _GREATEST_FLOAT:
        # As doubles, the column's 0.1 would be greater than the suite's.
        return cast(float(value), "FLOAT")
    if column.type != "DOUBLE" and math.isfinite(value) and value == int(value) and abs(value) < 2**64:
        return literal(int(value))
    return literal(float(value))


def compare(column: Column, operator: str, value: Any) -> Sql:
    other = operand(column, value)
    if other is not None:
        return _compared(_side(column), operator, other, [column] if ">" in operator else [])
    if operator == "=":
        return FALSE
    raise mismatch(column, value)


def _side(column: Column) -> Sql:
    return column.sql if column.type in FLOAT_TYPES else comparable(column)


def _compared(left: Sql, operator: str, right: Sql, guarded: list[Column]) -> Sql:
    holds = expr("{left} {operator} {right}", left=left, operator=Sql(operator), right=right)
    return all_of([holds, *(is_present(column) for column in guarded if column.type in FLOAT_TYPES)])


def mismatch(column: Column, value: object) -> CannotCheck:
    if column.kind is Kind.TIME:
        return CannotCheck(f"{column.name} is {column.type}. Compare it with a date written as 2024-12-31.")
    kind = "text" if isinstance(value, str) else "a date" if isinstance(value, date) else "a number"
    return CannotCheck(
        f"{column.name} is {column.type}, which cannot be compared with {kind}. "
        "If one bad value gave it that type, declare the right one in the source's `types`."
    )


def bounds(expectation: Any) -> list[tuple[str, Any]]:
    """The comparisons that `min_value`, `max_value` and their strictness stand for."""
    low = ">" if getattr(expectation, "strict_min", False) else ">="
    high = "<" if getattr(expectation, "strict_max", False) else "<="
    both = [(low, expectation.min_value), (high, expectation.max_value)]
    return [(operator, value) for operator, value in both if value is not None]


def between(column: Column, expectation: Any) -> Sql:
    return all_of(compare(column, operator, value) for operator, value in bounds(expectation))


def is_in(column: Column, values: Iterable[Any]) -> Sql:
    """True or false, never null."""
    members = list(dict.fromkeys(member for value in values if (member := member_of(column, value))))
    if not members:
        return FALSE
    # DuckDB hashes the members of a subquery, but tries those of a list one by one.
    listed = sql("SELECT unnest([{members}])", members=members)
    return expr("({x} IN ({listed})) IS TRUE", x=comparable(column), listed=listed)


def member_of(column: Column, value: Any) -> Sql | None:
    """As `operand`, but a fraction must not turn a list of large whole numbers into doubles."""
    if column.is_whole and isinstance(value, float) and not value.is_integer():
        return None
    return operand(column, value)


def compare_columns(left: Column, operator: str, right: Column) -> Sql:
    kinds = {Kind.NUMBER if column.kind is Kind.BOOLEAN else column.kind for column in (left, right)}
    if len(kinds) == 1:
        return _compared(_side(left), operator, _side(right), [left, right])
    if operator == "=":
        return FALSE
    raise CannotCheck(
        f"{left.name} is {left.type} and {right.name} is {right.type}, so they cannot be compared."
    )


def require_numbers(*columns: Column) -> None:
    for column in columns:
        if column.kind not in (Kind.NUMBER, Kind.BOOLEAN):
            raise mismatch(column, 0)
