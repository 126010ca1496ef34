"""A first project, written from the profile of a person's data: its pipeline file, suites and queries."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prepline.columns import Kind
from prepline.engines.duck import DuckEngine
from prepline.errors import counted, listing
from prepline.names import distinct_names
from prepline.profiling.findings import share
from prepline.profiling.keys import is_named_as_id
from prepline.scaffold import SCHEMA_COMMENT, example_files, refuse_to_overwrite, suggestions
from prepline.scaffold.databases import DeclaredTable
from prepline.scaffold.suggestions import is_category, kept_columns
from prepline.scaffold.suites import starter_suite
from prepline.scaffold.tables import NewTable, Tables, Warn, find_tables
from prepline.scaffold.training import TrainingSet, training_set
from prepline.scaffold.yaml_text import Item, comment, entry, heading
from prepline.sources.connectors import long_form
from prepline.spec.table import STEP_STAGES, Table
from prepline.sql import Sql, aliased, joined, name, sql

PIPELINE = "flows/pipeline.yaml"
_MAX_QUARANTINED = Table.model_fields["max_quarantined"].default
_OPENING = """\
# Written by `prepline init`. It runs as it is: prepline run flows/pipeline.yaml
{suggestions}
root: ..
warehouse: warehouse/warehouse.duckdb
# For `prepline serve`:
# schedule: {{cron: "0 2 * * *"}}
"""
_ABOUT_SUGGESTIONS = """\
# A commented line that starts with `- ` is a step that the profile suggests. It would change or remove
# something, so it is off. To switch it on, remove the `# `.
"""

_MOST_MEANS = 4
_MISSING = """-- Which columns have missing values, and how many.
SELECT column_name, column_type, null_percentage
FROM (SUMMARIZE main.{table})
ORDER BY null_percentage DESC, column_name
"""
_QUARANTINE = """-- What to fix first.
SELECT _reason AS reason, _source AS source, count(*) AS row_count
FROM quarantine.{table}
GROUP BY 1, 2
ORDER BY 3 DESC, 1, 2
"""
_GROUPS = """-- {about}
SELECT
    {items}
FROM main.{table}
GROUP BY 1
ORDER BY 1
"""


def starter_project(
    data: Sequence[str], settings: Sequence[str], folder: Path, target: str | None, warn: Warn
) -> tuple[dict[str, bytes], list[str]]:
    """The files by name, and a line about each table."""
    refuse_to_overwrite(folder, [PIPELINE])
    with DuckEngine() as engine:
        found = find_tables(data, settings, folder, target, engine, warn)
        tables = found.profiled
        taken = [*found.sources, *(table.name for table in tables)]
        training = training_set(tables, target, taken) if target else None
        texts = {PIPELINE: _pipeline(found, training)}
        texts |= {
            _suite_file(t): json.dumps(starter_suite(t), indent=2, ensure_ascii=False) + "\n" for t in tables
        }
    queries = [query for table in tables for query in table_queries(table)]
    queries += [training_query(training)] if training else []
    texts |= {f"warehouse/{title}.sql": query.text for title, query in queries}
    for table in filter(_would_block, tables):
        warn(
            f"table {table.name}: {_unreadable(table)} The run will stop there; `prepline preview` shows them."
        )
    if training and training.leaks:
        warn(f"{training.name} leaves out what gives {training.target} away: {listing(training.leaks)}.")
    lines = [f"{table.name}: {_size(table)}" for table in tables]
    lines += [_declarations(found.unread)] if found.unread else []
    lines += [f"{training.name}: a training set for {training.target}"] if training else []
    return {name: text.encode() for name, text in texts.items()} | _reporting(), lines


def _reporting() -> dict[str, bytes]:
    """The sample project's flow and task, which save each query in warehouse/ as a report after a load."""
    example = example_files()
    flow = (
        example["flows/nightly.py"].replace(b"the retail load", b"the load").replace(b"retail", b"pipeline")
    )
    return {"flows/nightly.py": flow, "tasks/reports.py": example["tasks/reports.py"]}


def _declarations(tables: Sequence[DeclaredTable]) -> str:
    keys, references = sum(bool(table.key) for table in tables), sum(len(t.references) for t in tables)
    return (
        f"{counted(len(tables), 'table')}, with {counted(keys, 'key')} and {counted(references, 'reference')}"
    )


def _pipeline(found: Tables, training: TrainingSet | None) -> str:
    tables = found.profiled
    sources = [entry({name: _shortest_form(options)}) for name, options in found.sources.items()]
    if any("path" in options for options in found.sources.values()):
        sources = [*comment("A glob such as data/*.csv also reads the files that come later."), *sources]
    joins = suggestions.joins(tables)
    bodies = [heading(table.name, _table(table, joins[table.name], training)) for table in tables]
    bodies += [heading(table.name, _unread_table(table)) for table in found.unread]
    bodies += [heading(training.name, _training(training))] if training else []
    cubes = [
        f"# {entry({f'{table.name}_cube': cube})}" for table in tables if (cube := suggestions.cube(table))
    ]
    sections = [
        heading("sources", sources),
        heading("tables", [line for body in bodies for line in ("", *body)][1:]),
        heading(
            "cubes",
            [*comment("Stored aggregates for `prepline cube`, to switch on in the same way."), *cubes],
        )
        if cubes
        else [],
    ]
    opening = SCHEMA_COMMENT + _OPENING.format(suggestions=_ABOUT_SUGGESTIONS if tables else "")
    return opening + "".join("\n" + "\n".join(lines) + "\n" for lines in sections if lines)


def _shortest_form(options: dict[str, Any]) -> Any:
    """The location alone, if that declares the same source."""
    return next((value for value in options.values() if long_form(value) == options), options)


def _unread_table(table: DeclaredTable) -> Iterator[str]:
    yield entry({"from": [table.name]})
    if table.key:
        yield entry({"key": table.key})
    yield from table.description_lines()
    yield from table.load_lines()
    if table.references:
        yield from heading("expect", heading("extract", table.reference_lines()))


def _table(table: NewTable, joins: Sequence[Item], training: TrainingSet | None) -> Iterator[str]:
    yield from comment(f"{_size(table)}.")
    yield entry({"from": table.sources})
    if table.key:
        yield entry({"key": table.key})
    elif table.profile.keys:
        yield from comment(
            f"Unique so far, so perhaps the `key`: {listing(map(' + '.join, table.profile.keys), 3)}."
        )
    if table.declared:
        yield from table.declared.description_lines()
        yield from table.declared.load_lines()
    if _would_block(table):
        yield from comment(f"{_unreadable(table)} Fix them, or let the others through:")
        yield "# max_quarantined: 1"
    items = [*suggestions.fixing(table), *joins]
    # What a table learns before another splits it would leak, so a training set takes those suggestions.
    if not (training and training.table is table):
        items += [
            *suggestions.learning(table, table.profile.columns),
            *suggestions.filling_and_dropping(table),
        ]
    yield from _stages(items, STEP_STAGES)
    why = comment("Stops a batch with a shifted column, a changed unit or a jump in nulls.")
    checks = [*why, f"- {entry({'suite': _suite_file(table)})}"]
    checks += table.declared.reference_lines() if table.declared else []
    yield from heading("expect", heading("extract", checks))


def _training(training: TrainingSet) -> Iterator[str]:
    yield from comment("Ready for a model. `prepline export` with `--split train` writes it to a file.")
    yield entry({"from": [training.table.name]})
    if training.table.key:
        yield entry({"key": training.table.key})
    yield entry({"target": training.target})
    yield from _stages(training.items, STEP_STAGES[:1])
    grouping = (
        "Equal rows stay in the same set."
        if "group" in training.split
        else ("If several rows are about one person or thing, name its column as `group`.")
    )
    yield from comment(f"The steps below learn from the training rows alone. {grouping}")
    yield entry({"split": training.split})
    yield from _stages(training.items, STEP_STAGES[1:])


def _stages(items: Sequence[Item], stages: Sequence[str]) -> Iterator[str]:
    for stage in stages:
        if lines := [line for item in items if item.stage == stage for line in item.lines()]:
            yield from heading(stage, lines)


def _suite_file(table: NewTable) -> str:
    return f"expectations/{table.name}.extract.json"


def _size(table: NewTable) -> str:
    return f"{counted(table.profile.rows, 'row')}, {counted(len(table.columns), 'column')}"


def _would_block(table: NewTable) -> bool:
    return table.profile.unreadable > _MAX_QUARANTINED * (table.profile.rows + table.profile.unreadable)


def _unreadable(table: NewTable) -> str:
    bad = table.profile.unreadable
    return f"{counted(bad, 'row')} ({share(bad, table.profile.rows + bad)}) cannot be read."


def table_queries(table: NewTable) -> Iterator[tuple[str, Sql]]:
    yield f"{table.name}.missing", sql(_MISSING, table=name(table.name))
    yield f"{table.name}.quarantine", sql(_QUARANTINE, table=name(table.name))
    columns = [table.columns[column] for column in kept_columns(table)]
    months = (sql("strftime({x}, '%Y-%m')", x=one.column.sql) for one in columns if one.kind is Kind.TIME)
    groups = [*(("month", x) for x in months), *((c.name, c.column.sql) for c in columns if is_category(c))]
    if groups:
        amounts = [one for one in columns if one.kind is Kind.NUMBER and not is_named_as_id(one.name)]
        means = [(f"mean_{one.name}", sql("avg({x})", x=one.column.sql)) for one in amounts[:_MOST_MEANS]]
        items = [groups[0], ("row_count", sql("count(*)")), *means]
        yield f"{table.name}.overview", _grouped("The table at a glance.", table.name, items)


def training_query(training: TrainingSet) -> tuple[str, Sql]:
    target = training.table.columns[training.target]
    if target.kind is Kind.NUMBER:
        measure = ("mean_target", sql("avg({x})", x=target.column.sql))
    else:
        measure = ("rows_by_target", sql("histogram({x})", x=target.column.sql))
    items = [("split", name("_split")), ("row_count", sql("count(*)")), measure]
    return f"{training.name}.balance", _grouped(
        "The target in the training and test sets.", training.name, items
    )


def _grouped(about: str, table: str, items: list[tuple[str, Sql]]) -> Sql:
    titles, values = zip(*items, strict=True)
    selected = joined(",\n    ", aliased(dict(zip(distinct_names(titles), values, strict=True))))
    return sql(_GROUPS, about=Sql(about), items=selected, table=name(table))
