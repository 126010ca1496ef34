"""A profile, as `--format json` prints it, and its findings as sentences. Every count is of all rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prepline.columns import Column, Kind
from prepline.errors import counted, listing
from prepline.privacy import examples

_REASONS = {
    "empty": "has no value",
    "constant": "has the same value in every row",
    "copy": "is a copy of {of}",
    "one_to_one": "matches {of} one to one",
    "correlated": "says nearly the same as {of}",
}


@dataclass(frozen=True)
class Frequency:
    value: Any
    count: int


@dataclass(frozen=True)
class Histogram:
    cuts: list[Any]
    counts: list[int]
    """Below the first cut, from each cut up to the next, and from the last on."""


@dataclass(frozen=True)
class Outliers:
    """Values beyond the fences, which lie 1.5 interquartile ranges outside the quartiles."""

    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Spelling:
    value: str
    count: int
    meant: str
    is_variant: bool
    """It differs only in case, space or a final point; otherwise by a typo."""


class Span(NamedTuple):
    least: Any
    greatest: Any


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    type: str
    present: int = 0
    missing: int = 0
    distinct: int = 0
    top: list[Frequency] = field(default_factory=list)
    markers: list[Frequency] = field(default_factory=list)
    """Values that may stand for a missing value."""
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
    """The few non-numeric values in a text column that otherwise holds numbers."""

    @property
    def column(self) -> Column:
        return Column(self.name, self.type)

    @property
    def kind(self) -> Kind:
        return self.column.kind


@dataclass(frozen=True)
class Dependency:
    determinant: str
    dependent: str
    violations: int = 0
    """The rows that differ from the most frequent dependent value of their determinant."""


@dataclass(frozen=True)
class Correlation:
    columns: tuple[str, str]
    method: str
    value: float
    rows: int


@dataclass(frozen=True)
class Redundancy:
    column: str
    reason: str
    """`empty`, `constant`, `copy`, `one_to_one` or `correlated`."""
    of: str | None = None


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Remark:
    topic: str
    column: str | None
    text: str


def remarks(profile: Profile) -> list[Remark]:
    """What may need fixing, the most serious first."""
    found = []
    if profile.unreadable:
        text = f"{counted(profile.unreadable, 'row')} cannot be read, and would be quarantined"
        found.append(Remark("unreadable", None, text))
    if profile.duplicates:
        found.append(
            Remark("duplicates", None, f"{counted(profile.duplicates, 'row')} equal to an earlier one")
        )
    own = [remark for one in profile.columns for remark in _about(one, profile.rows)]
    own += [Remark("redundant", each.column, why_redundant(each)) for each in profile.redundant]
    topics = ("markers", "stray words", "spellings", "infinite", "missing", "redundant", "outliers")
    return found + sorted(own, key=lambda remark: topics.index(remark.topic))


def why_redundant(redundancy: Redundancy) -> str:
    return _REASONS[redundancy.reason].format(of=redundancy.of)


def share(part: int, whole: int) -> str:
    """A percentage that is never rounded to 0% or 100%."""
    ratio = part / whole if whole else 0
    return "<0.1%" if 0 < ratio < 0.001 else ">99.9%" if 0.999 < ratio < 1 else f"{round(100 * ratio, 1):g}%"


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"
    return str(value)


def frequencies(column: str, values: Sequence[Frequency], most: int = 3) -> str:
    return listing((f"{examples(column, [each.value])} ({each.count:,})" for each in values), most)


def misspelt(column: ColumnProfile) -> str:
    pairs = ((examples(column.name, [one]) for one in (each.value, each.meant)) for each in column.spellings)
    return listing((" for ".join(pair) for pair in pairs), 2)


def _about(one: ColumnProfile, rows: int) -> Iterator[Remark]:
    if one.markers:
        yield Remark(
            "markers", one.name, f"{frequencies(one.name, one.markers)} may stand for a missing value"
        )
    if one.stray_words:
        yield Remark(
            "stray words", one.name, f"holds numbers, except for {frequencies(one.name, one.stray_words)}"
        )
    if one.spellings:
        yield Remark("spellings", one.name, misspelt(one))
    if one.infinite:
        yield Remark("infinite", one.name, f"{counted(one.infinite, 'value')} infinite")
    if one.missing and one.present:
        yield Remark(
            "missing", one.name, f"{counted(one.missing, 'missing value')} ({share(one.missing, rows)})"
        )
    if (outliers := one.outliers) and outliers.count:
        fences = f"{figure(outliers.low)} to {figure(outliers.high)}"
        yield Remark("outliers", one.name, f"{counted(outliers.count, 'value')} outside {fences}")
