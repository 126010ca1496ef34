"""What a profile found, in sentences: for the terminal, the page and the comments of a new project."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prepline.errors import counted, listing
from prepline.privacy import examples
from prepline.profiling.findings import ColumnProfile, Frequency, Profile, Redundancy

_REASONS = {
    "empty": "has no value",
    "constant": "has the same value in every row",
    "copy": "is a copy of {of}",
    "one_to_one": "matches {of} one to one",
    "correlated": "says nearly the same as {of}",
}


@dataclass(frozen=True)
class Remark:
    topic: str
    column: str | None
    text: str


def remarks(profile: Profile) -> list[Remark]:
    """What may need mending, the gravest first."""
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
    topics = ("markers", "stray words", "spellings", "infinite", "gaps", "redundant", "outliers")
    return found + sorted(own, key=lambda remark: topics.index(remark.topic))


def why_redundant(redundancy: Redundancy) -> str:
    return _REASONS[redundancy.reason].format(of=redundancy.of)


def share(part: int, whole: int) -> str:
    """A share that is not quite none or all never reads as if it were."""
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
        yield Remark("markers", one.name, f"{frequencies(one.name, one.markers)} may stand for a gap")
    if one.stray_words:
        yield Remark(
            "stray words", one.name, f"holds numbers, but for {frequencies(one.name, one.stray_words)}"
        )
    if one.spellings:
        yield Remark("spellings", one.name, misspelt(one))
    if one.infinite:
        yield Remark("infinite", one.name, f"{counted(one.infinite, 'value')} infinite")
    if one.missing and one.present:
        yield Remark("gaps", one.name, f"{counted(one.missing, 'gap')} ({share(one.missing, rows)})")
    if (outliers := one.outliers) and outliers.count:
        fences = f"{figure(outliers.low)} to {figure(outliers.high)}"
        yield Remark("outliers", one.name, f"{counted(outliers.count, 'value')} outside {fences}")
