"""Gives a published table's rows: as stored, as first read, or learned again without one fold."""

from dataclasses import replace

from prepline.commands.published import Published
from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at, suggest
from prepline.execution import Dataset, Mode, StepResult
from prepline.execution.batch import full_batch
from prepline.execution.splitting import Splitter
from prepline.execution.stages import Gate, stages_of
from prepline.names import FOLD, PARTITION, SPLIT, find
from prepline.plain import fingerprint
from prepline.report import StepReport
from prepline.sources import Reading, connect
from prepline.spec.table import GATES
from prepline.sql import case, name, sql
from prepline.state.context import state_address
from prepline.state.splits import assignments_address
from prepline.steps.scope import Scope
from prepline.warehouse.release import OWN_SCHEMA, existing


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
    return rows.where(sql("{x} = {side}", x=name(SPLIT), side=split))


def _stored(published: Published, table: str) -> Relation:
    release = published.release
    addresses = (
        address for address in existing(release.engine, release.catalog) if address.schema != OWN_SCHEMA
    )
    by_name = {".".join(address).removeprefix("main."): address for address in addresses}
    if (address := by_name.get(table.encode().lower().decode().removeprefix("main."))) is None:
        raise UsageError(f"the release has no table {table!r}. {suggest(table, by_name)}")
    return release.table(address)


def rows_as_read(published: Published, table: str, upstream: dict[str, Relation] | None = None) -> Relation:
    """The rows that the release's table started from. `upstream` stands in for tables in its `from`."""
    spec, release, state = published.spec, published.release, published.state(table)
    if not published.is_as_declared(table):
        # This names the variable, if one of a step has changed.
        published.steps(table)
        raise DataError(
            f"table {table} was edited after the release was published, or a variable that it uses has "
            "another value. Run the pipeline first."
        )
    if kept := release.find(state_address(table, "rows")):
        return kept.drop([PARTITION])
    origins = spec.tables[table].from_
    if fingerprint([_version(published, origin, table) for origin in origins]) != state.origins:
        raise DataError(
            f"the rows that {table} was built from cannot be read again: its sources have changed since "
            "the release. Run the pipeline first. (`append`, `merge` and `history` keep their rows.)"
        )
    readings = {
        origin: Reading((upstream or {}).get(origin) or release.table(state_address(origin, "tracked")))
        if spec.is_table(origin, table)
        else published.source(origin)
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
    spec, declared = published.spec, published.spec.tables.get(table)
    folds = _folds(published, table)
    if declared is None or folds is None:
        raise UsageError(f"table {table} has no folds. Give it `split: {{folds: 10}}`, and run the pipeline.")
    if not 1 <= fold <= folds:
        raise UsageError(f"table {table} has folds 1 to {folds}, and no fold {fold}.")
    parents = [] if declared.split else [name for name in declared.from_ if spec.is_table(name, table)]
    upstream = {parent: without_fold(published, parent, fold) for parent in parents}

    def hold_out(data: Dataset) -> StepResult:
        result = released_split(published, table, data)
        rows = result.data.rows
        side = case([(sql("{x} = {fold}", x=rows.column(FOLD).sql, fold=fold), "test")], "train")
        return replace(result, data=result.data.with_rows(rows.with_columns({SPLIT: side})))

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
    parents = (name for name in declared.from_ if published.spec.is_table(name, table))
    return next((_folds(published, parent) for parent in parents), None)


def _version(published: Published, origin: str, reader: str) -> str | None:
    if published.spec.is_table(origin, reader):
        return published.state(origin).version
    try:
        version = connect(published.spec.sources[origin], published.spec.folder).version()
    except DataError:
        return None
    return version or published.source(origin).version()
