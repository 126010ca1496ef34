"""Smoothing noisy values by binning, clustering or regression."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator

from prepline.columns import Column, Kind
from prepline.model import Names
from prepline.sql import Sql, case, cast, sql
from prepline.stats.asks import Learning, query, together
from prepline.stats.binning import between, bin_number, by_bin, depth_cuts, width_cuts
from prepline.stats.descriptive import statistic_sql
from prepline.stats.quantiles import extent
from prepline.steps import effects
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.clusters import MOST_CLUSTERS, learn_clusters, of_nearest
from prepline.steps.cleaning.predictors import MEASURED, learn_lines, on_line, refuse_target
from prepline.steps.cleaning.values import type_holding
from prepline.steps.scope import Scope

_MOST_BINS = 1_000


class Smooth(ColumnStep):
    """Replace each number by a value that stands for its bin or cluster, or by a regression line.

    ```yaml
    step: {smooth: {columns: [price], method: bin_means, bins: 3}}
    rows: {price: [4, 8, 9, 15, 21, 21, 24, 25, 26, 28, 29, 34]}
    gives: {price: [9, 9, 9, 9, 22.75, 22.75, 22.75, 22.75, 29.25, 29.25, 29.25, 29.25]}
    ```
    """

    method: Literal["bin_means", "bin_medians", "bin_boundaries", "regression", "cluster"] = "bin_means"
    """`bin_boundaries` takes the nearer of the bin's least and greatest value; `cluster`, the centroid."""
    bins: int = Field(10, ge=1, le=_MOST_BINS)
    """How many bins or clusters."""
    binning: Literal["depth", "width"] = "depth"
    """Bins of equal count, or of equal width."""
    using: Names = Field(default_factory=list)
    """The predictors of `regression` (by default up to 20 other numbers), or more columns to cluster by."""

    accepts = (Kind.NUMBER,)

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        binned = self.method.startswith("bin_")
        if self.using and binned:
            raise ValueError("`using` belongs to `regression` and `cluster`")
        if self.binning != "depth" and not binned:
            raise ValueError("`binning` belongs to `bin_means`, `bin_medians` and `bin_boundaries`")
        if self.method == "regression" and self.bins != type(self).model_fields["bins"].default:
            raise ValueError("`method: regression` has no `bins`")
        if self.method == "cluster" and self.bins > MOST_CLUSTERS:
            raise ValueError(f"`method: cluster` makes at most {MOST_CLUSTERS} clusters")
        return self

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Rewrites(self.columns, [self.suffix], self.using)]

    def also_reads(self) -> Sequence[str]:
        return self.using or (["*"] if self.method == "regression" else [])

    def learn(self, scope: Scope) -> Learning[Learned]:
        if self.method == "regression":
            columns = scope.pick(self.columns, *self.accepts)
            lines = yield from learn_lines(columns, self.using, scope)
            learned = {column.name: line for column, line in zip(columns, lines, strict=True)}
        else:
            learned = yield from super().learn(scope)
        for name in (name for name, values in learned.items() if values is None):
            scope.warn(f"{name!r} has no value to learn from, so it is not smoothed.")
        return learned

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        x = column.finite
        if using := [other for other in scope.pick(self.using, *MEASURED) if other != column]:
            refuse_target(using, column, scope)
            return (yield from learn_clusters([column, *using], self.bins, scope))
        (count, low, high), cuts = yield from together([extent(x), self._cuts(column, scope)])
        if not count:
            return None
        if low == high:
            scope.warn(f"{column.name!r} has no spread, so all its values are smoothed to one.")
        bins = yield from query(
            """SELECT min(v), max(v), {center} FROM (SELECT {x} AS v FROM {rows})
            WHERE v IS NOT NULL GROUP BY {number} ORDER BY 1""",
            center=statistic_sql(Sql("v"), "median" if self.method == "bin_medians" else "mean"),
            x=x,
            number=bin_number(Sql("v"), cuts),
        )
        return {**self._steps(cuts, bins), "min": low, "max": high}

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Sql | Change:
        if learned is None:
            return column.value
        if "cuts" in learned:
            written = type_holding(column, learned["values"]) if self.method == "bin_boundaries" else "DOUBLE"
            smoothed = cast(
                by_bin(column.double, learned["cuts"], learned["values"], column.is_present), written
            )
            outside = column.is_outside(learned["min"], learned["max"])
            return Change({column.name: smoothed}, counts={(column.name, "out_of_range"): outside})
        if self.method == "regression":
            smoothed = sql("coalesce({line}, {x})", line=on_line(learned, scope), x=column.number)
        else:
            smoothed = of_nearest(learned, [centroid[0] for centroid in learned["centroids"]], scope)
        return case([(column.is_missing, None)], smoothed)

    def _cuts(self, column: Column, scope: Scope) -> Learning[list[float]]:
        if self.method != "cluster":
            return (
                yield from (depth_cuts if self.binning == "depth" else width_cuts)(column.finite, self.bins)
            )
        clusters = yield from learn_clusters([column], self.bins, scope)
        centers = sorted({center for [center] in clusters["centroids"]}) if clusters else []
        return [between(*pair) for pair in pairwise(centers)]

    def _steps(self, cuts: Sequence[float], bins: Sequence[Sequence[float]]) -> dict[str, list[float]]:
        """The smoothed value as a step function. A bin without training rows is split between its neighbours."""
        edges, values = [], []
        for index, (least, greatest, center) in enumerate(bins):
            if index:
                parting = cuts[bisect_right(cuts, bins[index - 1][1]) : bisect_right(cuts, least)]
                edges.append(between(parting[0], parting[-1]))
            if self.method != "bin_boundaries":
                values.append(min(max(center, least), greatest))
            elif least == greatest:
                values.append(least)
            else:
                # Midway between the two, the lower one holds.
                edges.append(min(math.nextafter(between(least, greatest), math.inf), greatest))
                values += [least, greatest]
        return {"cuts": edges, "values": values}
