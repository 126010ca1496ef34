"""Naive Bayes: normal densities for numbers, and counts with Laplace's smoothing for categories."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepline.sql import Sql, cast, expr, sql, total
from prepline.stats.kmeans import standardised
from prepline.steps.base import Learned
from prepline.steps.cleaning.fills.examples import Examples
from prepline.steps.cleaning.predictors import MOST_LEVELS, category, frequent_levels, parted, recalled
from prepline.steps.cleaning.typical import position
from prepline.steps.lookup import lookup
from prepline.steps.scope import Scope

_BINS = 10
# As a share of the predictor's variance: a class whose values are all equal still has a density.
_LEAST_VARIANCE = 1e-9


def learn_bayes(examples: Examples) -> Learned:
    outcomes = _binned(examples) if examples.is_numeric else examples.outcomes
    weights = examples.weights
    scores, means, deviations = standardised(examples.numbers, weights)
    levels = [frequent_levels(values, weights) for values in examples.categories]
    categories = [np.array(values, dtype=object) for values in examples.categories]
    classes = []
    for label in frequent_levels(outcomes, weights):
        members = np.array(outcomes, dtype=object) == label
        own = weights[members]
        normals = [_normal(column[members], own) for column in scores.T]
        classes.append(
            {
                "value": label,
                "log_prior": math.log(own.sum() / weights.sum()),
                "means": (means + deviations * [mean for mean, _ in normals]).tolist(),
                "deviations": (deviations * [deviation for _, deviation in normals]).tolist(),
                "counts": [
                    [float(own[values == level].sum()) for level in known]
                    for values, known in zip((column[members] for column in categories), levels, strict=True)
                ],
            }
        )
    return {"using": examples.using, "levels": levels, "classes": classes}


def likeliest_value(learned: Learned, value_type: str, scope: Scope) -> Sql:
    """A predictor that is missing, or whose category is unseen, is no evidence."""
    numbers, categories = parted(recalled(learned["using"], scope))
    scores = []
    for known in learned["classes"]:
        evidence = [
            *map(_log_density, map(position, numbers), known["means"], known["deviations"]),
            *map(_log_share, map(category, categories), learned["levels"], known["counts"]),
        ]
        scores.append(total([sql("{prior}", prior=known["log_prior"]), *evidence]))
    # Each score stands once: finding what repeats takes the engine long in a query of many such models.
    ranked = [sql("struct_pack(s := -{s}, i := {i})", s=score, i=i) for i, score in enumerate(scores, 1)]
    return sql(
        "list_extract([{values}], struct_extract(least({ranked}), 'i'))",
        values=[cast(known["value"], value_type) for known in learned["classes"]],
        ranked=ranked,
    )


def _binned(examples: Examples) -> list[Any]:
    """Many different numbers become the medians of bins of equal depth."""
    values = np.array(examples.outcomes)
    if len(np.unique(values)) <= MOST_LEVELS // 2:
        return examples.outcomes
    marks = np.quantile(
        values, np.arange(1, 2 * _BINS) / (2 * _BINS), weights=examples.weights, method="inverted_cdf"
    )
    return marks[::2][np.searchsorted(marks[1::2], values)].tolist()


def _normal(scores: NDArray[Any], weights: NDArray[Any]) -> tuple[float, float]:
    present = ~np.isnan(scores)
    if not present.any():
        return 0.0, 1.0
    mean = np.average(scores[present], weights=weights[present])
    variance = np.average((scores[present] - mean) ** 2, weights=weights[present])
    return mean, math.sqrt(variance + _LEAST_VARIANCE)


def _log_density(x: Sql, mean: float, deviation: float) -> Sql:
    z = expr("({x} - {mean}) / {deviation}", x=x, mean=mean, deviation=deviation)
    return sql("coalesce(pow({z}, 2) / -2 - {log}, 0)", z=z, log=math.log(deviation))


def _log_share(x: Sql, levels: Sequence[str], counts: Sequence[float]) -> Sql:
    size = sum(counts) + len(levels)
    shares = [(level, math.log((count + 1) / size)) for level, count in zip(levels, counts, strict=True)]
    return lookup([x], shares, "DOUBLE", 0.0)
