"""The one loop over a table's steps."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Literal, Self, TypeVar

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.base import empty_text_columns
from prepline.errors import DataError, QueryError, UsageError, at
from prepline.execution import leaks
from prepline.execution.changes import Counts, Tally, apply_change, rewritten
from prepline.execution.dataset import Dataset, Execution, StepResult, Unevaluated, stored_if_any
from prepline.execution.learned import LearnedStep
from prepline.names import FOLD, SPLIT, find
from prepline.plain import plain
from prepline.privacy import examples
from prepline.report import StepReport
from prepline.spec.run_lineage import TableLineage
from prepline.sql import FALSE, TRUE, Sql, cast, name, sql
from prepline.stats.asks import Learning, answer, together
from prepline.steps.base import Change, ColumnStep, Learned, Outcome, RowStep, Step, TableStep
from prepline.steps.effects import Effect
from prepline.steps.scope import Catalog, Scope, WrongKind, is_pattern
from prepline.user_sql import columns_in

T = TypeVar("T")
Operation = Callable[[Dataset], StepResult]
"""Work between steps, such as a gate or a split."""
Action = Step | LearnedStep | Operation

_TYPE_FOR_NULLS = {
    Kind.NUMBER: "DOUBLE",
    Kind.TEXT: "VARCHAR",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.TIME: "TIMESTAMP",
}


@dataclass(frozen=True)
class Mode:
    verb: Literal["learn", "refresh", "apply", "invert"] = "learn"
    """What is done with each step.

    - `learn`: it learns from the training rows, and is applied to all rows.
    - `refresh`: it keeps the statistics that it has learned, but picks its columns again if it has none.
    - `apply`: it is applied exactly as it was learned.
    - `invert`: it is undone, if it can be. The last step comes first.
    """
    new_data: bool = False
    """No row is removed or made, and the target may be absent."""
    may_use_target: bool | None = None
    """Whether a row's features may depend on its own target. By default only a training row's may."""
    any_rows: bool = False
    """The SQL will be run on other rows than these."""
    some_rows: bool = False
    """The rows are only those of a table that a load has changed."""
    counting: bool = True
    """Whether to count the cells that each step changed, which takes a scan."""
    materializing: bool = False
    """Whether to store costly rows after every step, for a caller that queries each result."""

    def prepared(self, actions: Sequence[Action]) -> list[Action]:
        """The actions in running order. A step that must learn again loses its learned values."""
        if self.verb == "invert":
            return list(reversed(actions))
        return [a.step if isinstance(a, LearnedStep) and self._learns(a.step) else a for a in actions]

    def _learns(self, step: Step) -> bool:
        return self.verb == "learn" or (self.verb == "refresh" and not step.learns)


@dataclass(frozen=True)
class Executor:
    mode: Mode = Mode()
    catalog: Catalog = field(default_factory=Catalog)
    seed: int = 0
    warn: Callable[[str], None] = lambda message: None
    lineage: TableLineage | None = None
    """During a run, it is told what the steps turn out to read and write."""

    def with_mode(self, **changes: Any) -> Self:
        return replace(self, mode=replace(self.mode, **changes))

    def run(self, data: Dataset, actions: Sequence[Action], stage: str = "") -> Iterator[StepResult]:
        """Yields a result for each action. Steps that share a scan for their counts are yielded after it."""
        waiting, tally, uncounted = self.mode.prepared(actions), Tally(), deque[StepResult]()
        try:
            while waiting:
                if isinstance(waiting[0], Step):
                    batch = _independent(waiting, data)
                    if data.rows.costly and any(step.learns for step in batch):
                        tally.count()
                        data = data.materialized()
                    data, waiting[: len(batch)] = self._learn(data, batch)
                uncounted.append(self._perform(data, waiting.pop(0), stage, tally))
                data = uncounted[-1].data
                if not waiting:
                    tally.count()
                while uncounted and not tally.waits_for(uncounted[0].report.counts):
                    yield uncounted.popleft()
        except QueryError as error:
            data.blame(error)
            raise

    def run_stages(self, data: Dataset, stages: Mapping[str, Sequence[Action]]) -> Iterator[StepResult]:
        for stage, actions in stages.items():
            for result in self.run(data, actions, stage):
                data = result.data
                yield result

    def run_one(self, data: Dataset, action: Action) -> StepResult:
        [result] = self.run(data, [action])
        return result

    def execute(self, data: Dataset, actions: Sequence[Action]) -> Execution:
        """For a caller that needs only the sum of the results."""
        return reduce(Execution.followed_by, self.run(data, actions), Execution(data))

    def scope(self, data: Dataset, step: Step) -> Scope:
        mode = self.mode
        return Scope(
            types=data.rows.types,
            key=data.key_columns,
            target=data.target_column,
            seed=self.seed,
            may_use_target=self._may_use_target(data),
            new_data=mode.new_data,
            any_rows=mode.any_rows,
            some_rows=mode.some_rows,
            warn=lambda message: self.warn(f"step {step.step_name()}: {message}"),
            outside=self.catalog,
            # Steps that learn nothing, such as `select`, may treat them as any other column.
            from_target=tuple(data.from_target) if step.learns or mode.new_data else (),
        )

    def _may_use_target(self, data: Dataset) -> Sql:
        if self.mode.may_use_target is not None:
            return TRUE if self.mode.may_use_target else FALSE
        if self.mode.new_data:
            return FALSE
        if SPLIT in data.rows.types:
            return data.is_training
        # With folds, every row is a test row once.
        return FALSE if FOLD in data.rows.types else TRUE

    def _learn(self, data: Dataset, steps: Sequence[Step]) -> tuple[Dataset, list[LearnedStep]]:
        def learn(data: Dataset) -> tuple[Dataset, list[LearnedStep]]:
            learnings: list[Learning[Learned]] = [step.learn(self.scope(data, step)) for step in steps]
            values = plain(answer(together(learnings), data.training_rows()))
            return data, [LearnedStep(*pair) for pair in zip(steps, values, strict=True)]

        with at(" and ".join(dict.fromkeys(f"step {step.step_name()}" for step in steps))):
            return _typing_null_columns(learn, data)

    def _perform(self, data: Dataset, action: Action, stage: str, tally: Tally) -> StepResult:
        assert not isinstance(action, Step)
        if not isinstance(action, LearnedStep):
            tally.count()
            return replace(action(data), stage=stage)
        with at(f"step {action.step.step_name()}"):
            if self.mode.verb == "invert":
                result = _typing_null_columns(partial(self._invert, action), data)
            else:
                result = self._apply(data, action, stage, tally)
        after = result.data.materialized() if self.mode.materializing else result.data
        return replace(result, data=after, stage=stage)

    def _apply(self, data: Dataset, learned: LearnedStep, stage: str, tally: Tally) -> StepResult:
        step, inherited = learned.step, len(data.from_target)
        if step.once_per_table and any(type(other.step) is type(step) for other in data.learned):
            raise UsageError("a table can have only one. Put the second in a table built from this one.")
        if self.mode.new_data and step.reshapes:
            raise DataError("it reshapes rows, so new data cannot get one row out for each row in.")
        data = replace(data, from_target=[*data.from_target, *learned.from_target])
        if self.mode.new_data and step.only_removes_rows:
            result = StepResult(data, StepReport(step=step.step_name()), learned=learned)
        elif isinstance(step, TableStep):
            result = _typing_null_columns(partial(self._run_table_step, learned), data, step.expressions())
        else:
            attempt = partial(self._run_row_step, learned, stage, tally)
            result = _typing_null_columns(attempt, data, step.expressions())
        learned = replace(result.learned or learned, from_target=list(result.data.from_target[inherited:]))
        return replace(result, data=replace(result.data, learned=[*data.learned, learned]), learned=learned)

    def _run_table_step(self, learned: LearnedStep, data: Dataset) -> StepResult:
        step = learned.step
        assert isinstance(step, TableStep)
        scope = self.scope(data, step)
        outcome = step.run(data.rows, scope, learned.values)
        self._complete_lineage(step, leaks.effects_of_outcome(step, outcome, scope), outcome.rows)
        data = replace(
            data,
            rows=outcome.rows,
            key=data.key if outcome.key is None else outcome.key,
            unique=outcome.unique or (data.unique if step.row_wise and not outcome.added else ()),
            intact=data.intact if step.keeps_values else {},
            origin=data.origin if step.row_wise or step.only_removes_rows else None,
        )
        if outcome.learned is not None:
            learned = LearnedStep(step, plain(outcome.learned))
        return _result(data, learned, outcome, {})

    def _run_row_step(self, learned: LearnedStep, stage: str, tally: Tally, data: Dataset) -> StepResult:
        step, scope, new_data = learned.step, self.scope(data, learned.step), self.mode.new_data
        assert isinstance(step, RowStep)
        change = step.change(scope, learned.values)
        if new_data:
            change = replace(change, remove=None, quarantine=[])
        filled = [] if new_data else step.filled_columns(learned.values)
        counts: Counts = {}
        outcome = apply_change(data.rows, change, filled, counts, tally if self.mode.counting else None)
        traced = leaks.effects_of_change(step, change)
        self._complete_lineage(step, traced, outcome.rows)
        if traced is not None:
            leaks.warn_of_mixed_sets(step, traced, scope)
        moved = {column for column, value in change.columns.items() if value == name(column)}
        written = frozenset({*change.columns, *change.drop, *change.renames} - moved)
        made = [column for column in change.columns if column not in moved]
        unevaluated = (
            [Unevaluated(stage or None, step.step_name(), outcome.rows.select(made))] if made else []
        )
        origins = [*filter(None, [scope.target]), *data.from_target]
        from_target = leaks.made_from_target(
            traced or step.column_lineage() or (), change, origins, scope.types
        )
        data = replace(
            data,
            # Later filters and scans must not evaluate a window or a subquery again.
            rows=outcome.rows if step.row_wise else replace(outcome.rows, costly=True),
            key=[change.renames.get(column, column) for column in scope.key],
            target=scope.target and change.renames.get(scope.target, scope.target),
            from_target=[*data.from_target, *from_target],
            unique=() if written.intersection(data.unique) else data.unique,
            intact=_intact_after(change, data),
            unevaluated=[*data.unevaluated, *unevaluated],
        )
        return replace(_result(data, learned, outcome, counts), written=written, renames=change.renames)

    def _complete_lineage(self, step: Step, observed: Sequence[Effect] | None, rows: Relation) -> None:
        if self.lineage is None:
            return
        if observed is not None:
            self.lineage.observe(step, observed)
        for order in self.lineage.time_orders(step):
            leaks.require_time_order(order.violated, order.message, rows)

    def _invert(self, learned: LearnedStep, data: Dataset) -> StepResult:
        step = learned.step
        if isinstance(step, RowStep) and (change := step.undo(self.scope(data, step), learned.values)):
            data = replace(data, rows=rewritten(data.rows, change), intact=_intact_after(change, data))
        return StepResult(data, StepReport(step=step.step_name()), learned=learned)


def _result(data: Dataset, learned: LearnedStep, outcome: Outcome, counts: Counts) -> StepResult:
    quarantined, count = stored_if_any(outcome.quarantined)
    report = StepReport(
        step=learned.step.step_name(),
        added=outcome.added,
        quarantined=count,
        merged=outcome.merged,
        filtered=outcome.filtered,
        details=plain(outcome.details),
    )
    # Validation would copy the counts, which the tally has yet to fill in.
    report = report.model_copy(update={"counts": counts})
    return StepResult(
        data, report, learned=learned, quarantined=quarantined, beside=outcome.beside, state=outcome.state
    )


def _intact_after(change: Change, data: Dataset) -> dict[str, str]:
    written = {*change.columns, *change.drop}
    return {change.renames.get(c, c): first for c, first in data.intact.items() if c not in written}


def _independent(actions: Sequence[Action], data: Dataset) -> list[Step]:
    """The first step and the following ones that can learn in the same scan, as none affects another's input."""
    assert isinstance(actions[0], Step)
    batch: list[Step] = []
    written: set[str | None] = set()
    for step in actions:
        if not isinstance(step, ColumnStep) or any(map(is_pattern, [*step.columns, *step.also_reads()])):
            break
        own = {find(column, data.rows.types) for column in step.columns}
        read = own | {find(column, data.rows.types) for column in step.also_reads()}
        if None in read or (read | {data.target_column, *data.from_target}) & written:
            break
        batch.append(step)
        written |= set() if step.suffix else own
        if not step.keeps_all_rows:
            break
    return batch or [actions[0]]


def _typing_null_columns(
    attempt: Callable[[Dataset], T], data: Dataset, expressions: Iterable[str] = ()
) -> T:
    """A column that is all null has no type of its own, so it takes the one that a step needs."""
    while True:
        rows = data.rows
        try:
            return attempt(data)
        except WrongKind as error:
            column, wanted = error.column, _TYPE_FOR_NULLS.get(error.wanted[0])
            values = _offending(error, rows)
            if values or wanted is None or rows.types.get(column.name) != column.type:
                error.explain(examples(column.name, values) if values else None)
                raise
            data = data.with_rows(rows.with_columns({column.name: cast(None, wanted)}))
        except QueryError as error:
            read = {find(c, rows.types) or c for text in expressions for c in columns_in(text)}
            if "VARCHAR" not in error.message or not (empty := empty_text_columns(rows, read)):
                raise
            data = data.with_rows(rows.with_columns(dict.fromkeys(empty, cast(None, "DOUBLE"))))


def _offending(error: WrongKind, rows: Relation) -> list[Any]:
    column = error.column
    if column.name not in rows.types:
        return []
    present = rows.where(sql("NOT {missing}", missing=column.is_missing))
    words = present.where(sql("TRY_CAST(CAST({x} AS VARCHAR) AS DOUBLE) IS NULL", x=column.sql))
    return words.few([column.name]) or present.few([column.name])
