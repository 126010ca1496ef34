"""The learned model, and its plain form for JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

from prepline.linkage.comparisons import Comparison, comparisons_of
from prepline.linkage.fields import Field

Shares = dict[str, list[float]]
"""For each comparison, the share of pairs at each of its levels."""


@dataclass(frozen=True)
class Lookalikes:
    """Pairs that agree in much and are still two things: housemates, namesakes, variants of a product."""

    kind: str
    odds: float
    """Such pairs for each pair of strangers."""
    shares: Shares
    by_chance: list[str]
    """The comparisons in which they agree no more often than strangers do."""


@dataclass(frozen=True)
class LinkModel:
    """Fellegi and Sunter's model: `m` holds the shares among true pairs, and `u` those among strangers."""

    fields: Sequence[Field]
    records: int
    odds: float
    """True pairs for each pair of strangers."""
    m: Shares
    u: Shares
    lookalikes: Sequence[Lookalikes]
    hopeless: Sequence[int]
    """The values of `training.likeness` whose pairs are not scored."""

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return comparisons_of(self.fields, by_source="source" in self.m)

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "fields": [Field(**field) for field in values["fields"]],
            "lookalikes": [Lookalikes(**lookalike) for lookalike in values["lookalikes"]],
        }
        return cls(**values | parts)
