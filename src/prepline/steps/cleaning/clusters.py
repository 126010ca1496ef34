"""Clusters of rows, for finding outliers and for smoothing."""

import math
from collections.abc import Iterator, Sequence

from prepline.columns import Column
from prepline.sql import Sql, all_of, sql
from prepline.stats import Array, kmeans
from prepline.stats.asks import Learning
from prepline.stats.descriptive import position
from prepline.stats.sampling import SIZE, Sample
from prepline.steps.base import Learned
from prepline.steps.cleaning.predictors import columns_named, names_and_kinds, sample_of
from prepline.steps.scope import Scope

MOST_CLUSTERS = 100
_MOST_BY_DEFAULT = 8
_ROWS_TO_SEARCH = 5_000
# Cutting up one normal or uniform distribution scores just under 0.7.
_SILHOUETTE_OF_REAL_CLUSTERS = 0.75
# A point this many deviations from its centroid would stretch the cluster and hide other outliers.
_STRAY = 5
_ROUNDS = 5
_CELLS_PER_DEVIATION = 32


def learn_clusters(columns: Sequence[Column], k: int, scope: Scope) -> Learning[Learned]:
    """Plain k-means on z-scores. None without a complete row."""
    if not len(drawn := (yield from _complete_rows(columns, scope, SIZE))):
        return None
    scores, _, scales = kmeans.standardised(drawn.numbers, drawn.weights)
    _, labels = kmeans.fit(scores, drawn.weights, k, scope.seed)
    return _described(columns, drawn.numbers, drawn.weights, labels, scales)


def learn_robust_clusters(columns: Sequence[Column], k: int | None, scope: Scope) -> Learning[Learned]:
    """Clusters fitted without the outliers, which would otherwise get centroids of their own."""
    import numpy as np

    if not len(drawn := (yield from _complete_rows(columns, scope, _ROWS_TO_SEARCH))):
        return None
    points, weights = drawn.numbers, drawn.weights
    for _ in range(_ROUNDS):
        scores, _, scales = kmeans.standardised(points, weights)
        labels = (
            kmeans.fit(scores, weights, k, scope.seed)[1] if k else _clearest(scores, weights, scope.seed)
        )
        sizes = np.bincount(labels, weights)
        least = max(2, sizes.sum() / max(20, 5 * len(sizes)))
        stays = sizes[labels] >= min(least, sizes.max())
        for own in (labels == label for label in range(len(sizes))):
            stays[own] &= np.abs(kmeans.standardised(points[own], weights[own])[0]).max(axis=1) <= _STRAY
        points, weights, labels = points[stays], weights[stays], labels[stays]
        if stays.all():
            break
    return _described(columns, points, weights, labels, scales)


def of_nearest(clusters: Learned, results: Sequence[float], scope: Scope) -> Sql:
    """The result that belongs to the row's nearest cluster. `results` has one for each cluster."""
    if len(results) == 1:
        return sql("{only}", only=results[0])
    xs = [position(column) for column in columns_named(clusters["columns"], scope)]
    return kmeans.at_nearest(xs, clusters["centroids"], clusters["scales"], results)


def _complete_rows(columns: Sequence[Column], scope: Scope, size: int) -> Learning[Sample]:
    return sample_of(columns, scope, size, all_of(sql("{x} IS NOT NULL", x=position(c)) for c in columns))


def _clearest(scores: Array, weights: Array, seed: int) -> Array:
    """The labels of the k with the best silhouette, measured to centroids; one cluster if none is clear."""
    import numpy as np

    best, best_labels = _SILHOUETTE_OF_REAL_CLUSTERS, np.zeros(len(scores), dtype=int)
    most = min(_MOST_BY_DEFAULT, math.ceil(math.sqrt(len(scores) / 2)))
    if scores.shape[1] == 1:
        fits = _along_a_line(scores[:, 0], weights, most)
    else:
        fits = (kmeans.fit(scores, weights, k, seed, starts=2) for k in range(2, most + 1))
    for k, (centroids, labels) in enumerate(fits, 2):
        if len(centroids) == k:
            own, other = np.sort(np.linalg.norm(scores[:, None] - centroids, axis=2), axis=1)[:, :2].T
            if (silhouette := np.average(1 - own / other, weights=weights)) > best:
                best, best_labels = silhouette, labels
    return best_labels


def _along_a_line(x: Array, weights: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """Centroids and labels for each k from 2. On a line, one search finds the best clusters for all k."""
    import numpy as np

    from prepline.stats.v_optimal import least_variance_partitions

    def means(groups: Array) -> Array:
        return np.bincount(groups, x * weights) / np.bincount(groups, weights)

    _, cells = np.unique(np.floor(x * _CELLS_PER_DEVIATION), return_inverse=True)
    for starts in least_variance_partitions(means(cells), np.bincount(cells, weights), most):
        labels = np.searchsorted(starts, cells, side="right")
        yield means(labels)[:, None], labels


def _described(
    columns: Sequence[Column],
    points: Array,
    weights: Array,
    labels: Array,
    scales: Array,
) -> Learned:
    import numpy as np

    members = [labels == label for label in np.unique(labels)]
    moments = [kmeans.standardised(points[own], weights[own]) for own in members]
    deviations = np.array([np.where(scores.any(axis=0), spread, 0) for scores, _, spread in moments])
    sizes = [weights[own].sum() for own in members]
    pooled = np.sqrt(np.average((deviations / scales) ** 2, axis=0, weights=sizes)) * scales
    return {
        "columns": names_and_kinds(columns),
        "scales": scales.tolist(),
        "centroids": [means.tolist() for _, means, _ in moments],
        # A small cluster may be tight by chance.
        "deviations": np.maximum(deviations, pooled).tolist(),
    }
