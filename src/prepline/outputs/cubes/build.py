"""Building a cube or updating it from changed rows, and checking that each cuboid gives the table's totals."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Any

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import at
from prepline.model import given_to
from prepline.names import distinct_names, normalise
from prepline.outputs.cubes.cuboids import APEX, Cuboids, Levels, cuboids, expected_rows, most_useful
from prepline.outputs.cubes.definition import (
    READABLE_FORMATS,
    ROWS,
    Cuboid,
    Definition,
    Level,
    Part,
    rolled_up,
)
from prepline.outputs.cubes.measures import Measures, Total
from prepline.outputs.cubes.star_schema import Facts, Hierarchies, gather, inflated_sums, levels_of
from prepline.plain import fingerprint, plain
from prepline.privacy import examples
from prepline.report import CheckReport, StepReport
from prepline.spec.cube import Cube
from prepline.sql import case, cast, joined, name, sql
from prepline.steps.scope import Scope
from prepline.variables import Filled, salted

CATALOGUE = "catalogue"

# A cuboid this many times smaller than the table is worth building only to build others from.
_WORTH_A_BRIDGE = 12
_LONGEST_NAME = 100

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class BuiltCube:
    tables: dict[str, Relation]
    """What goes into the cube's schema."""
    definition: dict[str, Any]
    checks: list[CheckReport]
    details: dict[str, Any]


@dataclass(frozen=True)
class BoundCube:
    """A cube's declaration, with its levels and measures resolved against its table."""

    cube: Cube
    facts: Facts
    levels: dict[str, Level]
    measures: Measures

    @property
    def fingerprint(self) -> str:
        return salted(fingerprint([self.cube.model_dump(mode="json"), self.facts.rows.types]))


def build_cube(
    name: str, cube: Cube, rows: Relation, scope: Scope, steps: Sequence[StepReport] = ()
) -> BuiltCube:
    """`steps` built the table. They show whether a join has fanned out a column that a measure sums."""
    return build(bind_cube(name, cube, rows, scope, steps), scope)


def bind_cube(
    name: str, cube: Cube, rows: Relation, scope: Scope, steps: Sequence[StepReport] = ()
) -> BoundCube:
    facts = gather(name, cube, rows, scope, steps)
    levels, measures = levels_of(cube, facts.rows, scope.warn), Measures(facts.rows)
    given = (given_to(cube) or {}).get("measures", {})
    for measure, text in cube.measures.items():
        with at(f"measure {measure}"):
            measures.add(measure, given[measure] if isinstance(given.get(measure), Filled) else text)
    for warning in inflated_sums(facts, measures.summed):
        scope.warn(warning)
    return BoundCube(cube, facts, levels, measures)


def build(bound: BoundCube, scope: Scope) -> BuiltCube:
    cube, built = bound.cube, Cuboids(bound.facts.rows, bound.levels, bound.measures)
    base = frozenset(bound.levels)
    if math.prod(len(levels) + 1 for levels in cube.level_names().values()) <= cube.max_cuboids:
        # In a small lattice, one scan gives the finest cuboid, and that gives all else.
        built.build(base)
    hierarchies = Hierarchies(cube, bound.levels, built.members, scope.warn)
    lattice = list(islice(cuboids(hierarchies.with_parents()), cube.max_cuboids + 1))
    small = len(lattice) <= cube.max_cuboids and base in built.sizes
    if small and built.sizes[base] * len(lattice) <= cube.max_rows:
        chosen = lattice
    else:
        chosen = _Selector(cube, built, hierarchies).choose(lattice)
    for levels in sorted(chosen, key=len, reverse=True):
        if (cells := built.build(levels)).count() <= cube.max_rows:
            # Such a cuboid goes into the warehouse's file, so it passes through the driver in any case.
            cells.engine.collect(cells.sql)
    # The choice used estimated sizes, so the real ones are checked against `max_rows`.
    running = accumulate(built.sizes[levels] for levels in chosen)
    chosen = [levels for levels, used in zip(chosen, running, strict=True) if used <= cube.max_rows]
    return _published(bound, built, chosen, hierarchies.chains, whole=len(chosen) == len(lattice))


class _Selector:
    """Chooses cuboids by their estimated sizes, before they are built."""

    def __init__(self, cube: Cube, built: Cuboids, hierarchies: Hierarchies) -> None:
        self.cube, self.built, self.hierarchies = cube, built, hierarchies
        self.rows = built.rows.count()
        self.most_cells = built.sizes.get(frozenset(built.levels), self.rows)

    def choose(self, start_of_lattice: list[Levels]) -> list[Levels]:
        """The most useful first."""
        cube, chosen = self.cube, sorted(start_of_lattice, key=self.size)
        if len(chosen) > cube.max_cuboids or sum(map(self.size, chosen)) > cube.max_rows:
            candidates = cuboids(self.hierarchies.with_parents(), lambda one: self.size(one) < cube.max_rows)
            sizes = {levels: self.size(levels) for levels in candidates}
            depths = [len({self.built.levels[level].dimension for level in levels}) for levels in sizes]
            chosen = most_useful(sizes, depths, self.rows, cube.max_rows, cube.max_cuboids)
        if not self.built.holistic:
            self._build_bridges(sorted(chosen, key=self.size, reverse=True))
        return chosen

    def size(self, levels: Levels) -> float:
        if levels in self.built.sizes or levels == APEX:
            return self.built.sizes.get(levels, 1)
        parts = {d: levels.intersection(own) for d, own in self.hierarchies.dimensions.items()}
        counts = [self.hierarchies.count(dimension, part) for dimension, part in parts.items() if part]
        cells = math.prod(map(float, counts))
        return max(*counts, min(self.most_cells, expected_rows(min(cells, 1e300), self.rows)))

    def _build_bridges(self, chosen: list[Levels]) -> None:
        """One scan of the table can serve several cuboids, by way of one that holds all their levels."""
        for bridge in chosen:
            if self.built.parent(bridge) is None:
                for other in [levels for levels in chosen if self.built.parent(levels) is None]:
                    if self.size(bridge | other) * _WORTH_A_BRIDGE <= self.rows:
                        bridge |= other
                self.built.build(bridge)


def _published(
    bound: BoundCube,
    built: Cuboids,
    chosen: Sequence[Levels],
    chains: Mapping[str, Sequence[Sequence[str]]],
    *,
    whole: bool,
    carried: Relation | None = None,
) -> BuiltCube:
    rows, measures = bound.facts.rows, bound.measures
    chosen = sorted(chosen, key=lambda levels: (len(levels), built.in_order(levels)))
    named = dict(zip(distinct_names(_name(levels, chains) for levels in chosen), chosen, strict=True))
    tables = {table: built.published(levels) for table, levels in named.items()}
    stored = [Cuboid(table, built.in_order(levels), built.sizes[levels]) for table, levels in named.items()]
    [count] = built.build(APEX).aggregate([sql("max(_rows)")])
    definition = Definition(
        fingerprint=bound.fingerprint,
        table=bound.cube.from_,
        facts=bound.facts.in_release.text,
        rows=count,
        columns=dict(rows.types),
        levels=bound.levels,
        parts=measures.stored_parts(),
        measures=measures.measures | measures.templates,
        hierarchies=chains,
        cuboids=stored,
        whole=whole,
        chosen_for=count,
    )
    details = {
        "table_rows": definition.rows,
        "stored_rows": sum(cuboid.rows for cuboid in stored),
        "cuboids": {cuboid.table: cuboid.rows for cuboid in stored},
        "whole": whole,
        "hierarchies": chains,
        "never_rolled_up": definition.holistic,
        "scans": built.scans,
    }
    return BuiltCube(
        {**tables, CATALOGUE: _catalogue(rows, stored), **bound.facts.tables},
        plain(definition.as_json()),
        check_totals(rows, tables, measures, carried),
        plain(details),
    )


def _name(levels: Levels, chains: Mapping[str, Sequence[Sequence[str]]]) -> str:
    """After the finest level of each hierarchy."""
    held = ([level for level in chain if level in levels] for own in chains.values() for chain in own)
    finest = "_".join(normalise(chain[0]) for chain in held if chain)
    return f"by_{finest}"[:_LONGEST_NAME] if levels else "total"


def _catalogue(rows: Relation, stored: Sequence[Cuboid]) -> Relation:
    entries = [sql("({entry})", entry=[c.table, ", ".join(c.levels), cast(c.rows, "BIGINT")]) for c in stored]
    return rows.engine.query('SELECT * FROM (VALUES {entries}) AS c(cuboid, levels, "rows")', entries=entries)


def check_totals(
    rows: Relation, cuboids: Mapping[str, Relation], measures: Measures, carried: Relation | None = None
) -> list[CheckReport]:
    """The table's side is the user's own SQL, so it shares no logic with the cuboids.

    `carried` is an apex that was checked part by part. With it, the table's rows are only counted.
    """
    totals = {ROWS: [Total(sql("count(*)"), name(ROWS), None)], **measures.totals}
    listed = [(measure, total) for measure, own in totals.items() for total in own]
    if carried is None:
        expected = rows.aggregate([total.direct for _, total in listed])
    else:
        expected = [rows.count(), *carried.aggregate([sql("max({x})", x=t.rebuilt) for _, t in listed])[1:]]
    each = [
        sql(
            "SELECT {table}, {totals} FROM ({cells})",
            table=table,
            totals=[total.rebuilt for _, total in listed],
            cells=rolled_up(cells.sql, [], measures.parts),
        )
        for table, cells in cuboids.items()
    ]
    # Parsers limit the length of a union.
    batches = (joined(" UNION ALL ", each[start : start + 64]) for start in range(0, len(each), 64))
    found = sorted((row for batch in batches for row in rows.engine.fetch(batch)), key=lambda row: row[0])
    mismatches: dict[str, str] = {}
    for place, ((measure, total), wanted) in enumerate(zip(listed, expected, strict=True), 1):
        if odd := _disagreeing({row[0]: row[place] for row in found}, wanted, total, rows):
            columns = measures.reads.get(measure, [])
            table, value = odd
            mismatches[measure] = (
                f"{examples(columns, [value])} in {table}, {examples(columns, [wanted])} in the table"
            )
    return [
        CheckReport(
            name="cube_totals",
            description=f"the cube's {'number of rows' if m == ROWS else f'total of {m}'} equals its table's",
            verdict="fail" if m in mismatches else "pass",
            columns=measures.reads.get(m, []),
            observed=mismatches.get(m, "equal in every cuboid"),
        )
        for m in totals
    ]


def _disagreeing(
    values: Mapping[str, Any], wanted: Any, total: Total, rows: Relation
) -> tuple[str, Any] | None:
    share = 0 if total.magnitude is None else _TOLERANCE
    odd = [item for item in values.items() if not _agree(item[1], wanted, share, 0)]
    if odd and total.magnitude is not None:
        # Values of both signs may cancel, so the tolerance is relative to the values and not to their sum.
        margin = _TOLERANCE * (rows.aggregate([total.magnitude])[0] or 0)
        odd = [item for item in odd if not _agree(item[1], wanted, share, margin)]
    return odd[0] if odd else None


def _agree(one: Any, other: Any, share: float, margin: float) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        both_nan = math.isnan(one) and math.isnan(other)
        return both_nan or math.isclose(one, other, rel_tol=share, abs_tol=margin)
    return one == other


def update_cube(
    name: str,
    cube: Cube,
    definition: Mapping[str, Any],
    stored: Callable[[str], Relation],
    added: Relation,
    removed: Relation | None,
    rows: Relation,
    scope: Scope,
    steps: Sequence[StepReport] = (),
) -> BuiltCube:
    """`stored` gives a table of the cube's last release; `rows` is the whole table as it is now.

    The cube is rebuilt from `rows` unless it can be updated exactly from `added` and `removed`.
    """
    bound = bind_cube(name, cube, rows, scope, steps)
    removed = removed if removed is not None and removed.count() else None
    if definition.get("format") in READABLE_FORMATS and _can_update(
        bound, Definition.read(definition), removed
    ):
        result = _updated(bound, Definition.read(definition), stored, added, removed)
        if result.details["stored_rows"] <= cube.max_rows and not any(c.blocks for c in result.checks):
            return result
    return build(bound, scope)


def _can_update(bound: BoundCube, old: Definition, removed: Relation | None) -> bool:
    # A joined table may have changed under the old rows.
    if old.fingerprint != bound.fingerprint or old.holistic or bound.cube.joins:
        return False
    # Cuboids that were chosen for a table of another size may no longer be the right ones.
    if not (old.whole or old.chosen_for / 2 <= bound.facts.rows.count() <= old.chosen_for * 2):
        return False
    return removed is None or all(part.exact for part in old.parts.values())


def _updated(
    bound: BoundCube,
    old: Definition,
    stored: Callable[[str], Relation],
    added: Relation,
    removed: Relation | None,
) -> BuiltCube:
    result = Cuboids(bound.facts.rows, bound.levels, bound.measures)
    came = Cuboids(added, bound.levels, bound.measures)
    went = removed and Cuboids(removed, bound.levels, bound.measures)

    def with_changes(cuboid: Cuboid) -> Relation:
        levels = frozenset(cuboid.levels)
        pieces = [stored(cuboid.table).select([*cuboid.levels, *old.parts]), came.build(levels)]
        if went:
            pieces.append(went.build(levels).with_columns({p: sql("-{p}", p=name(p)) for p in old.parts}))
        cells = result.merged(stack(pieces), levels)
        return _without_emptied(cells, old.parts, is_apex=not levels) if went else cells

    finest_first = sorted(old.cuboids, key=lambda cuboid: -len(cuboid.levels))
    for cuboid in finest_first:
        if result.parent(cuboid.levels) is None:
            result.keep(frozenset(cuboid.levels), with_changes(cuboid))
            result.rows.engine.collect(result.build(frozenset(cuboid.levels)).sql)
        else:
            result.build(frozenset(cuboid.levels))
    # The last release's totals were checked then, so only those of the changed rows are checked against rows.
    parts = [
        check_totals(one.rows, {"total": one.build(APEX)}, bound.measures) for one in (came, went) if one
    ]
    chosen = [frozenset(cuboid.levels) for cuboid in old.cuboids]
    built = _published(
        bound, result, chosen, old.hierarchies, whole=old.whole, carried=with_changes(finest_first[-1])
    )
    return replace(
        built,
        checks=[*built.checks, *(check for checks in parts for check in checks if check.blocks)],
        definition=built.definition | {"chosen_for": old.chosen_for},
        details=built.details | {"updated": True},
    )


def _without_emptied(cells: Relation, parts: Mapping[str, Part], *, is_apex: bool) -> Relation:
    """Drops cells with no rows left, and makes a sum with no values left null instead of 0."""
    sums = {
        key: case([(sql("{count} > 0", count=name(part.empty_with)), name(key))])
        for key, part in parts.items()
        if part.empty_with
    }
    return (cells if is_apex else cells.where(sql("{rows} > 0", rows=name(ROWS)))).with_columns(sums)
