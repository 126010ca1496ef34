"""Schema matching: which columns of different sources mean the same, judged by their names and their values.

A wrong merge mixes unrelated values, so doubtful pairs stay apart.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from statistics import geometric_mean
from typing import Any
from zlib import crc32

from prepline.steps.integration.schemas.contents import Contents, could_be_same, likeness, shared_values
from prepline.steps.integration.schemas.names import Naming, Words, naming, words_of

# Sources with less than this share of their columns in common are about different things.
_RELATED = 0.25
_MARGIN = 0.08
_PARTNERS_PER_COLUMN = 30
_COLUMNS_PER_CLUE = 100
_VALUES_AS_CLUES = 50

Sources = Mapping[str, frozenset[str]]


@dataclass(frozen=True)
class Candidate:
    columns: tuple[str, str]
    names: Naming
    shared: float
    alike: float
    possible: bool
    same_format: bool

    @property
    def score(self) -> float:
        return round(0.5 * self.names.value + 0.3 * self.shared + 0.2 * self.alike, 6)

    @property
    def is_certain(self) -> bool:
        """True if the pair matches, whatever other columns the sources have."""
        if self.names is Naming.SAME:
            return self.possible or self.shared >= 0.5
        return self.names is Naming.NEAR and self.possible and max(self.alike - 0.3, self.shared) >= 0.5

    @property
    def is_likely(self) -> bool:
        """True if the pair matches, provided that the sources describe the same kind of entity."""
        if self.names is Naming.OPPOSED or not self.possible:
            return self.is_certain
        if self.names is Naming.UNRELATED:
            return self.same_format or (self.shared >= 0.8 and self.alike >= 0.5)
        return (
            self.is_certain
            or self.shared >= 0.5
            or self.alike >= (0.65 if self.names is Naming.WITHIN else 0.4)
        )

    @property
    def is_worth_a_look(self) -> bool:
        named = self.names in (Naming.SAME, Naming.NEAR) or (
            self.names is Naming.WITHIN and self.alike >= 0.3
        )
        return self.is_likely or named or self.same_format or self.shared >= 0.5

    def plain(self) -> dict[str, Any]:
        evidence = {"shared_values": round(self.shared, 2), "likeness": round(self.alike, 2)}
        return {"columns": list(self.columns), "names": self.names.name.lower(), **evidence}


def pair_columns(
    contents: Mapping[str, Contents], sources: Sources
) -> tuple[list[Candidate], list[Candidate]]:
    """The pairs to merge, and those in doubt. `sources` has every column, with the sources that fill it."""
    words = words_of(sources)
    judged = (_judged(a, b, words, contents) for a, b in _worth_comparing(contents, words, sources))
    candidates = sorted((c for c in judged if c.is_worth_a_look), key=lambda c: (-c.score, c.columns))
    related = _related_sources(candidates, sources)
    involving: dict[str, list[Candidate]] = {column: [] for column in contents}
    for candidate in candidates:
        for column in candidate.columns:
            involving[column].append(candidate)

    # Columns that have been merged share one set.
    filled = {column: set(sources[column]) for column in contents}

    def is_open(candidate: Candidate) -> bool:
        return filled[candidate.columns[0]].isdisjoint(filled[candidate.columns[1]])

    def has_rival(candidate: Candidate) -> bool:
        for own, partner in (candidate.columns, candidate.columns[::-1]):
            for rival in involving[own]:
                [third] = set(rival.columns) - {own}
                close = rival is not candidate and rival.score > candidate.score - _MARGIN
                if close and is_open(rival) and not filled[third].isdisjoint(filled[partner]):
                    return True
        return False

    merged = []
    for candidate in candidates:
        a, b = candidate.columns
        sources_related = any(frozenset(pair) in related for pair in product(sources[a], sources[b]))
        convincing = candidate.is_certain or (candidate.is_likely and sources_related)
        if convincing and is_open(candidate) and not has_rival(candidate):
            merged.append(candidate)
            kept, given_up = filled[a], filled[b]
            kept |= given_up
            filled.update({column: kept for column in filled if filled[column] is given_up})
    return merged, [candidate for candidate in candidates if is_open(candidate)]


def _judged(a: str, b: str, words: Mapping[str, Words], contents: Mapping[str, Contents]) -> Candidate:
    one, other = contents[a], contents[b]
    same_letters = a.replace("_", "").lower() == b.replace("_", "").lower()
    names = Naming.SAME if same_letters else naming(words[a], words[b])
    # The size of an id or a postcode says nothing.
    labels = all(words[c] & {"id", "code", "zip", "phone"} and contents[c].digits > 0.3 for c in (a, b))
    possible = labels or could_be_same(one, other)
    same_format = one.format is not None and one.format == other.format
    return Candidate((a, b), names, shared_values(one, other), likeness(one, other), possible, same_format)


def _worth_comparing(
    contents: Mapping[str, Contents], words: Mapping[str, Words], sources: Sources
) -> list[tuple[str, str]]:
    """Each column with the few that share the rarest clues with it, so wide tables do not cost all pairs."""
    clues = {column: set(_clues(words[column], contents[column])) for column in contents}
    holders: dict[object, list[str]] = {}
    for column, own in clues.items():
        for clue in own:
            holders.setdefault(clue, []).append(column)
    places = {column: place for place, column in enumerate(contents)}
    pairs = set()
    for column, own in clues.items():
        weights: Counter[str] = Counter()
        for others in (holders[clue] for clue in own if len(holders[clue]) <= _COLUMNS_PER_CLUE):
            weights.update(dict.fromkeys(others, _COLUMNS_PER_CLUE // len(others)))
        apart = (other for other in weights if sources[other].isdisjoint(sources[column]))
        for other in sorted(apart, key=lambda other: (-weights[other], other))[:_PARTNERS_PER_COLUMN]:
            pairs.add((column, other) if places[column] < places[other] else (other, column))
    return sorted(pairs)


def _clues(words: Words, contents: Contents) -> Iterator[object]:
    yield "any"
    yield words
    yield from (("word", word) for word in words)
    yield from (("start", word[:3]) for word in words)
    yield "format", contents.format
    # Choosing by checksum picks the same values from both sides.
    yield from (
        ("value", v) for v in sorted(contents.distinctive, key=lambda v: crc32(v.encode()))[:_VALUES_AS_CLUES]
    )


def _related_sources(candidates: Sequence[Candidate], sources: Sources) -> Collection[frozenset[str]]:
    widths = Counter(source for own in sources.values() for source in own)
    common: dict[frozenset[str], set[str]] = {}
    for column, own in sources.items():
        for pair in combinations(own, 2):
            common.setdefault(frozenset(pair), set()).add(column)
    counted: set[str] = set()
    for candidate in candidates:
        a, b = candidate.columns
        backed = candidate.is_likely and (candidate.shared >= 0.5 or candidate.same_format)
        if (candidate.is_certain or backed) and not counted >= {a, b}:
            counted |= {a, b}
            for pair in product(sources[a], sources[b]):
                common.setdefault(frozenset(pair), set()).add(a)
    return {
        pair
        for pair, columns in common.items()
        if len(columns) >= _RELATED * geometric_mean(widths[s] for s in pair)
    }
