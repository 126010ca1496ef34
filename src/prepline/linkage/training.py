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
from prepline.linkage.fields import Field
from prepline.linkage.records import Records
from prepline.linkage.text import TextIndex
from prepline.sql import TRUE, Sql, aliased, all_of, case, cast, expr, joined, name, names, sql, total
from prepline.stats.random import bernoulli_sample

_MOST_CANDIDATES = 50_000
_RECORDS_FOR_THE_REST = 5_000
_MOST_EQUAL_PAIRS = 30_000
_RANDOM_PAIRS = 15_000

# A typing error spares the start of a value or its end. Strangers share a century, or a mail provider.
_ENDS = "starts_with({l}, left({r}, 3)) OR ends_with({l}, right({r}, 3))"
_NEAR = {
    "date": "starts_with({l}, left({r}, 4)) OR ends_with({l}, right({r}, 4))",
    "email": "starts_with({l}, left({r}, 5))",
    "amount": "FALSE",
}

# Screening: most candidates agree only in their blocking keys, and those are the slowest to compare. From this
# many on, the kinds of `likeness` that hardly ever belong to a true pair in the sample are skipped.
_FROM_CANDIDATES = 300_000
_LEAST_SEEN = 300
# To spare fewer than this share of the candidates, looking at them all does not pay.
_LEAST_SPARED = 0.15
# Of the pairs with such a set, and of all true pairs.
_MOST_TRUE, _MOST_LOST = 0.005, 0.001


@dataclass(frozen=True)
class PairSample:
    levels: NDArray[np.int64]
    """A row for each pair and a column for each comparison."""
    commonness: NDArray[np.float64]
    """Likewise: the logarithm of the commonness of the pair's more common value."""
    weights: NDArray[np.float64]
    """The number of pairs that each stands for."""
    candidate: NDArray[np.bool_]
    likeness: NDArray[np.int64]
    ends: NDArray[np.int64]
    """Two numbers for each pair. Under `link_only`, of the pairs that share one only one can be true."""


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
        likeness(records.fields),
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
        data[:, -5].astype(np.int64),
        data[:, -2:].astype(np.int64),
    )


def _some_candidates(records: Records, candidates: Relation, count: int) -> Relation:
    """A record's pairs are taken together, so that rivals for it are seen side by side."""
    share = min(1.0, _MOST_CANDIDATES / max(count, 1))
    candidates = bernoulli_sample(candidates, "l", _MOST_CANDIDATES, count, f"{records.seed}/pairs")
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

    # Among n records with one value, the n - 1 pairs of neighbours stand for all n (n - 1) / 2.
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
    # Filtered only once stored: the engine would join all records with all on "they differ".
    return pairs.store().where(name("wanted")).drop(["wanted"])


def likeness(fields: Sequence[Field]) -> Sql:
    """A number with a bit for each equal field, and above those the count of fields that are near or absent."""
    terms = []
    for index, field in enumerate(fields):
        sides = {side: name(f"{field.slot}_{side}") for side in "lr"}
        near = sql("{l} IS NULL OR {r} IS NULL OR " + _NEAR.get(field.form, _ENDS), **sides)
        branches = [(sql("{l} = {r}", **sides), 1 << index), (near, 1 << len(fields))]
        terms.append(cast(case(branches, 0), "BIGINT"))
    return total(terms)


def hopeless_sets(records: Records, sample: PairSample, true: NDArray[np.float64]) -> list[int]:
    """`true` is the probability of each sampled pair."""
    places = [index for index, comparison in enumerate(records.comparisons) if comparison.aspect == "value"]
    if sample.weights[sample.candidate].sum() < _FROM_CANDIDATES or len(places) < len(records.fields):
        return []
    sets, which, seen = np.unique(sample.likeness[sample.candidate], return_inverse=True, return_counts=True)
    found = np.bincount(which, true[sample.candidate])
    poor = np.flatnonzero((seen >= _LEAST_SEEN) & (found < _MOST_TRUE * seen))
    poor = poor[np.argsort(found[poor] / seen[poor], kind="stable")]
    poor = poor[np.cumsum(found[poor]) <= _MOST_LOST * found.sum()]
    return sorted(sets[poor].tolist()) if seen[poor].sum() >= _LEAST_SPARED * seen.sum() else []


def screened(records: Records, pairs: Relation, hopeless: Sequence[int]) -> Relation:
    if not hopeless:
        return pairs
    slots = [field.slot for field in records.fields]
    hopeful = sql("{kind} NOT IN ({hopeless})", kind=likeness(records.fields), hopeless=list(hopeless))
    return records.with_values(pairs, slots).where(hopeful).select(["l", "r"]).store()
