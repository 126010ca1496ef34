"""Another DuckDB file, attached to the engine for reading. No program can write to it meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepline.columns import Column, Kind
from prepline.errors import DataError, PassingFault, QueryError
from prepline.plain import fingerprint
from prepline.sources.connectors import database
from prepline.sources.connectors.catalog import CatalogColumn, CatalogTable, ForeignKey
from prepline.sources.connectors.database import DatabaseFileConnector, DatabaseJob
from prepline.sources.parts import Part, Span, typed_part
from prepline.sql import TRUE, Sql, all_of, expr, name, names, sql

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine

_TABLES = """
SELECT table_schema, table_name, table_schema = 'main' FROM information_schema.tables
WHERE table_catalog = current_database() ORDER BY table_schema <> 'main', table_name
"""
_DECLARED = """
SELECT schema_name, table_name, tables.comment, is_view,
    list([column_name, data_type, columns.comment] ORDER BY column_index)
FROM (
    SELECT database_name, schema_name, table_name, comment, FALSE AS is_view FROM duckdb_tables() UNION ALL
    SELECT database_name, schema_name, view_name, comment, TRUE FROM duckdb_views() WHERE NOT internal
) AS tables LEFT JOIN duckdb_columns() AS columns USING (database_name, schema_name, table_name)
WHERE database_name = current_database() AND schema_name <> '_prepline'
GROUP BY 1, 2, 3, 4 ORDER BY schema_name <> 'main', schema_name, table_name
"""
# A foreign key stays within its schema. The other table's names are kept as they were typed.
_CONSTRAINTS = """
SELECT schema_name, table_name, constraint_column_names, referenced_table, referenced_column_names
FROM duckdb_constraints()
WHERE database_name = current_database() AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY') ORDER BY constraint_index
"""


class DuckDbConnector(DatabaseFileConnector):
    schemes = ("duckdb",)
    url_prefix = "duckdb:///"
    signature = rb"(?s).{8}DUCK.{3}\0"

    @staticmethod
    def table_names(path: Path, engine: "DuckEngine") -> list[str]:
        engine.execute(sql("ATTACH {path} AS listed (READ_ONLY, TYPE duckdb)", path=str(path)))
        # What a run on Spark publishes are views over Parquet files.
        query = """SELECT schema_name, table_name FROM (
                SELECT database_name, schema_name, table_name FROM duckdb_tables() UNION ALL
                SELECT database_name, schema_name, view_name FROM duckdb_views() WHERE contains(sql, 'read_parquet('))
            WHERE database_name = 'listed' AND schema_name <> '_prepline' ORDER BY ALL"""
        found = engine.fetch(sql(query))
        engine.execute(sql("DETACH listed"))
        return [table if schema == "main" else f"{schema}.{table}" for schema, table in found]

    @staticmethod
    def tables_in_file(path: Path, engine: "DuckEngine") -> list[CatalogTable]:
        with _attached(engine, path) as attached, _using(engine, attached):
            tables = {row[:2]: _declared(engine, *row) for row in engine.fetch(sql(_DECLARED))}
            constraints = engine.fetch(sql(_CONSTRAINTS))
        any_case = {(schema, table.lower()): found for (schema, table), found in tables.items()}
        for schema, table_name, columns, other_name, typed in constraints:
            if not (table := tables.get((schema, table_name))):
                continue
            if other_name:
                other = any_case.get((schema, other_name.lower())) or CatalogTable(schema, other_name, [])
                known = {column.name.lower(): column.name for column in other.columns}
                key = ForeignKey(columns, other.id, [known.get(column.lower(), column) for column in typed])
                tables[table.id] = replace(table, foreign_keys=[*table.foreign_keys, key])
            else:
                tables[table.id] = replace(table, primary_key=columns)
        return list(tables.values())

    def fetch(self, job: DatabaseJob) -> Part:
        engine = job.engine
        attached = self.snapshots.hold(self.snapshot_key, lambda: _attached(engine, self.existing_file()))
        with _using(engine, attached):
            rows = engine.query(
                "SELECT * FROM {rows}", rows=database.selection(job, engine.fetch(sql(_TABLES)))
            )
            wanted = [rows.columns[position] for position in database.wanted_positions(job, rows.columns)]
            position = database.cursor_position(job, rows.columns)
            new = TRUE if position is None else _new(job, rows.column(rows.columns[position]))
            query = sql(
                "SELECT {wanted} FROM {rows} WHERE {new}", wanted=names(wanted), rows=rows.sql, new=new
            )
            stored = engine.table(engine.store(database.limited(job, query)))
        return typed_part(stored, wanted, [Span(0, 1, stored.count())])


def _declared(
    engine: "DuckEngine", schema: str, table: str, comment: str | None, is_view: bool, found: list[list[Any]]
) -> CatalogTable:
    columns, unreadable = [CatalogColumn(*column) for column in found], None
    try:
        if is_view:
            engine.fetch(sql("SELECT 1 FROM {view} LIMIT 0", view=name(schema, table)))
    except QueryError as error:
        unreadable = f"DuckDB says: {error.message.splitlines()[0].rstrip('.!')}"
    return CatalogTable(schema, table, columns, schema == "main", comment, unreadable=unreadable)


@contextmanager
def _using(engine: "DuckEngine", attached: Sql) -> Iterator[None]:
    try:
        engine.execute(sql("USE {attached}", attached=attached))
        yield
    finally:
        engine.execute(sql("USE memory"))


@contextmanager
def _attached(engine: "DuckEngine", path: Path) -> Iterator[Sql]:
    alias = name(f"prepline_source_{fingerprint(str(path))}")
    try:
        engine.execute(sql("ATTACH {path} AS {alias} (READ_ONLY, TYPE duckdb)", path=str(path), alias=alias))
    except QueryError as error:
        if "lock" in error.message:
            raise PassingFault("another program holds the database for writing.") from None
        raise DataError(f"DuckDB says: {error.message}") from None
    try:
        yield alias
    finally:
        engine.execute(sql("DETACH {alias}", alias=alias))


def _new(job: DatabaseJob, cursor: Column) -> Sql:
    if cursor.kind not in (Kind.TIME, Kind.NUMBER):
        return TRUE
    return all_of(
        expr(
            "{x} IS NULL OR {x} {op} {end}",
            x=cursor.sql,
            op=operator,
            end=cursor.typed(end) if cursor.kind is Kind.TIME else end,
        )
        for operator, end in database.cursor_bounds(job)
    )
