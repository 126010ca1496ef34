"""Least squares from sums that the engine takes. Values are doubles that are finite or missing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from prepline.sql import TRUE, Sql, aliased, all_of, expr, name, sql, total
from prepline.stats import Array
from prepline.stats.asks import Learning, query

# The sums grow with the square of this.
MOST_PREDICTORS = 200
# Less than this share of a variance is rounding.
_NOTHING = 1e-13


class Line(TypedDict):
    """Plain JSON. Predictors that repeat each other share their part, and a constant one gets none."""

    intercept: float
    coefficients: list[float]
    deviation: float
    """The root of the mean squared residual; exactly 0 for a perfect fit."""
    r_squared: float
    count: int


def least_squares(y: Sql, xs: Sequence[Sql], where: Sql = TRUE) -> Learning[Line | None]:
    """Over the rows that have all the values; None if there are none. It takes two scans."""
    found = yield from covariances([*xs, y], where)
    return solve(*found) if found else None


def covariances(xs: Sequence[Sql], where: Sql = TRUE) -> Learning[tuple[Array, Array, Array, int] | None]:
    """Of complete rows: the covariance of the variables over their units, the means, the units, the count."""
    import numpy as np

    values = {f"v{index}": value for index, value in enumerate(xs)}
    complete = "(SELECT * FROM (SELECT {items} FROM {rows} WHERE {where}) WHERE {present})"
    parts = {
        "items": aliased(values),
        "where": where,
        "present": all_of(sql("{v} IS NOT NULL", v=name(v)) for v in values),
    }
    # The power of two keeps the sum of huge values finite.
    summaries = ("min({v})", "max({v})", "favg({v} / 1099511627776) * 1099511627776")
    [(count, *found)] = yield from query(
        f"SELECT count(*), {{each}} FROM {complete}",
        each=[sql(summary, v=name(v)) for summary in summaries for v in values],
        **parts,
    )
    if not count:
        return None
    low, high, means = np.array(found).reshape(3, -1)
    means, units = np.clip(means, low, high), np.where(low == high, 1.0, high / 2 - low / 2)
    centered = {
        v: expr("({v} - {mean}) / {unit}", v=name(v), mean=float(mean), unit=float(unit))
        for v, mean, unit in zip(values, means, units, strict=True)
    }
    first, second = np.triu_indices(len(values))
    [sums] = yield from query(
        f"SELECT {{each}} FROM (SELECT {{centered}} FROM {complete})",
        each=[
            sql("fsum({a} * {b})", a=name(f"v{i}"), b=name(f"v{j}"))
            for i, j in zip(first, second, strict=True)
        ],
        centered=aliased(centered),
        **parts,
    )
    covariance = np.empty((len(values), len(values)))
    covariance[first, second] = covariance[second, first] = np.array(sums) / count
    return covariance, means, units, count


def solve(covariance: Array, means: Array, units: Array, count: int) -> Line:
    """The line that predicts the last variable, from the covariance of the variables over their units."""
    import numpy as np

    spreads = np.sqrt(np.diag(covariance))
    divisors = np.where(spreads > 0, spreads, 1.0)
    correlation = covariance / np.outer(divisors, divisors)
    weights = np.linalg.lstsq(correlation[:-1, :-1], correlation[:-1, -1], rcond=_NOTHING)[0]
    unexplained = float(correlation[-1, -1] - weights @ correlation[:-1, -1])
    unexplained = unexplained if unexplained > _NOTHING else 0.0
    scales = divisors * units
    coefficients = weights * scales[-1] / scales[:-1]
    return Line(
        intercept=float(means[-1] - coefficients @ means[:-1]),
        coefficients=coefficients.tolist(),
        deviation=math.sqrt(unexplained) * float(scales[-1]),
        r_squared=1 - unexplained,
        count=count,
    )


def prediction(line: Mapping[str, Any], xs: Sequence[Sql]) -> Sql:
    """Missing where a predictor is."""
    terms = (expr("{b} * {x}", b=b, x=x) for b, x in zip(line["coefficients"], xs, strict=True))
    return total([sql("{intercept}", intercept=line["intercept"]), *terms])
