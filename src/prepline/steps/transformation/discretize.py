"""Numbers to bins, and bins to concept hierarchies."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from prepline.columns import Column, Kind
from prepline.errors import DataError, counted
from prepline.sql import Sql
from prepline.stats.asks import Learning
from prepline.stats.binning import MOST_BINS, bin_number, by_bin, depth_levels, width_levels
from prepline.stats.quantiles import extent, quantiles
from prepline.stats.v_optimal import least_variance, nested, slices
from prepline.steps import effects
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.scope import Scope
from prepline.steps.transformation.cut_points import (
    entropy_levels,
    k_means,
    natural_edges,
)

MOST_LEVELS = 5
# These two search in time that grows with the number of bins.
_MOST_SEARCHED_BINS = 1000
_COUNTED = ("width", "depth", "cluster", "v_optimal")


class Discretize(ColumnStep):
    """Replace numbers by the bin that they fall in.

    Bins are `[a, b)`, numbered from 0, and the outer two are open-ended. Equal values always share a bin, so
    ties can leave fewer bins than were asked for. `width` works on the numbers as written: 0.3 starts the
    fourth tenth of 0 to 1. `cluster` and `v_optimal` are exact up to 8,192 different values, and `entropy` up
    to a million divided by the number of classes (at most 1,000); past that, close values are taken together.

    ```yaml
    step: {discretize: {columns: [price], method: depth, bins: 3}}
    rows: {price: [4, 8, 9, 15, 21, 21, 24, 25, 26, 28, 29, 34]}
    gives: {price: [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]}
    ```
    """

    method: Literal["width", "depth", "entropy", "cluster", "v_optimal", "natural", "edges"] = "width"
    """`width` and `depth` make bins of equal width or count. `entropy` splits by information gain on the
    target, until Fayyad and Irani's MDL rule stops it. `cluster` is k-means; `v_optimal` finds the least
    variance within bins exactly. `natural` is the 3-4-5 rule for round edges. `edges` takes yours, and is
    implied by giving them."""
    bins: Annotated[int, Field(ge=1, le=MOST_BINS)] = 10
    """How many bins; with `labels`, one for each. For `entropy`, a limit that holds only if you set it."""
    edges: list[float] | None = None
    """Ascending, the outer two included: `[0, 18, 65, 120]` makes three bins."""
    labels: Annotated[list[str], Field(min_length=1)] | None = None
    """Text to write in place of the bins' numbers."""
    levels: Annotated[int, Field(ge=1, le=MOST_LEVELS)] = 1
    """Above 1, replace the column by `<column>_l1` (coarse), `<column>_l2`, … Each level cuts every bin of
    the one before in the same way. For `entropy`, each adds a round of splitting, and the last has all."""
    min_gain: Annotated[float, Field(ge=0)] | None = None
    """For `entropy`: in place of the MDL rule, split while the gain in bits is above this."""

    accepts = (Kind.NUMBER,)

    @model_validator(mode="before")
    @classmethod
    def _implied_fields(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        if fields.get("edges") is not None:
            return {"method": "edges", **fields}
        labels = fields.get("labels")
        if labels and isinstance(labels, list | tuple) and fields.get("method") not in ("natural", "edges"):
            return {"bins": len(labels), **fields}
        return fields

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if (self.method == "edges") != (self.edges is not None):
            raise ValueError("`edges` and `method: edges` go together")
        if self.edges is not None and not (
            len(self.edges) > 1 and all(a < b for a, b in pairwise(self.edges))
        ):
            raise ValueError("`edges` are two or more numbers that ascend")
        if self.method in ("natural", "edges") and "bins" in self.model_fields_set:
            raise ValueError(
                f"`method: {self.method}` chooses the number of bins itself, so leave out `bins`"
            )
        if self.min_gain is not None and self.method != "entropy":
            raise ValueError("`min_gain` belongs to `method: entropy`")
        if self.levels > 1 and (self.labels or self.edges):
            raise ValueError("`labels` and `edges` describe one level, so leave out `levels`")
        bins = len(self.edges) - 1 if self.edges else self.bins
        if self.labels and self.method != "natural" and len(self.labels) != bins:
            hint = ". `edges` include the outer two, which may be -.inf and .inf" if self.edges else ""
            raise ValueError(
                f"there are {counted(len(self.labels), 'label')} for {counted(bins, 'bin')}{hint}"
            )
        most = _MOST_SEARCHED_BINS if self.method in ("cluster", "v_optimal") else MOST_BINS
        if (bins**self.levels if self.method in _COUNTED else bins) > most:
            raise ValueError(f"`{self.method}` makes at most {most:,} bins, and each level multiplies them")
        return self

    @property
    def learns(self) -> bool:
        return self.method != "edges"

    def column_lineage(self) -> list[effects.Effect]:
        return [
            effects.Rewrites(self.columns, [self.suffix if self.levels == 1 else f"{self.suffix}_l[0-9]*"])
        ]

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        if self.edges:
            return {"cuts": self.edges[1:-1], "min": self.edges[0], "max": self.edges[-1]}
        if self.method == "entropy" and scope.target_column() == column:
            raise DataError(f"{column.name!r} is the target, which `entropy` cuts by. Choose another method.")
        count, low, high = yield from extent(column.finite)
        levels: list[list[float]] = [[] for _ in range(self.levels)]
        if not count:
            low, high = -math.inf, math.inf
        elif low < high and self.method == "natural":
            levels, low, high = yield from self._natural(column.finite, low, high)
        elif low < high:
            levels = yield from self._levels(column.finite, low, high, scope)
        self._check(column, len(levels[-1]) + 1, scope)
        return {"cuts": levels[-1], "min": low, "max": high} | (
            {"coarser": levels[:-1]} if levels[1:] else {}
        )

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        x, present = column.double, column.is_present

        def binned(cuts: list[float]) -> Sql:
            if self.labels:
                return by_bin(x, cuts, self._spread_labels(len(cuts) + 1), present)
            return bin_number(x, cuts, present)

        outside = column.is_outside(float(learned["min"]), float(learned["max"]))
        counts = {(column.name, "out_of_range"): outside}
        if self.levels == 1:
            counts |= {} if self.suffix else {(column.name, "changed"): present}
            return Change({column.name: binned(learned["cuts"])}, counts=counts)
        levels = enumerate([*learned["coarser"], learned["cuts"]], start=1)
        columns = {f"{column.name}{self.suffix}_l{level}": binned(cuts) for level, cuts in levels}
        return Change(columns, drop=[column.name], counts=counts)

    def _levels(self, x: Sql, low: float, high: float, scope: Scope) -> Learning[list[list[float]]]:
        if self.method == "width":
            return width_levels(low, high, self.bins, self.levels)
        if self.method == "depth":
            return (yield from depth_levels(x, self.bins, self.levels))
        if self.method == "entropy":
            most = self.bins if "bins" in self.model_fields_set else MOST_BINS
            return (yield from entropy_levels(x, scope.target_column(), self.levels, most, self.min_gain))
        values = yield from slices(x)
        return nested(k_means if self.method == "cluster" else least_variance, values, self.bins, self.levels)

    def _natural(self, x: Sql, low: float, high: float) -> Learning[tuple[list[list[float]], float, float]]:
        fifth, ninety_fifth = (yield from quantiles(x, [0.05, 0.95])) or (low, high)
        levels = natural_edges(low, fifth, ninety_fifth, high, self.levels)
        return [edges[1:-1] for edges in levels], levels[0][0], levels[0][-1]

    def _check(self, column: Column, bins: int, scope: Scope) -> None:
        if self.labels and bins > len(self.labels):
            raise DataError(f"{column.name!r} falls into {bins} bins. Give as many `labels`, or none.")
        wanted = self.bins**self.levels if self.method in _COUNTED else len(self.labels or ())
        if bins == 1 and wanted != 1:
            scope.warn(f"{column.name!r} gives no cut, so all its values share one bin.")
        elif bins < wanted:
            scope.warn(f"{column.name!r} gives only {bins} of the {wanted} bins.")

    def _spread_labels(self, bins: int) -> list[str]:
        """With too few bins, the lowest and the highest still get the first and the last label."""
        labels = self.labels or []
        return [labels[round(i * (len(labels) - 1) / max(bins - 1, 1))] for i in range(bins)]
