"""Runs of equal values in sorted order, found by sorting only the values near them."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import accumulate

from prepline.sql import TRUE, Sql, cast, sql
from prepline.stats.asks import Learning, query
from prepline.stats.quantiles import SORTED_AT_ONCE, counted_runs, repeats_much, share_of_range

_BUCKETS = 16_384


@dataclass(frozen=True)
class Run:
    value: float
    start: int
    end: int
    """The value holds the places from `start` up to, but without, `end`."""
    previous: float | None
    following: float | None


def runs_at(x: Sql, ranks: Collection[int], count: int, low: float, high: float) -> Learning[dict[int, Run]]:
    """The run at each of these places (from 0), given the `extent` of values that are not all equal."""
    if count <= SORTED_AT_ONCE or (yield from repeats_much(x)):
        return (yield from _sorted_runs(x, ranks, TRUE))
    bucket = cast(sql("floor({share} * {many})", share=share_of_range(low, high), many=_BUCKETS), "INTEGER")
    buckets = yield from query(
        """SELECT {bucket}, count(*), min(v), max(v) FROM (SELECT {x} AS v FROM {rows})
        WHERE v IS NOT NULL GROUP BY 1 ORDER BY 1""",
        bucket=bucket,
        x=x,
    )
    numbers, sizes, least, greatest = zip(*buckets, strict=True)
    starts = list(accumulate(sizes, initial=0))
    homes = {rank: bisect_right(starts, rank) - 1 for rank in ranks}
    mixed = sorted({home for home in homes.values() if least[home] < greatest[home]})
    # Only the buckets of several values are sorted, so places there leave out the rows of all the others.
    before = accumulate((sizes[home] for home in mixed), initial=0)
    skipped = {home: starts[home] - rows for home, rows in zip(mixed, before, strict=False)}
    places = {rank: rank - skipped[home] for rank, home in homes.items() if home in skipped}
    chosen = sql("{bucket} IN ({numbers})", bucket=bucket, numbers=[numbers[home] for home in mixed])
    found = (yield from _sorted_runs(x, set(places.values()), chosen)) if mixed else {}

    def run_at(rank: int, home: int) -> Run:
        previous = greatest[home - 1] if home else None
        following = least[home + 1] if home + 1 < len(buckets) else None
        if home not in skipped:
            return Run(least[home], starts[home], starts[home + 1], previous, following)
        run = found[places[rank]]
        return replace(
            run,
            start=run.start + skipped[home],
            end=run.end + skipped[home],
            previous=previous if run.value == least[home] else run.previous,
            following=following if run.value == greatest[home] else run.following,
        )

    return {rank: run_at(rank, home) for rank, home in homes.items()}


def _sorted_runs(x: Sql, ranks: Collection[int], among: Sql) -> Learning[dict[int, Run]]:
    return {place: Run(*run) for place, run in (yield from counted_runs(x, ranks, among)).items()}
