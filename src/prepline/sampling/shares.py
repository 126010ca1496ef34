"""How many rows each stratum gives."""

from collections.abc import Sequence
from heapq import nsmallest

from prepline.stats.chance import apportion


def stratum_shares(size: int, counts: Sequence[int]) -> list[int]:
    """In proportion to the counts and at least 1 each, for a size between their number and their sum."""
    whole = sum(counts)
    shares = [max(1, size * count // whole) for count in counts]
    if (spare := size - sum(shares)) < 0:
        return _at_the_cost_of_the_large(size, counts)
    for index in nsmallest(spare, range(len(counts)), key=lambda i: shares[i] * whole - size * counts[i]):
        shares[index] += 1
    return shares


def _at_the_cost_of_the_large(size: int, counts: Sequence[int]) -> list[int]:
    """The small strata get their one row, and the others share what is left."""
    weights, whole = list(counts), sum(counts)
    for index in sorted(range(len(counts)), key=counts.__getitem__):
        if size * counts[index] >= whole:
            break
        size, whole, weights[index] = size - 1, whole - counts[index], 0
    return [share if weight else 1 for share, weight in zip(apportion(size, weights), weights, strict=True)]
