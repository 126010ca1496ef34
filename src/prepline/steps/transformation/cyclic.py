"""Encodings under which the end of a cycle lies next to its start."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.errors import suggest
from prepline.sql import Sql, all_of, case, expr, sql
from prepline.stats.asks import Learning
from prepline.stats.quantiles import extent
from prepline.steps import effects
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.scope import Scope, WrongKind
from prepline.steps.transformation.categories import (
    CATEGORY_KINDS,
    Category,
    Order,
    category_at,
    coded,
    is_unlisted,
    own_type,
    restored,
    warn_of_unlisted,
    written_columns,
)

# An inverse is rounded to so many digits of the period, so that midnight is not 23.999999999999996.
_DIGITS = 12


class Cyclic(ColumnStep):
    """Encode hours, months or directions so that the last is close to the first.

    The column is replaced by `<column>_sin` and `<column>_cos`, or by one `<column>_<name>` for each peak.
    It can be inverted, into the cycle that holds training's least value; `fuzzy` needs three peaks for that.

    ```yaml
    step: {cyclic: {columns: [month], period: 12, peaks: {summer: 1, autumn: 4, winter: 7, spring: 10}}}
    rows: {month: [3, 4, 12]}
    gives:
      month_summer: [0.3333, 0, 0.6667]
      month_autumn: [0.6667, 1, 0]
      month_winter: [0, 0, 0]
      month_spring: [0, 0, 0.3333]
    ```
    """

    period: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """The length of the cycle, for a column of numbers. Zero is at the angle 0."""
    order: Order | None = None
    """The categories of one cycle, in place of `period`. The first is at the angle 0."""
    method: Literal["sincos", "fuzzy"] = "sincos"
    """`fuzzy` shares each value between the two peaks around it, summing to 1. `peaks` implies it."""
    peaks: dict[Category, FiniteFloat | Category] | None = None
    """For each name, its position. With `order`, that is one of its values, or a place counted from 1."""

    accepts = CATEGORY_KINDS

    @model_validator(mode="before")
    @classmethod
    def _peaks_imply_fuzzy(cls, fields: object) -> object:
        return {"method": "fuzzy", **fields} if isinstance(fields, dict) and fields.get("peaks") else fields

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if (self.period is None) == (self.order is None):
            raise ValueError("give either `period`, for numbers, or `order`, for categories")
        if (self.method == "fuzzy") != (self.peaks is not None):
            raise ValueError("`peaks` and `method: fuzzy` go together")
        if self.peaks is not None and len(set(self._peaks().values())) < max(2, len(self.peaks)):
            raise ValueError("`peaks` are two or more, each at its own position in the cycle")
        return self

    # Only the inverse uses the stored values. No feature depends on them.
    learns: ClassVar[bool] = False

    def column_lineage(self) -> list[effects.Effect]:
        parts = ["sin", "cos"] if self.method == "sincos" else ["*"]
        return [effects.Rewrites(self.columns, [f"{self.suffix}_{part}" for part in parts])]

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        if self.order:
            yield from warn_of_unlisted(column, self.order, "order", scope)
            return {"type": own_type(column)}
        count, low, high = yield from extent(_number(column))
        if not count:
            return {"start": 0.0}
        # Hours run from 0 and months from 1: start at the least value only if the values pass a full turn.
        start = low - low % self._period
        return {"start": start if high < start + self._period else low}

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        if self.order:
            x = coded(column, ((value, place) for place, value in enumerate(self.order)), "DOUBLE")
            counts = {(column.name, "unseen"): is_unlisted(column, self.order)}
        else:
            x, counts = _number(column), {}
        placed = sql("{x} IS NOT NULL", x=x)
        if floating := column.type in FLOAT_TYPES and not self.order:
            # DuckDB gives all expressions that name a column exactly twice one hash, and then compares each
            # with each. With the test for null it is named three times.
            x = column.double
            placed = sql("{x} IS NOT NULL AND isfinite({x})", x=column.sql)
        if self.peaks:
            values = [case([(placed, self._membership(x, *around))]) for around in self._slopes()]
        else:
            x = case([(placed, x)]) if floating else x
            angle = expr("{x} / {period} * {turn}", x=self._past(x, 0), period=self._period, turn=math.tau)
            values = [sql("sin({angle})", angle=angle), sql("cos({angle})", angle=angle)]
        return Change(
            dict(zip(self._names(column.name), values, strict=True)), drop=[column.name], counts=counts
        )

    def restore(self, column: str, learned: Learned, scope: Scope) -> Change | None:
        written = written_columns(self._names(column), scope)
        if not written or (self.peaks and len(self.peaks) < 3):
            return None
        x = self._position([part.finite for part in written])
        if self.order:
            place = expr("{x} + 1", x=self._past(sql("round({x})", x=x), 0))
            return restored(column, category_at(place, self.order, learned["type"]), written, scope)
        digits, start = _DIGITS - math.ceil(math.log10(self._period)), learned["start"]
        past = sql(
            "round({past}, {digits}) % {period}",
            past=self._past(x, start),
            digits=digits,
            period=self._period,
        )
        value = sql("round({start} + {past}, {digits})", start=start, past=past, digits=digits)
        return restored(column, value, written, scope)

    @property
    def _period(self) -> float:
        return self.period or float(len(self.order or ()))

    def _names(self, column: str) -> list[str]:
        return [f"{column}{self.suffix}_{part}" for part in self.peaks or ("sin", "cos")]

    def _peaks(self) -> dict[str, float]:
        return {name: self._place(position) % self._period for name, position in (self.peaks or {}).items()}

    def _place(self, position: float | str) -> float:
        if not isinstance(position, str):
            return position - 1 if self.order else position
        if not self.order:
            raise ValueError(f"with `period`, a peak's position is a number, and {position!r} is none")
        if position not in self.order:
            raise ValueError(f"the peak at {position!r} is not in `order`. {suggest(position, self.order)}")
        return self.order.index(position)

    def _slopes(self) -> list[tuple[float, float, float]]:
        """For each peak: its position, and how far it is to the peak before and to the one after."""
        peaks = list(self._peaks().values())
        ahead = [[(other - peak) % self._period for other in peaks if other != peak] for peak in peaks]
        return [(peak, self._period - max(way), min(way)) for peak, way in zip(peaks, ahead, strict=True)]

    def _past(self, x: Sql, position: float) -> Sql:
        """How far `x` is past the position, going forward round the cycle."""
        return expr("(({x} - {at}) % {period} + {period}) % {period}", x=x, at=position, period=self._period)

    def _membership(self, x: Sql, peak: float, rise: float, fall: float) -> Sql:
        past = self._past(x, peak)
        falling = sql("1 - {past} / {fall}", past=past, fall=fall)
        rising = sql("1 - ({period} - {past}) / {rise}", period=self._period, past=past, rise=rise)
        return sql("greatest({falling}, {rising}, 0)", falling=falling, rising=rising)

    def _position(self, parts: list[Sql]) -> Sql:
        if not self.peaks:
            return expr("atan2({parts}) / {turn} * {period}", parts=parts, turn=math.tau, period=self._period)
        # The two neighbouring peaks that hold most, and the way from the first to the second.
        ring = sorted(zip(self._slopes(), parts, strict=True), key=lambda pair: pair[0])
        arcs = [(slope, own, ring[(i + 1) % len(ring)][1]) for i, (slope, own) in enumerate(ring)]
        sums = [expr("{a} + {b}", a=own, b=following) for _, own, following in arcs]
        positions = [
            sql("{peak} + {fall} * {b} / nullif({a} + {b}, 0)", peak=peak, fall=fall, a=own, b=following)
            for (peak, _, fall), own, following in arcs
        ]
        best = sql("[{positions}][list_position([{sums}], greatest({sums}))]", positions=positions, sums=sums)
        return case([(all_of(sql("{x} IS NOT NULL", x=part) for part in parts), best)])


def _number(column: Column) -> Sql:
    if column.kind is not Kind.NUMBER:
        raise WrongKind(column, [Kind.NUMBER])
    return column.finite
