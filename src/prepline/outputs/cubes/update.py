"""Bringing a cube up to date from its stored cuboids and the rows that came and went."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.outputs.cubes.build import BuiltCube, Draft, build, draft_of, finished
from prepline.outputs.cubes.cuboids import Cuboids
from prepline.outputs.cubes.definition import READABLE_FORMATS, ROWS, Definition, Part
from prepline.report import StepReport
from prepline.spec.cube import Cube
from prepline.sql import case, name, sql
from prepline.steps.scope import Scope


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

    The cube is rebuilt from `rows` unless the difference gives it exactly.
    """
    draft = draft_of(name, cube, rows, scope, steps)
    removed = removed if removed is not None and removed.count() else None
    if definition.get("format") in READABLE_FORMATS and _can_update(
        draft, Definition.read(definition), removed
    ):
        result = _updated(draft, Definition.read(definition), stored, added, removed)
        if result.details["stored_rows"] <= cube.max_rows and not any(c.blocks for c in result.checks):
            return result
    return build(draft, scope)


def _can_update(draft: Draft, old: Definition, removed: Relation | None) -> bool:
    # A joined table may have changed under the old rows.
    if old.fingerprint != draft.fingerprint or old.holistic or draft.cube.joins:
        return False
    # Cuboids that were chosen for a table of another size may no longer be the right ones.
    if not (old.whole or old.chosen_for / 2 <= draft.facts.rows.count() <= old.chosen_for * 2):
        return False
    return removed is None or all(part.exact for part in old.parts.values())


def _updated(
    draft: Draft,
    old: Definition,
    stored: Callable[[str], Relation],
    added: Relation,
    removed: Relation | None,
) -> BuiltCube:
    result = Cuboids(draft.facts.rows, draft.levels, draft.measures)
    came = Cuboids(added, draft.levels, draft.measures)
    went = removed and Cuboids(removed, draft.levels, draft.measures)
    for cuboid in sorted(old.cuboids, key=lambda cuboid: -len(cuboid.levels)):
        levels = frozenset(cuboid.levels)
        if result.parent(levels) is not None:
            result.build(levels)
            continue
        pieces = [stored(cuboid.table).select([*cuboid.levels, *old.parts]), came.build(levels)]
        if went:
            pieces.append(went.build(levels).with_columns({p: sql("-{p}", p=name(p)) for p in old.parts}))
        cells = result.merged(stack(pieces), levels)
        result.keep(levels, _without_emptied(cells, old.parts, is_apex=not levels) if went else cells)
    chosen = [frozenset(cuboid.levels) for cuboid in old.cuboids]
    built = finished(draft, result, chosen, old.hierarchies, whole=old.whole)
    return replace(
        built,
        definition=built.definition | {"chosen_for": old.chosen_for},
        details=built.details | {"updated": True},
    )


def _without_emptied(cells: Relation, parts: Mapping[str, Part], *, is_apex: bool) -> Relation:
    """A cell whose rows have all left is gone, and a sum whose values have all left is missing, not 0."""
    sums = {
        key: case([(sql("{count} > 0", count=name(part.empty_with)), name(key))])
        for key, part in parts.items()
        if part.empty_with
    }
    return (cells if is_apex else cells.where(sql("{rows} > 0", rows=name(ROWS)))).with_columns(sums)
