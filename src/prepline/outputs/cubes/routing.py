"""Answering a query from the smallest stored cuboid that can answer it, or else from the table.

Opening a release takes twenty times as long as a query, so `ask_file` caches the queried cuboids in memory.
The cache keeps no file open, so it blocks no writer. It is used only while the file is unchanged.
"""

import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from prepline.engines import Engine, Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import PreplineError, QueryError, UsageError, at, listing, suggest
from prepline.names import find
from prepline.outputs.cubes.definition import Cuboid, Definition, as_they_are, grouped, rolled_up
from prepline.redaction import redacting, redactor
from prepline.sql import Sql, name, sql
from prepline.variables import Filled, fill, filled_in, references_in, require_unchanged
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.release import Release, attach, open_release

if TYPE_CHECKING:
    import pyarrow as pa

# An open release never changes, and reading a definition takes as long as answering from it.
_definitions: WeakKeyDictionary[Release, dict[str, Definition]] = WeakKeyDictionary()

MOST_FILES = 4
MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class Routed:
    cuboid: str
    """The table that is read: `<cube>.<cuboid>`, or else `main.<table>`."""
    rows: int
    """How many rows that has."""
    sql: str
    """The query, sorted by its levels. It runs on the warehouse without prepline."""
    shown_sql: str
    """The same with `${NAME}` in place of each variable's value."""
    why: str
    answer: Relation
    secrets: Sequence[Filled] = field(repr=False)
    """Its measures that have variables. Run `answer` while `redacting` these."""

    @property
    def explanation(self) -> dict[str, str | int]:
        return {"cuboid": self.cuboid, "rows": self.rows, "why": self.why, "sql": self.shown_sql}

    def cells(self) -> "pa.Table":
        with redacting(self.secrets):
            return self.answer.engine.arrow(Sql(self.sql))


def route(
    name: str,
    definition: Definition,
    engine: Engine,
    by: Sequence[str] = (),
    where: str | None = None,
    measures: Sequence[str] | None = None,
) -> Routed:
    """The engine's current database is the release. No `measures` means all."""
    with at(f"cube {name}"), redacting([]):
        return _Query(name, definition, engine, by, where, measures or ()).routed()


def definition_in(release: Release, name: str) -> Definition:
    known = _definitions.setdefault(release, {})
    if name not in known:
        if (stored := release.document(f"cube:{name}", "definition")) is None:
            raise UsageError(f"the release has no cube {name!r}. {suggest(name, release.owners('cube'))}")
        known[name] = Definition.read(stored)
    return known[name]


class _Query:
    def __init__(
        self,
        schema: str,
        cube: Definition,
        engine: Engine,
        by: Sequence[str],
        where: str | None,
        measures: Sequence[str],
    ) -> None:
        self.schema, self.cube, self.engine = schema, cube, engine
        self.secrets: list[Filled] = []
        self.by = list(dict.fromkeys(self._level(level) for level in by))
        self.measures = list(
            dict.fromkeys(_named("measure", m, cube.measures) for m in measures or cube.measures)
        )
        self.holistic = [measure for measure in self.measures if measure in cube.holistic]
        self.where = where if where and where.strip() else None
        self.known = {**cube.columns, **{key: level.type for key, level in cube.levels.items()}}
        self.filtered_by, self.filter_is_local = self._read_filter() if self.where else ([], True)

    def routed(self) -> Routed:
        if not self.filter_is_local:
            return self._from_table("the filter looks beyond a row's own levels")
        if others := [column for column in self.filtered_by if column not in self.cube.levels]:
            return self._from_table(f"the filter reads {listing(others)}, which no cuboid holds")
        needed = list(dict.fromkeys([*self.by, *self.filtered_by]))
        able = sorted(
            (cuboid for cuboid in self.cube.cuboids if set(needed) <= set(cuboid.levels)),
            key=lambda cuboid: (cuboid.rows, len(cuboid.levels)),
        )
        if not able:
            return self._from_table(f"no stored cuboid holds {listing(needed)}")
        if not self.holistic:
            why = f"the smallest cuboid that holds {listing(needed)}" if needed else "the grand total"
            return self._from_cuboid(able[0], why)
        if cuboid := next(self._with_one_cell_per_group(able), None):
            return self._from_cuboid(
                cuboid, "the smallest cuboid that has one cell for each row of the answer"
            )
        return self._from_table(
            f"{listing(self.holistic)} cannot be rolled up, and no cuboid has exactly these cells"
        )

    def _with_one_cell_per_group(self, cuboids: Sequence[Cuboid]) -> Iterator[Cuboid]:
        """The cells are queried, because the levels alone do not tell in a loose hierarchy or under a filter."""
        too_fine: list[set[str]] = []
        for cuboid in cuboids:
            if any(levels <= set(cuboid.levels) for levels in too_fine):
                continue
            counts = grouped(self._cells(cuboid), as_they_are(self.by), {"_cells": sql("count(*)")})
            odd = sql("SELECT 1 FROM ({counts}) WHERE _cells <> 1 LIMIT 1", counts=counts)
            if self._is_as_stored(cuboid) or not self.engine.fetch(odd):
                yield cuboid
            too_fine.append(set(cuboid.levels))

    def _is_as_stored(self, cuboid: Cuboid) -> bool:
        # Without levels there is one row of answer even if the filter leaves no cell.
        return set(cuboid.levels) == set(self.by) and bool(self.by or not self.where)

    def _from_cuboid(self, cuboid: Cuboid, why: str) -> Routed:
        cells, items = self._cells(cuboid), as_they_are([*self.by, *self.measures])
        if not (self.holistic or self._is_as_stored(cuboid)):
            measures = {key: self.cube.measures[key] for key in self.measures}
            parts = {part: self.cube.parts[part] for m in measures.values() for part in ("_rows", *m.parts)}
            cells = sql("({cells})", cells=rolled_up(cells, self.by, parts))
            items |= {
                key: self._sql(key, measure.formula or "", measure.parts) for key, measure in measures.items()
            }
        query = grouped(cells, {}, items)
        return self._answer(f"{self.schema}.{cuboid.table}", cuboid.rows, query, why)

    def _from_table(self, why: str) -> Routed:
        levels = {key: level.value for key, level in self.cube.levels.items()}
        query = grouped(
            self._filtered(Sql(self.cube.facts), levels),
            {level: levels[level] for level in self.by},
            {key: self._sql(key, self.cube.measures[key].direct, self.cube.columns) for key in self.measures},
        )
        return self._answer(f"main.{self.cube.table}", self.cube.rows, query, why)

    def _sql(self, measure: str, stored: str, columns: Collection[str]) -> Sql:
        """A variable is needed only where the answer has to be computed from it."""
        from prepline import user_sql

        if not (digests := self.cube.measures[measure].variables):
            return Sql(stored)
        with at(f"measure {measure}"):
            require_unchanged({reference: digests[reference] for reference in references_in(stored)})
        text = fill(stored)
        self.secrets += filled_in(text)
        redactor().add(self.secrets)
        return user_sql.expression(text, columns)

    def _answer(self, table: str, rows: int, query: Sql, why: str) -> Routed:
        if self.by:
            query = sql("{query} ORDER BY {places}", query=query, places=list(range(1, len(self.by) + 1)))
        types = {level: self.cube.levels[level].type for level in self.by}
        types |= {measure: self.cube.measures[measure].type for measure in self.measures}
        answer = Relation(self.engine, sql("({query})", query=query), types, costly=True)
        return Routed(table, rows, query.text, redactor().sql(query.text), why, answer, self.secrets)

    def _cells(self, cuboid: Cuboid) -> Sql:
        return self._filtered(name(self.schema, cuboid.table), {})

    def _filtered(self, rows: Sql, levels: Mapping[str, Sql]) -> Sql:
        """What follows FROM. A subquery would take longer to plan than a cuboid takes to filter."""
        if self.where is None:
            return rows
        from prepline import user_sql

        condition = user_sql.expression(self.where, self.known, levels)
        return sql("{rows} WHERE {condition}", rows=rows, condition=condition)

    def _read_filter(self) -> tuple[list[str], bool]:
        """The columns that it reads, and whether it depends on nothing else."""
        from sqlglot import exp

        from prepline import user_sql

        text = self.where or ""
        tree, columns = user_sql.parse(text), []
        if any(node.parent_select is tree.parent_select for node in tree.find_all(exp.AggFunc, exp.Window)):
            raise UsageError(
                f"the filter {text!r} holds an aggregate, but it picks rows before they are grouped."
            )
        for spelling in user_sql.columns_in(text):
            if find(spelling, self.known) is None and find(spelling, self.cube.measures):
                raise UsageError(
                    f"{spelling!r} is a measure, but the filter picks rows before they are grouped."
                )
            columns.append(_named("level or column", spelling, self.known))
        return columns, not tree.find(exp.Select, exp.Rand, exp.Star, exp.Columns)

    def _level(self, spelling: str) -> str:
        """A date level also goes by its dimension's name: `time.year`."""
        levels = self.cube.levels
        if not find(spelling, levels):
            qualified = {f"{level.dimension}_{level.unit or key}": key for key, level in levels.items()}
            if found := find(spelling, qualified):
                return qualified[found]
            if own := [key for key, level in levels.items() if level.dimension == spelling]:
                raise UsageError(f"{spelling!r} is a dimension. Name one of its levels: {listing(own)}.")
        return _named("level", spelling, levels)


def _named(kind: str, spelling: str, known: Collection[str]) -> str:
    if (found := find(spelling, known)) is None:
        raise UsageError(f"there is no {kind} {spelling!r}. {suggest(spelling, known)}")
    return found


class _Cache:
    """The cached cuboids of one file, valid while the file has this stamp."""

    def __init__(self, stamp: str | None, memory_limit: str | None) -> None:
        self.stamp, self.room = stamp, MOST_ROWS
        self.definitions: dict[str, Definition] = {}
        # Without threads of its own, it also works in a forked process.
        self.engine = DuckEngine(memory_limit=memory_limit, threads=1)
        weakref.finalize(self, self.engine.close)
        # On a cuboid, finding a better plan takes longer than running the plain one.
        self.engine.execute(sql("PRAGMA disable_optimizer"))

    def add(self, path: Path, cube: str, definition: Definition, routed: Routed) -> None:
        schema, _, table = routed.cuboid.partition(".")
        if schema != cube or routed.rows > self.room:
            return
        template = (
            "CREATE SCHEMA IF NOT EXISTS {cube}; CREATE TABLE {cube}.{table} AS FROM _release.{cube}.{table}"
        )
        attach(self.engine, path, "_release", sql("READ_ONLY"))
        try:
            self.engine.execute(sql(template, cube=name(cube), table=name(table)))
        finally:
            self.engine.execute(sql("DETACH _release"))
        self.definitions[cube] = definition
        self.room -= routed.rows


# The least recently used first. A cache is taken out while in use, so no two threads share an engine.
_idle: dict[Path, _Cache] = {}


def ask_file(
    path: Path,
    memory_limit: str | None,
    cube: str,
    by: Sequence[str],
    where: str | None,
    measures: Sequence[str],
) -> tuple[Routed, "pa.Table"]:
    """The route and the cells of the answer, from the release as it is now."""
    copies, stamp = _idle.pop(path, None), _stamp(path)
    if copies is None or copies.stamp != stamp:
        copies = _Cache(stamp, memory_limit)
    try:
        if cube in copies.definitions:
            # If the cache lacks a cuboid, the table or a user's macro, the file answers instead.
            with suppress(QueryError):
                routed = route(cube, copies.definitions[cube], copies.engine, by, where, measures)
                return routed, routed.cells()
        with open_release(path, memory_limit) as release:
            definition = definition_in(release, cube)
            routed = route(cube, definition, release.engine, by, where, measures)
            cells = routed.cells()
        with suppress(PreplineError):
            copies.add(path, cube, definition, routed)
        return routed, cells
    finally:
        if stamp and stamp == _stamp(path):
            _idle[path] = copies
            for oldest in list(_idle)[:-MOST_FILES]:
                _idle.pop(oldest, None)


def _stamp(path: Path) -> str | None:
    """None without a file, and while it has changes that are only in its log."""
    warehouse = Warehouse(path)
    with suppress(OSError):
        return None if warehouse.log.exists() else warehouse.stamp()
    return None
