"""A weighted sample that stands for all pairs of records, for the model to learn from.

Candidates alone would mislead it: they agree wherever blocking made them. So the sample has three parts that
together cover every pair once: candidates, other pairs with an equal value, and pairs with none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prepline.engines import Relation
from prepline.linkage.records import Records
from prepline.linkage.text import TextIndex
from prepline.sql import TRUE, Sql, aliased, all_of, cast, expr, joined, name, names, sql
from prepline.stats.sampling import bernoulli_sample

_MOST_CANDIDATES = 50_000
_RECORDS_FOR_THE_REST = 5_000
_MOST_EQUAL_PAIRS = 30_000
_RANDOM_PAIRS = 15_000


@dataclass(frozen=True)
class PairSample:
    levels: NDArray[np.int64]
    """A row for each pair and a column for each comparison."""
    commonness: NDArray[np.float64]
    """Likewise: the logarithm of the commonness of the pair's more common value."""
    weights: NDArray[np.float64]
    """The number of pairs that each stands for."""
    candidate: NDArray[np.bool_]
    ends: NDArray[np.int64]
    """Two endpoint ids for each pair. Under `link_only`, at most one pair with a given endpoint is a match."""


def sample_pairs(records: Records, candidates: Relation, texts: Sequence[TextIndex]) -> PairSample:
    comparisons = records.comparisons
    count = candidates.count()
    pairs = _some_candidates(records, candidates, count)
    if count < records.pair_count:
        rest = _other_pairs(records).query(
            """SELECT * FROM {rows} AS p
            WHERE NOT EXISTS (SELECT 1 FROM {candidates} AS c WHERE c.l = p.l AND c.r = p.r)""",
            candidates=candidates.sql,
        )
        pairs = pairs.query("SELECT * FROM {rows} UNION ALL SELECT *, FALSE FROM {rest}", rest=rest.sql)
    pairs = pairs.store()
    for text in texts:
        pairs = text.measured(pairs)
    columns = [column for field in records.fields for column in (field.slot, field.commonness)]
    common = [sql("ln({x})", x=comparison.commonness) for comparison in comparisons]
    ends = [sql(end, n=len(records.sizes)) for end in ("l * {n} + source_r", "r * {n} + source_l")]
    values = [
        *(comparison.level for comparison in comparisons),
        *common,
        *names(["weight", "candidate"]),
        *ends,
    ]
    compared = records.with_values(pairs, ["source", *columns]).query(
        "SELECT l, r, {values} FROM {rows}",
        values=aliased({f"x{i}": value for i, value in enumerate(values)}),
    )
    table = compared.arrow("SELECT * FROM {rows} ORDER BY l, r")
    data, k = np.column_stack([column.to_numpy() for column in table.columns[2:]]), len(comparisons)
    return PairSample(
        data[:, :k].astype(np.int64),
        data[:, k : 2 * k],
        data[:, -4],
        data[:, -3] > 0,
        data[:, -2:].astype(np.int64),
    )


def _some_candidates(records: Records, candidates: Relation, count: int) -> Relation:
    """All pairs of a record are drawn together, because `link_only` weighs them against each other."""
    share = min(1.0, _MOST_CANDIDATES / max(count, 1))
    candidates = bernoulli_sample(candidates, _MOST_CANDIDATES, count, f"{records.seed}/pairs", by="l")
    return candidates.project(
        {"l": name("l"), "r": name("r"), "weight": cast(1 / share, "DOUBLE"), "candidate": TRUE}
    )


def _other_pairs(records: Records) -> Relation:
    ranked = sorted(zip(records.random_agreement, records.fields, strict=True), key=lambda pair: pair[0])
    fields = [field for _, field in ranked]
    size = min(records.count, _RECORDS_FOR_THE_REST, _MOST_EQUAL_PAIRS // len(fields))
    rows = records.sample.where(sql("place < {size}", size=size)).store()
    scale = math.comb(records.count, 2) / math.comb(size, 2)
    differs = [expr("NOT coalesce(a.{x} = b.{x}, FALSE)", x=field.sql) for field in fields]

    def part(links: Sql, unequal: Sequence[Sql]) -> Sql:
        return sql(
            """SELECT least(a.id, b.id) AS l, greatest(a.id, b.id) AS r, CAST(weight AS DOUBLE) AS weight,
                {wanted} AS wanted
            FROM ({links}) AS k JOIN {rows} AS a ON a.place = k.here JOIN {rows} AS b ON b.place = k.there""",
            links=links,
            rows=rows.sql,
            wanted=all_of([records.may_pair(), *unequal]),
        )

    # Among n records with one value, the n - 1 adjacent pairs represent all n (n - 1) / 2 pairs.
    chain = """SELECT place AS here, lead(place) OVER (PARTITION BY {x} ORDER BY place) AS there,
        {scale} * count(*) OVER (PARTITION BY {x}) / 2 AS weight FROM {rows} WHERE {x} IS NOT NULL"""
    parts = [
        part(sql(chain, x=field.sql, scale=scale, rows=rows.sql), differs[:index])
        for index, field in enumerate(fields)
    ]
    steps = max(1, min((size - 1) // 2, _RANDOM_PAIRS // size))
    ring = sql(
        """SELECT a.place AS here, (a.place + b.place + 1) % {size} AS there, {weight} AS weight
        FROM {rows} AS a CROSS JOIN (SELECT place FROM {rows} WHERE place < {steps}) AS b""",
        rows=rows.sql,
        size=size,
        steps=steps,
        weight=math.comb(records.count, 2) / (size * steps),
    )
    pairs = rows.engine.query("{parts}", parts=joined(" UNION ALL ", [*parts, part(ring, differs)]))
    # Stored before the filter, or the engine would plan a cross join on the inequality.
    return pairs.store().where(name("wanted")).drop(["wanted"])
