"""Choosing the cuboids to store, and computing each from the smallest finer one that is already built.

A small lattice is stored whole. Of a large one, the cuboids that save the most reading are chosen greedily, as
in Harinarayan, Rajaraman and Ullman, "Implementing data cubes efficiently".
"""

import heapq
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property

from prepline.engines import Relation
from prepline.names import distinct_names
from prepline.outputs.cubes.definition import Level, as_they_are, date_label, grouped, rolled_up
from prepline.outputs.cubes.measures import Measures
from prepline.outputs.cubes.star_schema import grain
from prepline.sql import Sql, name, names, sql

# How rows are grouped by time, and how a group's number becomes a date again. Whole numbers group fastest.
_GRAINS = {
    "hour": ("date_trunc('hour', CAST({x} AS TIMESTAMP))", "{x}"),
    "day": ("CAST({x} AS DATE)", "{x}"),
    "month": (
        "year({x}) * 12 + month({x}) - 1",
        "make_date(CAST(floor({x} / 12) AS INTEGER), CAST(({x} % 12 + 12) % 12 + 1 AS INTEGER), 1)",
    ),
    # DuckDB's `year` and `month` are faster than its `quarter`.
    "quarter": (
        "year({x}) * 4 + (month({x}) - 1) // 3",
        "make_date(CAST(floor({x} / 4) AS INTEGER), CAST(({x} % 4 + 4) % 4 * 3 + 1 AS INTEGER), 1)",
    ),
    "year": ("year({x})", "make_date(CAST({x} AS INTEGER), 1, 1)"),
}

Levels = frozenset[str]
APEX: Levels = frozenset()

MOST_CANDIDATES = 4096


class Cuboids:
    """A built cuboid has its levels, the parts, and the measures that cannot be rolled up."""

    def __init__(self, rows: Relation, levels: Mapping[str, Level], measures: Measures) -> None:
        self.rows, self.levels, self.measures = rows, levels, measures
        self.holistic = {k: Sql(m.direct) for k, m in measures.measures.items() if m.formula is None}
        self._firsts = {key: Sql(part.first) for key, part in measures.parts.items()}
        self._built: dict[Levels, Relation] = {}
        self.sizes: dict[Levels, int] = {}
        self.scans = 0
        """How often all rows were grouped."""

    def build(self, levels: Levels) -> Relation:
        if levels not in self._built:
            parent = None if self.holistic else self.parent(levels)
            query = self._from_rows(levels) if parent is None else self.merged(parent, levels)
            self.keep(levels, query)
        return self._built[levels]

    def keep(self, levels: Levels, cells: Relation) -> None:
        self._built[levels] = cells.store()
        self.sizes[levels] = self._built[levels].count()

    def parent(self, levels: Collection[str]) -> Relation | None:
        finer = [built for built in self._built if built.issuperset(levels)]
        return self._built[min(finer, key=self.sizes.__getitem__)] if finer else None

    def merged(self, cells: Relation, levels: Levels) -> Relation:
        keys, parts = self.in_order(levels), self.measures.parts
        return self._relation(rolled_up(cells.sql, keys, parts), {c: cells.types[c] for c in (*keys, *parts)})

    def members(self, levels: Sequence[str]) -> Relation:
        if (parent := self.parent(levels)) is None:
            grains, labels = self._grains(levels)
            parent = self._relation(grouped(self.rows.sql, grains, {})).project(labels)
        return parent.query("SELECT DISTINCT {levels} FROM {rows}", levels=names(levels))

    def published(self, levels: Levels) -> Relation:
        """Levels and measures as a BI tool wants them, and then the parts."""
        measures = {
            key: Sql(m.formula) if m.formula else name(key) for key, m in self.measures.measures.items()
        }
        layout = as_they_are(self.in_order(levels)) | measures | as_they_are(self.measures.parts)
        cells = self.build(levels)
        types = {**cells.types, **{key: measure.type for key, measure in self.measures.measures.items()}}
        return self._relation(grouped(cells.sql, {}, layout), {column: types[column] for column in layout})

    def in_order(self, levels: Collection[str]) -> list[str]:
        return [level for level in self.levels if level in levels]

    def _from_rows(self, levels: Levels) -> Relation:
        self.scans += 1
        if self.holistic:
            rows, columns = self._labelled
            keys = {level: name(columns[level]) for level in self.in_order(levels)}
            return self._relation(grouped(rows.sql, keys, self._firsts | self.holistic))
        grains, labels = self._grains(self.in_order(levels))
        cells = self._relation(grouped(self.rows.sql, grains, self._firsts))
        cells = cells.project(labels | as_they_are(self._firsts))
        return self.merged(cells, levels) if any(self.levels[level].unit for level in levels) else cells

    def _grains(self, levels: Sequence[str]) -> tuple[dict[str, Sql], dict[str, Sql]]:
        """What to group rows by, and each level over that. Date labels are formatted per cell, not per row."""
        grains: dict[Sql, str] = {}
        labels = {}
        for key in levels:
            level = self.levels[key]
            own = [self.levels[k].unit for k in levels if self.levels[k].dimension == level.dimension]
            number, timestamp = _GRAINS[grain(own)] if level.unit else ("{x}", "{x}")
            column = name(grains.setdefault(sql(number, x=Sql(level.source)), f"_{len(grains)}"))
            labels[key] = date_label(level.unit, sql(timestamp, x=column)) if level.unit else column
        return {column: value for value, column in grains.items()}, labels

    @cached_property
    def _labelled(self) -> tuple[Relation, dict[str, str]]:
        """The rows with a column for each level: every cuboid will read them."""
        read = as_they_are(column for columns in self.measures.reads.values() for column in columns)
        columns = dict(zip(self.levels, distinct_names(self.levels, read), strict=True))
        rows = self.rows.project(read | {columns[key]: level.value for key, level in self.levels.items()})
        cheap = self.rows.stored and not any(level.unit for level in self.levels.values())
        return rows if cheap else rows.store(), columns

    def _relation(self, query: Sql, types: Mapping[str, str] | None = None) -> Relation:
        """Asking the engine for types that are known would take as long as computing a small cuboid."""
        engine = self.rows.engine
        return Relation(engine, sql("({query})", query=query), types or engine.describe(query), costly=True)


def cuboids(
    with_parents: Mapping[str, Levels], wanted: Callable[[Levels], bool] = lambda _: True
) -> Iterator[Levels]:
    """The lattice from the apex down, lazily. Nothing is reached by way of a cuboid that is not `wanted`."""
    seen, waiting = {APEX}, [APEX]
    for cuboid in waiting:
        yield cuboid
        for parents in with_parents.values():
            if (finer := cuboid | parents) not in seen and len(waiting) < MOST_CANDIDATES:
                seen.add(finer)
                waiting += [finer] if wanted(finer) else []


def expected_rows(cells: float, rows: int) -> float:
    """How many of the cells hold a row, if rows fall into them evenly (Cardenas). Skew makes it fewer."""
    return -cells * math.expm1(-rows / cells) if cells else 0


def most_useful(
    sizes: Mapping[Levels, float], depths: Sequence[int], table_rows: int, max_rows: int, max_cuboids: int
) -> list[Levels]:
    """The apex, then repeatedly the cuboid that saves the most for its share of the budget.

    `depths` tells how many dimensions each cuboid has. Every depth has the same total weight, so that the
    common queries, by one or two dimensions, are not outweighed by the many deeper ones.
    """
    import numpy as np

    candidates = list(sizes)
    levels = sorted(APEX.union(*candidates))
    holds = np.array([[level in cuboid for level in levels] for cuboid in candidates], dtype=np.float32)
    answers = [np.flatnonzero(lacking == 0) for lacking in (1 - holds) @ holds.T]
    weights = 1 / np.bincount(depths)[list(depths)]
    size = [max(1.0, sizes[cuboid]) for cuboid in candidates]
    costs = np.full(len(candidates), float(table_rows))

    def worth(index: int) -> float:
        saved = np.maximum(costs[answers[index]] - size[index], 0) * weights[answers[index]]
        return float(saved.sum()) / (size[index] / max_rows + 1 / max_cuboids)

    chosen, room = [APEX], max_rows - 1.0
    costs[candidates.index(APEX)] = 1
    # A cuboid's worth only falls as others are chosen, so only the best needs to be evaluated again.
    queue = sorted((-worth(index), index) for index in range(len(candidates)))
    while queue and len(chosen) < max_cuboids:
        _, index = heapq.heappop(queue)
        if size[index] > room or not (now := worth(index)):
            continue
        if queue and now < -queue[0][0]:
            heapq.heappush(queue, (-now, index))
            continue
        chosen.append(candidates[index])
        room -= size[index]
        costs[answers[index]] = np.minimum(costs[answers[index]], size[index])
    return chosen
