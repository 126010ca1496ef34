"""How a step declares what it reads and writes. Column lineage is built from these, before any row is read.

Columns are spelled as in the pipeline file. Where a field holds selectors, globs, `numeric` and `text` work too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Writes:
    """One column, computed from the `reads` selectors or by an SQL expression."""

    column: str
    """A name, or a glob that ends in `*` where the names depend on the data."""
    reads: Sequence[str] = ()
    sql: str | None = None


@dataclass(frozen=True)
class Rewrites:
    """Each selected column, from its own values."""

    columns: Sequence[str]
    endings: Sequence[str] = ("",)
    """What is added to its name for each result. The empty one replaces the column."""
    using: Sequence[str] = ()
    """Other columns that shape the result. The step must keep test rows' labels out of it."""
    keeps_values: bool = False
    """Only the type changes, so a condition on the column means the same before and after."""


@dataclass(frozen=True)
class Renames:
    names: Mapping[str, str]


@dataclass(frozen=True)
class Equates:
    """Two columns hold the same kind of values, so if one is sensitive, both are."""

    first: str
    second: str


@dataclass(frozen=True)
class Keeps:
    columns: Sequence[str]


@dataclass(frozen=True)
class Drops:
    columns: Sequence[str]


@dataclass(frozen=True)
class Filters:
    """Only the rows that meet the SQL condition stay."""

    sql: str


@dataclass(frozen=True)
class Groups:
    """One row for each group. No other column stays."""

    by: Sequence[str | Writes]
    measures: Sequence[Writes]


@dataclass(frozen=True)
class Joins:
    table: str
    keys: Mapping[str, str]
    """As `{name here: name there}`."""
    columns: Sequence[str] = ("*",)
    prefix: str = ""
    times: Sequence[tuple[str, str]] = ()
    """Pairs of a name here and a name there, whose order decides which row matches."""
    filters: bool = False
    """Only the rows that have a match stay."""


Effect = Writes | Rewrites | Renames | Equates | Keeps | Drops | Filters | Groups | Joins


def sql_of(effects: Sequence[Effect] | None) -> list[str]:
    """The SQL expressions among the effects."""
    parts = [
        part
        for effect in effects or ()
        for part in ((*effect.by, *effect.measures) if isinstance(effect, Groups) else (effect,))
    ]
    return [part.sql for part in parts if isinstance(part, Writes | Filters) and part.sql]
