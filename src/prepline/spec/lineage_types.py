"""What column lineage is made of: columns, what each reads, and the rows that hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from prepline.spec.conditions import Condition
from prepline.spec.document import Place
from prepline.spec.sql_lineage import Subquery, Window
from prepline.steps.base import Step


@dataclass(frozen=True, eq=False)
class OtherRows:
    """The rows that a window, an aggregate, a subquery or a join reads in place of the current one."""

    text: str
    place: Place
    same: frozenset[object] = frozenset()
    """The origins of the columns in which these rows agree with the current one."""
    earlier_in: frozenset[object] = frozenset()
    """The origins of the column by which they sort before it."""
    window: Window | None = None


@dataclass(frozen=True)
class Read:
    column: "Column"
    kind: Literal["copy", "value", "context", "selection"] = "value"
    """`context` shapes a learned step's result, or is a column that SQL may or may not mean. `selection`
    decides which rows there are."""
    rows: OtherRows | None = None
    where: tuple[Condition, ...] = ()
    """What is known about the rows that are read."""


@dataclass(frozen=True, eq=False)
class Column:
    """A column as one step left it. Without `reads`, it is a source's or a constant."""

    name: str
    reads: tuple[Read, ...] = ()
    place: Place = ()
    assumed: bool = False
    """No step names it, so it may not exist."""

    @cached_property
    def origins(self) -> frozenset[object]:
        """The first columns that had these very values."""
        copied = [read.column.origins for read in self.reads if read.kind == "copy"]
        return frozenset[object]().union(*copied) or frozenset([self])


@dataclass(frozen=True)
class SplitRule:
    """A split, as the tables that have or inherit it know it."""

    table: str
    group: Sequence[str]
    test: tuple[Condition, ...]
    """What every test row meets."""
    by_condition: bool
    bounds: tuple[Condition, ...] = ()
    """For a split by time, the conditions in `test_where` that hold from some time on."""
    tests_whole_groups: bool = False
    """Whether a row from before the bound may be a test row, because another row of its group is."""


@dataclass(frozen=True)
class Applied:
    """A step in the history of a table's rows."""

    place: Place
    step: Step
    before_split: bool
    windows: tuple[Window, ...]
    subqueries: tuple[tuple[Subquery, frozenset[str]], ...]
    """Each with the sources that it reads, directly or not."""
    drops_split: bool


@dataclass(frozen=True)
class Rows:
    """A source, or a table after some of its steps."""

    columns: Mapping[str, Column]
    sources: frozenset[str]
    filters: tuple[Column, ...] = ()
    where: tuple[Condition, ...] = ()
    target: str | None = None
    label: Column | None = None
    """The target's last version, also if it was dropped since."""
    split: SplitRule | None = None
    history: tuple[Applied, ...] = ()
