"""A column's most frequent values, and whether it holds classes or measurements."""

from typing import Any

from prepline.columns import Column, Kind
from prepline.sql import Sql, count_where, sql
from prepline.stats.asks import Learning, aggregate, query

MOST_NUMBERED_CLASSES = 20


def most_frequent(x: Sql, most: int, least_count: int = 1) -> Learning[list[Any]]:
    """The most frequent first, and of two as frequent, the lesser. Nulls are left out."""
    # count(v) drops the nulls. A filter on the rows would evaluate `x` a second time.
    found = yield from query(
        """SELECT v FROM (SELECT {x} AS v FROM {rows})
        GROUP BY v HAVING count(v) >= {least} ORDER BY count(v) DESC, v LIMIT {most}""",
        x=x,
        least=least_count,
        most=most,
    )
    return [value for (value,) in found]


def is_categorical(column: Column) -> Learning[bool]:
    """Text and booleans are; so are whole numbers with few values that repeat, such as 0 and 1."""
    if column.kind is not Kind.NUMBER:
        return column.kind in (Kind.TEXT, Kind.BOOLEAN)
    x = column.value
    count, fractions = yield from aggregate(
        sql("count({x})", x=x), count_where(sql("{x} <> floor({x})", x=x))
    )
    if fractions:
        return False
    [(values,)] = yield from query("SELECT count(DISTINCT {x}) FROM {rows}", x=x)
    return values <= min(MOST_NUMBERED_CLASSES, max(2, count / 2))
