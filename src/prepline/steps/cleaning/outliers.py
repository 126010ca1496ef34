"""Finding values that lie far from the rest, and holding them for review."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from prepline.columns import Column, Kind
from prepline.errors import counted
from prepline.model import Names
from prepline.names import normalise
from prepline.privacy import is_sensitive
from prepline.sql import Sql, all_of, any_of, case, cast, expr, names, sql
from prepline.stats.asks import Learning, query, together
from prepline.stats.moments import mean_and_deviation
from prepline.stats.quantiles import quantiles
from prepline.steps import effects
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.clusters import MOST_CLUSTERS, learn_robust_clusters, of_nearest
from prepline.steps.cleaning.correct import (
    BLANK,
    COLUMN,
    CORRECT,
    FOUND,
    VALUE,
    VERDICT,
    Correction,
    Corrections,
    heading_of,
    lacks_key,
    load_corrections,
)
from prepline.steps.cleaning.predictors import MEASURED, learn_lines, on_line, refuse_target
from prepline.steps.cleaning.values import (
    as_text,
    clipped,
    fractional_type,
    holds_huge,
    is_huge,
    read_as,
    type_holding,
)
from prepline.steps.scope import Scope

_MOST_CLUSTERED_TOGETHER = 12

MOST_LISTED = 10_000

# Makes the median absolute deviation of a normal distribution its standard deviation.
_MAD_TO_DEVIATION = 1 / NormalDist().inv_cdf(0.75)


@dataclass(frozen=True)
class Fences:
    """The limits beyond which a number is an outlier. They are null for a row that cannot be judged."""

    column: Column
    low: Sql
    high: Sql

    @classmethod
    def fixed(cls, column: Column, low: object = None, high: object = None) -> "Fences":
        return cls(column, cast(low, "DOUBLE"), cast(high, "DOUBLE"))

    @classmethod
    def around(cls, column: Column, center: Sql, reach: object) -> "Fences":
        return cls(column, *(expr(f"{{c}} {sign} {{reach}}", c=center, reach=reach) for sign in "-+"))

    @property
    def outside(self) -> Sql:
        return sql("coalesce({outside}, FALSE)", outside=self.column.is_outside(self.low, self.high))


class Outliers(ColumnStep):
    """Find numbers that lie far from the rest, and flag, clip, blank or hold them.

    ```yaml
    step: {outliers: {columns: [price], action: clip}}
    rows: {price: [10, 11, 12, 13, 90]}
    gives: {price: [10, 11, 12, 13, 16]}
    ```
    """

    method: Literal["iqr", "zscore", "mad", "cluster", "regression"] = "iqr"
    """Far from the quartiles, the mean, the median, the nearest centroid, or the regression line."""
    threshold: float | None = Field(None, gt=0, allow_inf_nan=False)
    """How far is too far: by default 1.5 interquartile ranges for `iqr`, and 3 deviations for the others."""
    action: Literal["flag", "clip", "blank", "quarantine", "review"] = "flag"
    """`flag` adds `<column>_outlier`; `review` holds the rows until a person has reviewed them in a file."""
    using: Names = Field(default_factory=list)
    """The predictors of `regression` (by default up to 20 other numbers), or more columns to cluster by."""
    clusters: int | None = Field(None, ge=1, le=MOST_CLUSTERS)
    """How many clusters there are. By default the clearest number up to 8."""
    path: str | None = None
    """The CSV file of `review`. By default `review/<columns>.csv`."""

    accepts = (Kind.NUMBER,)

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if self.using and self.method not in ("regression", "cluster"):
            raise ValueError("`using` belongs to `regression` and `cluster`")
        if self.clusters and self.method != "cluster":
            raise ValueError("`clusters` belongs to `method: cluster`")
        if self.suffix and self.action not in ("clip", "blank"):
            raise ValueError("`suffix` belongs to the actions `clip` and `blank`, which rewrite the column")
        if self.path is not None and (self.action != "review" or not self.path.lower().endswith(".csv")):
            raise ValueError("`path` belongs to `action: review`, and ends in .csv")
        return self

    learns: ClassVar[bool] = True

    @property
    def keeps_all_rows(self) -> bool:
        return self.action not in ("quarantine", "review")

    @property
    def only_removes_rows(self) -> bool:
        return self.action == "quarantine"

    def column_lineage(self) -> list[effects.Effect]:
        return [
            effects.Rewrites(self.columns, ["_outlier" if self.action == "flag" else self.suffix], self.using)
        ]

    def also_reads(self) -> Sequence[str]:
        return self.using or (["*"] if self.method == "regression" else [])

    def files(self) -> list[str]:
        if self.action != "review":
            return []
        return [self.path or f"review/{normalise(' '.join(self.columns))[:60] or 'outliers'}.csv"]

    def learn(self, scope: Scope) -> Learning[Learned]:
        columns = scope.pick(self.columns, *self.accepts)
        if self.method == "regression":
            lines = yield from learn_lines(columns, self.using, scope)
            values = [line if line and line["deviation"] else None for line in lines]
        elif self.method == "cluster":
            values = yield from self._learn_clusters(columns, scope)
        else:
            values = yield from together(fixed_limits(c.finite, self.method, self._reach) for c in columns)
        if self.action == "clip" and self.method in ("regression", "cluster"):
            sizes = yield from together(map(holds_huge, columns))
            values = [value and {**value, "huge": huge} for value, huge in zip(values, sizes, strict=True)]
        for column, value in zip(columns, values, strict=True):
            if value is None:
                scope.warn(
                    f"{column.name!r} has zero spread by `{self.method}`, so no value counts as an outlier."
                )
        return {column.name: value for column, value in zip(columns, values, strict=True)}

    def change(self, scope: Scope, learned: Learned) -> Change:
        if self.action != "review":
            return super().change(scope, learned)
        columns = [scope.column(name, *self.accepts) for name in learned if not scope.lacks_target(name)]
        return review(self.files()[0], {c: self._fences(c, learned[c.name], scope) for c in columns}, scope)

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        fences = self._fences(column, learned, scope)
        counts, costly = {(column.name, "outliers"): fences.outside}, self.method == "cluster"
        if self.action == "flag":
            return Change({f"{column.name}_outlier": fences.outside}, counts=counts, costly=costly)
        if self.action == "quarantine":
            reason = f"{column.name} is an outlier by {self.method}"
            return Change(quarantine=[(fences.outside, reason)], counts=counts, costly=costly)
        if self.action == "clip":
            value = clipped(column, fences.low, fences.high, self._clipped_type(column, learned))
        else:
            value = case([(fences.outside, None)], column.value)
        counts[column.name + self.suffix, "changed"] = fences.outside
        return Change({column.name: value}, counts=counts, costly=costly)

    @property
    def _reach(self) -> float:
        return self.threshold or (1.5 if self.method == "iqr" else 3.0)

    def _learn_clusters(self, columns: Sequence[Column], scope: Scope) -> Learning[list[Learned]]:
        using = scope.pick(self.using, *MEASURED)
        features = [column for column in columns if not scope.tells_target(column.name)]
        for column in features:
            refuse_target(using, column, scope)
        jointly = features if len(features) <= _MOST_CLUSTERED_TOGETHER else []
        spaces = [tuple(dict.fromkeys([*jointly, column, *using])) for column in columns]
        distinct = list(dict.fromkeys(spaces))
        models = yield from together(learn_robust_clusters(space, self.clusters, scope) for space in distinct)
        found = dict(zip(distinct, models, strict=True))
        values = []
        for column, space in zip(columns, spaces, strict=True):
            model, place = found[space], space.index(column)
            values.append({**model, "place": place} if model and model["deviations"][0][place] else None)
        return values

    def _fences(self, column: Column, learned: Learned, scope: Scope) -> Fences:
        if learned is None:
            return Fences.fixed(column)
        if self.method == "regression":
            return Fences.around(column, on_line(learned, scope), self._reach * learned["deviation"])
        if self.method == "cluster":
            place = learned["place"]
            pairs = [
                (c[place], d[place]) for c, d in zip(learned["centroids"], learned["deviations"], strict=True)
            ]
            sides = ([center + sign * self._reach * spread for center, spread in pairs] for sign in (-1, 1))
            return Fences(column, *(of_nearest(learned, side, scope) for side in sides))
        return Fences.fixed(column, learned["low"], learned["high"])

    def _clipped_type(self, column: Column, learned: Learned) -> str:
        if learned is None:
            return column.type
        if self.method in ("regression", "cluster"):
            return fractional_type(column, huge=learned["huge"])
        limits = [float(learned["low"]), float(learned["high"])]
        return type_holding(column, limits, huge=is_huge(*limits))


def review(path: str, fences: Mapping[Column, Fences], scope: Scope) -> Change:
    """Corrections are applied here too, so that a row is never released from review uncorrected."""
    counts = {(column.name, "outliers"): own.outside for column, own in fences.items()}
    if lacks_key(scope):
        return Change(counts=counts)
    corrections = load_corrections(path, scope, needs=[COLUMN, VERDICT]) or Corrections(None, scope)
    dropped, held = corrections.dropped(fences), {}
    for column, own in fences.items():
        reviewed = any_of([corrections.is_reviewed(column), *([dropped] if dropped else [])])
        held[column] = all_of([own.outside, sql("NOT {reviewed}", reviewed=reviewed)])
    return Change(
        {c.name: corrections.corrected(c) for c in fences if corrections.on(c.name, BLANK, CORRECT)},
        remove=dropped,
        quarantine=[(held[c], f"{c.name} is an outlier, held for review in {path}") for c in fences],
        counts=counts,
        inspect=None if scope.new_data else _list_suspects(path, held, fences, corrections, scope),
    )


def _list_suspects(
    path: str,
    held: Mapping[Column, Sql],
    fences: Mapping[Column, Fences],
    corrections: Corrections,
    scope: Scope,
) -> Learning[None]:
    listed: dict[str | None, dict[tuple[Any, ...], list[Correction]]] = defaultdict(lambda: defaultdict(list))
    for correction in corrections.all:
        listed[correction.column][correction.key].append(correction)
    share = max(1, MOST_LISTED // max(1, len(held)))
    suspects = yield from together(
        query(
            """SELECT {keys}, {x}, {low}, {high} FROM {rows}
            WHERE {held} AND {keyed} ORDER BY {keys}, {x} LIMIT {most}""",
            keys=names(key.name for key in corrections.keys),
            x=column.sql,
            low=fences[column].low,
            high=fences[column].high,
            held=condition,
            keyed=all_of(key.is_present for key in corrections.keys),
            most=share,
        )
        for column, condition in held.items()
    )
    lines = [
        _line(key, column, found, (low, high), corrections)
        for column, rows in zip(held, suspects, strict=True)
        for *key, found, low, high in rows
        if not any(
            correction.is_about(found)
            for correction in listed[column.name][tuple(map(read_as, key, corrections.keys))]
        )
    ]
    if lines:
        scope.outside.ask_review(path, lines)
    if waiting := sum(map(len, suspects)):
        more = " or more" if any(len(rows) == share for rows in suspects) else ""
        scope.warn(
            f"{counted(waiting, 'value')}{more} held for review. In {path}, give each a `{VERDICT}` "
            f"(keep, drop or blank) or the right `{VALUE}`, and run again."
        )


def _line(
    key: list[Any], column: Column, found: Any, limits: tuple[float, float], corrections: Corrections
) -> dict[str, str]:
    figures = {FOUND: as_text(found), "low": f"{limits[0]:.6g}", "high": f"{limits[1]:.6g}"}
    return {
        **{heading_of(part): as_text(value) for part, value in zip(corrections.keys, key, strict=True)},
        COLUMN: column.name,
        **(dict.fromkeys(figures, "") if is_sensitive(column.name) else figures),
        VERDICT: "",
        VALUE: "",
    }


def fixed_limits(x: Sql, method: str, threshold: float) -> Learning[dict[str, float] | None]:
    """By `iqr`, `zscore` or `mad`. None where there is no value or no spread."""
    if method == "iqr":
        low, high = (yield from quantiles(x, [0.25, 0.75])) or (0.0, 0.0)
        spread = high - low
    elif method == "zscore":
        low, spread = (yield from mean_and_deviation(x)) or (0.0, 0.0)
        high = low
    else:
        [low] = (yield from quantiles(x, [0.5])) or [0.0]
        # Halved, as the difference of two huge values may overflow.
        [half] = (yield from quantiles(sql("abs({x} / 2 - {m})", x=x, m=low / 2), [0.5])) or [0.0]
        high, spread = low, half * 2 * _MAD_TO_DEVIATION
    return {"low": low - threshold * spread, "high": high + threshold * spread} if spread else None
