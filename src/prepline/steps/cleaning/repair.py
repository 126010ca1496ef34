"""Fixing violations of a functional dependency."""

from collections.abc import Sequence
from typing import ClassVar

from prepline.columns import Column
from prepline.errors import DataError, counted, listing
from prepline.model import SomeNames
from prepline.privacy import examples
from prepline.sql import FALSE, TRUE, aliased, all_of, case, names, sql
from prepline.stats.asks import Learning, query, together
from prepline.stats.descriptive import MOST_GROUPS, refuse_nested
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.cleaning.predictors import columns_named, names_and_kinds
from prepline.steps.cleaning.values import type_holding, widened
from prepline.steps.lookup import is_among, lookup
from prepline.steps.scope import Scope


class Repair(RowStep):
    """Fix values that differ from a clear majority of the rows with the same determinant.

    ```yaml
    step: {repair: {determinant: [zip], dependent: [city]}}
    rows: {zip: [61801, 61801, 61801, 60601], city: [Urbana, Urbana, Chicago, Chicago]}
    gives: {zip: [61801, 61801, 61801, 60601], city: [Urbana, Urbana, Urbana, Chicago]}
    ```
    """

    determinant: SomeNames
    """The columns whose values determine the dependent ones."""
    dependent: SomeNames
    """The columns to fix. Violations without a clear majority stay, and are reported."""

    learns: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Rewrites(self.dependent, using=self.determinant)]

    def learn(self, scope: Scope) -> Learning[Learned]:
        keys = scope.pick(self.determinant)
        columns = [column for column in scope.pick(self.dependent) if column not in keys]
        if not keys or not columns:
            raise DataError("`determinant` and `dependent` each need a column that the other does not have.")
        refuse_nested([*keys, *columns])
        found = yield from together(_majorities(keys, column, scope) for column in columns)
        by_column = {column.name: values for column, values in zip(columns, found, strict=True)}
        return {"determinant": names_and_kinds(keys), "dependent": by_column}

    def change(self, scope: Scope, learned: Learned) -> Change:
        columns, counts, details = {}, {}, {}
        determinant = [name for name, _ in learned["determinant"]]
        for name, values in learned["dependent"].items():
            # A test row's target must not affect its features, and is never rewritten.
            allowed = scope.may_use_target if any(map(scope.tells_target, (name, *determinant))) else TRUE
            if allowed == FALSE:
                continue
            *keys, column = columns_named([*learned["determinant"], (name, values["kind"])], scope)
            written = type_holding(column, (group[-1] for group in values["majorities"]))
            own, right = widened(column, written), lookup(keys, values["majorities"], written)
            judged = all_of([allowed, *(c.is_present for c in [*keys, column])])
            columns[name] = sql("coalesce({right}, {own})", right=case([(judged, right)]), own=own)
            counts[name, "violations"] = all_of([judged, is_among(keys, values["contested"])])
            if (alone := values["alone"]) is not None:
                seen = [*(group[:-1] for group in values["majorities"]), *values["contested"], *alone]
                counts[name, "unseen"] = all_of([judged, sql("NOT {seen}", seen=is_among(keys, seen))])
            if contested := values["contested"]:
                details[name] = {
                    "contested": len(contested),
                    "such_as": examples(determinant, map(tuple, contested)),
                }
        return Change(columns, counts=counts, details=details, costly=True)


def _majorities(keys: Sequence[Column], column: Column, scope: Scope) -> Learning[Learned]:
    aliases = {f"k{index}": key.value for index, key in enumerate(keys)}
    groups = yield from query(
        """SELECT {keys}, v, size, runner_up, everyone FROM (
            SELECT {keys}, v, size, sum(size) OVER (PARTITION BY {keys}) AS everyone,
                lead(size, 1, 0) OVER (PARTITION BY {keys} ORDER BY size DESC, v) AS runner_up,
                row_number() OVER (PARTITION BY {keys} ORDER BY size DESC, v) AS place
            FROM (
                SELECT {keys}, v, count(*) AS size FROM (SELECT {items} FROM {rows} WHERE {present})
                GROUP BY {keys}, v
            )
        ) WHERE place = 1 ORDER BY runner_up = 0, everyone = 1, {keys} LIMIT {most}""",
        keys=names(aliases),
        items=aliased({**aliases, "v": column.value}),
        present=all_of(each.is_present for each in [*keys, column]),
        most=MOST_GROUPS + 1,
    )
    determinant = [key.name for key in keys]
    if not groups:
        scope.warn(f"no row has both {listing(determinant)} and {column.name!r}, so nothing is learned.")
    if len(groups) > MOST_GROUPS and groups[-1][-2]:
        raise DataError(
            f"over {MOST_GROUPS:,} groups of {listing(determinant)} disagree about {column.name!r}. "
            f"Check that {listing(determinant)} determines {column.name!r}."
        )
    majorities = []
    contested: list[list[object]] = []
    alone: list[list[object]] = []
    for *key, value, size, runner_up, everyone in groups[:MOST_GROUPS]:
        if _is_clear(size, runner_up, everyone):
            majorities.append([*key, value])
        else:
            (contested if runner_up else alone).append(key)
    if contested:
        scope.warn(
            f"{column.name!r} has no clear majority in {counted(len(contested), 'group')} of "
            f"{listing(determinant)}, such as {examples(determinant, map(tuple, contested))}. "
            "Those rows stay as they are."
        )
    complete = len(groups) <= MOST_GROUPS
    return {
        "kind": column.kind.value,
        "majorities": majorities,
        "contested": contested,
        "alone": alone if complete else None,
    }


def _is_clear(size: int, runner_up: int, everyone: int) -> bool:
    """Over half of the rows, and 2 to 1 or three times the runner-up: a repeated value is seldom a typo."""
    return size >= 2 and 2 * size > everyone and size >= runner_up * min(3, runner_up + 1)
