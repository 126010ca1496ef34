"""Expectation maximisation over three classes of pair: matches, strangers (unrelated records) and lookalikes.

A model of only the first two takes housemates, or the people of one town, for true pairs. Priors keep the
estimates sensible on a small table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prepline.linkage.comparisons import Comparison
from prepline.linkage.model import LinkModel, Lookalikes, Shares
from prepline.linkage.records import Records
from prepline.linkage.training import PairSample

Floats = NDArray[np.float64]
Table = Floats
"""Shares, with a row for each comparison and a column for each level."""

_ROUNDS = 60
# The weight of the prior shares, as a number of pairs.
_PRIOR_PAIRS = 10
# A level this rare among unrelated pairs may be absent from the sample.
_EASILY_MISSED = 3e-5
# However well two sources overlap, some records are taken to have no partner.
_MOST_TAKEN = 0.8
_STRANGERS_AMONG_ALIKE = 0.03

# The greatest share of true pairs that may disagree in an identifying field: one of several, or the only one.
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


@dataclass
class _LookalikeClass:
    """A class of lookalikes, while it is fitted."""

    kind: str
    by_chance: NDArray[np.bool_]
    """The comparisons in which it agrees only by chance."""
    tied: NDArray[np.bool_]
    """The levels at which it has the shares of all false pairs together."""
    expected: Table
    shares: Table
    count: float


def fit(records: Records, sample: PairSample) -> LinkModel:
    mixture = _Mixture(records, sample)
    for _ in range(_ROUNDS):
        mixture.improve()
    return mixture.model()


class _Mixture:
    def __init__(self, records: Records, sample: PairSample) -> None:
        self.records, self.sample = records, sample
        self.comparisons = records.comparisons
        self.expected = _normalised(self._table("expected"))
        self.real, self.alike = self.expected > 0, self._table("alike") > 0
        self.graded = self.expected > 0.04
        kinds, limits = kinds_and_limits(records, self.comparisons)
        self.limits = np.array([[limits.get(comparison.name, 1)] for comparison in self.comparisons])
        width = self.expected.shape[1]
        # Pairs with the same levels are worked out once. A null takes the last place, which counts for nothing.
        places = np.where(sample.levels < 0, width - 1, sample.levels)
        packed = np.ascontiguousarray(places, np.uint8).view(f"V{places.shape[1]}").ravel()
        _, first, self.pattern = np.unique(packed, return_index=True, return_inverse=True)
        places = places + width * np.arange(len(self.comparisons))
        self.places = places[first]
        self.common = self._table("by_frequency").ravel()[places] * sample.commonness
        self.ends = np.unique(sample.ends, return_inverse=True)[1].reshape(-1, 2)
        self.total = max(records.pair_count, 1)

        self.m = self.expected
        self.matches = max(0.5, records.count / 10)
        alike, present = (table.ravel()[self.places].sum(1) for table in (self.alike, self.real))
        # At first, pairs that are alike in most of what they have are taken to be no strangers.
        unrelated = np.where(alike > 0.6 * present, _STRANGERS_AMONG_ALIKE, 1)
        self.u = self.all_false = self._stranger_shares(sample.weights * unrelated[self.pattern])
        # With a single field the model cannot be identified, so the initial estimate of u is kept.
        compared = zip(self.comparisons, (sample.levels >= 0).sum(0), strict=True)
        self.unchecked = sum(bool(seen) for comparison, seen in compared if comparison.aspect != "source") < 2
        self.classes = [self._new_class(kind) for kind in kinds]
        self.factors = [
            np.exp(self.common[:, columns].sum(1))
            for columns in [slice(None), *(lookalike.by_chance for lookalike in self.classes)]
        ]

    def improve(self) -> None:
        """One round of expectation and maximisation."""
        weights = self.sample.weights
        counts = [self._strangers(), *(lookalike.count for lookalike in self.classes)]
        tables = [self.u, *(lookalike.shares for lookalike in self.classes)]
        others = [n * self._likelihood(t) * f for n, t, f in zip(counts, tables, self.factors, strict=True)]
        rest = sum(others) + 1e-300
        odds = self.matches * self._crowding() * self._likelihood(self.m) / rest
        true = _one_to_one(odds, self.ends) if self.records.link_only else odds / (1 + odds)
        false = weights * (1 - true) / rest

        # Only candidates count as matches: any other sampled pair has a weight of thousands.
        found = weights * true * self.sample.candidate
        self.matches = float(np.sum(found)) + 0.5
        self.m = self._capped(_normalised(self._tally(found) + _PRIOR_PAIRS * self.expected))
        if not self.unchecked:
            self.u = self._stranger_shares(false * others[0])
            self.all_false = self._stranger_shares(false * rest)
        for lookalike, part in zip(self.classes, others[1:], strict=True):
            lookalike.count = float(np.sum(false * part)) + 0.1
            lookalike.shares = self._tied(
                self._tally(false * part) + _PRIOR_PAIRS * lookalike.expected, lookalike.tied
            )

    def model(self) -> LinkModel:
        names = [comparison.name for comparison in self.comparisons]
        strangers = self._strangers()
        lookalikes = [
            Lookalikes(
                lookalike.kind,
                _rounded(lookalike.count / strangers),
                self._listed(lookalike.shares),
                [name for name, by_chance in zip(names, lookalike.by_chance, strict=True) if by_chance],
            )
            for lookalike in self.classes
        ]
        odds = _rounded(self.matches * self._crowding() / strangers)
        m, u = self._listed(self.m), self._listed(self.u)
        return LinkModel(self.records.fields, self.records.count, odds, m, u, lookalikes)

    def _strangers(self) -> float:
        return max(
            self.total - self.matches - sum(lookalike.count for lookalike in self.classes), self.total / 2, 10
        )

    def _crowding(self) -> float:
        """Under `link_only` a record can pair only with those that are still free, which are fewer."""
        if not self.records.link_only:
            return 1.0
        sizes = [size for size in self.records.sizes if size]
        couples = [(a, b) for index, a in enumerate(sizes) for b in sizes[:index]]
        possible = sum(min(couple) for couple in couples)
        taken = min(_MOST_TAKEN, self.matches / max(possible, 1))
        free = sum((a - taken * min(a, b)) * (b - taken * min(a, b)) for a, b in couples)
        return self.total / free if free else 1.0

    def _new_class(self, kind: Kind) -> _LookalikeClass:
        differs = np.array([comparison.name in kind.differs for comparison in self.comparisons])
        tied = differs[:, None] & self.alike
        if kind.name == "namesakes":
            # People's addresses are made from their names, so those of namesakes are close.
            email = np.array([comparison.field.form == "email" for comparison in self.comparisons])
            tied = differs[:, None] & self.real
            tied[email, 1:] = False
        elsewhere = kind.closeness * self.expected + (1 - kind.closeness) * self.u
        expected = np.where(differs[:, None], _normalised(np.where(tied, 0, self.real)), elsewhere)
        count = self.matches * kind.first_guess
        return _LookalikeClass(kind.name, differs, tied, expected, self._tied(expected, tied), count)

    def _tied(self, counts: Table, tied: NDArray[np.bool_]) -> Table:
        fixed = np.where(tied, self.all_false, 0)
        return fixed + _normalised(np.where(tied, 0, counts)) * np.maximum(
            1e-6, 1 - fixed.sum(1, keepdims=True)
        )

    def _capped(self, m: Table) -> Table:
        """Caps disagreement among matches. Otherwise lookalikes would be fitted as matches where there are none."""
        apart = np.where(self.alike, 0, m).sum(1, keepdims=True)
        allowed = np.minimum(apart, self.limits)
        return m * np.where(self.alike, (1 - allowed) / (1 - apart), allowed / apart)

    def _stranger_shares(self, weights: Floats) -> Table:
        counts = self._tally(weights)
        last = self.real & ~np.roll(self.real, -1, axis=1)
        shares = _normalised(counts + self.real * 0.02 + last * _PRIOR_PAIRS)
        # The sample can miss a rare level, but a looser agreement is never better evidence than a closer one.
        worth = np.where(self.graded, self.m / np.maximum(shares, 1e-300), np.inf)
        worth = np.minimum.accumulate(worth, axis=1)
        return np.maximum(shares, np.minimum(_EASILY_MISSED, self.m / worth))

    def _likelihood(self, shares: Table) -> Floats:
        logarithms = np.log(np.where(self.real, np.maximum(shares, 1e-300), 1)).ravel()
        return np.exp(np.maximum(logarithms[self.places].sum(1), -600))[self.pattern]

    def _tally(self, weights: Floats) -> Table:
        by_pattern = np.bincount(self.pattern, weights, len(self.places))
        counts = np.bincount(self.places.ravel(), np.repeat(by_pattern, self.places.shape[1]), self.real.size)
        return np.where(self.real, counts.reshape(self.real.shape), 0.0)

    def _table(self, attribute: str) -> Table:
        table = np.zeros((len(self.comparisons), 1 + max(len(c.levels) for c in self.comparisons)))
        for row, comparison in zip(table, self.comparisons, strict=True):
            row[: len(comparison.levels)] = [getattr(level, attribute) for level in comparison.levels]
        return table

    def _listed(self, table: Table) -> Shares:
        return {
            comparison.name: [_rounded(share) for share in row[: len(comparison.levels)]]
            for comparison, row in zip(self.comparisons, table, strict=True)
        }


def _one_to_one(odds: Floats, ends: NDArray[np.int64]) -> Floats:
    """Each pair's probability, given that its records have one partner at most: by belief propagation."""
    live = odds > 1e-4
    rivalled, (left, right) = np.minimum(odds[live], 1e12), ends[live].T
    from_right = np.ones(len(rivalled))
    for _ in range(8):
        claims = rivalled * from_right
        from_left = 1 / (1 + np.bincount(left, claims)[left] - claims)
        claims = rivalled * from_left
        from_right = 1 / (1 + np.bincount(right, claims)[right] - claims)
    odds = odds.copy()
    odds[live] = claims * from_right
    return odds / (1 + odds)


def _normalised(table: Table) -> Table:
    return table / np.maximum(table.sum(1, keepdims=True), 1e-300)


def _rounded(share: float) -> float:
    return max(1e-30, float(f"{share:.5g}"))


def kinds_and_limits(
    records: Records, comparisons: Sequence[Comparison]
) -> tuple[list[Kind], dict[str, float]]:
    """The lookalikes to allow for, and by comparison the greatest share of true pairs that are not alike.

    Housemates differ in their first names and dates of birth, namesakes in all but their names, variants of a
    product in one word, and editions in their year. Without these priors, the fit takes them for duplicates.
    """

    def those(wanted: Callable[[Comparison], bool]) -> frozenset[str]:
        return frozenset(comparison.name for comparison in comparisons if wanted(comparison))

    identifying = those(lambda c: c.aspect == "details") or _identifying(records)
    kinds = [
        Kind("housemates or variants", identifying, 0.5),
        Kind("neighbours", identifying, 5, closeness=0.5),
        Kind("distant neighbours", identifying, 50, closeness=0.1),
    ]
    limited = identifying - those(lambda c: c.aspect == "cosine")
    limits = dict.fromkeys(limited, _STRICT if len(identifying) == 1 else _LENIENT)
    limits |= dict.fromkeys(those(lambda c: c.aspect == "source"), _ACROSS_SOURCES)

    named = those(lambda c: c.field.role in ("name", "family") and c.aspect == "value")
    unnamed = those(lambda c: c.aspect in ("value", "cosine")) - named
    if named and (len(unnamed) >= 2 or those(lambda c: c.field.form == "email")):
        kinds.append(Kind("namesakes", unnamed, 0.02))
    if editions := those(lambda c: c.field.role == "edition" and c.aspect == "value"):
        kinds.append(Kind("editions", editions, 0.5))
        limits |= dict.fromkeys(editions, _STRICT)
    return kinds, limits


def _identifying(records: Records) -> frozenset[str]:
    """The fields that tell one thing from its lookalikes: by their names, or else the most selective."""
    slots = [
        field.slot for field in records.fields if field.role in ("name", "personal") or field.form == "email"
    ]
    if not any(field.role == "name" for field in records.fields):
        # A field in which no two rows agree may be a mere row number.
        rates = zip(records.random_agreement, records.fields, strict=True)
        slots += [slot for *_, slot in sorted((not rate, rate, field.slot) for rate, field in rates)[:2]]
    return frozenset(slots)
