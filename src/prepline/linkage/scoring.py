"""The weight of each pair: the logarithm, to base 2, of the odds that it is true.

Splink weighs the short fields against strangers. Long text and the odds of lookalikes are added to that.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from prepline.engines import Relation
from prepline.linkage.backend import splink_on
from prepline.linkage.comparisons import MISSING, Comparison
from prepline.linkage.model import LinkModel, Lookalikes, Shares
from prepline.linkage.records import Records
from prepline.linkage.text import TextIndex
from prepline.sql import Sql, aliased, case, cast, expr, name, sql, total


def weight_of(probability: float) -> float:
    return math.log2(probability / (1 - probability))


def score(
    records: Records,
    pairs: Relation,
    model: LinkModel,
    texts: Sequence[TextIndex],
    least: float | None = None,
) -> Relation:
    """`l`, `r`, `weight`, and `against`: the sum of what speaks against the pair. Only weights from `least`."""
    values = [comparison for comparison in model.comparisons if comparison.aspect == "value"]
    # Without `least` the pairs are a few votes, for which starting Splink takes longer than the work.
    short = [] if least is None else values
    long = [comparison for comparison in model.comparisons if comparison not in short]
    # A table that has grown has more true pairs in proportion, but more strangers in the square.
    prior = math.log2(model.odds * min(1, max(model.records, 1) / max(records.count, 1)))
    if least is not None and short:
        most_from_text = sum(max(0, *_weights(model.m, model.u, comparison)) for comparison in long)
        pairs = _by_splink(records, pairs, model, short, least - prior - most_from_text)
    else:
        pairs = pairs.with_columns({"evidence": cast(0, "DOUBLE")})
    for text in texts:
        pairs = text.measured(pairs)
    if long:
        pairs = records.sides(pairs, list(dict.fromkeys(comparison.field.slot for comparison in long)))
        pairs = pairs.with_columns({comparison.name + "_level": comparison.level for comparison in long})
    pairs = records.sides(pairs, [comparison.field.commonness for comparison in values])
    weights = [*(_weight(model.m, model.u, c) for c in long), *(_rarity(c) for c in values if c not in short)]
    over_strangers = total([name("evidence"), *weights, expr("{x}", x=prior)])
    rivals = [over_strangers, *(_over_lookalikes(model, sort) for sort in model.lookalikes)]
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


def _by_splink(
    records: Records,
    pairs: Relation,
    model: LinkModel,
    comparisons: Sequence[Comparison],
    least: float,
) -> Relation:
    """`l`, `r`, `evidence`, and the level of each comparison."""
    from splink import Linker

    slots = [comparison.field.slot for comparison in comparisons]
    frequencies = {
        f"tf_{c.field.slot}": expr("{x} * {u}", x=name(c.field.commonness), u=model.u[c.name][0])
        for c in comparisons
    }
    values = records.rows.project(
        {"unique_id": name("id"), **{slot: name(slot) for slot in slots}, **frequencies}
    )
    blocked = pairs.project({"match_key": sql("0"), "join_key_l": name("l"), "join_key_r": name("r")})
    settings: dict[str, Any] = {"link_type": "dedupe_only", "probability_two_random_records_match": 0.5}
    levels = {
        f"{c.name}_level": cast(
            case(
                [(sql("{gamma} < 0", gamma=name(f"gamma_{c.name}")), MISSING)],
                sql("{top} - {gamma}", top=len(c.levels) - 1, gamma=name(f"gamma_{c.name}")),
            ),
            "TINYINT",
        )
        for c in comparisons
    }
    with splink_on(pairs.engine) as backend:
        frame = backend.lend(values.drop(frequencies) if backend.joins_frequencies else values)
        settings["comparisons"] = [
            _for_splink(comparison, model, lambda test: backend.spell(test, values))
            for comparison in comparisons
        ]
        linker = Linker(frame, settings, log_level=None, validate_settings=False)
        for slot in slots:
            # The records bring their frequencies along; this keeps Splink from counting them again.
            lookup = backend.lend(_frequencies(values, slot)) if backend.joins_frequencies else frame
            linker.table_management.register_term_frequency_lookup(lookup, slot)
        linker.table_management.register_blocked_pairs_for_predict(backend.lend(blocked))
        predicted = backend.take(linker.inference.predict(threshold_match_weight=least, warning_mode="never"))
        return predicted.query(
            "SELECT unique_id_l AS l, unique_id_r AS r, match_weight AS evidence, {levels} FROM {rows}",
            levels=aliased(levels),
        ).store()


def _frequencies(values: Relation, slot: str) -> Relation:
    template = "SELECT {x}, max({share}) AS {share} FROM {rows} GROUP BY {x}"
    return values.query(template, x=name(slot), share=name(f"tf_{slot}"))


def _for_splink(comparison: Comparison, model: LinkModel, spell: Callable[[str], str]) -> dict[str, Any]:
    levels: list[dict[str, Any]] = [{"sql_condition": spell(comparison.missing.text), "is_null_level": True}]
    for level, m, u in zip(
        comparison.levels, model.m[comparison.name], model.u[comparison.name], strict=True
    ):
        levels.append({"sql_condition": spell(level.test.text[1:-1]), "m_probability": m, "u_probability": u})
        if level.by_frequency:
            levels[-1] |= {
                "tf_adjustment_column": comparison.field.slot,
                "tf_adjustment_weight": level.by_frequency,
            }
    levels[-1]["sql_condition"] = "ELSE"
    return {"output_column_name": comparison.name, "comparison_levels": levels}


def _over_lookalikes(model: LinkModel, sort: Lookalikes) -> Sql:
    terms = [expr("{x}", x=math.log2(model.odds / sort.odds))]
    for comparison in model.comparisons:
        terms.append(_weight(model.m, sort.shares, comparison))
        if comparison.name in sort.by_chance:
            terms.append(_rarity(comparison))
    return total(terms)


def _rarity(comparison: Comparison) -> Sql:
    """What agreement counts for more, or less, because of how common the value is."""
    strength = _by_level(comparison, [float(level.by_frequency) for level in comparison.levels])
    return expr("-{strength} * log2({x})", strength=strength, x=comparison.commonness)


def _weights(m: Shares, other: Shares, comparison: Comparison) -> list[float]:
    return [math.log2(a / b) for a, b in zip(m[comparison.name], other[comparison.name], strict=True)]


def _weight(m: Shares, other: Shares, comparison: Comparison) -> Sql:
    return _by_level(comparison, _weights(m, other, comparison))


def _by_level(comparison: Comparison, values: Sequence[float]) -> Sql:
    level = name(f"{comparison.name}_level")
    return case([(sql("{x} = {i}", x=level, i=i), value) for i, value in enumerate(values) if value], 0.0)
