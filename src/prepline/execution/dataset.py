"""A table's rows between its steps, and the result of one step or of several."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from prepline.engines import Relation
from prepline.errors import QueryError
from prepline.execution.learned import LearnedStep
from prepline.names import FILE, ORDER, ROW, SOURCE, SPLIT, TRAINS, distinct_names, find
from prepline.report import CheckReport, StepReport
from prepline.sql import Sql, case, cast, expr, name, names, sql

_ROWS_WORTH_COMPACTING = 200_000


class Unevaluated(NamedTuple):
    """The columns that a step computes, while they are only part of a query."""

    stage: str | None
    step: str
    columns: Relation


@dataclass(frozen=True)
class Dataset:
    """Row steps fold into one query, which runs when something asks for rows or statistics."""

    rows: Relation
    key: Sequence[str] = ()
    target: str | None = None
    from_target: Sequence[str] = ()
    """Columns that steps have made from the target."""
    unique: Sequence[str] = ()
    """Columns known to be unique together."""
    intact: Mapping[str, str] = field(default_factory=dict)
    """The columns whose values no step has changed. Maps each one's present name to its original name."""
    learned: Sequence[LearnedStep] = ()
    """The steps that led to these rows."""
    origin: Relation | None = None
    """The rows before any step, as long as each row still has its `_source` and `_file` from there."""
    unevaluated: Sequence[Unevaluated] = ()

    @classmethod
    def of(
        cls,
        rows: Relation,
        key: Sequence[str] = (),
        target: str | None = None,
        from_target: Sequence[str] = (),
    ) -> Self:
        """The rows that a table starts from."""
        # Only some of the stacked inputs may have this column.
        rows = rows.drop([TRAINS])
        return cls(rows, key, target, from_target, intact={c: c for c in rows.data_columns}, origin=rows)

    def with_rows(self, rows: Relation) -> Self:
        return replace(self, rows=rows)

    @property
    def key_columns(self) -> list[str]:
        """The key, spelled as the rows spell it."""
        return [find(column, self.rows.types) or column for column in self.key]

    @property
    def target_column(self) -> str | None:
        return self.target and (find(self.target, self.rows.types) or self.target)

    @property
    def is_training(self) -> Sql:
        """For rows that are split."""
        return name(TRAINS) if TRAINS in self.rows.types else expr("{split} = 'train'", split=name(SPLIT))

    def training_rows(self) -> Relation:
        return self.rows.where(self.is_training) if SPLIT in self.rows.types else self.rows

    def materialized(self) -> Self:
        """Stores the rows if scanning them again would repeat real work."""
        if not self.rows.costly:
            return self
        return replace(self, rows=_stored_compactly(self.rows, self.origin), unevaluated=())

    def blame(self, error: QueryError) -> None:
        """Attributes the error to its step. Steps are lazy, so a bad expression fails only in a later query."""
        for stage, step, columns in self.unevaluated:
            try:
                columns.aggregate([sql("count({x})", x=cast(name(c), "VARCHAR")) for c in columns.types])
            except QueryError as own:
                error.attribute_to(stage, f"step {step}", own.message)
                return

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Applies `blame` to errors of queries that run outside the executor."""
        try:
            yield
        except QueryError as error:
            self.blame(error)
            raise


def split_label(trains: Sql) -> Sql:
    return case([(trains, "train")], "test")


def with_values_as_read(data: Dataset, as_read: Relation) -> tuple[Relation, dict[str, str]]:
    """The rows with all that they held before the steps, and the column that now holds each of `as_read`."""
    rows = data.rows
    kept = {first: now for now, first in data.intact.items()} | {c: c for c in (SOURCE, FILE, ROW, ORDER)}
    kept = {
        first: kept[first]
        for first, kind in as_read.types.items()
        if rows.types.get(kept.get(first, "")) == kind
    }
    changed = [column for column in as_read.types if column not in kept]
    *free, order = distinct_names([f"_read_{column}" for column in (*changed, ORDER)], rows.types)
    earlier = as_read.project(dict(zip([*free, order], names([*changed, ORDER]), strict=True)))
    same_row = sql("{ours} = {theirs}", ours=name(ORDER), theirs=name("r", order))
    holders = kept | dict(zip(changed, free, strict=True))
    whole = rows.looking_up(earlier, same_row, free, all_found=True)
    return whole, {column: holders[column] for column in as_read.types}


def _stored_compactly(rows: Relation, origin: Relation | None) -> Relation:
    """Leaves out the text columns that follow from others, since text costs most to store and to scan."""
    implied = _constants(origin) if origin is not None and origin.count() >= _ROWS_WORTH_COMPACTING else {}
    if TRAINS in rows.types:
        implied[SPLIT] = split_label(name(TRAINS))
    stored = rows.drop(implied).store()
    if stored.columns == rows.columns:
        return stored
    whole = stored.project({column: implied.get(column, name(column)) for column in rows.types})
    return replace(whole, stored=True)


def _constants(rows: Relation) -> dict[str, Sql]:
    constants = {}
    for column in (SOURCE, FILE):
        if column in rows.types:
            [(first,)] = rows.fetch("SELECT {x} FROM {rows} LIMIT 1", x=name(column))
            others = rows.where(sql("{x} IS DISTINCT FROM {first}", x=name(column), first=first))
            if not others.fetch("SELECT 1 FROM {rows} LIMIT 1"):
                constants[column] = cast(first, rows.types[column])
    return constants


@dataclass(frozen=True)
class StepResult:
    """The result of a step, a gate or a split."""

    data: Dataset
    report: StepReport
    stage: str = ""
    learned: LearnedStep | None = None
    """None for a gate or a split."""
    checks: Sequence[CheckReport] = ()
    quarantined: Relation | None = None
    """Stored rows with a `_reason`. None if there are none."""
    beside: Mapping[str, Relation] = field(default_factory=dict)
    state: Mapping[str, Relation] = field(default_factory=dict)
    written: frozenset[str] = frozenset()
    """Columns that a row step has added, rewritten, dropped or renamed."""
    renames: Mapping[str, str] = field(default_factory=dict)
    compares_rows: bool = False
    """Whether a check that quarantines compares a row with others."""


@dataclass(frozen=True)
class Execution:
    """The sum of consecutive results. It keeps only the last dataset, so the engine can free the others."""

    data: Dataset
    reports: Sequence[StepReport] = ()
    quarantined: Sequence[Relation] = ()
    beside: Mapping[str, Relation] = field(default_factory=dict)
    state: Mapping[str, Relation] = field(default_factory=dict)
    written: frozenset[str] = frozenset()
    compares_rows: bool = False

    def followed_by(self, result: StepResult) -> "Execution":
        return Execution(
            data=result.data,
            reports=[*self.reports, result.report] if result.learned else self.reports,
            quarantined=[*self.quarantined, *filter(None, [result.quarantined])],
            beside={**self.beside, **result.beside},
            state={**self.state, **result.state},
            written=self.written | result.written,
            compares_rows=self.compares_rows or result.compares_rows,
        )


def stored_if_any(rows: Relation | None) -> tuple[Relation | None, int]:
    """For quarantined rows: the stored rows, or None if there are none, and their number."""
    if rows is None:
        return None, 0
    stored = rows.store()
    count = stored.count()
    return stored if count else None, count
