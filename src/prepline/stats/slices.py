"""A column's sorted values as a bounded list of slices, for methods that search for the best cuts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from prepline.sql import Sql, sql
from prepline.stats.asks import Learning, query_arrow
from prepline.stats.binning import between
from prepline.stats.quantiles import extent, share_of_range

MOST_SLICES = 8192


@dataclass(frozen=True)
class Slices:
    lows: NDArray[Any]
    highs: NDArray[Any]
    means: NDArray[Any]
    counts: NDArray[Any]

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.lows[part], self.highs[part], self.means[part], self.counts[part])

    def cuts(self, starts: Iterable[int]) -> list[float]:
        """The midpoints in front of these slices."""
        return [between(self.highs[start - 1], self.lows[start]) for start in starts]


def slices(x: Sql, most: int = MOST_SLICES) -> Learning[Slices]:
    """Up to `most` distinct values, each is a slice. Beyond that, neighbours share one.

    A slice is then narrow both in rank and in value, so neither a crowd nor a long tail is blurred.
    """
    count, low, high = yield from extent(x)
    if not count or low == high:
        return Slices(*(np.array([value] if count else []) for value in (low, high, low, count)))
    found = yield from query_arrow(
        """SELECT min(v) AS low, max(v) AS high, CAST(sum(size) AS BIGINT) AS size,
            fsum(v / {count} * size) / sum(size) * {count} AS mean
        FROM (
            SELECT v, size, row_number() OVER (ORDER BY v) - 1 AS place, count(*) OVER () AS places
            FROM (
                SELECT v, count(*) AS size FROM (SELECT {x} AS v FROM {rows}) WHERE v IS NOT NULL GROUP BY v
            )
        ) GROUP BY {number} ORDER BY 1""",
        x=x,
        count=float(count),
        number=slice_number(low, high, most),
    )
    lows, highs, counts, means = (column.to_numpy() for column in found.columns)
    return Slices(lows, highs, np.clip(means, lows, highs), counts)


def slice_number(low: float, high: float, most: int) -> Sql:
    """The slice of the value `v`, which has that `place` among so many `places`."""
    return sql(
        """CASE WHEN places <= {most} THEN place
        ELSE floor(place * {half} / places) + floor({share} * {half}) END""",
        most=most,
        half=most // 2,
        share=share_of_range(low, high),
    )
