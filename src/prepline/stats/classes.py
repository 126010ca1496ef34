"""Whether a column holds classes or measurements."""

from prepline.columns import Column, Kind
from prepline.sql import count_where, sql
from prepline.stats.asks import Learning, aggregate, query

MOST_NUMBERED_CLASSES = 20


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
