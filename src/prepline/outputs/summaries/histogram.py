"""Histograms, flat or as an index tree. Cuts are found first; then one scan counts the finest buckets."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.engines import Relation
from prepline.errors import counted
from prepline.outputs.summaries import Result, of_kinds
from prepline.spec.summary import Histogram
from prepline.sql import Sql, aliased, cast, expr, name, sql
from prepline.stats.asks import answer
from prepline.stats.binning import between, bin_number, depth_levels, width_levels
from prepline.stats.moments import unit_for
from prepline.stats.quantiles import extent
from prepline.stats.v_optimal import least_variance, nested, slices
from prepline.steps.scope import Scope

_FLAT = ("low", "high", "count", "mean")
_TREE = ("level", "bucket", "parent", *_FLAT, "min", "max", "sum")

Levels = list[list[float]]


@dataclass(frozen=True)
class _Axis:
    """A column as doubles: times become whole days or microseconds."""

    column: Column

    @property
    def is_time(self) -> bool:
        return self.column.kind is Kind.TIME

    @property
    def position(self) -> Sql:
        if not self.is_time:
            return self.column.finite
        per_unit = 86_400e6 if self.column.type == "DATE" else 1.0
        return expr("CAST(epoch_us({x}) AS DOUBLE) / {per_unit}", x=self.column.sql, per_unit=per_unit)

    def value_at(self, position: Sql) -> Sql:
        if self.column.type == "DATE":
            return expr("DATE '1970-01-01' + CAST(round({x}) AS INTEGER)", x=position)
        if self.is_time:
            zoned = "TIME ZONE" in self.column.type
            timestamp = sql("make_timestamp(CAST(round({x}) AS BIGINT))", x=position)
            return cast(timestamp, self.column.type) if zoned else timestamp
        return position

    @property
    def sum(self) -> Sql:
        if self.is_time:
            return cast(None, "DOUBLE")
        return sql("fsum({x})" if self.column.type in FLOAT_TYPES else "sum({x})", x=self.column.sql)


def histogram(spec: Histogram, rows: Relation, scope: Scope) -> Result:
    column = rows.column(spec.column)
    if spec.method == "singleton":
        return _singletons(column, rows, scope)
    remedy = "Use `method: singleton`, or declare the column's type."
    rows = of_kinds(rows, [column.name], (Kind.NUMBER, Kind.TIME), remedy)
    return _buckets(spec, _Axis(rows.column(column.name)), rows, scope)


def _singletons(column: Column, rows: Relation, scope: Scope) -> Result:
    table = rows.query(
        """SELECT v AS low, v AS high, count(*) AS "count" FROM (SELECT {x} AS v FROM {rows})
        WHERE v IS NOT NULL GROUP BY v ORDER BY v""",
        x=column.value,
    ).store()
    [count] = rows.aggregate([sql("count({x})", x=column.value)])
    if not count:
        scope.warn(f"{column.name!r} has no value, so the histogram is empty.")
    return Result(
        table, [column.name], "rmse", 0.0, {"buckets": table.count(), "left_out": rows.count() - count}
    )


def _buckets(spec: Histogram, axis: _Axis, rows: Relation, scope: Scope) -> Result:
    x, column = axis.position, axis.column
    count, low, high = answer(extent(x), rows)
    levels = cuts_by_level(spec, x, rows, low, high) if count and low < high else [[]] * spec.levels
    if axis.is_time:
        levels = [sorted({float(math.ceil(cut)) for cut in cuts}) for cuts in levels]
    if not count:
        scope.warn(f"{column.name!r} has no value, so the histogram is empty.")
    elif len(levels[0]) + 1 < spec.buckets:
        scope.warn(f"the values of {column.name!r} fill only {counted(len(levels[0]) + 1, 'bucket')}.")
    unit = unit_for(low, high) if count else 1.0
    # Projected first, or the engine would compute the position again in every branch of the CASE.
    placed = rows.project({"v": column.sql, "x": x}).where(sql("x IS NOT NULL"))
    leaves = placed.query(
        """SELECT {leaf} AS leaf, count(*) AS n, min(v) AS least, max(v) AS greatest,
            {sum} AS total, fsum(x / {unit}) AS scaled, var_pop(x / {unit}) AS variance
        FROM {rows} GROUP BY 1""",
        leaf=bin_number(name("x"), levels[-1]),
        sum=_Axis(placed.column("v")).sum,
        unit=unit,
    ).store()
    nodes = rows.engine.from_arrow(_nodes(levels if count else [], low, high))
    table = _rolled_up(nodes, leaves, axis, unit)
    shown = _FLAT if spec.levels == 1 else _TREE[:-1] if axis.is_time else _TREE
    [squares] = leaves.aggregate([sql("fsum(n * variance)")])
    error = unit * math.sqrt(squares / count) if count else None
    measure = (
        "rmse" if not axis.is_time else "rmse in days" if column.type == "DATE" else "rmse in microseconds"
    )
    details = {"buckets": len(levels[-1]) + 1 if count else 0, "left_out": rows.count() - count}
    return Result(table.select(shown).store(), [column.name], measure, error, details)


def _nodes(levels: Sequence[Sequence[float]], low: float, high: float) -> pa.Table:
    """A row for each of the finest buckets at each level, with the node that holds it there."""
    found = []
    for level, cuts in enumerate(levels):
        edges = [low, *cuts, high]
        for leaf, start in enumerate([low, *levels[-1]]):
            bucket = bisect_right(cuts, start)
            parent = bisect_right(levels[level - 1], start) if level else None
            found.append((leaf, level + 1, bucket, parent, edges[bucket], edges[bucket + 1]))
    schema = pa.schema(
        dict.fromkeys(("leaf", "level", "bucket", "parent"), pa.int32())
        | dict.fromkeys(("low", "high"), pa.float64())
    )
    return pa.Table.from_pylist([dict(zip(schema.names, node, strict=True)) for node in found], schema)


def _rolled_up(nodes: Relation, leaves: Relation, axis: _Axis, unit: float) -> Relation:
    values = {
        "low": axis.value_at(name("low")),
        "high": axis.value_at(name("high")),
        "count": cast(Sql("coalesce(sum(n), 0)"), "BIGINT"),
        "mean": axis.value_at(expr("sum(scaled) / sum(n) * {unit}", unit=unit)),
        "min": Sql("min(least)"),
        "max": Sql("max(greatest)"),
        "sum": Sql("sum(total)"),
    }
    return nodes.query(
        """SELECT level, bucket, parent, {values} FROM {rows} AS t LEFT JOIN {leaves} AS l ON t.leaf = l.leaf
        GROUP BY level, bucket, parent, t.low, t.high ORDER BY level, bucket""",
        values=aliased(values),
        leaves=leaves.sql,
    )


def cuts_by_level(spec: Histogram, x: Sql, rows: Relation, low: float, high: float) -> Levels:
    if spec.method == "width":
        return width_levels(low, high, spec.buckets, spec.levels)
    if spec.method == "depth":
        return answer(depth_levels(x, spec.buckets, spec.levels), rows)
    if spec.method == "v_optimal":
        return nested(least_variance, answer(slices(x), rows), spec.buckets, spec.levels)
    return _widest_gaps(spec, x, rows)


def _widest_gaps(spec: Histogram, x: Sql, rows: Relation) -> Levels:
    gaps = rows.query(
        """SELECT * FROM (
            SELECT lag(v) OVER (ORDER BY v) AS below, v AS above
            FROM (SELECT DISTINCT {x} AS v FROM {rows}) WHERE v IS NOT NULL
        ) WHERE below IS NOT NULL""",
        x=x,
    ).store()
    cuts: list[float] = []
    levels = []
    for _ in range(spec.levels):
        widest = gaps.fetch(
            """SELECT below, above FROM (
                SELECT below, above, row_number() OVER (
                    PARTITION BY bucket ORDER BY above / 2 - below / 2 DESC, below
                ) AS place
                FROM (SELECT below, above, {lower} AS bucket FROM {rows} WHERE {lower} = {upper})
            ) WHERE place < {buckets}""",
            lower=bin_number(Sql("below"), cuts),
            upper=bin_number(Sql("above"), cuts),
            buckets=spec.buckets,
        )
        cuts = sorted([*cuts, *(between(*gap) for gap in widest)])
        levels.append(cuts)
    return levels
