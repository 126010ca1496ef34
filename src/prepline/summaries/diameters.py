"""The greatest distance between two rows of each cluster.

Comparing all pairs takes quadratic time. The ends of the longest pair lie far out, so only a cluster's
outermost rows are compared: those farthest from the centroid, and those farthest from the first of them.
A cluster with no more rows than that is compared whole.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist

from prepline.engines import Relation
from prepline.sql import name, names, sql, total

_FEWEST_ROWS, _MOST_ROWS = 16, 2_000
# Pairs times columns, over all clusters.
_WORK = 500_000_000


def diameters(members: Relation, centroids: Relation, axes: Sequence[str]) -> dict[int, float]:
    """Both relations have `cluster` and the axes."""
    if not (clusters := centroids.count()):
        return {}
    most = int(np.clip(math.sqrt(_WORK / clusters / len(axes)), _FEWEST_ROWS, _MOST_ROWS))
    outer = _farthest(members, centroids, axes, most)
    opposite = _farthest(members, outer.where(sql("place = 1")), axes, most)
    found = outer.arrow(
        "SELECT {columns} FROM {rows} UNION SELECT {columns} FROM {opposite} ORDER BY 1",
        columns=names(["cluster", *axes]),
        opposite=opposite.sql,
    )
    numbers, starts = np.unique(found["cluster"].to_numpy(), return_index=True)
    points = np.split(np.column_stack([found[axis].to_numpy() for axis in axes]), starts[1:])
    return {int(n): float(pdist(part).max(initial=0)) for n, part in zip(numbers, points, strict=True)}


def _farthest(members: Relation, origins: Relation, axes: Sequence[str], most: int) -> Relation:
    steps = [sql("({a} - {b})", a=name("m", axis), b=name("o", axis)) for axis in axes]
    return members.query(
        """SELECT * FROM (
            SELECT *, row_number() OVER (PARTITION BY cluster ORDER BY far DESC, {axes}) AS place FROM (
                SELECT m.cluster, {theirs}, {far} AS far
                FROM {rows} AS m JOIN {origins} AS o ON m.cluster = o.cluster
            )
        ) WHERE place <= {most}""",
        axes=names(axes),
        theirs=[name("m", axis) for axis in axes],
        far=total(sql("{step} * {step}", step=step) for step in steps),
        origins=origins.sql,
        most=most,
    ).store()
