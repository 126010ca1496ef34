"""Faults that lie between the parts of a pipeline: names, circles and leaks."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from prepline.errors import suggest
from prepline.spec.document import Fault, Place
from prepline.spec.joined_labels import joined_label_faults
from prepline.spec.outline import Outline
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.windows import reaches
from prepline.steps.base import Step
from prepline.warehouse.release import OWN_SCHEMA

_Steps = list[tuple[Place, str, Step]]
_RESERVED_SCHEMAS = ("main", "quarantine", "information_schema", "pg_catalog", "memory", "system", "temp")


def reference_faults(outline: Outline) -> Iterator[Fault]:
    yield from _unknown_names(outline)
    yield from _taken_names(outline)
    needs = {
        name: [maker for _, read in t.reads() if (maker := outline.maker(read, name))]
        for name, t in outline.tables.items()
    }
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = error.args[1]
        yield ("tables", circle[0]), f"these tables are built from each other: {' → '.join(circle)}"
        return
    yield from _leaks(outline, order)
    yield from dict(joined_label_faults(outline, order)).items()


def ambiguous_schemas(spec: PipelineSpec) -> Iterator[Fault]:
    """DuckDB calls a database after its file, up to the first dot, and cannot tell it from a schema of that name."""
    schemas: dict[str, Place] = {"quarantine": ("warehouse",), OWN_SCHEMA: ("warehouse",)}
    schemas |= {cube: ("cubes", cube) for cube in spec.cubes}
    # Readers may open the file by a link's name or by its own.
    for file in dict.fromkeys(
        path.name for path in (spec.warehouse or spec.warehouse_path, spec.warehouse_path)
    ):
        for schema, place in schemas.items():
            if schema.lower() == file.lstrip(".").partition(".")[0].lower():
                rename = "Rename the cube, or set" if place[0] == "cubes" else "Set"
                yield (
                    place,
                    (
                        f"DuckDB could not tell the schema {schema!r} from the file {file}, so queries of "
                        f"{schema}.<table> would fail. {rename} `warehouse` to another file name; if {file} "
                        f"exists, rename it and {file}.prepline to match."
                    ),
                )


def _unknown_names(outline: Outline) -> Iterator[Fault]:
    readers = [
        *((name, t.reads()) for name, t in outline.tables.items()),
        *((None, r) for r in outline.outputs.values()),
    ]
    for reader, reads in readers:
        known = [
            *outline.sources,
            *(n for t in outline.tables if t != reader for n in outline.published_by(t)),
        ]
        for place, name in reads:
            if name not in known and outline.sources:
                yield place, f"there is no source or table {name!r}. {suggest(name, known)}"
    for reader, table in outline.tables.items():
        seen = set()
        for place, name in table.origins:
            if outline.maker(name, reader) not in (None, name):
                yield place, f"{name!r} can be joined, but a table cannot be built from it"
            if name in seen:
                yield place, f"{name!r} is listed twice, which would double its rows"
            seen.add(name)


def _taken_names(outline: Outline) -> Iterator[Fault]:
    wanted: list[tuple[Place, str]] = [
        (("tables", table), name) for table in outline.tables for name in outline.published_by(table)
    ]
    wanted += [((section, name), name) for section, name in outline.outputs]
    owners: dict[tuple[bool, str], Place] = {}
    for place, name in wanted:
        is_cube = place[0] == "cubes"
        if not name or name.startswith("_") or (is_cube and name.lower() in _RESERVED_SCHEMAS):
            yield place, f"the name {name!r} is reserved. Choose another."
        elif (owner := owners.setdefault((is_cube, name.lower()), place)) != place:
            yield place, f"{owner[0]}.{owner[1]} also publishes {name!r}. Rename one of them."


def _leaks(outline: Outline, order: list[str]) -> Iterator[Fault]:
    """A step that learns before the split would carry test rows' values into training."""
    # For each table with a split, the columns whose rows stay on one side.
    split: dict[str, list[str]] = {}
    unsplit: dict[str, _Steps] = {}
    # For each table without a split, the steps that learned from all its rows, also in the tables before it.
    learners: dict[str, list[tuple[Place, Step]]] = {}
    for name in order:
        table = outline.tables[name]
        parents = [origin for _, origin in table.origins if outline.maker(origin, name) == origin]
        earlier = [learner for parent in parents for learner in learners.get(parent, ())]
        unsplit_steps = [item for parent in parents for item in unsplit.get(parent, ())]
        own = [
            (place, stage, step)
            for place, stage, step in table.steps
            if step.learns and not step.learns_before_split
        ]
        if inherited := split.keys() & parents:
            yield from _inheritance_faults(outline, name, inherited)
        if table.splits:
            for place, step in (*earlier, *((p, step) for p, stage, step in own if stage == "integrate")):
                yield (
                    place,
                    (
                        f"{step.step_name()} learns from the data before {name!r} is split, so test rows "
                        f"would leak into training. Move it to `clean` or a later stage of {name!r}."
                    ),
                )
            yield from _after_split_faults(outline, name)
            before = [item for item in table.steps if item[1] == "integrate"]
            yield from _pooling(name, table.group, [*unsplit_steps, *before], before_split=True)
            yield from _pooling(name, table.group, table.steps[len(before) :])
            split[name] = table.group
        elif inherited and not any(_drops_split(step) for _, _, step in table.steps):
            split[name] = split[min(inherited)]
            yield from _pooling(name, split[name], table.steps)
        else:
            unsplit[name] = [*unsplit_steps, *table.steps]
            learners[name] = [*earlier, *((place, step) for place, _, step in own)]


def _pooling(name: str, group: list[str], steps: _Steps, *, before_split: bool = False) -> Iterator[Fault]:
    for place, _, step in steps:
        for reach in reaches(step, group):
            if reach.pools and not (before_split and reach.group_fact):
                yield (
                    place,
                    (
                        f"`{reach.text}` is a statistic over training and test rows of {name!r} alike, so it "
                        "would leak. After the split, use a step that learns, such as `scale` or `impute`, or "
                        "write FILTER (WHERE _split = 'train') before OVER, or PARTITION BY _split or _fold."
                    ),
                )


def _inheritance_faults(outline: Outline, name: str, inherited: set[str]) -> Iterator[Fault]:
    table, parent = outline.tables[name], min(inherited)
    if table.splits:
        yield ("tables", name, "split"), f"{name!r} inherits the split of {parent!r}. Remove one of the two."
    for place, origin in table.origins:
        if origin not in inherited:
            yield place, f"{parent!r} is split and {origin!r} is not. Stack them first, and split the result."


def _after_split_faults(outline: Outline, name: str) -> Iterator[Fault]:
    for place, stage, step in outline.tables[name].steps:
        if stage != "integrate" and _drops_split(step):
            remedy = "Move it to `integrate` or to a table of its own, or add `_split` or `_fold` to `by`."
            yield place, f"{step.step_name()} would mix training and test rows. {remedy}"


def _drops_split(step: Step) -> bool:
    by = step.settings().get("by") or []
    return step.step_name() == "aggregate" and "_split" not in by and "_fold" not in by
