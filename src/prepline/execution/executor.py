"""One table on its way through its steps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.inspection import empty_text_columns
from prepline.errors import DataError, QueryError, UsageError, at
from prepline.execution.changes import apply_change, rewritten
from prepline.execution.leaks import made_from, mixes_sides
from prepline.execution.storing import stored_compactly
from prepline.execution.tally import Tally
from prepline.names import FOLD, SPLIT, TRAINS, find
from prepline.plain import plain
from prepline.privacy import examples
from prepline.report import StepReport
from prepline.sql import FALSE, TRUE, Sql, cast, expr, name, sql
from prepline.stats.asks import Learning, answer, together
from prepline.steps.base import Change, ColumnStep, Learned, Outcome, RowStep, Step, TableStep
from prepline.steps.scope import Scope, Surroundings, WrongKind, is_pattern
from prepline.user_sql import columns_in

T = TypeVar("T")
_TYPE_FOR_GAPS = {
    Kind.NUMBER: "DOUBLE",
    Kind.TEXT: "VARCHAR",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.TIME: "TIMESTAMP",
}


@dataclass(frozen=True)
class LearnedStep:
    step: Step
    values: Learned
    from_target: Sequence[str] = ()
    """The columns that it made from the target, which new data may lack."""


@dataclass
class Plan:
    """Row steps fold into one query, which runs when something asks for rows or statistics."""

    rows: Relation
    key: Sequence[str] = ()
    target: str | None = None
    seed: int = 0
    warn: Callable[[str], None] = lambda message: None
    outside: Surroundings = field(default_factory=Surroundings)
    new_data: bool = False
    """No row is removed or made, and no feature depends on the target."""
    hides_target: bool = False
    """No feature depends on the target, although the rows carry no split."""
    any_rows: bool = False
    """The SQL will be run on other rows than these."""
    some_rows: bool = False
    """They are only those of a table that a load has changed."""
    counting: bool = True
    """Whether to count the cells that each step changed, which takes a scan."""
    stage: str | None = None
    """The stage whose steps are being applied."""

    learned: list[LearnedStep] = field(default_factory=list)
    quarantined: list[Relation] = field(default_factory=list)
    beside: dict[str, Relation] = field(default_factory=dict)
    state: dict[str, Relation] = field(default_factory=dict)
    unique: Sequence[str] = ()
    """Columns known to be unique together."""
    written: set[str] = field(default_factory=set)
    """Columns that a row step has rewritten, dropped or renamed."""
    intact: dict[str, str] = field(default_factory=dict)
    """Of the columns put here, those whose values no step has changed: their first name by their present."""

    from_target: list[str] = field(default_factory=list)
    """Columns that steps have made from the target."""

    def __post_init__(self) -> None:
        # Rows that were stacked may have it only in part.
        self.rows = self.rows.drop([TRAINS])
        self._tally = Tally()
        self._as_given: Relation | None = self.rows
        self._unproven: list[tuple[str | None, str, Relation]] = []

    def fit(self, steps: Sequence[Step]) -> list[StepReport]:
        """Learn each step from the training rows, and apply it to all rows."""
        reports = self._fit(steps)
        self._tally.settle()
        return reports

    def refresh(self, earlier: Iterable[LearnedStep]) -> list[StepReport]:
        """Apply steps with what they learned before. Those that only pick columns pick them anew."""
        reports = [self._apply(item) if item.step.learns else self._fit([item.step])[0] for item in earlier]
        self._tally.settle()
        return reports

    def apply(self, learned: LearnedStep) -> StepReport:
        """Apply a step with values that it learned, now or earlier."""
        report = self._apply(learned)
        self._tally.settle()
        return report

    def _fit(self, steps: Sequence[Step]) -> list[StepReport]:
        reports: list[StepReport] = []
        while waiting := steps[len(reports) :]:
            batch = self._independent(waiting)
            if any(step.learns for step in batch):
                self.settle()
            with at(" and ".join(dict.fromkeys(f"step {step.step_name()}" for step in batch))):
                values = self._mending_gaps(partial(self._learn, batch))
            reports += [self._apply(LearnedStep(*pair)) for pair in zip(batch, values, strict=True)]
        return reports

    def _apply(self, learned: LearnedStep) -> StepReport:
        step, report = learned.step, StepReport(step=learned.step.step_name())
        earlier = len(self.from_target)
        self.from_target += learned.from_target
        with at(f"step {report.step}"):
            if step.once_per_table and any(type(other.step) is type(step) for other in self.learned):
                raise UsageError("a table can have only one. Put the second in a table built from this one.")
            if self.new_data and step.reshapes:
                raise DataError("it reshapes rows, so new data cannot get one row out for each row in.")
            if not (self.new_data and step.only_removes_rows):
                outcome = self._mending_gaps(lambda: self._outcome(learned, report), step.expressions())
                self._take(outcome, report)
                if outcome.learned is not None:
                    learned = LearnedStep(step, plain(outcome.learned))
        self.learned.append(replace(learned, from_target=self.from_target[earlier:]))
        return report

    def undo(self, learned: LearnedStep) -> None:
        """Invert a step, if it can be inverted. Call it on the steps from last to first."""
        step = learned.step
        with at(f"step {step.step_name()}"):
            if isinstance(step, RowStep):
                change = self._mending_gaps(lambda: step.undo(self.scope(step), learned.values))
                self.rows = rewritten(self.rows, change) if change else self.rows
                self._note_written(change or Change())

    def settle(self) -> None:
        """Store the rows if scanning them again would repeat real work."""
        if self.rows.costly:
            self._tally.settle()
            self.rows = stored_compactly(self.rows, self._as_given)
            self._unproven = []

    def blame(self, error: QueryError) -> None:
        """An expression fails on a value only when some later query needs it. Name the step that it is from."""
        for stage, place, columns in self._unproven:
            try:
                columns.aggregate(
                    [sql("count({x})", x=cast(name(column), "VARCHAR")) for column in columns.types]
                )
            except QueryError as own:
                error.stage, error.places, error.message = stage, [place], own.message
                return

    def training_rows(self) -> Relation:
        return self.rows.where(self._trains()) if SPLIT in self.rows.types else self.rows

    def _trains(self) -> Sql:
        return name(TRAINS) if TRAINS in self.rows.types else expr("{split} = 'train'", split=name(SPLIT))

    def scope(self, step: Step) -> Scope:
        types = self.rows.types
        return Scope(
            types=types,
            key=[find(column, types) or column for column in self.key],
            target=self.target and (find(self.target, types) or self.target),
            seed=self.seed,
            may_use_target=self._may_use_target(),
            new_data=self.new_data,
            any_rows=self.any_rows,
            some_rows=self.some_rows,
            warn=lambda message: self.warn(f"step {step.step_name()}: {message}"),
            outside=self.outside,
            # Steps that learn nothing, such as `select`, may treat them as any other column.
            from_target=tuple(self.from_target) if step.learns or self.new_data else (),
        )

    def _may_use_target(self) -> Sql:
        if self.new_data or self.hides_target:
            return FALSE
        if SPLIT in self.rows.types:
            return self._trains()
        # With folds, every row is a test row once.
        return FALSE if FOLD in self.rows.types else TRUE

    def _independent(self, steps: Sequence[Step]) -> list[Step]:
        """The first step, and those after it whose statistics the steps before cannot affect."""
        batch: list[Step] = []
        written: set[str | None] = set()
        for step in steps:
            if not isinstance(step, ColumnStep) or any(map(is_pattern, [*step.columns, *step.also_reads()])):
                break
            own = {find(column, self.rows.types) for column in step.columns}
            read = own | {find(column, self.rows.types) for column in step.also_reads()}
            target = self.target and find(self.target, self.rows.types)
            if None in read or (read | {target, *self.from_target}) & written:
                break
            batch.append(step)
            written |= set() if step.suffix else own
            if not step.keeps_all_rows:
                break
        return batch or [steps[0]]

    def _learn(self, steps: Sequence[Step]) -> list[Learned]:
        learnings: list[Learning[Learned]] = [step.learn(self.scope(step)) for step in steps]
        return plain(answer(together(learnings), self.training_rows()))

    def _outcome(self, learned: LearnedStep, report: StepReport) -> Outcome:
        step, scope = learned.step, self.scope(learned.step)
        if isinstance(step, TableStep):
            outcome = step.run(self.rows, scope, learned.values)
            self.intact = {}
            self._as_given = self._as_given if step.row_wise or step.only_removes_rows else None
            self.unique = outcome.unique or (self.unique if step.row_wise and not outcome.added else ())
            return outcome
        assert isinstance(step, RowStep)
        change = step.change(scope, learned.values)
        if self.new_data:
            change = replace(change, remove=None, quarantine=[])
        filled = [] if self.new_data else step.filled_columns(learned.values)
        outcome = apply_change(self.rows, change, filled, report, self._tally if self.counting else None)
        moved = {column for column, value in change.columns.items() if value == name(column)}
        written = {*change.columns, *change.drop, *change.renames} - moved
        self.written |= written
        if made := [column for column in change.columns if column not in moved]:
            self._unproven.append((self.stage, f"step {report.step}", outcome.rows.select(made)))
        if written.intersection(self.unique):
            self.unique = ()
        self.from_target += made_from(change, [*filter(None, [scope.target]), *self.from_target], scope.types)
        self._follow(change.renames, scope)
        # The windows in a user's own expressions are judged with the pipeline file.
        judged = step.row_wise or step.learns or step.expressions()
        if not (judged or self.new_data) and mixes_sides(change, scope.types):
            scope.warn(
                "it looks across training and test rows, so values may leak from one side to the other. "
                "Partition it by `_split`, or let it learn."
            )
        self._note_written(change)
        if not step.row_wise:
            # Later filters and scans must not see a window or a subquery anew.
            outcome.rows = replace(outcome.rows, costly=True)
        return outcome

    def _note_written(self, change: Change) -> None:
        written = {*change.columns, *change.drop}
        self.intact = {
            change.renames.get(c, c): first for c, first in self.intact.items() if c not in written
        }

    def _follow(self, renames: Mapping[str, str], scope: Scope) -> None:
        self.key = [renames.get(column, column) for column in scope.key]
        self.target = scope.target and renames.get(scope.target, scope.target)

    def _take(self, outcome: Outcome, report: StepReport) -> None:
        self.rows = outcome.rows
        self.key = self.key if outcome.key is None else outcome.key
        self.beside |= outcome.beside
        self.state |= outcome.state
        report.added, report.merged, report.filtered = outcome.added, outcome.merged, outcome.filtered
        report.details = plain(outcome.details)
        if outcome.quarantined is not None:
            report.quarantined = self.quarantine(outcome.quarantined)

    def quarantine(self, rows: Relation) -> int:
        """Keep rows that have a `_reason`, and count them."""
        stored = rows.store()
        if count := stored.count():
            self.quarantined.append(stored)
        return count

    def _mending_gaps(self, attempt: Callable[[], T], expressions: Sequence[str] = ()) -> T:
        """A column of gaps has no type of its own, so it takes the one that a step needs."""
        while True:
            try:
                return attempt()
            except WrongKind as fault:
                column, wanted = fault.column, _TYPE_FOR_GAPS.get(fault.wanted[0])
                values = self._offending(fault)
                if values or wanted is None or self.rows.types.get(column.name) != column.type:
                    fault.message += f". It holds {examples(column.name, values)}" if values else ""
                    fault.message += ". Declare its type in the source's `types`, or `cast` it first."
                    raise
                self.rows = self.rows.with_columns({column.name: cast(None, wanted)})
            except QueryError as fault:
                read = {find(c, self.rows.types) or c for text in expressions for c in columns_in(text)}
                if "VARCHAR" not in fault.message or not (gaps := empty_text_columns(self.rows, read)):
                    raise
                self.rows = self.rows.with_columns(dict.fromkeys(gaps, cast(None, "DOUBLE")))

    def _offending(self, fault: WrongKind) -> list[Any]:
        if fault.column.name not in self.rows.types:
            return []
        present = self.rows.where(sql("NOT {missing}", missing=fault.column.is_missing))
        words = present.where(sql("TRY_CAST(CAST({x} AS VARCHAR) AS DOUBLE) IS NULL", x=fault.column.sql))
        return words.few([fault.column.name]) or present.few([fault.column.name])
