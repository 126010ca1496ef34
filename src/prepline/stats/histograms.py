"""The histogram of a small sample in memory: counts between round cuts, or by value.

Plain Python on purpose. Importing NumPy would cost a small load more than all of this.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

# {"cuts": […]} has bins below, between and above them; {"values": […]} one for each, and one for the rest.
Bins: TypeAlias = dict[str, list[Any]]

_BINS = 20
_LISTED_VALUES = 12
_TAIL = 0.005


def number_bins(samples: Sequence[Sequence[float]], least_step: float = 0) -> Bins:
    """For sorted samples together. The outer bins are open, so that outliers do not squeeze the rest."""
    distinct = set[float]().union(*samples)
    if len(distinct) <= _LISTED_VALUES:
        return {"values": sorted(distinct)}
    ends = [end for sample in samples if sample for end in _bulk(sample)]
    low, high = (min(ends), max(ends)) if min(ends) < max(ends) else (min(distinct), max(distinct))
    step = max(_round_above(high / _BINS - low / _BINS), least_step)
    places = range(math.floor(low / step) + 1, math.floor(high / step) + 1)
    return {"cuts": sorted({float(f"{place * step:.15g}") for place in places}) or [high]}


def text_bins(samples: Sequence[Sequence[str]]) -> Bins:
    """The most frequent values. Among many, one that was seen once says nothing."""
    tallies = [Counter(sample) for sample in samples]
    many = any(len(tally) > _LISTED_VALUES for tally in tallies)
    ranked = [(-count, value) for tally in tallies for value, count in tally.items() if count > many]
    return {"values": list(dict.fromkeys(value for _, value in sorted(ranked)))[:_LISTED_VALUES]}


def counts_in(bins: Bins, sample: Sequence[Any]) -> list[int]:
    """For `cuts`, the sample is sorted."""
    if "cuts" in bins:
        places = [0, *(bisect_left(sample, cut) for cut in bins["cuts"]), len(sample)]
        return [end - start for start, end in pairwise(places)]
    tally = Counter(sample)
    listed = [tally[value] for value in bins["values"]]
    return [*listed, len(sample) - sum(listed)]


def share_an_axis(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether each of two sorted samples would fill a fair part of a histogram of both."""
    if not (first and second):
        return False
    (a, b), (c, d) = _bulk(first), _bulk(second)
    return min(b - a, d - c) >= (max(b, d) - min(a, c)) / 4


def _bulk(sample: Sequence[float]) -> tuple[float, float]:
    tail = int(len(sample) * _TAIL)
    return sample[tail], sample[-1 - tail]


def _round_above(width: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(width, 1e-300)))
    return next((unit * factor for factor in (1, 2, 5) if unit * factor >= width), unit * 10)
