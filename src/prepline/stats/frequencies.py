"""The values that occur most often."""

from typing import Any

from prepline.sql import Sql
from prepline.stats.asks import Learning, query


def most_frequent(x: Sql, most: int, least_count: int = 1) -> Learning[list[Any]]:
    """The most frequent first, and of two as frequent, the lesser. A gap is no value."""
    # Gaps leave by their count. A filter on the rows would work `x` out a second time.
    found = yield from query(
        """SELECT v FROM (SELECT {x} AS v FROM {rows})
        GROUP BY v HAVING count(v) >= {least} ORDER BY count(v) DESC, v LIMIT {most}""",
        x=x,
        least=least_count,
        most=most,
    )
    return [value for (value,) in found]
