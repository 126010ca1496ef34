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
    """Rows are counted in narrow bands of distance first, so that only the outer bands are sorted."""
    # Rounded, so that the order in which the engine summed a centroid cannot break a tie.
    steps = [sql("({a} - round({b}, 9))", a=name("m", axis), b=name("o", axis)) for axis in axes]
    measured = members.query(
        """SELECT *, floor(ln(far + 1e-300) * 64) AS band FROM (
            SELECT m.cluster, {theirs}, {far} AS far FROM {rows} AS m JOIN {origins} AS o USING (cluster)
        )""",
        theirs=[name("m", axis) for axis in axes],
        far=total(sql("{step} * {step}", step=step) for step in steps),
        origins=origins.store().sql,
    )
    innermost = measured.query(
        """SELECT cluster, min(band) AS band FROM (
            SELECT cluster, band, sum(count(*)) OVER (PARTITION BY cluster ORDER BY band DESC) - count(*) AS n
            FROM {rows} GROUP BY cluster, band
        ) WHERE n < {most} GROUP BY cluster""",
        most=most,
    ).store()
    return measured.query(
        """SELECT * FROM (
            SELECT r.*, row_number() OVER (PARTITION BY r.cluster ORDER BY far DESC, {axes}) AS place
            FROM {rows} AS r JOIN {innermost} AS i ON r.cluster = i.cluster WHERE r.band >= i.band
        ) WHERE place <= {most}""",
        axes=names(axes),
        innermost=innermost.sql,
        most=most,
    ).store()
