"""Mean and deviation. `x` is a double that is finite or missing, such as `Column.finite`."""

import math

from prepline.sql import Sql, sql
from prepline.stats.asks import Learning, aggregate
from prepline.stats.quantiles import extent


def unit_for(*values: float) -> float:
    """What to divide such values by before squaring them.

    Squares overflow from 1e154 and vanish below 1e-162. Dividing by a power of two loses nothing.
    """
    return math.ldexp(1.0, math.frexp(max(map(abs, values), default=0))[1] - 1)


def mean_and_deviation(x: Sql) -> Learning[tuple[float, float] | None]:
    """The population's deviation, exactly 0 for a constant. None where there is no value."""
    count, low, high = yield from extent(x)
    if not count:
        return None
    if low == high:
        return low, 0.0
    unit = unit_for(low, high)
    scaled = sql("{x} / {unit}", x=x, unit=unit)
    mean, deviation = yield from aggregate(sql("favg({x})", x=scaled), sql("stddev_pop({x})", x=scaled))
    return mean * unit, deviation * unit
