"""A table's learned steps as one query that runs without prepline."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from prepline import user_sql
from prepline.commands.published import Published
from prepline.engines import Engine, Relation
from prepline.engines.duck import DuckEngine
from prepline.engines.stacking import stack
from prepline.errors import PreplineError, UsageError
from prepline.execution import Dataset, Executor, LearnedStep, Mode, StepResult
from prepline.model import variables_of
from prepline.names import FILE, ORDER, OWN, ROW, SOURCE, distinct_names
from prepline.redaction import redacting, redactor
from prepline.sources import connect, rows_version
from prepline.sql import Sql, aliased, cast, joined, literal, name, names, sql
from prepline.state.catalog import PipelineCatalog
from prepline.state.origins import query_of
from prepline.state.secrets import secrets_of_step
from prepline.warehouse.release import Address

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_TO_PLAN_WITH = 100
_HEADING = """\
-- The steps of a prepline table, with their learned values. Gates and the split are left out.
-- To run them on other rows, change the first parts, which read the input.
"""
_VARIABLES = "-- Fill in the environment variables before running it.\n"


def steps_as_sql(published: Published, table: str) -> str:
    recorder = _Recorder(published.release.engine)
    catalog = _recording_catalog(published, table, recorder)
    origins = published.learned(table)["from"]
    read = (
        stack(list(map(catalog.rows_of, origins)))
        if origins
        else _queried(published, catalog, table, recorder)
    )
    tracking = {FILE: cast(None, "VARCHAR"), ROW: cast(None, "BIGINT"), ORDER: sql("row_number() OVER ()")}
    as_read = read.query("SELECT *, {tracking} FROM {rows}", tracking=aliased(tracking))
    rows = recorder.named("as read", as_read, sql("SELECT * FROM {rows}", rows=as_read.sql))
    # The query leaves the split out, so any row may be a test row.
    may_use_target = False if published.state(table).split else None
    mode = Mode("apply", may_use_target=may_use_target, any_rows=True, counting=False)
    executor = Executor(mode, catalog, published.spec.seed)

    def as_part(number: int, learned: LearnedStep, data: Dataset) -> StepResult:
        title = learned.step.step_name()
        if learned.step.needs_python:
            raise UsageError(f"step {title} cannot be written as a query. Use `prepline apply`.")
        # Only the step's own variables count, so that an equal value in another step stays as it is.
        with redacting(secrets_of_step(learned.step)):
            result = executor.run_one(data, learned)
            part = recorder.named(f"{number} {title}", result.data.rows)
        return replace(result, data=result.data.with_rows(part))

    steps = published.steps(table)
    actions = [partial(as_part, number, learned) for number, learned in enumerate(steps, 1)]
    data = executor.execute(published.dataset(table, rows), actions).data
    columns = names(data.rows.published().columns)
    last = sql("SELECT {columns}\nFROM {rows}\nORDER BY _order", columns=columns, rows=data.rows.sql)
    in_query = not origins and variables_of(published.spec.tables[table], "sql")
    note = _VARIABLES if in_query or any(secrets_of_step(learned.step) for learned in steps) else ""
    return f"{_HEADING}{note}WITH\n{recorder.parts_needed_by(last)}\n{last}"


def _queried(published: Published, catalog: PipelineCatalog, table: str, recorder: "_Recorder") -> Relation:
    """The release does not store the query, so the file must still have the one that it was built with."""
    published.require_as_declared(table)
    if user_sql.has_pivot(published.spec.dag.tables[table].query):
        raise UsageError(
            f"the columns of {table} depend on the rows of its PIVOT, so it cannot be written out."
        )
    return recorder.named("query", recorder.query("{query}", query=query_of(catalog, table)))


class _Recorder(Engine):
    """Turns what the steps would store into the named parts of one query."""

    def __init__(self, engine: DuckEngine) -> None:
        self.engine = engine
        self._parts: dict[Sql, Sql] = {}
        self._held: list[Sql] = []

    def named(self, title: str, rows: Relation, text: Sql | None = None) -> Relation:
        """`text` is what the query says in place of the rows' own SQL."""
        part = self._record(title, sql("SELECT * FROM {rows}", rows=rows.sql), text)
        return Relation(self, part, rows.types, stored=True)

    def parts_needed_by(self, query: Sql) -> Sql:
        needed: list[Sql] = [query]
        for part, body in reversed(self._parts.items()):
            if any(part.text in later.text for later in needed):
                needed.append(sql("{part} AS (\n  {body}\n)", part=part, body=body))
        return joined(",\n", reversed(needed[1:]))

    def store(self, query: Sql) -> Sql:
        return self._record("part", query)

    def describe(self, query: Sql) -> dict[str, str]:
        return self.engine.describe(query)

    def fetch(self, query: Sql) -> list[tuple[Any, ...]]:
        return self.engine.fetch(query)

    def arrow(self, query: Sql) -> "pa.Table":
        return self.engine.arrow(query)

    def from_arrow(self, data: "pa.Table") -> Relation:
        return self.written_out(self.engine.from_arrow(data))

    def written_out(self, rows: Relation) -> Relation:
        """A small table as literal values."""
        found = [sql("({row})", row=row) for row in rows.fetch()]
        typed = aliased({column: cast(name(column), kind) for column, kind in rows.types.items()})
        template = "SELECT {typed} FROM (VALUES {rows}) AS t ({columns}) LIMIT {count}"
        blank = sql("({row})", row=[None] * len(rows.types))
        return self.query(
            template, typed=typed, rows=found or blank, columns=names(rows.types), count=len(found)
        )

    def close(self) -> None:
        """The engine is the release's."""

    def _record(self, title: str, query: Sql, text: Sql | None = None) -> Sql:
        [free] = distinct_names([f"[{title}]"], (part.text[1:-1] for part in self._parts))
        self.engine.execute(sql("CREATE TEMP VIEW {part} AS {query}", part=name(free), query=query))
        self._parts[name(free)] = text or Sql(redactor().sql(query.text))
        self._held.append(query)
        return name(free)


def _recording_catalog(published: Published, table: str, recorder: _Recorder) -> PipelineCatalog:
    """Each input becomes a part of the query. A few of its rows stand in for it while the steps are planned."""

    def recorded(origin: str, rows: Relation, text: Sql) -> Relation:
        few = rows.query("SELECT * FROM {rows} LIMIT {most}", most=_ROWS_TO_PLAN_WITH).store()
        return recorder.named(f"read {origin}", few, text)

    @cache
    def read_table(address: Address) -> Relation:
        text = sql(
            "SELECT * FROM {table}", table=name(address.name) if address.schema == "main" else name(*address)
        )
        return recorded(address.name, published.release.table(address), text)

    @cache
    def read_source(origin: str) -> Relation:
        rows = published.source(origin).rows
        rows = rows.select([*rows.data_columns, SOURCE])
        reader = _plain_reader(published, origin, rows) or name(origin)
        typed = aliased({c: cast(name(c), kind) for c, kind in rows.types.items() if c not in OWN})
        template = "SELECT {typed}, {origin} AS _source\n  FROM {reader}"
        return recorded(origin, rows, sql(template, typed=typed, origin=literal(origin), reader=reader))

    return PipelineCatalog(
        published.spec,
        recorder.engine,
        source=read_source,
        table=read_table,
        reader=table,
        warn=published.warn,
        adopt=recorder.written_out,
    )


def _plain_reader(published: Published, origin: str, rows: Relation) -> Sql | None:
    """DuckDB's own reading of the source's files, if that gives just the rows that prepline reads."""
    spec, data = published.spec, rows.select(rows.data_columns)
    connector = connect(spec.sources[origin], spec.folder)
    files = [] if connector.cache_groups else list(map(str, connector.files))
    templates = [
        "read_parquet([{files}]) AS t ({columns})",
        "read_csv([{files}], types = [{types}]) AS t ({columns})",
    ]
    typed = aliased({column: cast(name(column), kind) for column, kind in data.types.items()})
    for template in templates if files else ():
        reader = sql(template, files=files, columns=names(data.types), types=list(data.types.values()))
        with suppress(PreplineError):
            theirs = rows.engine.query("SELECT {typed} FROM {reader}", typed=typed, reader=reader)
            if rows_version([theirs]) == rows_version([data]):
                return reader
    published.warn(
        f"only prepline can read source {origin} exactly. The query expects it as a table of that name."
    )
    return None
