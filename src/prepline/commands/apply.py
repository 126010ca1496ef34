"""The learned steps on new data: one row out for each row in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prepline.commands.published import Published
from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at, counted, listing, suggest
from prepline.execution import Mode
from prepline.names import OWN, SOURCE, find
from prepline.report import StepReport
from prepline.sources import Reading, Source, parse_source
from prepline.spec.run_lineage import RunLineage
from prepline.spec.table import QUERY
from prepline.sql import name

_NOTEWORTHY = {"unseen": "of a category that was not learned", "out_of_range": "outside the learned range"}


def apply_steps(
    published: Published, table: str, data: Any, *, source: str | None = None, inverse: bool = False
) -> Relation:
    """`data` is a file or a frame. A table that is built from other tables gets their steps first."""
    origin, tables = _route(published, table, source)
    place = parse_source(Path(data).absolute() if isinstance(data, str | Path) else data)
    if inverse:
        rows = _all_rows(published.read(origin, place))
    elif origin == QUERY or published.spec.is_table(origin, tables[0]):
        rows = _read_as_result(published, origin, tables[0], place)
    else:
        rows = _read_like(published, origin, tables[0], place, as_source=source is not None)
    mode = Mode("invert" if inverse else "apply", new_data=True)
    for each in reversed(tables) if inverse else tables:
        steps = published.steps(each)
        with at(f"table {each}"):
            if not inverse:
                _require_no_leak(published, each)
            execution = published.executor(each, mode).execute(published.dataset(each, rows), steps)
        for report in execution.reports:
            _warn_of_unfamiliar_values(report, published)
        rows = execution.data.rows
    return rows.drop([SOURCE]).in_order()


def _require_no_leak(published: Published, table: str) -> None:
    """Subqueries read sources as they are today, and one that has lost a column reads the new row's instead."""
    node = published.spec.dag.tables.get(table)
    if node and node.subquery_inputs(in_query=False) and published.is_as_declared(table):
        lineage = RunLineage(published.spec)
        lineage.observe_inputs(table, published.catalog(table).subquery_columns(in_query=False))
        lineage.require_no_leak(table)


def _route(published: Published, table: str, source: str | None) -> tuple[str, list[str]]:
    """The source that new data stands in for, and the tables from there to this one."""
    routes = list(_routes(published, table))
    sources = list(dict.fromkeys(origin for origin, _ in routes))
    if source is not None and sources == [QUERY]:
        raise UsageError(
            f"new rows of {table} stand for the result of a query, and for no source. Omit `--source`."
        )
    if source is not None and source not in sources:
        raise UsageError(f"table {table} is not built from a source {source!r}. {suggest(source, sources)}")
    chosen = [route for route in routes if source in (None, route[0])]
    if any(tables != chosen[0][1] for _, tables in chosen):
        raise UsageError(f"rows reach {table} through different steps. Give `--source`: {listing(sources)}.")
    return chosen[0]


def _routes(published: Published, table: str) -> Iterator[tuple[str, list[str]]]:
    for origin in published.learned(table)["from"] or [QUERY]:
        if published.spec.maker(origin, table) == origin:
            yield from ((source, [*tables, table]) for source, tables in _routes(published, origin))
        else:
            yield origin, [table]


def _read_like(published: Published, origin: str, table: str, place: Source, *, as_source: bool) -> Relation:
    """Reads new data with the source's types and markers, and with its layout only if `as_source`."""
    declared, schema = (
        published.spec.sources.get(origin, place),
        published.schema(origin) or {"columns": {}},
    )
    meaning = _options(declared, "rename", "missing", "types", "timezone")
    spelling = _options(declared, "decimal", "date_format")
    if as_source:
        layout = _options(
            declared, "columns", *(key for key in declared.layout_options if key in place.layout_options)
        )
        attempts = [(meaning | spelling | layout, schema)]
        if layout.get("names") and (target := published.learned(table)["target"]):
            unlabelled = [name for name in layout["names"] if not find(target, [name])]
            attempts.append((attempts[0][0] | {"names": unlabelled}, schema))
    else:
        # A code such as 731 stays text if training held 00731. The source's formats decide only ambiguous values.
        known = schema["columns"]
        texts = {column: "VARCHAR" for column, found in known.items() if found.get("type") == "VARCHAR"}
        own_spelling = meaning | {"types": texts | declared.types}
        attempts = [
            (own_spelling, schema | {"columns": {column: {} for column in known}}),
            (meaning | spelling, schema),
        ]
    errors = []
    for options, earlier in attempts:
        try:
            return _all_rows(published.read(origin, place.model_copy(update=options), schema=earlier))
        except DataError as error:
            errors.append(error)
    raise errors[0]


def _read_as_result(published: Published, origin: str, table: str, place: Source) -> Relation:
    """A query or a history cannot give one row for each new row, so the new rows must be what it would give."""
    learned, what = (
        published.learned(table),
        f"the result of the query of {table}" if origin == QUERY else origin,
    )
    types = (
        learned["columns"]
        if origin == QUERY
        else published.release.table(published.spec.address(origin)).types
    )
    texts = {column: kind for column, kind in types.items() if kind == "VARCHAR" and column not in OWN}
    schema: dict[str, Any] = {"columns": {column: {} for column in types if column not in OWN}}
    rows = _all_rows(published.read(table, place.model_copy(update={"types": texts}), schema=schema))
    # Reading normalises names, and a query need not.
    found = {column: find(column, rows.types) for column in schema["columns"]}
    optional = [*filter(None, [learned["target"]]), *learned["from_target"]]
    if absent := [c for c in found if not found[c] and not any(find(other, [c]) for other in optional)]:
        raise DataError(
            f"new rows stand for {what}, but they lack {listing(absent)}. Give them those columns."
        )
    published.warn(f"new rows stand for {what}. Nothing that comes before it is applied to them.")
    spellings = {read: column for column, read in found.items() if read}
    return rows.project({spellings.get(column, column): name(column) for column in rows.types})


def _options(source: Source, *keys: str) -> dict[str, Any]:
    return {key: getattr(source, key) for key in keys}


def _all_rows(reading: Reading) -> Relation:
    if reading.rejected is not None and (count := reading.rejected.count()):
        [(row, reason)] = reading.rejected.few(["_row", "_reason"], 1)
        raise DataError(
            f"{counted(count, 'new row')} cannot be read, first row {row}: {reason}. Fix or remove them."
        )
    return reading.rows


def _warn_of_unfamiliar_values(report: StepReport, published: Published) -> None:
    for label, wording in _NOTEWORTHY.items():
        unfamiliar = {column: counts[label] for column, counts in report.counts.items() if counts.get(label)}
        if unfamiliar:
            found = listing(f"{column} has {counted(count, 'value')}" for column, count in unfamiliar.items())
            published.warn(f"step {report.step}: {found} {wording}.")
