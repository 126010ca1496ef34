"""Sparing a large table the comparison of pairs that have no real chance.

Most candidates are equal in their blocking keys and in nothing else, and those are the slowest to compare. The
training sample shows which kinds of `likeness` hardly ever belong to a true pair.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prepline.engines import Relation
from prepline.linkage.records import Records
from prepline.linkage.training import PairSample, likeness
from prepline.sql import sql

_FROM_CANDIDATES = 300_000
_LEAST_SEEN = 300
# To spare fewer than this share of the candidates, looking at them all does not pay.
_LEAST_SPARED = 0.15
# Of the pairs with such a set, and of all true pairs.
_MOST_TRUE, _MOST_LOST = 0.005, 0.001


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
