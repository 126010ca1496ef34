"""Steps that replace columns by linear combinations of them: principal components and the Haar wavelet."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from prepline.columns import Column, Kind
from prepline.errors import UsageError, counted, listing
from prepline.model import SomeNames
from prepline.sql import Sql, aliased, any_of, cast, expr, names, sql, total
from prepline.stats import Array
from prepline.stats.asks import Learning, query, together
from prepline.stats.kmeans import standardised
from prepline.stats.moments import unit_for
from prepline.stats.quantiles import extent
from prepline.stats.regression import covariances
from prepline.stats.sampling import sample
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.reduction import size_and_error
from prepline.steps.scope import Scope

MOST_PCA_COLUMNS = 2_000
# Each weight is a term of the query.
MOST_WEIGHTS = 100_000
# The engine's sums grow with the square of the columns. Past this many, a sample is far cheaper.
_COLUMNS_SUMMED_EXACTLY = 64
_DEFAULT_VARIANCE = 0.95

MOST_WAVELET_COLUMNS = 4096


def picked_numbers(scope: Scope, selectors: Sequence[str], most: int) -> list[Column]:
    columns = scope.pick(selectors, Kind.NUMBER)
    if len(columns) > most:
        raise UsageError(
            f"it takes at most {most:,} columns, and got {len(columns):,}. Split them over two steps."
        )
    if spared := [c.name for c in columns if scope.tells_target(c.name) or c.name in scope.key]:
        raise UsageError(f"{spared[0]!r} is the table's target or in its key. Leave it out of `columns`.")
    return columns


def numbers(scope: Scope, columns: Sequence[str]) -> list[Sql]:
    """Infinities are nulls here: their sums would be NaN."""
    return [scope.column(column, Kind.NUMBER).finite for column in columns]


def replacing(old: Sequence[str], new: Mapping[str, Sql], **reported: Any) -> Change:
    """The new columns stand where the first old one stood."""
    return Change(dict(new), drop=list(old), beside=dict.fromkeys(new, old[0]), **reported)


def any_null(values: Sequence[Sql]) -> Sql:
    return any_of(sql("{x} IS NULL", x=x) for x in values)


class _Projection(RowStep):
    """Replaces its `columns` by new ones, which are numbered after its `prefix`."""

    learns: ClassVar[bool] = True

    if TYPE_CHECKING:
        columns: SomeNames
        prefix: str

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Writes(f"{self.prefix}[0-9]*", self.columns)]


class Pca(_Projection):
    """Replace numbers by their principal components. It can be inverted, up to the reported error.

    A row with a missing value in any of the columns has no components.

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

    def learn(self, scope: Scope) -> Learning[Learned]:
        import numpy as np

        columns = [column.name for column in picked_numbers(scope, self.columns, MOST_PCA_COLUMNS)]
        if not columns:
            return None
        if (self.components or 0) > len(columns):
            raise UsageError(
                f"{counted(len(columns), 'column')} cannot give {self.components} components. Ask for fewer."
            )
        correlation, means, deviations = yield from _moments(numbers(scope, columns), scope)
        if flat := [column for column, deviation in zip(columns, deviations, strict=True) if not deviation]:
            scope.warn(f"no spread in {listing(flat)}, so it adds nothing to the components.")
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
        components = {
            pc: _blend(scores, axis) for pc, axis in zip(written, learned["components"], strict=True)
        }
        details = {
            **size_and_error(
                "columns", len(columns), len(written), "share of variance lost", learned["variance_lost"]
            ),
            "explained": dict(zip(written, learned["explained"], strict=True)),
            "rmse": dict(zip(columns, learned["rmse"], strict=True)),
        }
        counts = {(written[0], "incomplete"): any_null(values)}
        return replacing(columns, components, counts=counts, details=details)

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

    def _how_many(self, shares: Array) -> int:
        wanted = (self.variance or _DEFAULT_VARIANCE) * shares.sum() - 1e-12
        kept = self.components or int((shares.cumsum() < wanted).sum()) + 1
        if kept * len(shares) > MOST_WEIGHTS:
            raise UsageError(
                f"{kept:,} components of {len(shares):,} columns are more than {MOST_WEIGHTS:,} weights. "
                f"Set `components` to at most {MOST_WEIGHTS // len(shares):,}."
            )
        return kept


def _moments(xs: Sequence[Sql], scope: Scope) -> Learning[tuple[Array, Array, Array]]:
    """The correlations, means and deviations of the complete rows."""
    import numpy as np

    if len(xs) <= _COLUMNS_SUMMED_EXACTLY:
        if found := (yield from covariances(xs)):
            covariance, means, units, _ = found
            spreads = np.sqrt(covariance.diagonal())
            divisors = np.where(spreads > 0, spreads, 1.0)
            return covariance / np.outer(divisors, divisors), means, spreads * units
    elif drawn := (yield from sample(xs, seed=scope.seed, where=sql("NOT {null}", null=any_null(xs)))):
        scores, means, deviations = standardised(drawn.numbers, drawn.weights)
        correlation = (scores.T * drawn.weights) @ scores / drawn.weights.sum()
        return correlation, means, np.where(scores.any(axis=0), deviations, 0.0)
    scope.warn("no row has a value in all the columns, so there is nothing to learn from. `impute` first.")
    return np.zeros((len(xs), len(xs))), np.zeros(len(xs)), np.zeros(len(xs))


def _axes(covariance: Array) -> tuple[Array, Array]:
    """Falling variances, and a row for each axis. As in scikit-learn, its largest weight is positive."""
    import numpy as np

    variances, vectors = np.linalg.eigh(-covariance)
    axes = vectors.T
    largest = np.abs(axes).round(9).argmax(axis=1)
    return np.maximum(-variances, 0.0), axes * np.sign(axes[range(len(axes)), largest])[:, None] + 0.0


def _blend(values: Sequence[Sql], weights: Sequence[float]) -> Sql:
    terms = (sql("{x} * {weight}", x=x, weight=weight) for x, weight in zip(values, weights, strict=True))
    return total(terms)


class Wavelet(_Projection):
    """Replace a signal by its strongest Haar coefficients. It can be inverted, up to the reported error.

    Coefficients are numbered from coarse to fine: `w1` is the level of the whole signal, `w2` the difference
    between its halves, and so on. All rows keep the same ones: those with the most energy in training.

    ```yaml
    step: {wavelet: {columns: ["t*"], keep: 2, basis: averages}}
    rows: {t1: [2], t2: [2], t3: [0], t4: [2], t5: [3], t6: [5], t7: [4], t8: [4]}
    gives: {w1: [2.75], w2: [-1.25]}
    ```
    """

    columns: SomeNames
    """The signal's columns in order: names or globs, or `numeric`. It may have any length."""
    keep: int | None = Field(default=None, ge=1)
    """How many coefficients to keep. By default all, which loses nothing."""
    basis: Literal["orthonormal", "averages"] = "orthonormal"
    """`orthonormal` keeps distances between rows; `averages` writes a mean and half-differences."""
    prefix: str = Field(default="w", min_length=1)
    """What the new columns' names start with."""

    def learn(self, scope: Scope) -> Learning[Learned]:
        columns = picked_numbers(scope, self.columns, MOST_WAVELET_COLUMNS)
        if not columns:
            return None
        signal = [column.finite for column in columns]
        energies, unit = yield from _energies(signal, scope)
        whole = sum(energies)
        if self.keep is not None and self.keep > len(signal):
            scope.warn(f"the signal has only {len(signal)} coefficients, so all are kept.")
        # Rounded, so that the order in which the engine added rows cannot break a tie.
        ranked = sorted(range(len(signal)), key=lambda index: -round(energies[index] / (whole or 1), 12))
        kept = ranked[: self.keep]
        lost = sum(energies[index] for index in ranked[len(kept) :])
        return {
            "columns": [column.name for column in columns],
            "kept": sorted(kept),
            "energy_kept": 1 - lost / whole if whole else 1.0,
            "rmse": unit * math.sqrt(lost / len(signal)),
        }

    def change(self, scope: Scope, learned: Learned) -> Change:
        if learned is None:
            return Change()
        columns = learned["columns"]
        signal, basis = numbers(scope, columns), _basis(len(columns))
        written = {self._name(index): self._written(basis[index], signal) for index in learned["kept"]}
        details = size_and_error("columns", len(columns), len(written), "rmse", learned["rmse"])
        details["energy_kept"] = learned["energy_kept"]
        counts = {(next(iter(written)), "incomplete"): any_null(signal)}
        return replacing(columns, written, counts=counts, details=details)

    def undo(self, scope: Scope, learned: Learned) -> Change | None:
        if learned is None:
            return None
        columns, written = learned["columns"], [self._name(index) for index in learned["kept"]]
        basis = _basis(len(columns))
        terms: list[list[Sql]] = [[] for _ in columns]
        for index, value in zip(learned["kept"], numbers(scope, written), strict=True):
            haar = basis[index]
            scale = haar.norm * (haar.norm if self.basis == "averages" else 1)
            for place in range(haar.start, haar.end):
                terms[place].append(sql("{w} * {weight}", w=value, weight=haar.weight(place) * scale))
        restored = {
            column: cast(total(parts), "DOUBLE") for column, parts in zip(columns, terms, strict=True)
        }
        return replacing(written, restored)

    def _name(self, index: int) -> str:
        return f"{self.prefix}{index + 1}"

    def _written(self, haar: "_Haar", signal: Sequence[Sql]) -> Sql:
        return haar.orthonormal(signal) if self.basis == "orthonormal" else haar.average(signal)


class _Haar(NamedTuple):
    """Half the difference of the means before and from `middle`; the plain mean where nothing follows it."""

    start: int
    middle: int
    end: int

    def weight(self, place: int) -> float:
        if self.middle == self.end:
            return 1 / self.end
        return 0.5 / (self.middle - self.start) if place < self.middle else -0.5 / (self.end - self.middle)

    @property
    def norm(self) -> float:
        """The factor that gives the weights unit length."""
        left, right = self.middle - self.start, self.end - self.middle
        return 2 * math.sqrt(left * right / (left + right)) if right else math.sqrt(left)

    def average(self, signal: Sequence[Sql]) -> Sql:
        sides = [(self.start, self.middle), (self.middle, self.end)]
        return total(
            sql("{sum} * {weight}", sum=total(signal[start:end]), weight=self.weight(start))
            for start, end in sides
            if start < end
        )

    def orthonormal(self, signal: Sequence[Sql]) -> Sql:
        return expr("{average} * {norm}", average=self.average(signal), norm=self.norm)


def _basis(length: int) -> list[_Haar]:
    """Coarse to fine. Blocks are cut short at the signal's end, so padding makes no false edge."""
    basis = [_Haar(0, length, length)]
    for level in reversed(range((length - 1).bit_length())):
        half = 2**level
        basis += [_Haar(mid - half, mid, min(mid + half, length)) for mid in range(half, length, 2 * half)]
    return basis


def _energies(signal: Sequence[Sql], scope: Scope) -> Learning[tuple[list[float], float]]:
    """Each orthonormal coefficient's mean square, in a unit that keeps squares from overflowing."""
    extents = yield from together(extent(x) for x in signal)
    unit = unit_for(*(end for count, *ends in extents if count for end in ends))
    scaled = {f"v{place}": sql("{x} / {unit}", x=x, unit=unit) for place, x in enumerate(signal)}
    coefficients = {f"w{i}": haar.orthonormal(names(scaled)) for i, haar in enumerate(_basis(len(signal)))}
    [(incomplete, *energies)] = yield from query(
        """SELECT count(*) - count(w0), {squares}
        FROM (SELECT {coefficients} FROM (SELECT {scaled} FROM {rows}))""",
        squares=[sql("avg({w} * {w})", w=w) for w in names(coefficients)],
        coefficients=aliased(coefficients),
        scaled=aliased(scaled),
    )
    if incomplete:
        scope.warn("some values are missing, and so are the coefficients that cover them. `impute` first.")
    if not any(energies):
        scope.warn(
            "the signal has no value other than 0 to learn from, so the coarsest coefficients are kept."
        )
    return [energy or 0.0 for energy in energies], unit
