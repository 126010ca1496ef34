"""The rows that a table starts from: those of its `from`, or the result of its `sql`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from prepline import user_sql
from prepline.engines import Relation
from prepline.errors import DataError, QueryError, UsageError, suggest
from prepline.execution.batch import Difference
from prepline.names import ORDER, PARTITION, REASON, ROW, SOURCE, TRACKING
from prepline.plain import fingerprint
from prepline.privacy import is_known_sensitive
from prepline.sources import Reading
from prepline.sources.files import files_version
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.table import QUERY
from prepline.sql import FALSE, Sql, sql
from prepline.state.catalog import JoinedSources, PipelineCatalog, catalog_of_run
from prepline.state.context import state_address
from prepline.user_sql import Input

_UNKNOWN_COLUMN = re.compile(
    r'[Cc]olumn "(.+?)" (?:was )?(?:not found|does not exist)|not have a column named "(.+?)"'
)


class QueryFailed(QueryError):
    """An error at a line of a table's `sql`."""

    def __init__(self, message: str, line: int | None, column: str | None = None) -> None:
        super().__init__(message)
        self.line, self.column = line or 1, column
        self.places = [f"line {line} of its query" if line else "its query"]


@dataclass(frozen=True)
class Origins:
    """Those of one table, in a run."""

    table: str
    sources: JoinedSources

    def version(self, origin: str) -> str:
        """Changes whenever the origin's rows may have."""
        inputs = self.sources.inputs
        return version_of(inputs.spec, self.table, origin, lambda name: inputs.version(name, self.table))

    def fingerprint(self) -> str:
        return fingerprint(list(map(self.version, self.sources.inputs.spec.tables[self.table].origins)))

    def difference(self, origin: str, version: str | None) -> Difference | None:
        """How a table's rows differ from those of that version, if that is known."""
        inputs = self.sources.inputs
        if origin == QUERY or inputs.spec.maker(origin, self.table) != origin:
            return None
        built = inputs.context.tables[origin]
        if built.version == version:
            return Difference(self.read(origin).rows.where(FALSE))
        return built.difference if built.earlier_version == version else None

    def read(self, origin: str) -> Reading:
        inputs = self.sources.inputs
        if inputs.spec.is_source(origin, self.table):
            return inputs.whole(origin)
        draft, tracked = inputs.context.draft, state_address(origin, "tracked")
        found = draft.table(tracked) if tracked in draft.objects else None
        rows = derived_rows(catalog_of_run(self.sources, self.table), origin, found)
        if inputs.spec.tables[self.table].load != "replace" and ROW not in rows.types:
            # Staged rows are told apart by their place, and those of a query or an aggregate have none.
            rows = rows.with_columns({ROW: sql("_order + 1")})
        return Reading(rows)


def version_of(spec: PipelineSpec, table: str, origin: str, version: Callable[[str], Any]) -> Any:
    """Of one of the table's origins, from the `version` of each source and table."""
    if spec.tables[table].sql is None:
        return version(origin)
    node = spec.dag.tables[table]
    return node.query_fingerprint(list(map(version, node.queried())), spec.folder, files_version)


def derived_rows(
    catalog: PipelineCatalog, origin: str, tracked: Relation | None = None, head: int | None = None
) -> Relation:
    """Of an origin that is a query or another table. `tracked` is that table with its tracking columns."""
    if origin == QUERY and catalog.reader and catalog.spec.tables[catalog.reader].sql:
        return catalog.adopt(_Query(catalog, catalog.reader).rows(head))
    if tracked is not None:
        return tracked
    rows = catalog.in_duckdb(origin).published()
    return catalog.adopt(_numbered(rows.query("SELECT * FROM {rows} ORDER BY ALL").store()))


def query_of(catalog: PipelineCatalog, table: str) -> Sql:
    """A table's `sql` over the catalog's rows, as a run performs it."""
    return _Query(catalog, table).statement()


class _Query:
    """It runs in DuckDB, whichever engine runs the steps, so that it means the same everywhere."""

    def __init__(self, catalog: PipelineCatalog, table: str) -> None:
        spec, declared = catalog.spec, catalog.spec.tables[table]
        self.catalog, self.text, self.tree = catalog, declared.sql or "", spec.dag.tables[table].query
        self.order_matters = bool(
            any(declared.steps()) or declared.split or declared.load != "replace" or spec.feeds_others(table)
        )
        self.keeps_order = user_sql.keeps_order(self.tree)
        self.shows_source = SOURCE in user_sql.names_in(self.tree)
        self.inputs: dict[Input, Sql] = {}
        self.columns: list[str] = []

    def statement(self, head: int | None = None) -> Sql:
        query = user_sql.query(self.text, self._bind)
        # Steps such as `dedupe` depend on the order of the rows, so it must be the same in every run.
        sorts = self.order_matters and not (self.keeps_order or self.tree.args.get("order"))
        template = "SELECT * FROM ({query})" + " ORDER BY ALL" * sorts + (" LIMIT {head}" if head else "")
        return sql(template, query=query, head=head)

    def rows(self, head: int | None) -> Relation:
        for column in user_sql.columns_pivoted_on(self.tree):
            if is_known_sensitive(column.name):
                raise UsageError(
                    f"its PIVOT would name columns after the values of {column.name!r}, which is sensitive. "
                    "List the values, as in `ON … IN ('a', 'b')`, or use the step `encode`."
                )
        engine, statement = self.catalog.engine, self.statement(head)
        try:
            rows = engine.table(engine.store(statement))
        except QueryError as error:
            raise self._located(error) from error
        if taken := {*TRACKING, PARTITION, REASON}.intersection(map(str.lower, rows.types)):
            raise DataError(f"its query gives {min(taken)}, a column of prepline's own. Choose another name.")
        self._refuse_unstorable(rows)
        return _numbered(rows)

    def _refuse_unstorable(self, rows: Relation) -> None:
        """A table must mean the same in the DuckDB file, in Parquet files and on Spark."""
        if unnamed := [column for column, kind in rows.types.items() if "TUPLE(" in kind]:
            raise DataError(
                f"its query gives {unnamed[0]!r} fields without names. Write `{{'a': x, 'b': y}}`."
            )
        if user_sql.has_collation(self.tree) and (collated := self.catalog.engine.collated_columns(rows)):
            raise DataError(
                f"its query gives {collated[0]!r} a collation, which a table does not keep. Use `lower(…)`, or "
                "write COLLATE where the values are compared."
            )

    def _bind(self, read: Input) -> Sql:
        if read.kind != "table":
            return self.catalog.bind(read)
        rows = self.catalog.in_duckdb(read.name)
        # `SELECT *`, DISTINCT and EXCEPT are about the data's columns.
        rows = rows if self.shows_source else rows.drop([SOURCE])
        in_order = self.order_matters and self.keeps_order and ORDER in rows.types
        rows = rows.in_order() if in_order else rows.published()
        self.columns += rows.columns
        self.inputs[read] = sql("(SELECT * FROM {rows})", rows=rows.sql)
        return self.inputs[read]

    def _located(self, error: QueryError) -> QueryError:
        """DuckDB counts the lines of the query as it ran, with other SQL in place of each table's name."""
        pointer = re.search(r"\nLINE (\d+):", str(error.__cause__))
        line = int(pointer[1]) if pointer else None
        for read in sorted(self.inputs, key=lambda read: read.start) if line else ():
            line = line and max(min(line, read.line), line - self.inputs[read].text.count("\n"))
        if column := unknown_column(error):
            line = line or user_sql.names_in(self.tree).get(column.lower(), 1)
            return QueryFailed(f"there is no column {column!r}{self._advice(column)}", line, column)
        return QueryFailed(error.message, line)

    def _advice(self, column: str) -> str:
        known: Sequence[str] = [*self.columns, *user_sql.aliases_in(self.tree)]
        if column.lower() in map(str.lower, known):
            return " at this point. Check the table's alias, and what the CTE or subquery selects."
        hint = " If it is a text, put it in single quotes." if f'"{column}"' in self.text else ""
        return f". {suggest(column, known)}{hint}"


def unknown_column(error: QueryError) -> str | None:
    """The column that DuckDB did not find, if that is the error."""
    found = _UNKNOWN_COLUMN.search(error.message) if error.message.startswith("Binder") else None
    return found and (found[1] or found[2])


def _numbered(stored: Relation) -> Relation:
    position = "row_number() OVER ()" if "rowid" in map(str.lower, stored.types) else "rowid"
    return stored.with_columns({ORDER: Sql(position)}, {ORDER: "BIGINT"})
