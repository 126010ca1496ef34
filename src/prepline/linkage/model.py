"""The learned model, and the match weight that it gives a pair: the log odds, to base 2, of a match.

Each comparison adds log2(m / u) for its level, and agreement on a rare value adds more. The odds are
taken against non-matches of all classes together.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

from prepline.engines import Relation
from prepline.linkage.comparisons import Comparison, Field, comparisons_of
from prepline.linkage.records import Records
from prepline.linkage.text import TextIndex
from prepline.sql import Sql, case, cast, expr, name, sql, total

Shares = dict[str, list[float]]
"""For each comparison, the share of pairs at each of its levels."""


@dataclass(frozen=True)
class Lookalikes:
    """Similar pairs that are not matches, such as housemates, namesakes or variants of a product."""

    kind: str
    odds: float
    """The number of such pairs per pair of unrelated records."""
    shares: Shares
    by_chance: list[str]
    """The comparisons in which they agree no more often than unrelated records do."""


@dataclass(frozen=True)
class LinkModel:
    """Fellegi and Sunter's model: `m` holds the shares among matches, and `u` those among unrelated pairs."""

    fields: Sequence[Field]
    records: int
    odds: float
    """The number of matches per pair of unrelated records."""
    m: Shares
    u: Shares
    lookalikes: Sequence[Lookalikes]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return comparisons_of(self.fields, by_source="source" in self.m)

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        fields = [Field(**field) for field in values["fields"]]
        lookalikes = [Lookalikes(**lookalike) for lookalike in values["lookalikes"]]
        return cls(fields, values["records"], values["odds"], values["m"], values["u"], lookalikes)


def weight_of(probability: float) -> float:
    return math.log2(probability / (1 - probability))


def score(
    records: Records,
    pairs: Relation,
    model: LinkModel,
    texts: Sequence[TextIndex],
    least: float | None = None,
) -> Relation:
    """`l`, `r`, `weight`, and `against`: the sum of the negative weights. Pairs below `least` are left out."""
    values = [comparison for comparison in model.comparisons if comparison.aspect == "value"]
    others = [comparison for comparison in model.comparisons if comparison.aspect != "value"]
    # As a table grows, matches grow linearly and pairs quadratically, so the prior odds fall.
    prior = math.log2(model.odds * min(1, max(model.records, 1) / max(records.count, 1)))
    pairs = _compare_values(records, pairs, model, values)
    if least is not None and values:
        # Long text is slow to compare, so pairs that it could not lift to `least` are dropped first.
        most_from_others = sum(max(0, *_weights(model.m, model.u, comparison)) for comparison in others)
        pairs = pairs.where(sql("evidence >= {x}", x=least - prior - most_from_others)).store()
    for text in texts:
        pairs = text.measured(pairs)
    if others:
        pairs = _with_levels(records, pairs, others)
    pairs = records.with_values(pairs, [comparison.field.commonness for comparison in values])
    weights = [_weight(model.m, model.u, comparison) for comparison in others]
    over_strangers = total([name("evidence"), *weights, expr("{x}", x=prior)])
    rivals = [over_strangers, *(_over_lookalikes(model, lookalike) for lookalike in model.lookalikes)]
    odds_against = total(sql("pow(2, least(greatest(-{x}, -200), 200))", x=rival) for rival in rivals)
    scored = pairs.project(
        {
            "l": name("l"),
            "r": name("r"),
            "weight": sql("round(-log2({x}), 4)", x=odds_against),
            "against": total(sql("least(0, {x})", x=_weight(model.m, model.u, c)) for c in model.comparisons),
        }
    ).store()
    return scored if least is None else scored.where(sql("weight >= {least}", least=least))


def _compare_values(
    records: Records, pairs: Relation, model: LinkModel, comparisons: Sequence[Comparison]
) -> Relation:
    """`l`, `r`, the level of each comparison, and `evidence`: their joint weight against strangers."""
    if not comparisons:
        return pairs.with_columns({"evidence": cast(0, "DOUBLE")})
    pairs = _with_levels(records, pairs, comparisons, [c.field.commonness for c in comparisons])
    weights = [term for c in comparisons for term in (_weight(model.m, model.u, c), _rarity(c))]
    levels = [f"{comparison.name}_level" for comparison in comparisons]
    # Stored, because a filter on `evidence` would otherwise repeat each comparison for each of its levels.
    return pairs.with_columns({"evidence": total(weights)}).select(["l", "r", "evidence", *levels]).store()


def _with_levels(
    records: Records, pairs: Relation, comparisons: Sequence[Comparison], more_columns: Sequence[str] = ()
) -> Relation:
    slots = dict.fromkeys(comparison.field.slot for comparison in comparisons)
    pairs = records.with_values(pairs, [*slots, *more_columns])
    return pairs.with_columns({f"{c.name}_level": cast(c.level, "TINYINT") for c in comparisons})


def _over_lookalikes(model: LinkModel, lookalike: Lookalikes) -> Sql:
    terms = [expr("{x}", x=math.log2(model.odds / lookalike.odds))]
    for comparison in model.comparisons:
        terms.append(_weight(model.m, lookalike.shares, comparison))
        if comparison.name in lookalike.by_chance:
            terms.append(_rarity(comparison))
    return total(terms)


def _rarity(comparison: Comparison) -> Sql:
    """The term frequency adjustment: agreement on a rare value weighs more than on a common one."""
    strength = _by_level(comparison, [float(level.by_frequency) for level in comparison.levels])
    return expr("-{strength} * log2({x})", strength=strength, x=comparison.commonness)


def _weights(m: Shares, other: Shares, comparison: Comparison) -> list[float]:
    return [math.log2(a / b) for a, b in zip(m[comparison.name], other[comparison.name], strict=True)]


def _weight(m: Shares, other: Shares, comparison: Comparison) -> Sql:
    return _by_level(comparison, _weights(m, other, comparison))


def _by_level(comparison: Comparison, values: Sequence[float]) -> Sql:
    level = name(f"{comparison.name}_level")
    return case([(sql("{x} = {i}", x=level, i=i), value) for i, value in enumerate(values) if value], 0.0)
