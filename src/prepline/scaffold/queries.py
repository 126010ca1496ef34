"""First questions to ask of the release, as files for warehouse/."""

from collections.abc import Iterator

from prepline.columns import Kind
from prepline.names import distinct_names
from prepline.profiling.keys import is_named_as_id
from prepline.scaffold.suggestions import is_category, lasting
from prepline.scaffold.tables import NewTable
from prepline.scaffold.training import TrainingSet
from prepline.sql import Sql, aliased, joined, name, sql

_MOST_MEANS = 4
_GAPS = """-- Which columns have gaps, and how many.
SELECT column_name, column_type, null_percentage
FROM (SUMMARIZE main.{table})
ORDER BY null_percentage DESC, column_name
"""
_QUARANTINE = """-- What to mend first.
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


def table_queries(table: NewTable) -> Iterator[tuple[str, Sql]]:
    yield f"{table.name}.gaps", sql(_GAPS, table=name(table.name))
    yield f"{table.name}.quarantine", sql(_QUARANTINE, table=name(table.name))
    columns = [table.columns[column] for column in lasting(table)]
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
    items = [("side", name("_split")), ("row_count", sql("count(*)")), measure]
    return f"{training.name}.balance", _grouped("The target on each side of the split.", training.name, items)


def _grouped(about: str, table: str, items: list[tuple[str, Sql]]) -> Sql:
    titles, values = zip(*items, strict=True)
    selected = joined(",\n    ", aliased(dict(zip(distinct_names(titles), values, strict=True))))
    return sql(_GROUPS, about=Sql(about), items=selected, table=name(table))
