"""Errors that lie between the parts of a pipeline: names, cycles and leaks."""

from collections.abc import Iterator

from prepline import user_sql
from prepline.errors import suggest
from prepline.names import OWN, SOURCE
from prepline.sources import connect
from prepline.sources.connectors.database import DatabaseFileSource
from prepline.spec.delivery import is_match, overlaps
from prepline.spec.filling import Line, Place, PlacedError
from prepline.spec.graph import Graph
from prepline.spec.nodes import Node, TableNode
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.release import OWN_SCHEMA

_RESERVED_SCHEMAS = ("main", "quarantine", "information_schema", "pg_catalog", "memory", "system", "temp")
_QUARANTINE_NEEDS_AN_ORDER = (
    "To quarantine rows by `references`, the other table must be finished first. "
    "Use `block` or `warn` for one."
)


def reference_errors(graph: Graph) -> Iterator[PlacedError]:
    # SQLGlot is slow to import, and commands that only read a release do not need it.
    from prepline.spec.leaks import find_leaks
    from prepline.spec.lineage import Lineage

    yield from _unknown_names(graph)
    yield from _taken_names(graph)
    yield from _query_errors(graph)
    yield from _unpublished_in_cubes(graph)
    if cycle := graph.cycle():
        quarantines = any(c.action == "quarantine" for t in cycle for _, c, _ in graph.tables[t].references())
        advice = f". {_QUARANTINE_NEEDS_AN_ORDER}" if quarantines else ""
        yield ("tables", cycle[0]), f"these tables are built from each other: {' → '.join(cycle)}{advice}"
    else:
        yield from find_leaks(Lineage(graph)).errors.items()


def sources_in_own_warehouse(spec: PipelineSpec) -> Iterator[PlacedError]:
    """Such a source would read the last release, and so always lag one run behind."""
    for name, source in spec.sources.items():
        if not isinstance(source, DatabaseFileSource):
            continue
        if spec.warehouse_path.resolve() not in (
            file.resolve() for file in connect(source, spec.folder).local_files()
        ):
            continue
        published = [table for node in spec.dag.tables.values() for table in node.publishes()]
        published += [output for _, output in spec.dag.outputs]
        named = user_sql.names_in_query(source.query) if source.query else (source.table or "").split(".")
        if own := [table for table in published if named is None or table.lower() in map(str.lower, named)]:
            yield (
                ("sources", name),
                f"it reads {own[0]!r} from this pipeline's own warehouse, so it would get the rows of the last "
                f"release and not those of this run. Declare a table with `sql` instead, which may name {own[0]!r}.",
            )


def delivery_errors(spec: PipelineSpec) -> Iterator[PlacedError]:
    tables = (node for name, node in spec.dag.tables.items() if spec.tables[name].publish)
    published = [*(name for node in tables for name in node.publishes()), *spec.samples, *spec.summaries]
    for title, delivery in spec.deliver.items():
        for index, pattern in enumerate(delivery.tables):
            # Which tables stand beside a summary is known only once it is built.
            beside = any(pattern.lower().startswith(f"{summary.lower()}_") for summary in spec.summaries)
            if not (beside or any(is_match(name, pattern) for name in published)):
                advice = suggest(pattern, published)
                if pattern in spec.cubes:
                    advice = (
                        "A cube is not delivered. Deliver its table, or a table with `sql` that sums it up."
                    )
                yield ("deliver", title, "tables", index), f"no published table matches {pattern!r}. {advice}"
    for title, cause in overlaps(spec.deliver, spec.sources, published, spec.folder) if spec.deliver else ():
        yield ("deliver", title, "path"), cause


def ambiguous_schemas(spec: PipelineSpec) -> Iterator[PlacedError]:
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


def _unknown_names(graph: Graph) -> Iterator[PlacedError]:
    declared = dict.fromkeys([*graph.sources, *(n for t in graph.tables.values() for n in t.publishes())])
    for node in (*graph.tables.values(), *graph.outputs.values()):
        own = set(node.publishes()) - graph.sources.keys() if isinstance(node, TableNode) else set()
        for place, name in node.reads():
            if (name in own or name not in declared) and graph.sources:
                advice = suggest(name, (other for other in declared if other not in own))
                advice = _QUARANTINE_NEEDS_AN_ORDER if name in own and _is_reference(node, place) else advice
                cause = (
                    f"the table reads itself: {node.name} → {name}"
                    if name in own
                    else f"there is no source or table {name!r}"
                )
                yield place, f"{cause}. {advice}"
    for table in graph.tables.values():
        for place, check, reference in table.references():
            if check.awaits_the_release and reference.table not in declared and graph.sources:
                yield (
                    place,
                    f"there is no source or table {reference.table!r}. {suggest(reference.table, declared)}",
                )
        seen = set()
        for place, name in table.origins:
            if name in seen:
                yield place, f"{name!r} is listed twice, which would double its rows"
            seen.add(name)


def _is_reference(node: Node, place: Place) -> bool:
    return any(check.references for at, check in node.checks if at == place)


def _unpublished_in_cubes(graph: Graph) -> Iterator[PlacedError]:
    for node in (node for node in graph.outputs.values() if node.kind == "cube"):
        for place, name in node.reads():
            if (maker := graph.maker(name)) and not graph.tables[maker].published:
                yield (
                    place,
                    f"a cube answers some questions from its tables, so {maker!r} must be published. "
                    f"Remove `publish: false`.",
                )


def _query_errors(graph: Graph) -> Iterator[PlacedError]:
    from sqlglot import exp

    for node in graph.tables.values():
        place = (*node.place, "sql")
        if error := node.invalid_query:
            yield (*place, Line(error.line)), error.message
        for table in node.query.find_all(exp.Table) if node.query else ():
            if table.db and (read := next(user_sql.inputs_of(table))).kind == "unknown":
                advice = f"Name it without a schema. {suggest(table.name, node.declared)}"
                yield (*place, Line(read.line)), f"{read.name} is no source or table. {advice}"
            elif not table.name and user_sql.function_name(table.this) == "query_table":
                line = Line(user_sql.line_of(table))
                yield (*place, line), "`query_table` finds no source or table. Write the name itself."
        for alias in node.query.find_all(exp.Alias) if node.query else ():
            if (column := alias.alias.lower()) in OWN - {SOURCE} and alias.this.name.lower() != column:
                line = Line(user_sql.line_of(alias))
                yield (*place, line), f"{column} is a column of prepline's own. Choose another name."


def _taken_names(graph: Graph) -> Iterator[PlacedError]:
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
