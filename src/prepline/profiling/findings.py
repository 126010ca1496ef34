"""A profile, as `--format json` prints it. Every count is of all rows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prepline.columns import Column, Kind


@dataclass
class Frequency:
    value: Any
    count: int


@dataclass
class Histogram:
    cuts: list[Any]
    counts: list[int]
    """Below the first cut, from each cut up to the next, and from the last on."""


@dataclass
class Outliers:
    """Values beyond the fences, which lie 1.5 interquartile ranges outside the quartiles."""

    low: float
    high: float
    count: int


@dataclass
class Spelling:
    value: str
    count: int
    meant: str
    is_variant: bool
    """It differs only in case, space or a final point; otherwise by a slip of the hand."""


class Span(NamedTuple):
    least: Any
    greatest: Any


@dataclass
class ColumnProfile:
    name: str
    type: str
    present: int = 0
    missing: int = 0
    distinct: int = 0
    top: list[Frequency] = field(default_factory=list)
    markers: list[Frequency] = field(default_factory=list)
    """Values that may stand for a gap."""
    min: Any = None
    max: Any = None
    quantiles: dict[str, Any] = field(default_factory=dict)
    histogram: Histogram | None = None
    mean: float | None = None
    deviation: float | None = None
    zeros: int = 0
    infinite: int = 0
    outliers: Outliers | None = None
    lengths: Span | None = None
    spellings: list[Spelling] = field(default_factory=list)
    stray_words: list[Frequency] = field(default_factory=list)
    """What keeps a column of text from being one of numbers."""

    @property
    def column(self) -> Column:
        return Column(self.name, self.type)

    @property
    def kind(self) -> Kind:
        return self.column.kind


@dataclass
class Dependency:
    determinant: str
    dependent: str
    violations: int = 0
    """The rows that differ from the most frequent dependent value of their determinant."""


@dataclass
class Correlation:
    columns: tuple[str, str]
    method: str
    value: float
    rows: int


@dataclass
class Redundancy:
    column: str
    reason: str
    """`empty`, `constant`, `copy`, `one_to_one` or `correlated`."""
    of: str | None = None


@dataclass
class Profile:
    name: str
    rows: int
    columns: list[ColumnProfile]
    duplicates: int = 0
    """Rows that repeat an earlier one in every column."""
    keys: list[list[str]] = field(default_factory=list)
    keys_without_duplicates: list[list[str]] = field(default_factory=list)
    dependencies: list[Dependency] = field(default_factory=list)
    near_dependencies: list[Dependency] = field(default_factory=list)
    hierarchies: list[list[str]] = field(default_factory=list)
    """Each from its finest level to its coarsest."""
    correlations: list[Correlation] = field(default_factory=list)
    redundant: list[Redundancy] = field(default_factory=list)
    unreadable: int = 0
    """Rows that a run would quarantine. They are in no other count."""
    notes: list[str] = field(default_factory=list)
    """Where a search stopped at its limit."""
