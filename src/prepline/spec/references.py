"""Errors that lie between the parts of a pipeline: names, cycles and leaks."""

from collections.abc import Iterator

from prepline import user_sql
from prepline.errors import suggest
from prepline.sources import connect
from prepline.sources.connectors.database import DatabaseFileSource
from prepline.spec.document import Fault, Place
from prepline.spec.graph import Graph
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.release import OWN_SCHEMA

_RESERVED_SCHEMAS = ("main", "quarantine", "information_schema", "pg_catalog", "memory", "system", "temp")


def reference_faults(graph: Graph) -> Iterator[Fault]:
    # SQLGlot is slow to import, and commands that only read a release do not need it.
    from prepline.spec.leaks import find_leaks
    from prepline.spec.lineage import Lineage

    yield from _unknown_names(graph)
    yield from _taken_names(graph)
    if cycle := graph.cycle():
        yield ("tables", cycle[0]), f"these tables are built from each other: {' → '.join(cycle)}"
    else:
        yield from find_leaks(Lineage(graph)).errors.items()


def sources_in_own_warehouse(spec: PipelineSpec) -> Iterator[Fault]:
    """Such a source would read the last release, and so always lag one run behind."""
    for name, source in spec.sources.items():
        if not isinstance(source, DatabaseFileSource):
            continue
        if spec.warehouse_path.resolve() not in (
            file.resolve() for file in connect(source, spec.folder).local_files()
        ):
            continue
        published = [table for node in spec.graph.tables.values() for table in node.publishes()]
        published += [output for _, output in spec.graph.outputs]
        named = user_sql.names_in_query(source.query) if source.query else (source.table or "").split(".")
        if own := [table for table in published if named is None or table.lower() in map(str.lower, named)]:
            yield (
                ("sources", name),
                f"it reads {own[0]!r} from this pipeline's own warehouse, so it would get the rows of the last "
                f"release and not those of this run. Build a table `from: {own[0]}`, and write the SQL in its "
                "steps: `aggregate`, `join`, or `derive` and `filter`, whose subqueries may name tables.",
            )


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


def _unknown_names(graph: Graph) -> Iterator[Fault]:
    for node in (*graph.tables.values(), *graph.outputs.values()):
        known = [*graph.sources, *(n for t in graph.tables.values() if t is not node for n in t.publishes())]
        for place, name in node.reads():
            if name not in known and graph.sources:
                yield place, f"there is no source or table {name!r}. {suggest(name, known)}"
    for reader, table in graph.tables.items():
        seen = set()
        for place, name in table.origins:
            if graph.maker(name, reader) not in (None, name):
                yield place, f"{name!r} can be joined, but a table cannot be built from it"
            if name in seen:
                yield place, f"{name!r} is listed twice, which would double its rows"
            seen.add(name)


def _taken_names(graph: Graph) -> Iterator[Fault]:
    wanted: list[tuple[Place, str]] = [
        (("tables", table), name) for table, node in graph.tables.items() for name in node.publishes()
    ]
    wanted += [(node.place, node.name) for node in graph.outputs.values()]
    owners: dict[tuple[bool, str], Place] = {}
    for place, name in wanted:
        is_cube = place[0] == "cubes"
        if not name or name.startswith("_") or (is_cube and name.lower() in _RESERVED_SCHEMAS):
            yield place, f"the name {name!r} is reserved. Choose another."
        elif (owner := owners.setdefault((is_cube, name.lower()), place)) != place:
            yield place, f"{owner[0]}.{owner[1]} also publishes {name!r}. Rename one of them."
