"""The Haar wavelet transform, across the columns of a row."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from prepline.model import SomeNames
from prepline.sql import Sql, aliased, cast, expr, names, sql, total
from prepline.stats.asks import Learning, query, together
from prepline.stats.moments import unit_for
from prepline.stats.quantiles import extent
from prepline.stats.savings import savings
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.reduction.projection import any_gap, numbers, picked_numbers, replacing
from prepline.steps.scope import Scope

MOST_COLUMNS = 4096


class Wavelet(RowStep):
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

    @property
    def learns(self) -> bool:
        return True

    def learn(self, scope: Scope) -> Learning[Learned]:
        columns = picked_numbers(scope, self.columns, MOST_COLUMNS)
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
        change = replacing(columns, written)
        change.counts = {(next(iter(written)), "incomplete"): any_gap(signal)}
        change.details = savings("columns", len(columns), len(written), "rmse", learned["rmse"])
        change.details["energy_kept"] = learned["energy_kept"]
        return change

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
        scope.warn("some rows have gaps, so the coefficients that cover them are missing. `impute` first.")
    if not any(energies):
        scope.warn(
            "the signal has no value other than 0 to learn from, so the coarsest coefficients are kept."
        )
    return [energy or 0.0 for energy in energies], unit
