"""k-means clusters, flat or as a tree. They are found on a sample; all rows then join the nearest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import pdist

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import UsageError, counted
from prepline.names import distinct_names
from prepline.outputs.summaries import Result, as_numbers
from prepline.spec.summary import Clusters
from prepline.sql import Sql, aliased, all_of, case, cast, expr, name, names, sql, total
from prepline.stats import Array, kmeans
from prepline.stats.asks import answer
from prepline.stats.moments import unit_for
from prepline.stats.sampling import Sample, sample
from prepline.steps.scope import Scope

# Each is a term of the query that finds a row's cluster.
MOST_COORDINATES = 20_000

# For each cluster of the level above, the centroids within it.
Level = list[Array]

# The rows of each cluster that are compared to find its diameter.
_FEWEST_ROWS, _MOST_ROWS = 16, 2_000
# Pairs times columns, over all clusters.
_WORK = 500_000_000


@dataclass(frozen=True)
class _Space:
    """Coordinates near 0, whose squares neither overflow nor cancel."""

    origin: Array
    scales: Array
    unit: float
    """The length of 1 here, in the units that distances are reported in."""

    @classmethod
    def of(cls, drawn: Sample, standardize: bool) -> "_Space":
        if not drawn:
            return cls(np.zeros(drawn.numbers.shape[1]), np.ones(drawn.numbers.shape[1]), 1.0)
        scores, means, deviations = kmeans.standardised(drawn.numbers, drawn.weights)
        if standardize:
            return cls(means, deviations, 1.0)
        unit = unit_for(*deviations[scores.any(axis=0)])
        return cls(means, np.full(len(means), unit), unit)


def clusters(spec: Clusters, rows: Relation, scope: Scope) -> Result:
    columns = [column.name for column in scope.pick(spec.columns)]
    if not 0 < len(columns) <= (most := MOST_COORDINATES // spec.k**spec.levels):
        raise UsageError(
            f"so many clusters take 1 to {most:,} columns, and `columns` selects {len(columns):,}."
        )
    rows = as_numbers(rows, columns)
    xs = [rows.column(column).finite for column in columns]
    complete = all_of(sql("{x} IS NOT NULL", x=x) for x in xs)
    drawn = answer(sample(xs, seed=scope.seed, where=complete), rows)
    space = _Space.of(drawn, spec.standardize)
    tree = _tree(spec, (drawn.numbers - space.origin) / space.scales, drawn.weights, scope.seed)
    if not drawn:
        scope.warn("no row has a value in all the columns, so there are no clusters.")
    elif len(tree[0][0]) < spec.k:
        scope.warn(f"the distinct rows make only {counted(len(tree[0][0]), 'cluster')}.")
    axes = {
        f"z{index}": expr("({x} - {origin}) / {scale}", x=x, origin=origin, scale=scale)
        for index, (x, origin, scale) in enumerate(zip(xs, space.origin, space.scales, strict=True))
    }
    members = _assigned(rows.where(complete).project(axes), tree)
    levels = [_described(members, list(axes), level) for level in range(1, spec.levels + 1)]
    count, squares = levels[-1].aggregate([Sql("sum(n)"), Sql("fsum(n * variance)")])
    error = space.unit * math.sqrt(squares / count) if count else None
    details = {"clusters": levels[-1].count(), "left_out": rows.count() - (count or 0)}
    table = _table(stack(levels), dict(zip(columns, axes, strict=True)), space, spec.levels > 1)
    return Result(table, columns, "rms distance to the centroid", error, details)


def _tree(spec: Clusters, points: Array, weights: Array, seed: int) -> list[Level]:
    if not len(points):
        return [[np.zeros((1, points.shape[1]))]] * spec.levels
    groups, tree = [np.arange(len(points))], []
    for _ in range(spec.levels):
        fits = [kmeans.fit(points[group], weights[group], spec.k, seed) for group in groups]
        tree.append([centroids for centroids, _ in fits])
        groups = [
            group[labels == label]
            for group, (centroids, labels) in zip(groups, fits, strict=True)
            for label in range(len(centroids))
        ]
    return tree


def _assigned(points: Relation, tree: Sequence[Level]) -> Relation:
    """Adds `c1`, `c2`, …: the row's cluster at each level."""
    axes = names(points.columns)
    points = points.with_columns({"c0": cast(0, "INTEGER")})
    for above, level in enumerate(tree):
        branches, first = [], 0
        for parent, centroids in enumerate(level):
            within = sql("{c} = {parent}", c=name(f"c{above}"), parent=parent)
            branches.append(
                (within, expr("{first} + {n}", first=first, n=kmeans.nearest(axes, centroids.tolist())))
            )
            first += len(centroids)
        # Only outside a CASE does the engine compute a repeated term once.
        cluster = case(branches) if above else branches[0][1]
        points = points.with_columns({f"c{above + 1}": cast(cluster, "INTEGER")}).store()
    return points


def _described(members: Relation, axes: Sequence[str], level: int) -> Relation:
    members = members.with_columns({"cluster": name(f"c{level}"), "parent": name(f"c{level - 1}")})
    centroids = members.query(
        """SELECT cluster, parent, count(*) AS n, {means}, {variance} AS variance
        FROM {rows} GROUP BY cluster, parent""",
        means=aliased({axis: sql("favg({z})", z=name(axis)) for axis in axes}),
        variance=total(sql("var_pop({z})", z=name(axis)) for axis in axes),
    ).store()
    found = diameters(members, centroids, axes)
    schema = pa.schema({"cluster": pa.int32(), "diameter": pa.float64()})
    return centroids.query(
        "SELECT {level} AS level, c.*, diameter FROM {rows} AS c JOIN {found} AS d ON c.cluster = d.cluster",
        level=level,
        found=members.engine.from_arrow(pa.table([list(found), list(found.values())], schema=schema)).sql,
    )


def _table(nodes: Relation, axes: dict[str, str], space: _Space, nested: bool) -> Relation:
    level, cluster, parent, count, diameter, radius = distinct_names(
        ["level", "cluster", "parent", "count", "diameter", "radius"], taken=axes
    )
    place = {
        level: name("level"),
        cluster: name("cluster"),
        parent: Sql("CASE WHEN level > 1 THEN parent END"),
    }
    items = {
        **(place if nested else {cluster: name("cluster")}),
        **{
            column: expr("{z} * {scale} + {origin}", z=name(axis), scale=scale, origin=origin)
            for (column, axis), scale, origin in zip(axes.items(), space.scales, space.origin, strict=True)
        },
        count: name("n"),
        diameter: expr("diameter * {unit}", unit=space.unit),
        radius: expr("sqrt(variance) * {unit}", unit=space.unit),
    }
    template = "SELECT {items} FROM {rows} AS t ORDER BY t.level, t.cluster"
    return nodes.query(template, items=aliased(items)).store()


def diameters(members: Relation, centroids: Relation, axes: Sequence[str]) -> dict[int, float]:
    """The greatest distance between two rows of each cluster. Both relations have `cluster` and the axes.

    Comparing all pairs takes quadratic time. The ends of the longest pair lie far out, so only the outermost
    rows are compared: those farthest from the centroid, and those farthest from the first of them.
    """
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
