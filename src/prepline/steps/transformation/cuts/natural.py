"""The 3-4-5 rule, which gives edges that people find round. Fractions keep them exactly so."""

import math
import sys
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from prepline.stats.binning import as_written

_PARTS = {1: 5, 2: 4, 3: 3, 4: 4, 5: 5, 6: 3, 8: 4, 9: 3, 10: 5}
_LARGEST = Fraction(sys.float_info.max)


def natural_edges(least: float, low: float, high: float, greatest: float, levels: int) -> list[list[float]]:
    """Each level's edges, the outer two included. `low` and `high` are the 5th and the 95th percentile."""
    bulk = (low, high) if low < high else (least, greatest)
    edges = _reaching(_round_edges(*map(as_written, bulk)), as_written(least), as_written(greatest))
    hierarchy = [edges]
    while len(hierarchy) < levels:
        edges = sorted({*edges, *(cut for ends in pairwise(edges) for cut in _parted(*ends))})
        hierarchy.append(edges)
    return [sorted({float(min(max(edge, -_LARGEST), _LARGEST)) for edge in level}) for level in hierarchy]


def _round_edges(low: Fraction, high: Fraction, unit: Fraction | None = None) -> list[Fraction]:
    unit = unit or _leading_unit(max(abs(low), abs(high)))
    first, last = math.floor(low / unit), math.ceil(high / unit)
    if last - first > 10:
        return _round_edges(low, high, unit * 10)
    return _cut(first * unit, last - first, unit)


def _cut(start: Fraction, span: int, unit: Fraction) -> list[Fraction]:
    if span == 7:
        return [start + units * unit for units in (0, 2, 5, 7)]
    return [start + unit * span * part / _PARTS[span] for part in range(_PARTS[span] + 1)]


def _reaching(edges: list[Fraction], least: Fraction, greatest: Fraction) -> list[Fraction]:
    """Shrink an outer interval, or add one, so that the edges just cover all values."""

    def from_below(edges: list[Fraction], value: Fraction) -> list[Fraction]:
        unit = _leading_unit(abs(value))
        rounded = math.floor(value / unit) * unit
        start = max([rounded, *(edge for edge in edges if edge <= value)])
        return [start, *(edge for edge in edges if edge > value)]

    mirrored = from_below([-edge for edge in reversed(from_below(edges, least))], -greatest)
    return [-edge for edge in reversed(mirrored)]


def _parted(low: Fraction, high: Fraction) -> list[Fraction]:
    unit = _leading_unit(high - low)
    span = (high - low) / unit
    edges = _cut(low, int(span), unit) if span.denominator == 1 else _round_edges(low, high, unit)
    return [edge for edge in edges if low < edge < high]


def _leading_unit(size: Fraction) -> Fraction:
    """The value of a 1 at the most significant digit."""
    return Fraction(10) ** (Decimal(size.numerator) / size.denominator).adjusted()
