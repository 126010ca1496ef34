"""Dropping columns that are redundant with an earlier column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import Field

from prepline.columns import Column
from prepline.errors import listing
from prepline.model import SomeNames
from prepline.sql import count_where, sql
from prepline.stats import Array
from prepline.stats.asks import Learning, aggregate, together
from prepline.stats.association import MEASURED_KINDS, Association, Variety, association, variety
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.reduction import size_and_error
from prepline.steps.scope import Scope

_PAIRS_IN_REPORT = 15
_PAIRS_TRIED_PER_COLUMN = 5
# How far a sample's estimate may fall short of the true strength.
_DOUBT = 0.15
_MOST_PLAIN_CATEGORIES = 100

Pair = tuple[int, int]


class DropRedundant(RowStep):
    """Drop each column that is strongly correlated with an earlier one.

    Numbers are compared by Pearson's r, categories by Cramér's V, and the two by the correlation ratio. A
    column stays if it holds more than the earlier one: values where that has none, or finer categories.
    An id determines every other column, but makes none redundant.

    ```yaml
    step: {drop_redundant: {threshold: 0.95}}
    rows: {celsius: [0, 10, 30], fahrenheit: [32, 50, 86], rain: [5, 9, 2]}
    gives: {celsius: [0, 10, 30], rain: [5, 9, 2]}
    ```
    """

    columns: SomeNames | None = None
    """The columns to compare; earlier means earlier in this list. Default: all numbers, text and booleans."""
    threshold: float = Field(default=0.95, gt=0, le=1)
    """The strength from which a column is redundant."""

    learns: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return []

    def learn(self, scope: Scope) -> Learning[Learned]:
        from prepline.stats.screening import estimates, strongest_pairs

        everything = [column for column in scope.features() if column.kind in MEASURED_KINDS]
        picked = scope.pick(self.columns, *MEASURED_KINDS) if self.columns else everything
        varieties = dict(zip(picked, (yield from together(map(variety, picked))), strict=True))
        if constant := [column.name for column in picked if varieties[column].is_constant]:
            scope.warn(f"{listing(constant)} cannot be compared, having fewer than two values. They stay.")
        varying = [column for column in picked if not varieties[column].is_constant]
        columns = [column for column in varying if not varieties[column].is_identifier]
        strength = yield from estimates(columns, seed=scope.seed)
        spared = {*scope.key, scope.target, *scope.from_target}
        search = _Search(columns, varieties, strength, self.threshold, spared)
        yield from search.measure(strongest_pairs(columns, strength, _PAIRS_IN_REPORT))
        while wanted := search.choose():
            yield from search.measure(wanted)
        copies = yield from _copies([c for c in varying if varieties[c].is_identifier], varieties)
        dropped = search.dropped | {column: copies[column] for column in copies if column not in spared}
        return {"dropped": dropped, **_tables(list(filter(None, search.measured.values())))}

    def change(self, scope: Scope, learned: Learned) -> Change:
        dropped = [column for column in learned["dropped"] if column in scope.types]
        before = sum(column[:1] != "_" for column in scope.types)
        lost = max((1 - found["strength"] ** 2 for found in learned["dropped"].values()), default=0.0)
        saved = size_and_error("columns", before, before - len(dropped), "greatest share unexplained", lost)
        return Change(drop=dropped, details=learned | saved)


@dataclass
class _Search:
    """Only a column that stays can make another redundant, so choices are revised as measures come in."""

    columns: Sequence[Column]
    varieties: Mapping[Column, Variety]
    strength: Array
    threshold: float
    spared: set[str | None]
    measured: dict[Pair, Association | None] = field(default_factory=dict)
    dropped: dict[str, dict[str, Any]] = field(default_factory=dict)

    def measure(self, pairs: Sequence[Pair]) -> Learning[None]:
        found = yield from together(association(self.columns[a], self.columns[b]) for a, b in pairs)
        self.measured.update(zip(pairs, found, strict=True))

    def choose(self) -> list[Pair]:
        """Sets `dropped`, and returns the pairs for which it had to trust an estimate."""
        self.dropped, guessed = {}, []
        kept: list[int] = []
        for later, column in enumerate(self.columns):
            for earlier in () if column.name in self.spared else self._rivals(kept, later):
                if (earlier, later) not in self.measured:
                    guessed.append((earlier, later))
                    if self.strength[earlier, later] >= self.threshold:
                        break
                elif (found := self.measured[earlier, later]) and self._is_redundant(found, earlier, later):
                    self.dropped[column.name] = _because(found.columns[0], found.method, abs(found.value))
                    break
            else:
                kept.append(later)
        return guessed

    def _rivals(self, kept: list[int], later: int) -> list[int]:
        strength = self.strength[later].tolist()
        close = (
            one for one in kept if strength[one] >= self.threshold - _DOUBT and self._may_hold(one, later)
        )
        return sorted(close, key=lambda one: -strength[one])[:_PAIRS_TRIED_PER_COLUMN]

    def _may_hold(self, earlier: int, later: int) -> bool:
        """Rules pairs out by their counts, so that they do not use up the limited measurements."""
        first, second = (self.varieties[self.columns[place]] for place in (earlier, later))
        as_fine = second.is_category and 2 * second.values > first.values
        return first.rows >= self.threshold * second.rows and (as_fine or not self._is_id(earlier))

    def _is_redundant(self, found: Association, earlier: int, later: int) -> bool:
        covered = found.rows >= self.threshold * self.varieties[self.columns[later]].rows
        explained = min(found.explains) if self._is_id(earlier) else found.explains[0]
        strong = round(abs(found.value), 9) >= self.threshold
        return strong and covered and explained >= (0.9 * self.threshold) ** 2

    def _is_id(self, place: int) -> bool:
        """A customer's id determines the city, but a model or a reader cannot get the city from it."""
        column = self.columns[place]
        named = column.name.lower().rpartition("_")[2] in ("id", "key", "uuid")
        counted = self.varieties[column]
        return counted.is_category and (
            named or counted.values > min(_MOST_PLAIN_CATEGORIES, counted.rows / 2)
        )


def _copies(
    ids: Sequence[Column], varieties: Mapping[Column, Variety]
) -> Learning[dict[str, dict[str, Any]]]:
    """An id or free text is redundant only if it is a copy of another column."""
    ends = yield from together(aggregate(sql("min({x})", x=c.sql), sql("max({x})", x=c.sql)) for c in ids)
    alike: dict[object, list[Column]] = {}
    for column, (low, high) in zip(ids, ends, strict=True):
        alike.setdefault((varieties[column], low, high), []).append(column)
    pairs = [pair for group in alike.values() for pair in _with_earlier(group)]
    differing = yield from aggregate(
        *(count_where(sql("{a} IS DISTINCT FROM {b}", a=a.sql, b=b.sql)) for a, b in pairs)
    )
    copies: dict[str, dict[str, Any]] = {}
    for (first, second), count in zip(pairs, differing, strict=True):
        if not count:
            copies.setdefault(second.name, _because(first.name, "copy", 1.0))
    return copies


def _with_earlier(group: Sequence[Column]) -> Iterator[tuple[Column, Column]]:
    for place, column in enumerate(group):
        yield from ((earlier, column) for earlier in group[: min(place, _PAIRS_TRIED_PER_COLUMN)])


def _because(kept: str, method: str, strength: float) -> dict[str, Any]:
    return {"like": kept, "method": method, "strength": strength}


def _tables(measured: Sequence[Association]) -> dict[str, list[dict[str, Any]]]:
    ranked = sorted(measured, key=lambda found: (-round(abs(found.value), 9), found.columns))
    titles = {"pearson": "correlations", "cramers_v": "chi_square", "correlation_ratio": "correlation_ratios"}
    return {
        title: [found.plain() for found in ranked if found.method == method][:_PAIRS_IN_REPORT]
        for method, title in titles.items()
    }
