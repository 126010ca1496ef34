"""Cut points, and the bin that a value falls in.

Cuts ascend. Bin i is `[cuts[i - 1], cuts[i])` and the outer two are open-ended, so k cuts make k + 1 bins.
Ties can leave fewer cuts than were asked for, and no value or a constant leaves none. In a learning, `x` is
a double that is finite or missing, such as `Column.finite`.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate

from prepline.sql import TRUE, Sql, case, cast, sql
from prepline.stats.asks import Learning, query
from prepline.stats.quantiles import SORTED_AT_ONCE, Run, counted_runs, extent, repeats_much, share_of_range

MOST_BINS = 10_000
# Up to this many cuts, a flat CASE runs as fast as a nested one and is planned faster.
_CUTS_TRIED_IN_TURN = 4

_BUCKETS = 16_384


def width_cuts(x: Sql, bins: int) -> Learning[list[float]]:
    """Bins of equal width between the least and the greatest value."""
    count, low, high = yield from extent(x)
    return even_cuts(low, high, bins) if count else []


def even_cuts(low: float, high: float, bins: int) -> list[float]:
    """Computed in decimal, so that ten bins from 0 to 1 are cut at 0.3 and not at 0.30000000000000004."""
    start, span = as_written(low), as_written(high) - as_written(low)
    return sorted(cut for cut in {float(start + span * i / bins) for i in range(1, bins)} if cut > low)


def depth_cuts(x: Sql, bins: int) -> Learning[list[float]]:
    """Bins of equal count. A quantile that falls on a value moves to the gap below it.

    Where that value alone would fill a bin, it moves to whichever side leaves the bins more even.
    """
    return (yield from depth_levels(x, bins, 1))[0]


def width_levels(low: float, high: float, bins: int, levels: int) -> list[list[float]]:
    """The cuts of each level of a hierarchy, coarsest first. Each level has `bins` times as many bins."""
    return [even_cuts(low, high, bins**level) for level in range(1, levels + 1)]


def depth_levels(x: Sql, bins: int, levels: int) -> Learning[list[list[float]]]:
    """Like `width_levels`, for bins of equal count."""
    finest = bins**levels
    cuts = yield from cuts_at_shares(x, [Fraction(i, finest) for i in range(1, finest)])
    return [
        sorted({cut for share, cut in cuts.items() if share * bins**level % 1 == 0})
        for level in range(1, levels + 1)
    ]


def cuts_at_shares(x: Sql, shares: Sequence[Fraction]) -> Learning[dict[Fraction, float]]:
    """The cut of `depth_cuts` at each of these evenly spaced shares."""
    count, low, high = yield from extent(x)
    if not count or low == high or not shares:
        return {}
    places = {share: share * (count - 1) for share in shares}
    runs = yield from runs_at(x, {int(place) for place in places.values()}, count, low, high)
    depth = count / (len(shares) + 1)
    gaps = {
        share: _gap_near(runs[int(place)], place, share * count, depth) for share, place in places.items()
    }
    # Several cuts in one gap would leave empty bins, so they become its middle.
    claims = Counter(gaps.values())
    return {
        share: between(*gap, places[share] % 1)
        if claims[gap] == 1 and _is_past(runs[int(places[share])], places[share])
        else between(*gap)
        for share, gap in gaps.items()
    }


def bin_number(x: Sql, cuts: Sequence[float], present: Sql | None = None) -> Sql:
    """From 0, in the smallest type that holds it."""
    kind = smallest_whole_type(len(cuts))
    return by_bin(x, cuts, [cast(number, kind) for number in range(len(cuts) + 1)], present)


def smallest_whole_type(largest: float) -> str:
    bits = {"TINYINT": 7, "SMALLINT": 15, "INTEGER": 31}
    return next((kind for kind, size in bits.items() if largest < 2**size), "BIGINT")


def by_bin(x: Sql, cuts: Sequence[float], results: Sequence[object], present: Sql | None = None) -> Sql:
    """The result (a value or an expression) of the bin that `x` falls in, found by binary search.

    `x` is named once for each cut, so give a plain column where you can, and say when it is `present`.
    """

    def search(first: int, last: int) -> Sql:
        def below(place: int) -> Sql:
            return sql("{x} < {cut}", x=x, cut=float(cuts[place]))

        if last - first <= _CUTS_TRIED_IN_TURN:
            return case([(below(place), results[place]) for place in range(first, last)], results[last])
        middle = (first + last) // 2
        return case([(below(middle), search(first, middle))], search(middle + 1, last))

    return case([(present or sql("{x} IS NOT NULL", x=x), search(0, len(cuts)))])


def between(low: float, high: float, share: Fraction = Fraction(1, 2)) -> float:
    """A cut that separates two values, even where no double lies between them."""
    cut = float(as_written(low) * (1 - share) + as_written(high) * share)
    return float(cut if cut > low else high)


def as_written(value: float) -> Fraction:
    return Fraction(Decimal(repr(float(value))))


def _gap_near(run: Run, place: Fraction, wanted_below: Fraction, depth: float) -> tuple[float, float]:
    """The two neighbouring values between which to cut."""
    above = run.end - run.start > max(depth, 1) and run.end - wanted_below < wanted_below - run.start
    if run.following is not None and (run.previous is None or _is_past(run, place) or above):
        return run.value, run.following
    assert run.previous is not None
    return run.previous, run.value


def _is_past(run: Run, place: Fraction) -> bool:
    return place > run.end - 1


def runs_at(x: Sql, ranks: Collection[int], count: int, low: float, high: float) -> Learning[dict[int, Run]]:
    """The run at each of these places (from 0), given the `extent` of values that are not all equal."""
    if count <= SORTED_AT_ONCE or (yield from repeats_much(x)):
        return (yield from counted_runs(x, ranks, TRUE))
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
    found = (yield from counted_runs(x, set(places.values()), chosen)) if mixed else {}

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
