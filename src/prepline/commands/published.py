"""A pipeline's release, and its tables' rows: as stored, as first read, or learned again without one fold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at, suggest
from prepline.execution import Dataset, Executor, LearnedStep, Mode, StepResult
from prepline.execution.batch import full_batch
from prepline.execution.learned import load_steps, with_steps
from prepline.execution.splitting import Splitter
from prepline.execution.stages import Gate, stages_of
from prepline.names import FOLD, PARTITION, SPLIT, find
from prepline.plain import fingerprint
from prepline.privacy import hiding
from prepline.redaction import redacting, redactor
from prepline.report import StepReport
from prepline.sources import Reading, Source, connect
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.run_lineage import RunLineage
from prepline.spec.table import GATES
from prepline.sql import case, name, sql
from prepline.state.catalog import PipelineCatalog
from prepline.state.context import state_address
from prepline.state.fingerprints import definition
from prepline.state.inputs import stored_schema
from prepline.state.origins import derived_rows, version_of
from prepline.state.secrets import SALT, secrets_of, secrets_of_step
from prepline.state.splits import assignments_address
from prepline.state.tables import TableState, migrated_state
from prepline.steps.scope import Scope
from prepline.variables import require_unchanged, salting
from prepline.warehouse.release import OWN_SCHEMA, Release, existing, open_release


@dataclass
class Published:
    spec: PipelineSpec
    release: Release
    warn: Callable[[str], None]
    _readings: dict[str, Reading] = field(default_factory=dict)

    def learned(self, table: str) -> dict[str, Any]:
        return self.release.learned(table)

    def steps(self, table: str) -> list[LearnedStep]:
        """With their variables filled in. These must have the values that the release was built with."""
        learned = self.learned(table)
        if self.is_as_declared(table):
            return with_steps(learned, self.spec.tables[table].steps())
        with at(f"table {table}"):
            require_unchanged(learned.get("variables", {}))
            steps = load_steps(learned)
        redactor().add(text for item in steps for text in secrets_of_step(item.step))
        return steps

    def is_as_declared(self, table: str) -> bool:
        """Whether the release's table has today's definition, with the same values of variables."""
        return table in self.spec.tables and definition(self.spec, table) == self.state(table).definition

    def require_as_declared(self, table: str) -> None:
        if not self.is_as_declared(table):
            # This names the variable, if one of a step has changed.
            self.steps(table)
            raise DataError(
                f"table {table} was edited after the release was published, or a variable that it uses has "
                "another value. Run the pipeline first."
            )

    def parents(self, table: str) -> list[str]:
        """The tables in its `from`."""
        return [name for name in self.spec.tables[table].from_ if self.spec.maker(name, table) == name]

    def state(self, table: str) -> TableState:
        self.learned(table)
        return migrated_state(self.release.document(f"table:{table}", "memory"), self.spec)

    def dataset(self, table: str, rows: Relation) -> Dataset:
        """The rows, ready for the table's first step."""
        learned = self.learned(table)
        return Dataset.of(rows, learned["key"], learned["target"], learned["from_target"])

    def catalog(self, table: str) -> PipelineCatalog:
        return PipelineCatalog(
            self.spec,
            self.release.engine,
            source=lambda name: self.source(name).rows,
            table=self.release.table,
            earlier=self.release.find,
            reader=table,
            warn=self.warn,
        )

    def executor(self, table: str, mode: Mode) -> Executor:
        return Executor(mode, self.catalog(table), self.spec.seed, self.warn)

    def schema(self, source: str) -> Any:
        return stored_schema(self.release, self.spec, source) if source in self.spec.sources else None

    def read(self, name: str, source: Source, *, schema: Any = None, head: int | None = None) -> Reading:
        connector = connect(source, self.spec.folder, cache=self.spec.cache())
        warn = self.warn if head is None else lambda message: None
        return connector.read(self.release.engine, name=name, warn=warn, schema=schema, head=head)

    def source(self, name: str) -> Reading:
        """One of the pipeline's sources as it is today."""
        if name not in self._readings:
            with at(f"source {name}"):
                self._readings[name] = self.read(name, self.spec.sources[name], schema=self.schema(name))
        return self._readings[name]


@contextmanager
def published(spec: PipelineSpec, warn: Callable[[str], None]) -> Iterator[Published]:
    with (
        open_release(spec.warehouse_path, spec.memory_limit) as release,
        hiding(sensitive_in(release, spec)),
        salting(release.document(*SALT)),
        redacting(secrets_of(spec)) as active,
    ):
        # A file may be read in several ways, and each would give the same warning.
        yield Published(spec, release, cache(lambda message: warn(active.message(message))))


def sensitive_in(release: Release | None, spec: PipelineSpec) -> list[str]:
    """The run recorded the columns that only the data showed to be sensitive."""
    owners = (
        {owned.owner for owned in spec.claim.objects_among(release.objects).values()} if release else set()
    )
    owners |= {f"table:{name}" for name in spec.tables}
    states = (release.document(owner, "memory") or {} for owner in owners) if release else ()
    return [
        *RunLineage(spec).sensitive,
        *(column for state in states for column in state.get("sensitive", ())),
    ]


def table_rows(
    published: Published, table: str, *, split: str | None = None, fold: int | None = None
) -> Relation:
    """`table` may also be a sample, a summary, a cuboid or `quarantine.<table>`."""
    if split not in (None, "train", "test"):
        raise UsageError(f"there is no split {split!r}. Choose train or test.")
    rows = _stored(published, table) if fold is None else without_fold(published, table, fold).in_order()
    if split is None:
        return rows
    if SPLIT not in rows.types:
        raise UsageError(
            f"{table} has no training and test rows. Give it a `split`; with folds, choose a `--fold`."
        )
    return rows.where(sql("{x} = {label}", x=name(SPLIT), label=split))


def _stored(published: Published, table: str) -> Relation:
    release = published.release
    addresses = (
        address for address in existing(release.engine, release.catalog) if address.schema != OWN_SCHEMA
    )
    by_name = {".".join(address).removeprefix("main."): address for address in addresses}
    if (address := by_name.get(table.encode().lower().decode().removeprefix("main."))) is None:
        release.refuse_unpublished(table)
        raise UsageError(f"the release has no table {table!r}. {suggest(table, by_name)}")
    return release.table(address)


def rows_as_read(published: Published, table: str, upstream: dict[str, Relation] | None = None) -> Relation:
    """The rows that the release's table started from. `upstream` stands in for tables in its `from`."""
    spec, release, state = published.spec, published.release, published.state(table)
    published.require_as_declared(table)
    if staged := release.find(state_address(table, "rows")):
        return staged.drop([PARTITION])
    origins = spec.tables[table].origins
    versions = [version_of(spec, table, o, lambda name: _version(published, name, table)) for o in origins]
    if fingerprint(versions) != state.origins:
        raise DataError(
            f"the rows that {table} was built from cannot be read again: its sources have changed since "
            "the release. Run the pipeline first. (`append`, `merge` and `history` keep their rows.)"
        )
    catalog, upstream = published.catalog(table), upstream or {}
    replaced = {spec.address(parent): rows for parent, rows in upstream.items()}
    catalog = replace(catalog, table=lambda address: replaced.get(address) or release.table(address))
    readings = {
        origin: published.source(origin)
        if spec.is_source(origin, table)
        else Reading(
            derived_rows(
                catalog, origin, upstream.get(origin) or release.find(state_address(origin, "tracked"))
            )
        )
        for origin in origins
    }
    return full_batch(readings, published.warn).rows


def released_split(published: Published, table: str, data: Dataset) -> StepResult:
    """Assigns the rows as the release did. A table without a split of its own is left as it is."""
    if split := published.spec.tables[table].split:
        state, target = published.state(table), data.target and find(data.target, data.rows.types)
        earlier = published.release.find(assignments_address(table))
        scope = Scope(data.rows.types, data.key_columns, target, published.spec.seed)
        marked = Splitter(split, scope, earlier, state.trained, state.classes).mark(data.rows)
        data = data.with_rows(marked).materialized()
    return StepResult(data, StepReport(step="split"))


def without_fold(published: Published, table: str, fold: int) -> Relation:
    """The table as it is when its steps learn without one fold, which is marked `test`."""
    declared = published.spec.tables.get(table)
    folds = _folds(published, table)
    if declared is None or folds is None:
        raise UsageError(f"table {table} has no folds. Give it `split: {{folds: 10}}`, and run the pipeline.")
    if not 1 <= fold <= folds:
        raise UsageError(f"table {table} has folds 1 to {folds}, and no fold {fold}.")
    parents = (
        []
        if declared.split
        else [parent for parent in _read_whole(published, table) if _folds(published, parent)]
    )
    upstream = {parent: without_fold(published, parent, fold) for parent in parents}

    def hold_out(data: Dataset) -> StepResult:
        result = released_split(published, table, data)
        rows = result.data.rows
        label = case([(sql("{x} = {fold}", x=rows.column(FOLD).sql, fold=fold), "test")], "train")
        return replace(result, data=result.data.with_rows(rows.with_columns({SPLIT: label})))

    gates = {stage: Gate(declared, stage, published.catalog(table)) for stage in GATES}
    with at(f"table {table}"):
        data = published.dataset(table, rows_as_read(published, table, upstream))
        # What was learned before the split decides the folds, so it stays.
        kept = published.steps(table)[: len(declared.integrate)] if declared.split else []
        stages = stages_of(declared, kept, {**gates, "split": hold_out})
        for result in published.executor(table, Mode("refresh", counting=False)).run_stages(data, stages):
            data = result.data
    return data.rows


def _folds(published: Published, table: str) -> int | None:
    published.learned(table)
    if (declared := published.spec.tables.get(table)) is None:
        return None
    if declared.split:
        return declared.split.folds
    return next(filter(None, (_folds(published, parent) for parent in _read_whole(published, table))), None)


def _read_whole(published: Published, table: str) -> list[str]:
    """The tables that its `from` or its `sql` names."""
    queried = published.spec.dag.tables[table].queried()
    return [
        *published.parents(table),
        *(name for name in queried if published.spec.maker(name, table) == name),
    ]


def _version(published: Published, origin: str, reader: str) -> str | None:
    spec = published.spec
    if maker := spec.maker(origin, reader):
        return published.state(maker).version
    try:
        version = connect(spec.sources[origin], spec.folder, cache=spec.cache()).version()
    except DataError:
        return None
    return version or published.source(origin).version()
