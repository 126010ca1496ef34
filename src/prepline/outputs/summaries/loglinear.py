"""Log-linear models. A cell's estimate is the product of one factor from each margin.

A margin that meets the others within a single one of them has its factor in closed form, and stays in the
engine. Only margins that form a cycle are fitted by iteration, so the full table is seldom laid out.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from prepline.engines import Relation
from prepline.errors import DataError, listing
from prepline.names import distinct_names
from prepline.outputs.summaries import Result
from prepline.spec.summary import Loglinear
from prepline.sql import Sql, aliased, all_of, balanced, cast, joined, name, names, same, sql
from prepline.stats import Array
from prepline.steps.scope import Scope

Margin = tuple[str, ...]
_MISFIT_WORTH_A_WARNING = 1e-6
_MOST_FITTED_COLUMNS = 32

_product = partial(balanced, "*", empty=Sql("1"))

MOST_CELLS = 10_000_000
_TOLERANCE = 1e-11
_MOST_ROUNDS = 5_000
# Cells times margins times rounds. With empty cells the fit may converge very slowly.
_MOST_WORK = 4_000_000_000


def loglinear(spec: Loglinear, rows: Relation, scope: Scope) -> Result:
    margins = [tuple(rows.column(column).name for column in margin) for margin in spec.margins]
    columns = list(dict.fromkeys(column for margin in margins for column in margin))
    values = rows.project({column: rows.column(column).value for column in columns})
    cells = _counted(values, columns, Sql("count(*)"))
    counts = {margin: _counted(cells, margin, Sql("sum(_count)")) for margin in margins}
    given, cyclic = _peeled(margins)
    factors = {margin: _conditional(counts[margin], shared) for margin, shared in given.items()}
    details: dict[str, Any] = {"cells": cells.count(), "rounds": 0}
    if not details["cells"]:
        scope.warn("the table has no rows, so the margins are empty.")
        factors |= {margin: _conditional(counts[margin], None) for margin in cyclic}
    elif cyclic:
        fitted, details["rounds"] = _fitted({margin: counts[margin] for margin in cyclic}, scope)
        factors |= fitted
    layout = _Layout(margins, columns)
    table = layout.table(factors, cells.types)
    error, details["g_squared"] = _error(cells, {margin: factors[margin] for margin in margins})
    return Result(table, columns, "share of rows misplaced", error, details, views={"cells": layout.view})


class _Layout:
    """All margins in one table, and the view that multiplies them. The user's columns keep their names."""

    def __init__(self, margins: Sequence[Margin], columns: Sequence[str]) -> None:
        self.labels = dict(zip(margins, distinct_names(", ".join(m) for m in margins), strict=True))
        self.columns = columns
        own = distinct_names(["margin", "count", "factor", "estimate"], taken=columns)
        self.margin, self.count, self.factor, self.estimate = own

    def table(self, factors: Mapping[Margin, Relation], types: Mapping[str, str]) -> Relation:
        parts = []
        for margin, label in self.labels.items():
            items = {
                self.margin: cast(label, "VARCHAR"),
                **{c: name(c) if c in margin else cast(None, types[c]) for c in self.columns},
                self.count: name("_count"),
                self.factor: name("_factor"),
            }
            parts.append(sql("SELECT {items} FROM {rows}", items=aliased(items), rows=factors[margin].sql))
        engine = next(iter(factors.values())).engine
        order = names([self.margin, *self.columns])
        union = joined(" UNION ALL ", parts)
        return engine.query("SELECT * FROM ({union}) ORDER BY {order}", union=union, order=order).store()

    def view(self, table: Sql) -> Sql:
        homes: dict[str, str] = {}
        sources, factors = [], []
        for index, (margin, label) in enumerate(self.labels.items()):
            alias = f"m{index}"
            source = sql(
                "(SELECT * FROM {table} WHERE {margin} = {label}) AS {alias}",
                table=table,
                margin=name(self.margin),
                label=label,
                alias=name(alias),
            )
            meets = all_of(same(alias, homes[column], [column]) for column in margin if column in homes)
            sources.append(sql("JOIN {source} ON {meets}", source=source, meets=meets) if index else source)
            factors.append(name(alias, self.factor))
            homes = dict.fromkeys(margin, alias) | homes
        items = {column: name(homes[column], column) for column in self.columns}
        items[self.estimate] = _product(factors)
        return sql("SELECT {items} FROM {sources}", items=aliased(items), sources=joined(" ", sources))


def _counted(rows: Relation, columns: Sequence[str], count: Sql) -> Relation:
    template = "SELECT {columns}, CAST({count} AS BIGINT) AS _count FROM {rows} GROUP BY {columns}"
    return rows.query(template, columns=names(columns), count=count).store()


def _peeled(margins: Sequence[Margin]) -> tuple[dict[Margin, list[str] | None], list[Margin]]:
    """The margins in closed form, each with the columns that it shares with the rest, and the others.

    Graham's reduction. If all can be peeled off, the last is taken as it is, which None stands for.
    """
    given: dict[Margin, list[str] | None] = {}
    left = list(margins)
    while len(left) > 1:
        for margin in reversed(left):
            others = [set(other) for other in left if other != margin]
            shared = [column for column in margin if any(column in other for other in others)]
            if any(other.issuperset(shared) for other in others):
                given[margin] = shared
                left.remove(margin)
                break
        else:
            return given, left
    return given | {left[0]: None}, []


def _conditional(counts: Relation, shared: Sequence[str] | None) -> Relation:
    within = sql("PARTITION BY {shared}", shared=names(shared)) if shared else Sql("")
    whole = 1 if shared is None else sql("sum(_count) OVER ({within})", within=within)
    return counts.query(
        "SELECT *, CAST(_count AS DOUBLE) / {whole} AS _factor FROM {rows}", whole=whole
    ).store()


def _fitted(counts: Mapping[Margin, Relation], scope: Scope) -> tuple[dict[Margin, Relation], int]:
    lengths = {
        column: rows.query("SELECT DISTINCT {x} FROM {rows}", x=name(column)).count()
        for margin, rows in counts.items()
        for column in margin
    }
    if math.prod(lengths.values()) > MOST_CELLS or len(lengths) > _MOST_FITTED_COLUMNS:
        sizes = listing(f"{column} ({length:,} values)" for column, length in lengths.items())
        raise DataError(
            f"the margins form a cycle over {sizes}, and fitting one is limited to {MOST_CELLS:,} cells and "
            f"{_MOST_FITTED_COLUMNS} columns. `discretize` or `generalize` them, or drop a margin."
        )
    numbered, dense, places = {}, [], []
    for margin, rows in counts.items():
        shape = [length if column in margin else 1 for column, length in lengths.items()]
        numbered[margin] = _with_places(rows, {c: length for c, length in lengths.items() if c in margin})
        found = numbered[margin].arrow("SELECT _place, _count FROM {rows}")
        place, count = (column.to_numpy() for column in found.columns)
        dense.append(np.bincount(place, count, math.prod(shape)).reshape(shape))
        places.append(place)
    fit = fit_margins(dense)
    if fit.misfit > _MISFIT_WORTH_A_WARNING:
        scope.warn(
            f"after {fit.rounds:,} rounds the estimates still miss a margin by {fit.misfit:.1e} of the rows. "
            "Empty cells slow the fit: use coarser columns or fewer margins."
        )
    factors = {}
    for (margin, rows), place, factor in zip(numbered.items(), places, fit.factors, strict=True):
        found = rows.engine.from_arrow(pa.table({"_place": place, "_factor": factor.ravel()[place]}))
        template = "SELECT m.*, _factor FROM {rows} AS m JOIN {found} AS f ON m._place = f._place"
        factors[margin] = rows.query(template, found=found.sql).store()
    return factors, fit.rounds


def _with_places(counts: Relation, lengths: Mapping[str, int]) -> Relation:
    """Adds each cell's index in the margin as an array. Every margin has all the values of its columns."""
    place = Sql("0")
    for column, length in lengths.items():
        place = sql(
            "({place}) * {length} + dense_rank() OVER (ORDER BY {x}) - 1",
            place=place,
            length=length,
            x=name(column),
        )
    return counts.query("SELECT *, {place} AS _place FROM {rows}", place=place).store()


def _error(cells: Relation, factors: Mapping[Margin, Relation]) -> tuple[float | None, float | None]:
    """The total variation distance and the likelihood-ratio statistic, which both need only filled cells."""
    aliases = [f"m{index}" for index in range(len(factors))]
    joins = [
        sql(
            "JOIN {rows} AS {alias} ON {same}",
            rows=rows.sql,
            alias=name(alias),
            same=same("c", alias, margin),
        )
        for alias, (margin, rows) in zip(aliases, factors.items(), strict=True)
    ]
    [(error, g_squared)] = cells.fetch(
        """SELECT fsum(greatest(n - estimate, 0)) / sum(n),
            2 * fsum(n * (ln(n) - ln(greatest(estimate, 1e-300))))
        FROM (SELECT c._count AS n, {estimate} AS estimate FROM {rows} AS c {joins})""",
        estimate=_product([name(alias, "_factor") for alias in aliases]),
        joins=joined(" ", joins),
    )
    return error, g_squared and max(g_squared, 0.0)


class Fit(NamedTuple):
    factors: list[Array]
    """One for each margin, in its shape. Their product is the estimate."""
    rounds: int
    misfit: float
    """The greatest share of all rows that a margin had in the wrong cells, in the last round."""


def fit_margins(margins: Sequence[Array]) -> Fit:
    """Each margin has all the table's axes, with length 1 along those that it sums over."""
    estimate = np.ones(np.broadcast_shapes(*(margin.shape for margin in margins)))
    factors = [np.ones(margin.shape) for margin in margins]
    most_rounds = min(_MOST_ROUNDS, max(50, _MOST_WORK // (estimate.size * len(margins))))
    rounds, misfit = 0, np.inf
    while misfit > _TOLERANCE and rounds < most_rounds:
        rounds, misfit = rounds + 1, 0.0
        for margin, factor in zip(margins, factors, strict=True):
            summed = tuple(axis for axis, length in enumerate(margin.shape) if length == 1)
            fitted = estimate.sum(axis=summed, keepdims=True)
            misfit = max(misfit, float(np.abs(fitted - margin).sum() / margin.sum() / 2))
            ratio = np.divide(margin, fitted, out=np.zeros(margin.shape), where=fitted > 0)
            estimate *= ratio
            factor *= ratio
    return Fit(factors, rounds, misfit)
