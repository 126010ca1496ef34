"""Where a histogram is cut. Each level has the cuts of the level above, and more within each bucket."""

from fractions import Fraction
from itertools import pairwise

from prepline.engines import Relation
from prepline.spec.summary import Histogram
from prepline.sql import Sql
from prepline.stats.asks import answer
from prepline.stats.binning import between, bin_number, cuts_at_shares, even_cuts
from prepline.stats.slices import slices
from prepline.stats.v_optimal import least_variance_starts

Levels = list[list[float]]


def cuts_by_level(spec: Histogram, x: Sql, rows: Relation, low: float, high: float) -> Levels:
    sizes = [spec.buckets ** (level + 1) for level in range(spec.levels)]
    if spec.method == "width":
        return [even_cuts(low, high, size) for size in sizes]
    if spec.method == "depth":
        cuts = answer(cuts_at_shares(x, [Fraction(i, sizes[-1]) for i in range(1, sizes[-1])]), rows)
        return [sorted({cut for share, cut in cuts.items() if share * size % 1 == 0}) for size in sizes]
    return (_least_variance if spec.method == "v_optimal" else _widest_gaps)(spec, x, rows)


def _least_variance(spec: Histogram, x: Sql, rows: Relation) -> Levels:
    found = answer(slices(x), rows)
    starts: list[int] = []
    levels = []
    for _ in range(spec.levels):
        for first, end in pairwise([0, *starts, len(found)]):
            part = found[first:end]
            starts += [
                first + start for start in least_variance_starts(part.means, part.counts, spec.buckets)
            ]
        starts.sort()
        levels.append(found.cuts(starts))
    return levels


def _widest_gaps(spec: Histogram, x: Sql, rows: Relation) -> Levels:
    gaps = rows.query(
        """SELECT * FROM (
            SELECT lag(v) OVER (ORDER BY v) AS below, v AS above
            FROM (SELECT DISTINCT {x} AS v FROM {rows}) WHERE v IS NOT NULL
        ) WHERE below IS NOT NULL""",
        x=x,
    ).store()
    cuts: list[float] = []
    levels = []
    for _ in range(spec.levels):
        widest = gaps.fetch(
            """SELECT below, above FROM (
                SELECT below, above, row_number() OVER (
                    PARTITION BY bucket ORDER BY above / 2 - below / 2 DESC, below
                ) AS place
                FROM (SELECT below, above, {lower} AS bucket FROM {rows} WHERE {lower} = {upper})
            ) WHERE place < {buckets}""",
            lower=bin_number(Sql("below"), cuts),
            upper=bin_number(Sql("above"), cuts),
            buckets=spec.buckets,
        )
        cuts = sorted([*cuts, *(between(*gap) for gap in widest)])
        levels.append(cuts)
    return levels
