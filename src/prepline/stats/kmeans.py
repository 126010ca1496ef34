"""k-means: fitted on a sample, applied as SQL."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

from prepline.sql import Sql, expr, sql, total
from prepline.stats import Array

# Further starts matter on small tables, where they cost little.
_STARTS, _POINTS_WORTH_ALL_STARTS = 10, 5_000


def standardised(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The points as z-scores, then each column's mean and deviation. A constant's is 1; NaN is a null."""
    import numpy as np

    present = ~np.isnan(points)
    shares = present * weights[:, None] / np.maximum(weights @ present, np.finfo(float).tiny)
    # Squares of huge values would overflow.
    unit = np.ldexp(1.0, np.frexp(np.abs(np.nan_to_num(points)).max(axis=0))[1] - 1)
    scaled = points / unit
    low, high = np.nan_to_num([np.fmin.reduce(scaled), np.fmax.reduce(scaled)])
    means = np.clip(np.nansum(scaled * shares, axis=0), low, high)
    deviations = np.sqrt(np.nansum((scaled - means) ** 2 * shares, axis=0))
    scores = (scaled - means) / np.where(low == high, 1.0, deviations)
    return scores, means * unit, np.where(low == high, 1.0, deviations * unit)


def fit(points: Array, weights: Array, k: int, seed: int, starts: int | None = None) -> tuple[Array, Array]:
    """At most k centroids in ascending order, and the number of each point's. There is at least one point."""
    import numpy as np
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    starts = starts or (_STARTS if len(points) <= _POINTS_WORTH_ALL_STARTS else 3)
    model = KMeans(min(k, len(points)), n_init=starts, random_state=seed % 2**32)
    # On several threads the sums, and so now and then the clusters, vary.
    with (
        _thread_pools().limit(limits=1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        labels = model.fit_predict(points, sample_weight=weights)
    used, members = np.unique(labels, return_inverse=True)
    means = [np.average(points[labels == label], axis=0, weights=weights[labels == label]) for label in used]
    centroids, places = np.unique(means, axis=0, return_inverse=True)
    return centroids, places.ravel()[members]


@cache
def _thread_pools() -> Any:
    """Finding them takes longer than a small fit. Call it once scikit-learn has loaded its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def squared_distance(xs: Sequence[Sql], point: Sequence[float], scales: Sequence[float] | None = None) -> Sql:
    """Each difference is divided by its scale. A missing coordinate adds nothing."""
    steps = (
        expr("({x} - {at}) / {scale}", x=x, at=float(at), scale=float(scale))
        for x, at, scale in zip(xs, point, scales or [1.0] * len(xs), strict=True)
    )
    return total(sql("coalesce({step} * {step}, 0)", step=step) for step in steps)


def nearest(
    xs: Sequence[Sql], centroids: Sequence[Sequence[float]], scales: Sequence[float] | None = None
) -> Sql:
    """The number (from 0) of the nearest centroid; of two as near, the first."""
    distances = [squared_distance(xs, centroid, scales) for centroid in centroids]
    return expr("list_position([{each}], least({each})) - 1", each=distances)


def at_nearest(
    xs: Sequence[Sql],
    centroids: Sequence[Sequence[float]],
    scales: Sequence[float],
    results: Sequence[object],
) -> Sql:
    """The result that belongs to the nearest centroid. `results` has one for each centroid."""
    number = nearest(xs, centroids, scales)
    return sql("list_extract([{results}], {number} + 1)", results=list(results), number=number)
