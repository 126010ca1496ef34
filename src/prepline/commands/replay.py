"""Taking a table's rows through its stages again, as the release did."""

from dataclasses import replace

from prepline.commands.published import Published
from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at
from prepline.execution import Dataset, Mode, StepResult
from prepline.execution.batch import full_batch
from prepline.execution.splitting import Splitter
from prepline.execution.stages import Gate, stages_of
from prepline.names import FOLD, SPLIT, UNIT, find
from prepline.plain import fingerprint
from prepline.report import StepReport
from prepline.sources import Reading, connect
from prepline.spec.table import GATES
from prepline.sql import case, sql
from prepline.state.context import state_address
from prepline.state.splits import assignments_address
from prepline.steps.scope import Scope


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
        return kept.drop([UNIT])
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

    gates = {stage: Gate(declared, stage, spec.folder) for stage in GATES}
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
