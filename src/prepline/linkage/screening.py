"""Sparing a large table the comparison of pairs that have no real chance.

Most candidates are equal in their blocking keys and in nothing else, and those are the slowest to compare. The
training sample shows which sets of equal fields hardly ever belong to a true pair. A set is a number, with a
bit for each field.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prepline.engines import Relation
from prepline.linkage.records import Records
from prepline.linkage.training import PairSample
from prepline.sql import case, name, sql, total

_FROM_CANDIDATES = 300_000
_LEAST_SEEN = 300
# Of the pairs with such a set, and of all true pairs.
_MOST_TRUE, _MOST_LOST = 0.005, 0.001


def hopeless_sets(records: Records, sample: PairSample, true: NDArray[np.float64]) -> list[int]:
    """`true` is the probability of each sampled pair."""
    places = [index for index, comparison in enumerate(records.comparisons) if comparison.aspect == "value"]
    if sample.weights[sample.candidate].sum() < _FROM_CANDIDATES or len(places) < len(records.fields):
        return []
    equal = sample.levels[sample.candidate][:, places] == 0
    sets, which, seen = np.unique(
        equal @ (1 << np.arange(len(places))), return_inverse=True, return_counts=True
    )
    found = np.bincount(which, true[sample.candidate])
    poor = np.flatnonzero((seen >= _LEAST_SEEN) & (found < _MOST_TRUE * seen))
    poor = poor[np.argsort(found[poor] / seen[poor], kind="stable")]
    return sorted(sets[poor[np.cumsum(found[poor]) <= _MOST_LOST * found.sum()]].tolist())


def screened(records: Records, pairs: Relation, hopeless: Sequence[int]) -> Relation:
    if not hopeless:
        return pairs
    slots = [field.slot for field in records.fields]
    bits = [
        case([(sql("{l} = {r}", l=name(f"{slot}_l"), r=name(f"{slot}_r")), 1 << index)], 0)
        for index, slot in enumerate(slots)
    ]
    hopeful = sql("{equal} NOT IN ({hopeless})", equal=total(bits), hopeless=list(hopeless))
    return records.sides(pairs, slots).where(hopeful).select(["l", "r"]).store()
