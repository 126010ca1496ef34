"""Descriptive statistics of a column of any type: frequent values, and the mean, median or mode by group."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.errors import DataError, listing
from prepline.sql import Sql, aliased, all_of, case, cast, count_where, names, sql
from prepline.stats.asks import Learning, aggregate, query
from prepline.stats.quantiles import quantiles

MOST_NUMBERED_CLASSES = 20

MOST_GROUPS = 1_000_000

# Dividing by a power of two loses nothing, and keeps the sum of huge values finite.
_AGGREGATES = {
    "mean": "favg({x} / 1099511627776) * 1099511627776",
    "median": "quantile_cont({x}, 0.5)",
    "middle": "quantile_disc({x}, 0.5)",
    "min": "min({x})",
    "max": "max({x})",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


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


def statistic_of(column: Column, statistic: str) -> Learning[Any]:
    """The mean, median, mode, min or max; None without values. `middle` is the discrete median."""
    refuse_nested([column])
    x = _operand(column, statistic)
    if statistic == "mode":
        return next(iter((yield from most_frequent(x, 1))), None)
    if statistic == "median":
        middle = yield from quantiles(x, [0.5])
        value = middle[0] if middle else None
    else:
        [value] = yield from aggregate(statistic_sql(x, statistic))
    return _restored(column, statistic, value)


def statistic_by(column: Column, statistic: str, by: Sequence[Column]) -> Learning[list[list[Any]]]:
    """For each group its keys and then its value, which is None if it has only nulls."""
    refuse_nested(by)
    keys = {f"k{index}": key.value for index, key in enumerate(by)}
    x = _operand(column, statistic)
    source = "(SELECT {items} FROM {rows} WHERE {keyed})"
    if statistic == "mode":
        grouped = f"""SELECT {{keys}}, v FROM (
            SELECT {{keys}}, v, row_number() OVER (PARTITION BY {{keys}} ORDER BY count(v) DESC, v) AS place
            FROM {source} GROUP BY {{keys}}, v
        ) WHERE place = 1"""
    else:
        grouped = f"SELECT {{keys}}, {{value}} FROM {source} GROUP BY {{keys}}"
    groups = yield from query(
        grouped + " ORDER BY {keys} LIMIT {most}",
        items=aliased({**keys, "v": x}),
        keyed=all_of(key.is_present for key in by),
        keys=names(keys),
        value=None if statistic == "mode" else statistic_sql(Sql("v"), statistic),
        most=MOST_GROUPS + 1,
    )
    if len(groups) > MOST_GROUPS:
        raise DataError(
            f"{listing(key.name for key in by)} make more than {MOST_GROUPS:,} groups. Use coarser ones."
        )
    return [[*group[:-1], _restored(column, statistic, group[-1])] for group in groups]


def refuse_nested(columns: Sequence[Column]) -> None:
    """A learned value is a single number, text or time."""
    for column in columns:
        if column.is_nested:
            raise DataError(
                f"{column.name!r} is {column.type}, but the step needs single values. Leave it out, or "
                "`cast` it to VARCHAR first."
            )


def statistic_sql(x: Sql, statistic: str) -> Sql:
    """Any statistic but the mode, as an aggregate."""
    return sql(_AGGREGATES[statistic], x=x)


def position(column: Column) -> Sql:
    """A number or a time as a double that is finite or missing."""
    if column.kind is not Kind.TIME:
        return column.finite
    return case([(sql("isfinite({x})", x=column.sql), cast(sql("epoch_us({x})", x=column.sql), "DOUBLE"))])


def _operand(column: Column, statistic: str) -> Sql:
    if statistic in ("mean", "median"):
        return position(column)
    if column.type in FLOAT_TYPES:
        return column.finite
    return (
        case([(sql("isfinite({x})", x=column.sql), column.sql)]) if column.kind is Kind.TIME else column.sql
    )


def _restored(column: Column, statistic: str, value: Any) -> Any:
    if value is None or column.kind is not Kind.TIME or statistic not in ("mean", "median"):
        return value
    timestamp = _EPOCH + timedelta(microseconds=round(value))
    if column.type == "DATE":
        return timestamp.date()
    return timestamp if column.type.endswith("ZONE") else timestamp.replace(tzinfo=None)
