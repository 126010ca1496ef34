"""Another DuckDB file, attached to the engine for reading. No program can write to it meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from prepline.columns import Column, Kind
from prepline.errors import DataError, PassingFault, QueryError
from prepline.plain import fingerprint
from prepline.sources.connectors import database
from prepline.sources.connectors.database import DatabaseFileConnector, DatabaseJob
from prepline.sources.parts import Part, Span, typed_part
from prepline.sql import TRUE, Sql, all_of, expr, name, names, sql

if TYPE_CHECKING:
    from prepline.engines.duck import DuckEngine

_TABLES = """
SELECT table_schema, table_name, table_schema = 'main' FROM information_schema.tables
WHERE table_catalog = current_database() ORDER BY table_schema <> 'main', table_name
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

    def fetch(self, job: DatabaseJob) -> Part:
        engine = job.engine
        attached = self.snapshots.hold(self.snapshot_key, lambda: _attached(engine, self.existing_file()))
        try:
            engine.execute(sql("USE {attached}", attached=attached))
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
        finally:
            engine.execute(sql("USE memory"))
        return typed_part(stored, wanted, [Span(0, 1, stored.count())])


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
