"""Filling missing values.

A column learns its overall `value` and a `rule`, which holds the values of groups or a model. Where the user
names the target, a second rule that uses it serves the rows that may.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from prepline.columns import Column, Kind
from prepline.errors import DataError
from prepline.model import Names
from prepline.names import ORDER, SPLIT
from prepline.sql import FALSE, TRUE, Sql, all_of, case, cast, expr, joined, name, sql
from prepline.stats.asks import Learning, known, together
from prepline.stats.descriptive import position, statistic_by, statistic_of
from prepline.steps import effects
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.predictors import (
    MEASURED,
    USABLE,
    columns_named,
    names_and_kinds,
    predictors_for,
)
from prepline.steps.cleaning.values import Scalar, fractional_type, holds_huge, read_as, type_holding, widened
from prepline.steps.lookup import is_among, lookup
from prepline.steps.scope import Scope, WrongKind, is_pattern

_STATISTICS = ("median", "mean", "mode", "min", "max")
_MODELS = ("nearest", "regression", "tree", "bayes")
_SERIES = ("previous", "interpolate")
_FRACTIONAL = ("mean", "regression", "interpolate")
_FEW_MODELS = 8
_NEEDS = {
    "median": MEASURED,
    "mean": MEASURED,
    "regression": (Kind.NUMBER,),
    "interpolate": (Kind.NUMBER,),
    **dict.fromkeys(("nearest", "tree", "bayes"), USABLE),
}

_TRAINS = expr("{split} = 'train'", split=name(SPLIT))


class Impute(ColumnStep):
    """Fill missing values with a statistic, a constant, a prediction or a neighbour in time.

    ```yaml
    step: {impute: {columns: [price], method: mean, by: [kind], indicator: true}}
    rows: {kind: [a, a, a, b], price: [1, 2, null, 9]}
    gives: {kind: [a, a, a, b], price: [1, 2, 1.5, 9], price_missing: [false, false, true, false]}
    ```
    """

    method: (
        Literal[
            "median", "mean", "mode", "min", "max", "constant",
            "nearest", "regression", "tree", "bayes", "previous", "interpolate",
        ]
        | None
    ) = None  # fmt: skip
    """By default `median` for numbers and times, `mode` for the rest, and `constant` with a `value`."""
    value: Scalar | None = None
    """The constant."""
    by: Names = Field(default_factory=list)
    """Fill from the row's group. An unseen group gets the overall value. Test rows ignore the target."""
    order_by: Names = Field(default_factory=list)
    """The order for `previous`, or the one number or time for `interpolate`. By default as read."""
    using: Names = Field(default_factory=list)
    """The predictors of `nearest`, `regression`, `tree` and `bayes`. By default up to 20 other features."""
    indicator: bool = False
    """Add `<column>_missing`, which is true where the value was missing."""

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if self.method == "constant" and self.value is None:
            raise ValueError("`method: constant` needs a `value`")
        if self.value is not None and self.method not in (None, "constant"):
            raise ValueError("`value` belongs to `method: constant`")
        if self.by and (self.value is not None or self.method in _MODELS):
            raise ValueError(
                "`by` belongs to statistics, `previous` and `interpolate`. A model takes `using`"
            )
        if self.using and self.method not in _MODELS:
            raise ValueError("`using` belongs to `nearest`, `regression`, `tree` and `bayes`")
        if self.order_by and self.method not in _SERIES:
            raise ValueError("`order_by` belongs to `previous` and `interpolate`")
        if self.method == "interpolate" and len(self.order_by) > 1:
            raise ValueError("`interpolate` takes one number or time as `order_by`")
        return self

    @property
    def learns(self) -> bool:
        return self.value is None

    @property
    def row_wise(self) -> bool:
        return self.method not in _SERIES

    def column_lineage(self) -> list[effects.Effect]:
        endings = [self.suffix, *["_missing"] * self.indicator]
        return [effects.Rewrites(self.columns, endings, [*self.using, *self.by, *self.order_by])]

    def also_reads(self) -> Sequence[str]:
        return (self.using or ["*"]) if self.method in _MODELS else [*self.by, *self.order_by]

    def filled_columns(self, learned: Learned) -> list[str]:
        """The written columns that have no nulls afterwards."""
        return [column + self.suffix for column, values in learned.items() if values["value"] is not None]

    def learn(self, scope: Scope) -> Learning[Learned]:
        columns = scope.pick(self.columns, *_NEEDS.get(self.method or "", ()))
        if self.method in _MODELS:
            kinds = (Kind.NUMBER,) if self.method == "regression" else USABLE
            others = yield from predictors_for(columns, self.using, scope, kinds)
        else:
            by = scope.pick(self.by)
            others = [[key for key in by if key != column] for column in columns]
        values = yield from together(
            self._learn_column(column, reads, scope, len(columns))
            for column, reads in zip(columns, others, strict=True)
        )
        return {column.name: value for column, value in zip(columns, values, strict=True)}

    def change(self, scope: Scope, learned: Learned) -> Change:
        change = super().change(scope, learned)
        many_models = self.method in ("tree", "bayes") and len(learned) > _FEW_MODELS
        if many_models or self.method in ("nearest", *_SERIES):
            slow = [column for column in self.filled_columns(learned) if column in change.columns]
            return replace(change, slow=slow)
        return change

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        change = Change({column.name: column.value})
        if learned["value"] is not None:
            change = self._filled(scope.column(column.name, Kind(learned["kind"])), learned, scope)
        indicator = {f"{column.name}_missing": column.is_missing} if self.indicator else {}
        return replace(change, columns=change.columns | indicator)

    def _learn_column(
        self, column: Column, others: Sequence[Column], scope: Scope, among: int
    ) -> Learning[Learned]:
        overall = (
            statistic_of(column, self._statistic(column)) if self.learns else known(self._constant(column))
        )
        value, huge = yield from together([overall, holds_huge(column)])
        if value is None:
            scope.warn(f"{column.name!r} has no value to learn from, so its missing values stay.")
            return {"value": None}
        features = [other for other in others if not scope.tells_target(other.name)]
        variants = {"rule": features} | ({"rule_with_target": others} if features != others else {})
        rules = yield from together(
            self._learn_rule(column, reads, scope, huge, among) for reads in variants.values()
        )
        if self.method in _MODELS and not any(rules):
            scope.warn(
                f"{column.name!r} has no other column to be predicted from, so it takes its median or mode."
            )
        found = {"huge": huge, **dict(zip(variants, rules, strict=True))}
        return {"value": value, "kind": column.kind.value} | {key: it for key, it in found.items() if it}

    def _learn_rule(
        self, column: Column, others: Sequence[Column], scope: Scope, huge: bool, among: int
    ) -> Learning[Learned]:
        if self.method in _MODELS:
            from prepline.steps.cleaning.impute_models import learn_model

            return (yield from learn_model(self.method, column, others, scope, huge=huge, among=among))
        if not others:
            return None
        groups = yield from statistic_by(column, self._statistic(column), others)
        return {"by": names_and_kinds(others), "groups": groups}

    def _statistic(self, column: Column) -> str:
        """The method's statistic, or the fallback for rows where a model or a series has no answer."""
        if self.method in _STATISTICS:
            return self.method
        if column.kind not in MEASURED:
            return "mode"
        return "middle" if self.method else "median"

    def _constant(self, column: Column) -> Any:
        try:
            return read_as(self.value, column)
        except ValueError:
            wanted = Kind.TEXT if isinstance(self.value, str) else Kind.NUMBER
            message = f"{column.name!r} is {column.type}, which cannot hold the value {self.value!r}"
            raise WrongKind(column, [wanted], message) from None

    def _filled(self, column: Column, learned: Learned, scope: Scope) -> Change:
        written, rule = self._written_type(column, learned), learned.get("rule")
        fills = [*self._fills(column, rule, written, scope), cast(learned["value"], written)]
        if "rule_with_target" in learned and scope.may_use_target != FALSE:
            own = self._fills(column, learned["rule_with_target"], written, scope)
            fills = [*(case([(scope.may_use_target, fill)]) for fill in own), *fills]
        counts = {(column.name + self.suffix, "changed"): column.is_missing}
        if rule and "groups" in rule:
            by = columns_named(rule["by"], scope)
            seen = is_among(by, (group[:-1] for group in rule["groups"]))
            unseen = all_of([sql("NOT {seen}", seen=seen), *(key.is_present for key in by)])
            # Unlike AND, CASE skips the group lookup for rows that have a value.
            counts[column.name, "unseen"] = case([(column.is_missing, unseen)], False)
        filled = sql("coalesce({each})", each=[widened(column, written), *fills])
        return Change({column.name: filled}, counts=counts, costly=self.method in _MODELS)

    def _fills(self, column: Column, rule: Learned, written: str, scope: Scope) -> Iterator[Sql]:
        """The rule's candidate values, best first. Each may be null."""
        if self.method in _MODELS:
            from prepline.steps.cleaning.impute_models import predicted

            if rule:
                yield predicted(self.method, rule, column, written, scope)
            return
        by = columns_named(rule["by"], scope) if rule else []
        if self.method == "previous":
            yield self._series(column, by, scope).previous(widened(column, written))
        if self.method == "interpolate":
            yield cast(self._series(column, by, scope, *MEASURED).interpolated(column.finite), written)
        if rule:
            yield lookup(by, rule["groups"], written)

    def _series(self, column: Column, by: Sequence[Column], scope: Scope, *kinds: Kind) -> "Series":
        if not self.order_by and ORDER not in scope.types:
            raise DataError(f"these rows have no order of their own. Give `{self.method}` an `order_by`.")
        order = [scope.column(key, *kinds) for key in self.order_by or [ORDER]]
        if not scope.tells_target(column.name) and any(scope.tells_target(key.name) for key in order):
            raise DataError(
                f"`order_by` holds the target, which would leak into {column.name!r}. Leave it out."
            )
        return Series(by, order, scope, alone=len(self.columns) == 1 and not is_pattern(self.columns[0]))

    def _written_type(self, column: Column, learned: Learned) -> str:
        huge = learned.get("huge", False)
        rules = [learned[key] for key in ("rule", "rule_with_target") if key in learned]
        averages = self.method in _FRACTIONAL or any(rule.get("classes") is False for rule in rules)
        if averages and column.kind is Kind.NUMBER:
            return fractional_type(column, huge=huge)
        values = [learned["value"]]
        for rule in rules:
            if self.method in _MODELS:
                from prepline.steps.cleaning.impute_models import possible_values

                values += possible_values(self.method, rule)
            else:
                values += [group[-1] for group in rule["groups"]]
        return type_holding(column, values, huge=huge)


@dataclass(frozen=True)
class Series:
    """Its values are for the rows where `x` is missing. Rows that tie in the order see each other."""

    by: Sequence[Column]
    order: Sequence[Column]
    scope: Scope
    alone: bool
    """No other column is filled, so the rows may be sorted to suit this one."""

    def previous(self, x: Sql) -> Sql:
        keys = [column.value for column in self.order]
        return self._without_leaks(lambda usable: self._neighbour(x, usable, keys, before=True)[0])

    def interpolated(self, x: Sql) -> Sql:
        """On the line between the neighbours; before the first value and after the last, that value."""
        t = position(self.order[0])

        def among(usable: Sql) -> Sql:
            usable = expr("{usable} AND {t} IS NOT NULL", usable=usable, t=t)
            (x0, t0), (x1, t1) = (self._neighbour(x, usable, [t], before=before) for before in (True, False))
            # With a value at the row's own place, that one holds.
            share = case(
                [(sql("{t0} < {t}", t0=t0, t=t), sql("({t} - {t0}) / ({t1} - {t0})", t=t, t0=t0, t1=t1))]
            )
            # Halved, as the difference of two huge values may overflow.
            line = "coalesce({x0} + ({x1} / 2 - {x0} / 2) * {share} * 2, {x0}, {x1})"
            return sql(line, x0=x0, x1=x1, share=share)

        return self._without_leaks(among)

    def _without_leaks(self, among: Callable[[Sql], Sql]) -> Sql:
        """A training row sees only training rows. A row with a null in `by` or `order_by` takes no part."""
        placed = all_of(column.is_present for column in (*self.by, *self.order))
        views = [(_TRAINS, all_of([placed, _TRAINS]))] if SPLIT in self.scope.types else []
        return case((all_of([placed, who]), among(usable)) for who, usable in [*views, (TRUE, placed)])

    def _neighbour(self, x: Sql, usable: Sql, keys: Sequence[Sql], *, before: bool) -> tuple[Sql, Sql]:
        """The nearest value before or after the row, and its first key. Values break ties."""
        by = [column.value for column in self.by]
        within = joined(" ", [sql("PARTITION BY {by}", by=by)] if by else [])
        has_value = expr("{usable} AND {x} IS NOT NULL", usable=usable, x=x)
        if self.alone:
            step = "lag" if before else "lead"
            template = f"{step}({{part}} IGNORE NULLS) OVER ({{within}} ORDER BY {{keys}}, {{x}} NULLS LAST)"
            value, key = (
                sql(template, part=case([(has_value, part)]), within=within, keys=list(keys), x=x)
                for part in (x, keys[0])
            )
            return value, key
        # Taking an extreme is several times as slow, but all columns share its sort.
        extreme, way = ("max", "ASC") if before else ("min", "DESC")
        fields = [sql(f"k{index} := {{key}}", key=key) for index, key in enumerate(keys)]
        found = sql(
            f"{extreme}({{packed}}) OVER ({{within}} ORDER BY {{order}})",
            packed=case([(has_value, sql("struct_pack({fields}, x := {x})", fields=fields, x=x))]),
            within=within,
            order=[sql(f"{{key}} {way}", key=key) for key in keys],
        )
        return sql("struct_extract({s}, 'x')", s=found), sql("struct_extract({s}, 'k0')", s=found)
