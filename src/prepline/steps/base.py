"""What a step is.

A step is a frozen model: its fields are the YAML schema, the Python signature and the reference page. It
asks for statistics and turns them into plain learned values; from those alone it gives SQL. The executor does
the rest, so a load, `apply`, `Recipe` and `show --sql` all run the same logic.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import NameClash
from prepline.model import Model, SomeNames
from prepline.sql import Sql, any_of
from prepline.stats.asks import Learning, known, together
from prepline.steps import effects
from prepline.steps.scope import Scope

# Plain values that JSON holds. A step always gets them as JSON gives them back: lists, and text for dates.
Learned = Any


class Step(Model):
    """Subclass `ColumnStep`, `RowStep` or `TableStep`. The name in a file is the class's in snake_case."""

    learns_before_split: ClassVar[bool] = False
    """It may learn before the split, because it identifies columns or entities that the split depends on."""
    needs_python: ClassVar[bool] = False
    """Applying it takes more than one query, so `show --sql` refuses it."""

    once_per_table: ClassVar[bool] = False
    """A second one would overwrite what the first keeps from run to run."""

    @classmethod
    def step_name(cls) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("prepline.")

    @property
    def learns(self) -> bool:
        """Whether the step takes values from the data, and so could carry them from test to training rows."""
        return False

    @property
    def row_wise(self) -> bool:
        """Whether, given the learned values, each row's result depends on no other row of the table."""
        return True

    @property
    def only_removes_rows(self) -> bool:
        """Such a step is skipped on new data."""
        return False

    @property
    def reshapes(self) -> bool:
        """Whether rows are made or combined. Such a step is refused on new data."""
        return False

    @property
    def removes_duplicates(self) -> bool:
        """Whether equal rows become one. `load: append` then leaves the rows that files repeat to this step."""
        return False

    def stays_within(self, key: Sequence[str]) -> bool:
        """Whether a row's result depends only on rows of its own key, so a load may skip the other keys."""
        return self.row_wise and not self.reshapes

    def without_blocking(self) -> Self:
        """The step for old versions and samples of the rows, which must not stop the run."""
        return self

    def inputs(self) -> list[str]:
        """The other sources and tables that the step reads."""
        return []

    def files(self) -> list[str]:
        """The files that the step reads."""
        return []

    def expressions(self) -> list[str]:
        """The user's own SQL that the step works out for each row."""
        return []

    def column_lineage(self) -> Sequence[effects.Effect] | None:
        """What the step reads and writes. None if that shows only when it runs."""
        return None

    def declares_lineage(self) -> bool:
        """A project's own step may write other columns than the declaration that it inherits names."""
        inherited = type(self).column_lineage.__module__.startswith("prepline.") and not self.is_built_in()
        return self.column_lineage() is not None and not inherited

    def filled_columns(self, learned: Learned) -> list[str]:
        """The columns in which the step promises to leave no nulls. A load checks that."""
        return []

    def learn(self, scope: Scope) -> Learning[Learned]:
        """Ask the training rows for statistics, and return the learned values."""
        return known(None)

    def settings(self) -> dict[str, Any]:
        """The fields as the pipeline file gives them."""
        return self.model_dump(mode="json", exclude_unset=True)


@dataclass
class Change:
    """What a row step does, as expressions over the row before the step."""

    columns: dict[str, Sql] = field(default_factory=dict)
    """A column that exists is replaced in place."""
    drop: list[str] = field(default_factory=list)
    beside: dict[str, str] = field(default_factory=dict)
    """For a new column, the one that it is made from. It is placed next to that, and its name must be free."""
    renames: dict[str, str] = field(default_factory=dict)
    remove: Sql | None = None
    """True for rows that are filtered out."""
    quarantine: list[tuple[Sql, str]] = field(default_factory=list)
    """Conditions under which a row is quarantined, each with its reason."""
    counts: dict[tuple[str, str], Sql] = field(default_factory=dict)
    """Conditions to count for the report, by column and label, such as `unseen` or `out_of_range`."""
    details: dict[str, Any] = field(default_factory=dict)
    per_value: list[str] = field(default_factory=list)
    """Rewritten columns whose expression is slow and reads only that column: it is run once per value."""
    slow: list[str] = field(default_factory=list)
    """Columns whose expression takes longer to plan or to run than storing the rows: it is run only once."""
    costly: bool = False
    """The expressions are slow, so the rows are worth storing before later steps scan them."""
    inspect: Learning[object] | None = None
    """Asked of all rows before the change, test rows too, to warn or fill `details`. It changes no value."""

    @classmethod
    def combined(cls, parts: Iterable["Change"]) -> "Change":
        """One change that makes all of these at once. They must write different columns."""
        whole, removals, inspections = cls(), [], []
        for part in parts:
            if twice := whole.columns.keys() & part.columns.keys():
                raise clash(min(twice))
            whole.columns |= part.columns
            whole.drop += part.drop
            whole.beside |= part.beside
            whole.renames |= part.renames
            whole.quarantine += part.quarantine
            whole.counts |= part.counts
            whole.details |= part.details
            whole.per_value += part.per_value
            whole.slow += part.slow
            whole.costly |= part.costly
            removals += [part.remove] if part.remove else []
            inspections += [part.inspect] if part.inspect else []
        whole.remove = any_of(removals) if removals else None
        whole.inspect = together(inspections) if inspections else None
        return whole


class RowStep(Step):
    """A step whose result is a set of expressions over one row."""

    @abstractmethod
    def change(self, scope: Scope, learned: Learned) -> Change: ...

    def undo(self, scope: Scope, learned: Learned) -> Change | None:
        """The inverse, over the columns that `change` left. None where there is nothing to undo."""
        return None


class ColumnStep(RowStep):
    """A step that treats each of its columns alone. Its methods handle one column at a time."""

    columns: SomeNames
    """Names or globs, or `numeric` or `text`."""
    suffix: str = ""
    """Write the result beside the column, under its name plus this."""

    accepts: ClassVar[tuple[Kind, ...]] = ()
    """The kinds of column that the step works on; none means all."""

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        return known(None)

    @abstractmethod
    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Sql | Change:
        """The column's new value, or a `Change` where there is more to say. `suffix` is handled for you."""

    def restore(self, column: str, learned: Learned, scope: Scope) -> Change | None:
        """The inverse of `rewrite`. The column itself may be gone, so it comes as a name."""
        return None

    def also_reads(self) -> Sequence[str]:
        """Names of other columns that shape the result, such as `by`."""
        return ()

    def column_lineage(self) -> Sequence[effects.Effect] | None:
        return [effects.Rewrites(self.columns, [self.suffix], self.also_reads())]

    @property
    def keeps_all_rows(self) -> bool:
        """Say False if `rewrite` removes or quarantines rows: later steps must learn without them."""
        return True

    @property
    def learns(self) -> bool:
        return type(self).learn_column is not ColumnStep.learn_column

    def learn(self, scope: Scope) -> Learning[Learned]:
        columns = scope.pick(self.columns, *self.accepts)
        values = yield from together(self.learn_column(column, scope) for column in columns)
        return {column.name: value for column, value in zip(columns, values, strict=True)}

    def change(self, scope: Scope, learned: Learned) -> Change:
        present = {name: values for name, values in learned.items() if not scope.lacks_target(name)}
        return Change.combined(
            self._change_of(scope.column(name, *self.accepts), values, scope)
            for name, values in present.items()
        )

    def undo(self, scope: Scope, learned: Learned) -> Change | None:
        return Change.combined(filter(None, (self.restore(name, it, scope) for name, it in learned.items())))

    def _change_of(self, column: Column, learned: Learned, scope: Scope) -> Change:
        """The result of `rewrite`, with `suffix` applied."""
        part = self.rewrite(column, learned, scope)
        part = Change({column.name: part}) if isinstance(part, Sql) else part
        targets = {name: name + self.suffix if name == column.name else name for name in part.columns}
        if column.name in targets and self.suffix and targets[column.name] in targets:
            raise clash(targets[column.name])
        return replace(
            part,
            columns={targets[name]: value for name, value in part.columns.items()},
            beside={target: column.name for target in targets.values() if target != column.name},
            slow=[target for name, target in targets.items() if name in part.slow],
            drop=[] if self.suffix else part.drop,
            per_value=[] if self.suffix else part.per_value,
            costly=part.costly or bool(self.suffix and part.per_value),
            details={column.name: part.details} if part.details else {},
        )


@dataclass
class Outcome:
    """The rows after a table step, and what became of the others. Rows keep their tracking columns."""

    rows: Relation
    added: int = 0
    merged: int = 0
    filtered: int = 0
    quarantined: Relation | None = None
    """Rows with a `_reason`."""
    learned: Learned = None
    """Replaces the learned values, for a step that learns while it runs."""
    key: Sequence[str] | None = None
    """The table's key from here on, where the step changes it."""
    unique: Sequence[str] = ()
    """Columns that the step has made unique together, which saves checking them."""
    details: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, Relation] = field(default_factory=dict)
    """Tables to publish as `<table>_<name>`."""
    state: dict[str, Relation] = field(default_factory=dict)
    """Tables that the next run gets from `Catalog.state`."""
    lineage: Sequence[effects.Effect] | None = None
    """What the step read and wrote, if `column_lineage` could not tell beforehand."""


class TableStep(Step):
    """A step that needs other rows or other tables."""

    @property
    def keeps_values(self) -> bool:
        """True if each row that it gives is one that came, with the same values in the columns that came."""
        return False

    @property
    def row_wise(self) -> bool:
        return False

    def publishes(self) -> list[str]:
        """The names in `Outcome.beside`."""
        return []

    def merges_by(self, rows: Relation, scope: Scope) -> list[Sql] | None:
        """For a step that merges rows: the values in which those agree. `explain` finds them by these."""
        return None

    @abstractmethod
    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        """With `scope.new_data`, give one row for each row that came."""


def clash(column: str) -> NameClash:
    return NameClash(f"the new column {column!r} would replace one of that name. Rename or drop that first.")
