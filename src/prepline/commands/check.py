"""`prepline check`: do the sources exist, and do they have the columns that the pipeline names?

The steps are tried on each source's first rows, in memory. Nothing is written.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any

from prepline import user_sql
from prepline.delivery import require_libraries
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, NameClash, PreplineError, QueryError, UnknownColumn, UsageError
from prepline.execution import Dataset, Executor, Mode, StepResult
from prepline.execution.batch import full_batch
from prepline.execution.executor import Action
from prepline.execution.stages import STAGES
from prepline.expectations import columns_of
from prepline.incremental.versions import (
    HISTORY_COLUMNS,
    reaches_history,
    refuse_history_columns,
    tracked_columns,
)
from prepline.names import ENTITY, FOLD, ORDER, SPLIT, VALID_FROM, VERSION_ID, find, normalise, resolve
from prepline.privacy import hiding
from prepline.redaction import redacting, redactor
from prepline.report import StepReport
from prepline.runner.lint import unknown_sensitive
from prepline.sources import Reading, Snapshots, connect
from prepline.sources.options import FileSource
from prepline.spec.filling import Line, Place, PlacedError
from prepline.spec.graph import OUTPUT_SECTIONS
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.references import ambiguous_schemas
from prepline.spec.run_lineage import RunLineage
from prepline.spec.table import Split, Table
from prepline.sql import cast, literal, sql
from prepline.state.catalog import PipelineCatalog
from prepline.state.inputs import key_columns, stored_schema
from prepline.state.origins import QueryFailed, derived_rows
from prepline.state.secrets import SALT, secrets_of
from prepline.steps.base import Step
from prepline.steps.scope import Scope, WrongKind, is_pattern
from prepline.variables import salting
from prepline.warehouse.release import Release

_FIRST_ROWS = 500
# More would only wait for Python.
_THREADS = 3
_NOT_ABOUT_ROWS = ("Binder Error", "Catalog Error", "Parser Error")
_NO_FILE = "IO Error: No files found"


class _Unavailable(Exception):
    """An input has an error of its own, which is reported where it is."""


def column_errors(spec: PipelineSpec) -> list[PlacedError]:
    lineage = RunLineage(spec)
    with DuckEngine() as engine, hiding(lineage.before_any_step()), redacting(secrets_of(spec)):
        trial = _Trial(spec, engine)
        trial.try_sources()
        for name in spec.build_order():
            trial.try_table(name)
            lineage.observe_inputs(name, trial.subquery_columns(name))
        trial.errors += lineage.leaks.errors.items()
        for name in spec.tables:
            trial.try_references(name)
        for kind in OUTPUT_SECTIONS:
            for name in spec.outputs(kind):
                trial.try_output(kind, name)
        if not trial.errors:
            trial.errors += [
                (("sensitive",), error) for error in unknown_sensitive(spec, trial.seen, lineage.sensitive)
            ]
        errors = [(place, redactor().message(message)) for place, message in trial.errors]
        return [*ambiguous_schemas(spec), *errors, *_missing_libraries(spec)]


def _missing_libraries(spec: PipelineSpec) -> Iterator[PlacedError]:
    for name, delivery in spec.deliver.items():
        try:
            require_libraries(delivery)
        except PreplineError as error:
            yield ("deliver", name), str(error)


@dataclass
class _Trial:
    spec: PipelineSpec
    engine: DuckEngine
    errors: list[PlacedError] = field(default_factory=list)
    sources: dict[str, Relation] = field(default_factory=dict)
    tables: dict[str, Relation] = field(default_factory=dict)
    targets: dict[str, str | None] = field(default_factory=dict)
    # Prefixes of the columns that a step may make from all rows, though it did not from the first rows.
    possible: set[str] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        path = self.spec.warehouse_path
        self.release = Release(self.engine, path) if path.exists() else None

    def try_sources(self) -> None:
        """With one connection to each database. Files are read side by side: most of their time is DuckDB's."""
        with ExitStack() as closing:
            closing.callback((snapshots := Snapshots()).release)
            closing.callback((threads := ThreadPoolExecutor(_THREADS)).shutdown, cancel_futures=True)
            reads: dict[str, Callable[[], Relation]] = {}
            for name, source in self.spec.sources.items():
                with salting(self.release.document(*SALT) if self.release else None):
                    schema = stored_schema(self.release, self.spec, name)
                read = partial(self._read_source, name, schema, snapshots)
                if isinstance(source, FileSource):
                    reads[name] = threads.submit(
                        copy_context().run, read, self.engine.for_another_thread()
                    ).result
                else:
                    reads[name] = partial(read, self.engine)
            for name, first_rows in reads.items():
                self._try_source(name, first_rows)

    def _read_source(self, name: str, schema: Any, snapshots: Snapshots, engine: DuckEngine) -> Relation:
        connector = connect(self.spec.sources[name], self.spec.folder, snapshots, self.spec.cache())
        keys = key_columns(self.spec, name)
        reading = connector.read(engine, name=name, warn=_quiet, schema=schema, keys=keys, head=_FIRST_ROWS)
        # Only stored rows can be read through another connection.
        return replace(reading.rows.store(), engine=self.engine)

    def _try_source(self, name: str, first_rows: Callable[[], Relation]) -> None:
        try:
            rows = self.sources[name] = first_rows()
        except PreplineError as error:
            self.errors.append((("sources", name), str(error)))
            return
        self.seen |= rows.types.keys()
        cursor = self.spec.sources[name].cursor
        self._need(("sources", name, "cursor"), rows, [cursor] if cursor else [])

    def try_table(self, name: str) -> None:
        table, place, catalog = self.spec.tables[name], ("tables", name), self._catalog(name)
        executor = Executor(Mode(counting=False), catalog, self.spec.seed)
        actions: list[Action] = []
        for stage in STAGES:
            steps = enumerate(table.steps_of(stage))
            actions += [partial(self._try_step, (*place, stage, i), executor, step) for i, step in steps]
            actions.append(partial(self._try_gate, place, table, stage))
        with self._trying(place):
            rows = full_batch(
                {origin: Reading(self._first_rows(catalog, origin)) for origin in table.origins}, _quiet
            ).rows
            inherited = [self.targets.get(origin) for origin in table.from_ if origin != name]
            queried = filter(None, map(self.targets.get, self.spec.dag.tables[name].queried()))
            inherited += [target for target in queried if find(target, rows.types)]
            target = table.target or next(filter(None, inherited), None)
            results = list(executor.run(Dataset.of(rows, table.key, target), actions))
            seen = set(rows.types).union(*(result.data.rows.types for result in results if result.learned))
            self.seen |= seen
            self._need((*place, "target"), seen, [table.target] if table.target else [])
            self.targets[name], self.tables[name] = results[-1].data.target, results[-1].data.rows
            self._need((*place, "columns"), self.tables[name], table.columns)
            for result in results:
                self.tables |= {f"{name}_{title}": rows for title, rows in result.beside.items()}
            if table.load == "history":
                self._try_history(name, rows, results)

    def subquery_columns(self, name: str) -> dict[str, list[str]]:
        try:
            return self._catalog(name).subquery_columns()
        except _Unavailable:
            return {}

    def _try_history(self, name: str, as_read: Relation, results: Sequence[StepResult]) -> None:
        """The first rows stand in for it, as versions that have always been valid."""
        reached = takewhile(
            lambda result: not result.learned or reaches_history(result.learned.step), results
        )
        rows = [as_read, *(result.data.rows for result in reached)][-1].published().drop([SPLIT, FOLD])
        with self._trying(("tables", name, "track")):
            tracked_columns(self.spec.tables[name].track or (), rows.types, as_read.types)
        refuse_history_columns([*as_read.types, *rows.types])
        values = {VALID_FROM: literal("1970-01-01"), VERSION_ID: sql("row_number() OVER ()")}
        added = {column: cast(values.get(column), kind) for column, kind in HISTORY_COLUMNS.items()}
        self.tables[f"{name}_history"] = rows.with_columns(added).store()

    def try_references(self, name: str) -> None:
        """On the finished tables."""
        for place, check, reference in self.spec.dag.tables[name].references():
            with self._trying(place):
                if check.awaits_the_release:
                    self._need(place, _available(self.tables, name), reference.column)
                self._need(place, self._catalog(None).rows_of(reference.table), reference.columns_there)

    def _first_rows(self, catalog: PipelineCatalog, origin: str) -> Relation:
        if origin in self.spec.tables[catalog.reader or ""].from_:
            rows = catalog.rows_of(origin)
            return derived_rows(catalog, origin, rows if ORDER in rows.types else None)
        return derived_rows(catalog, origin, head=_FIRST_ROWS)

    def try_output(self, kind: str, name: str) -> None:
        from prepline.outputs.cubes.build import bind_cube

        output, place = self.spec.outputs(kind)[name], (OUTPUT_SECTIONS[kind], name)
        catalog = self._catalog(None)
        with self._trying(place):
            rows = catalog.rows_of(output.from_).published()
            if kind == "cube":
                bind_cube(name, output, rows, Scope(rows.types, outside=catalog))
            else:
                self._need(place, rows, (name for name in output.columns_read() if not is_pattern(name)))

    def _catalog(self, reader: str | None) -> PipelineCatalog:
        return PipelineCatalog(
            self.spec,
            self.engine,
            source=lambda name: _available(self.sources, name),
            table=lambda address: _available(self.tables, address.name.removesuffix("/unpublished")),
            reader=reader,
        )

    def _try_step(self, place: Place, executor: Executor, step: Step, data: Dataset) -> StepResult:
        """A step that fails is left out, so that the later ones are tried too."""
        # Each error is noted at its own step, so none may be blamed on an earlier one.
        data, result = replace(data, unevaluated=()), None
        with self._trying(place):
            result = executor.run_one(data, step)
        if result is None:
            # Later steps may name columns that this one would have made, which is no further error.
            self.possible |= {ENTITY, *map(normalise, re.findall(r"\w+", str(step.settings())))}
            self.possible |= {""} if step.inputs() else set()
            return StepResult(data, StepReport(step=step.step_name()))
        before, after = data.rows.types.keys(), result.data.rows.types.keys()
        if step.learns and before != after:
            stems = {column.rstrip("0123456789") for column in after - before}
            made_from = {f"{c}_" for c in before if any(stem.startswith(f"{c}_") for stem in stems)}
            self.possible |= stems | made_from | (before - after if not made_from else set())
        return result

    def _try_gate(self, place: Place, table: Table, stage: str, data: Dataset) -> StepResult:
        """Looks only for the columns that the stage's checks, the key and the split name."""
        for at, check in self.spec.dag.tables[str(place[1])].checks:
            if at[-2] == stage and not check.awaits_the_release:
                self._need(at, data.rows, columns_of(check, self.spec.folder))
        if stage == "integrate":
            self._need((*place, "key"), data.rows, data.key)
        elif stage == "split" and table.split:
            data = self._try_split((*place, "split"), data, table.split)
        return StepResult(data, StepReport(step="gate"))

    def _try_split(self, place: Place, data: Dataset, split: Split) -> Dataset:
        named = [c for listed in (split.stratify, split.group) if isinstance(listed, list) for c in listed]
        self._need(place, data.rows, [*named, *user_sql.columns_in(split.test_where or "TRUE")])
        assignment = {FOLD: literal(1)} if split.folds else {SPLIT: literal("train")}
        return data.with_rows(data.rows.with_columns(assignment))

    def _need(self, place: Place, known: Relation | set[str], columns: Iterable[str]) -> None:
        for column in columns:
            with self._trying(place):
                resolve(column, known.types if isinstance(known, Relation) else known)

    def _may_exist(self, place: Place, column: str) -> bool:
        """Though the first rows did not give it. The columns of a pivot depend on the rows."""
        graph = self.spec.dag
        nodes = [node for node in graph.nodes() if node.place == place[:2]]
        near = [n.name for n in nodes if n.kind == "table"] + [p for n in nodes for p in graph.parents(n)]
        referred = [graph.maker(reference.table) for n in nodes for _, _, reference in n.references()]
        queries = (graph.tables[name].query for name in graph.ancestors([*near, *filter(None, referred)]))
        return column.lower().startswith(tuple(self.possible)) or any(
            user_sql.has_pivot(query) for query in queries if query
        )

    @contextmanager
    def _trying(self, place: Place) -> Iterator[None]:
        """Note the errors that more rows would not fix."""
        try:
            yield
        except _Unavailable:
            # Whatever reads this table is passed over in turn, unless it is only a step that has failed.
            self.possible |= {""} if len(place) > 2 else set()
        except UnknownColumn as error:
            if not self._may_exist(place, error.column):
                self.errors.append((place, str(error)))
        except (WrongKind, NameClash, UsageError) as error:
            self.errors.append((place, str(error)))
        except QueryFailed as error:
            unknown = error.column and not self._may_exist(place, error.column)
            if unknown or error.message.startswith((*_NOT_ABOUT_ROWS, _NO_FILE)):
                self.errors.append(((*place, "sql", Line(error.line)), error.message))
        except QueryError as error:
            if error.message.startswith(_NOT_ABOUT_ROWS):
                self.errors.append((place, str(error)))
        except DataError:
            # Such as a join without a match, or too few rows to learn from.
            return


def _available(known: Mapping[str, Relation], name: str) -> Relation:
    if name not in known:
        raise _Unavailable
    return known[name]


def _quiet(message: str) -> None:
    """Warnings about the first rows would mislead."""
