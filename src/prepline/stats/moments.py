"""Mean and deviation. `x` is a double that is finite or missing, such as `Column.finite`."""

import math
from typing import Any

from prepline.sql import Sql, case, sql
from prepline.stats.asks import Learning, aggregate, together
from prepline.stats.quantiles import extent

_MODERATE = 1e100


def unit_for(*values: float) -> float:
    """What to divide such values by before squaring them.

    Squares overflow from 1e154 and vanish below 1e-162. Dividing by a power of two loses nothing.
    """
    return math.ldexp(1.0, math.frexp(max(map(abs, values), default=0))[1] - 1)


def mean_and_deviation(x: Sql) -> Learning[tuple[float, float] | None]:
    """The population's deviation, exactly 0 for a constant. None where there is no value."""
    # Values of moderate size need no unit, so they are summed in the scan that finds their extent.
    moderate = case([(sql("abs({x}) < {limit}", x=x, limit=_MODERATE), x)])
    (count, low, high), moments = yield from together([extent(x), _moments(moderate)])
    if not count:
        return None
    if low == high:
        return low, 0.0
    if 1 / _MODERATE < max(-low, high) < _MODERATE:
        return moments[0], moments[1]
    unit = unit_for(low, high)
    mean, deviation = yield from _moments(sql("{x} / {unit}", x=x, unit=unit))
    return mean * unit, deviation * unit


def _moments(x: Sql) -> Learning[list[Any]]:
    return aggregate(sql("favg({x})", x=x), sql("stddev_pop({x})", x=x))
