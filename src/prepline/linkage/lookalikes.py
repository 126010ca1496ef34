"""What is known, before any data, about pairs that agree in much and are still two things.

Housemates differ in their first names and dates of birth, namesakes in all but their names, variants of a
product in one word, and editions in their year. Left to itself, a model would take any of them for duplicates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prepline.linkage.comparisons import Comparison
from prepline.linkage.records import Records

# The most that true pairs may disagree in what tells things apart: one of several signs, or the only one.
_LENIENT, _STRICT = 0.35, 0.05
# No source is taken to be wholly free of duplicates, unless `link_only` says so.
_ACROSS_SOURCES = 0.98


@dataclass(frozen=True)
class Kind:
    name: str
    differs: frozenset[str]
    """The comparisons in which such pairs are alike only by chance."""
    first_guess: float
    """Such pairs for each true pair."""
    closeness: float = 1
    """How the other comparisons are first expected: as in true pairs (1), or as in strangers (0)."""


def kinds_and_limits(
    records: Records, comparisons: Sequence[Comparison]
) -> tuple[list[Kind], dict[str, float]]:
    """The lookalikes to allow for, and by comparison the greatest share of true pairs that are not alike."""

    def those(wanted: Callable[[Comparison], bool]) -> frozenset[str]:
        return frozenset(comparison.name for comparison in comparisons if wanted(comparison))

    telling = those(lambda c: c.aspect == "details") or _telling(records)
    kinds = [
        Kind("housemates or variants", telling, 0.5),
        Kind("neighbours", telling, 5, closeness=0.5),
        Kind("distant neighbours", telling, 50, closeness=0.1),
    ]
    limited = telling - those(lambda c: c.aspect == "cosine")
    limits = dict.fromkeys(limited, _STRICT if len(telling) == 1 else _LENIENT)
    limits |= dict.fromkeys(those(lambda c: c.aspect == "source"), _ACROSS_SOURCES)

    named = those(lambda c: c.field.role in ("name", "family") and c.aspect == "value")
    unnamed = those(lambda c: c.aspect in ("value", "cosine")) - named
    if named and (len(unnamed) >= 2 or those(lambda c: c.field.form == "email")):
        kinds.append(Kind("namesakes", unnamed, 0.02))
    if editions := those(lambda c: c.field.role == "edition" and c.aspect == "value"):
        kinds.append(Kind("editions", editions, 0.5))
        limits |= dict.fromkeys(editions, _STRICT)
    return kinds, limits


def _telling(records: Records) -> frozenset[str]:
    """The fields that tell one thing from its lookalikes: by their names, or else the most selective."""
    slots = [
        field.slot for field in records.fields if field.role in ("name", "personal") or field.form == "email"
    ]
    if not any(field.role == "name" for field in records.fields):
        # A field in which no two rows agree may be a mere row number.
        chances = zip(records.chance_agreement, records.fields, strict=True)
        slots += [
            slot for *_, slot in sorted((not chance, chance, field.slot) for chance, field in chances)[:2]
        ]
    return frozenset(slots)
