"""Principal components."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from prepline.errors import UsageError, counted, listing
from prepline.model import SomeNames
from prepline.sql import Sql, expr, sql, total
from prepline.stats.asks import Learning
from prepline.stats.kmeans import standardised
from prepline.stats.regression import covariances
from prepline.stats.samples import sample
from prepline.stats.savings import savings
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.reduction.projection import any_gap, numbers, picked_numbers, replacing
from prepline.steps.scope import Scope

if TYPE_CHECKING:
    from numpy.typing import NDArray

MOST_COLUMNS = 2_000
# Each weight is a term of the query.
MOST_WEIGHTS = 100_000
# The engine's sums grow with the square of the columns. Past this many, a sample is far cheaper.
_COLUMNS_SUMMED_EXACTLY = 64
_DEFAULT_VARIANCE = 0.95


class Pca(RowStep):
    """Replace numbers by their principal components. It can be inverted, up to the reported error.

    A row with a gap in any of the columns has no components.

    ```yaml
    step: {pca: {columns: [width, height], components: 1, standardize: false}}
    rows: {width: [0, 3, 6], height: [0, 4, 8]}
    gives: {pc1: [-5, 0, 5]}
    ```
    """

    columns: SomeNames
    """Names or globs, or `numeric`."""
    components: int | None = Field(default=None, ge=1)
    """How many components to keep."""
    variance: float | None = Field(default=None, gt=0, le=1)
    """Keep the fewest components that hold this share of the variance. Without `components` it is 0.95."""
    standardize: bool = True
    """Divide each column by its standard deviation first, so that units do not matter."""
    prefix: str = Field(default="pc", min_length=1)
    """What the new columns' names start with."""

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if self.components is not None and self.variance is not None:
            raise ValueError("give `components` or `variance`, not both")
        return self

    @property
    def learns(self) -> bool:
        return True

    def learn(self, scope: Scope) -> Learning[Learned]:
        import numpy as np

        columns = [column.name for column in picked_numbers(scope, self.columns, MOST_COLUMNS)]
        if not columns:
            return None
        if (self.components or 0) > len(columns):
            raise UsageError(
                f"{counted(len(columns), 'column')} cannot give {self.components} components. Ask for fewer."
            )
        correlation, means, deviations = yield from _moments(numbers(scope, columns), scope)
        if flat := [column for column, deviation in zip(columns, deviations, strict=True) if not deviation]:
            scope.warn(f"no spread in {listing(flat)}, which therefore shapes no component.")
        scales = np.where(deviations > 0, deviations, 1.0) if self.standardize else np.ones(len(columns))
        spreads = deviations / scales
        unit = spreads.max() or 1.0
        variances, axes = _axes(correlation * np.outer(spreads / unit, spreads / unit))
        shares = variances / (variances.sum() or 1.0)
        kept = self._how_many(shares)
        lost = np.sqrt(variances[kept:] @ axes[kept:] ** 2) * unit * scales
        return {
            "columns": columns,
            "means": means,
            "scales": scales,
            "components": axes[:kept],
            "explained": shares[:kept],
            "variance_lost": shares[kept:].sum(),
            "rmse": lost,
        }

    def change(self, scope: Scope, learned: Learned) -> Change:
        if learned is None:
            return Change()
        columns, values = learned["columns"], numbers(scope, learned["columns"])
        scores = [
            expr("({x} - {mean}) / {scale}", x=x, mean=mean, scale=scale)
            for x, mean, scale in zip(values, learned["means"], learned["scales"], strict=True)
        ]
        written = self._written(learned)
        change = replacing(
            columns,
            {pc: _blend(scores, axis) for pc, axis in zip(written, learned["components"], strict=True)},
        )
        change.counts = {(written[0], "incomplete"): any_gap(values)}
        change.details = {
            **savings(
                "columns", len(columns), len(written), "share of variance lost", learned["variance_lost"]
            ),
            "explained": dict(zip(written, learned["explained"], strict=True)),
            "rmse": dict(zip(columns, learned["rmse"], strict=True)),
        }
        return change

    def undo(self, scope: Scope, learned: Learned) -> Change | None:
        if learned is None:
            return None
        written = self._written(learned)
        scores, weights = numbers(scope, written), zip(*learned["components"], strict=True)
        each = zip(learned["columns"], weights, learned["scales"], learned["means"], strict=True)
        restored = {
            column: expr("{z} * {scale} + {mean}", z=_blend(scores, row), scale=scale, mean=mean)
            for column, row, scale, mean in each
        }
        return replacing(written, restored)

    def _written(self, learned: Learned) -> list[str]:
        return [f"{self.prefix}{number + 1}" for number in range(len(learned["components"]))]

    def _how_many(self, shares: "NDArray[Any]") -> int:
        wanted = (self.variance or _DEFAULT_VARIANCE) * shares.sum() - 1e-12
        kept = self.components or int((shares.cumsum() < wanted).sum()) + 1
        if kept * len(shares) > MOST_WEIGHTS:
            raise UsageError(
                f"{kept:,} components of {len(shares):,} columns are more than {MOST_WEIGHTS:,} weights. "
                f"Set `components` to at most {MOST_WEIGHTS // len(shares):,}."
            )
        return kept


def _moments(
    xs: Sequence[Sql], scope: Scope
) -> Learning[tuple["NDArray[Any]", "NDArray[Any]", "NDArray[Any]"]]:
    """The correlations, means and deviations of the complete rows."""
    import numpy as np

    if len(xs) <= _COLUMNS_SUMMED_EXACTLY:
        if found := (yield from covariances(xs)):
            covariance, means, units, _ = found
            spreads = np.sqrt(covariance.diagonal())
            divisors = np.where(spreads > 0, spreads, 1.0)
            return covariance / np.outer(divisors, divisors), means, spreads * units
    elif drawn := (yield from sample(xs, seed=scope.seed, where=sql("NOT {gap}", gap=any_gap(xs)))):
        scores, means, deviations = standardised(drawn.numbers, drawn.weights)
        correlation = (scores.T * drawn.weights) @ scores / drawn.weights.sum()
        return correlation, means, np.where(scores.any(axis=0), deviations, 0.0)
    scope.warn("no row has a value in all the columns, so there is nothing to learn from. `impute` first.")
    return np.zeros((len(xs), len(xs))), np.zeros(len(xs)), np.zeros(len(xs))


def _axes(covariance: "NDArray[Any]") -> tuple["NDArray[Any]", "NDArray[Any]"]:
    """Falling variances, and a row for each axis. As in scikit-learn, its largest weight is positive."""
    import numpy as np

    variances, vectors = np.linalg.eigh(-covariance)
    axes = vectors.T
    largest = np.abs(axes).round(9).argmax(axis=1)
    return np.maximum(-variances, 0.0), axes * np.sign(axes[range(len(axes)), largest])[:, None] + 0.0


def _blend(values: Sequence[Sql], weights: Sequence[float]) -> Sql:
    terms = (sql("{x} * {weight}", x=x, weight=weight) for x, weight in zip(values, weights, strict=True))
    return total(terms)
