"""`prepline test`: each table's query, steps and quarantining checks on the rows that its tests give."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from prepline import user_sql
from prepline.commands.given_rows import Given, Row, differing_rows
from prepline.commands.offline import Types, released_types
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import PreplineError, QueryError, UnknownColumn, listing, suggest
from prepline.execution import Dataset, Executor, Mode, StepResult
from prepline.execution.batch import full_batch
from prepline.execution.executor import Operation
from prepline.execution.matching import outdated, without
from prepline.execution.splitting import Splitter
from prepline.execution.stages import Gate, stages_of
from prepline.incremental.versions import HISTORY_COLUMNS
from prepline.names import find
from prepline.redaction import redacting, redactor
from prepline.report import StepReport
from prepline.runner.partial import selected
from prepline.sources import Reading
from prepline.spec.document import Document, SpecError, described
from prepline.spec.filling import Place, PlacedError
from prepline.spec.nodes import spelled
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.table import GATES, QUERY, Gates, Table, UnitTest
from prepline.sql import all_of
from prepline.state.catalog import PipelineCatalog
from prepline.state.origins import QueryFailed, derived_rows, unknown_column
from prepline.state.secrets import secrets_of
from prepline.steps.scope import Scope

_AMBIGUOUS_CALL = re.compile(r'best candidate function for the function call "(?:\w+\.)*(\w+)\(')


@dataclass(frozen=True)
class UnitTestResult:
    table: str
    number: int
    """Its place among the table's tests, from 1."""
    description: str | None = None
    missing: Sequence[Row] = ()
    """The rows of `gives` that the table lacks."""
    unexpected: Sequence[Row] = ()
    error: str | None = None
    """Why the table could not be built."""
    notes: Sequence[str] = ()
    """What may explain a failure."""
    place: str = ""
    """The file, the line and the path of a test that failed."""

    @property
    def ok(self) -> bool:
        return not (self.missing or self.unexpected or self.error)


@dataclass(frozen=True)
class UnitTestReport:
    tests: Sequence[UnitTestResult]

    @property
    def ok(self) -> bool:
        return all(test.ok for test in self.tests)

    def __bool__(self) -> bool:
        return self.ok


def run_unit_tests(spec: PipelineSpec, select: Sequence[str] = ()) -> UnitTestReport:
    tables = [node.name for node in selected(spec.dag, select) if node.kind == "table"]
    tests = [(table, index, test) for table in tables for index, test in enumerate(spec.tables[table].tests)]
    if errors := [error for found in tests for error in _input_errors(spec, *found)]:
        raise _located(spec, errors)
    types = released_types(spec, {name for table, _, _ in tests for name in spec.dag.tables[table].inputs()})
    with DuckEngine(memory_limit=spec.memory_limit) as engine, redacting(secrets_of(spec)):
        results = [
            _Trial(spec, table, engine, _given(spec, table, test, *types)).result(index + 1, test)
            for table, index, test in tests
        ]
    return UnitTestReport([result if result.ok else _with_place(spec, result) for result in results])


def _input_errors(spec: PipelineSpec, table: str, index: int, test: UnitTest) -> Iterator[PlacedError]:
    inputs, place = spec.dag.tables[table].inputs(), ("tables", table, "tests", index, "given")
    given = {spelled(name, inputs): name for name in test.given}
    absent = [name for name in spec.dag.tables[table].inputs_of_rows() if name not in given]
    unread = [spelling for name, spelling in given.items() if name not in inputs]
    for name in unread:
        yield (*place, name), f"table {table} does not read {name!r}. {suggest(name, absent or inputs)}"
    if absent and not unread:
        yield place, f"table {table} also reads {listing(absent)}. Give rows for each, or `[]` for none."


def _located(spec: PipelineSpec, errors: Sequence[PlacedError]) -> SpecError:
    if spec.file:
        return Document.read(spec.file, spec.overrides).error(errors)
    return SpecError("the pipeline", [described(*error) for error in errors])


def _with_place(spec: PipelineSpec, result: UnitTestResult) -> UnitTestResult:
    place: Place = ("tables", result.table, "tests", result.number - 1)
    return replace(result, place=_located(spec, [(place, "")]).faults[0].removesuffix(": "))


def _given(
    spec: PipelineSpec, table: str, test: UnitTest, sources: Mapping[str, Types], tables: Mapping[str, Types]
) -> dict[str, Given]:
    inputs, given = spec.dag.tables[table].inputs_of_rows(), {}
    listed = {spelled(name, inputs): rows for name, rows in test.given.items()}
    for name in inputs:
        if maker := spec.maker(name, table):
            period = HISTORY_COLUMNS if name == f"{maker}_history" else {}
            given[name] = Given(name, False, listed[name], tables.get(name, {}), period)
        else:
            source = spec.sources[name]
            rows = [{source.rename.get(c, c): value for c, value in row.items()} for row in listed[name]]
            types = {source.rename.get(c, c): kind for c, kind in source.types.items()}
            given[name] = Given(name, True, rows, sources.get(name, {}), types)
    return given


@dataclass
class _Trial:
    """One test of one table."""

    spec: PipelineSpec
    name: str
    engine: DuckEngine
    given: Mapping[str, Given]
    left_out: list[str] = field(default_factory=list)
    """The columns that the table reads, and that neither the test nor the release has."""

    def result(self, number: int, test: UnitTest) -> UnitTestResult:
        result = UnitTestResult(self.name, number, test.description)
        try:
            missing, unexpected = differing_rows(self._rows(), test.gives)
            result = replace(result, missing=missing, unexpected=unexpected)
        except PreplineError as error:
            result = replace(result, error=redactor().message(str(error)))
        return result if result.ok else replace(result, notes=list(self._notes()))

    def _rows(self) -> Relation:
        """A column that all rows leave out is null too, but only its use shows that there is one."""
        first_errors: dict[str, PreplineError] = {}
        while True:
            try:
                return self._build()
            except (UnknownColumn, QueryError) as error:
                if self._assume_times(error):
                    continue
                column = (
                    error.column if isinstance(error, UnknownColumn | QueryFailed) else unknown_column(error)
                )
                if not (column := column or self._hidden_by_alias(error)):
                    raise
                first_errors.setdefault(column, error)
                if not (holder := self._likely_holder(column, error.places)):
                    raise first_errors[column] from None
                holder.add_null_column(column)
                self.left_out.append(column)

    def _assume_times(self, error: PreplineError) -> bool:
        """Functions such as `year` take several types of time, and DuckDB chooses none for a bare NULL."""
        query, call = self.spec.dag.tables[self.name].query, _AMBIGUOUS_CALL.search(error.message)
        if not (query and call):
            return False
        spellings = (f"{call[1]}(", "extract(")
        arguments = (
            c.name for c in query.find_all(exp.Column) if c.parent.sql("duckdb").lower().startswith(spellings)
        )
        return any(given.assume_time(column) for column in arguments for given in self.given.values())

    def _hidden_by_alias(self, error: PreplineError) -> str | None:
        """In `sum(total) AS total`, DuckDB takes a column that is absent for the alias, and fails otherwise."""
        if not (query := self.spec.dag.tables[self.name].query) or not error.message.startswith("Binder"):
            return None
        aliases = set(map(str.lower, user_sql.aliases_in(query)))
        named = (column.name for column in query.find_all(exp.Column) if column.name.lower() in aliases)
        return next((name for name in named if all(given.lacks(name) for given in self.given.values())), None)

    def _likely_holder(self, column: str, places: Sequence[str]) -> Given | None:
        """Of the inputs that lack a column, the one that is most likely meant."""
        query = self.spec.dag.tables[self.name].query
        meant = [name for name in self.given if f"in {name!r}" in places]
        meant += [spelled(name, self.given) for name in _tables_near(query, column)] if query else []
        lacking = [
            self.given[n] for n in (*meant, *self.given) if n in self.given and self.given[n].lacks(column)
        ]
        return next(iter(lacking), None)

    def _build(self) -> Relation:
        spec, table = self.spec, self.spec.tables[self.name]
        inputs = {name: given.relation(self.engine) for name, given in self.given.items()}
        by_address = {spec.address(name): rows for name, rows in inputs.items()}
        catalog = PipelineCatalog(
            spec, self.engine, source=inputs.__getitem__, table=by_address.__getitem__, reader=self.name
        )
        readings = {
            o: Reading(inputs[o] if table.from_ else derived_rows(catalog, QUERY)) for o in table.origins
        }
        rows = self._latest(full_batch(readings, lambda message: None).rows)
        data = Dataset.of(rows, table.key, table.target or self._inherited_target(rows))
        quarantining = _with_only_quarantining_checks(table)
        operations: dict[str, Operation] = {
            stage: Gate(quarantining, stage, catalog) for stage in GATES if quarantining.checks_of(stage)
        }
        executor = Executor(Mode(counting=False), catalog, spec.seed)
        for result in executor.run_stages(data, stages_of(table, (), operations | {"split": self._split})):
            data = result.data
        with data.blaming():
            return data.rows.store()

    def _latest(self, rows: Relation) -> Relation:
        """As in a first load, `merge` and `history` keep the latest row of each key."""
        table, sources = self.spec.tables[self.name], self.spec.sources
        if not table.merges:
            return rows
        cursors = (sources[name].cursor for name in table.from_ if self.spec.is_source(name, self.name))
        cursor = find(next(filter(None, cursors), ""), rows.types)
        key = [rows.column(column) for column in table.key]
        keyed = rows.where(all_of(column.is_present for column in key))
        return without(
            rows, outdated(keyed, [c.name for c in key], rows.column(cursor).sql if cursor else None)
        )

    def _inherited_target(self, rows: Relation) -> str | None:
        above = self.spec.dag.ancestors([self.name])
        targets = (
            self.spec.tables[name].target for name in reversed(self.spec.build_order()) if name in above
        )
        return next((target for target in targets if target and find(target, rows.types)), None)

    def _split(self, data: Dataset) -> StepResult:
        if split := self.spec.tables[self.name].split:
            target = data.target and find(data.target, data.rows.types)
            scope = Scope(data.rows.types, data.key_columns, target, self.spec.seed)
            data = data.with_rows(Splitter(split, scope).mark(data.rows)).materialized()
        return StepResult(data, StepReport(step="split"))

    def _notes(self) -> Iterator[str]:
        if self.left_out:
            yield f"No row gives {listing(dict.fromkeys(self.left_out))}, so that is null."
        for given in self.given.values():
            for column in given.named if given.known else ():
                if column not in given.known:
                    yield f"In the release, {given.name} has no {column!r}. {suggest(column, given.known)}"


def _with_only_quarantining_checks(table: Table) -> Table:
    """Other checks are about the real data, such as its number of rows, and change none."""
    checks = {
        gate: [c for c in table.checks_of(gate) if c.action == "quarantine" or c.suite] for gate in GATES
    }
    return table.model_copy(update={"expect": Gates().model_copy(update=checks)})


def _tables_near(query: Any, column: str) -> list[str]:
    """The tables that a query may take the column from. Those that qualify it come first."""
    qualifying: list[str] = []
    beside: list[str] = []
    for identifier in query.find_all(exp.Identifier):
        if identifier.name.lower() == column.lower() and (select := identifier.parent_select):
            alias = identifier.parent.table.lower() if isinstance(identifier.parent, exp.Column) else ""
            tables = list(select.find_all(exp.Table))
            qualifying += [table.name for table in tables if table.alias_or_name.lower() == alias]
            beside += [] if alias else [table.name for table in tables]
    return [*qualifying, *beside]
