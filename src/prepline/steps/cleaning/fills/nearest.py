"""The value of the most similar example."""

import math

from prepline.sql import Sql, cast, expr, name, sql, total
from prepline.stats.kmeans import standardised
from prepline.steps.base import Learned
from prepline.steps.cleaning.fills.examples import Examples
from prepline.steps.cleaning.predictors import category, parted, recalled
from prepline.steps.cleaning.typical import position
from prepline.steps.lookup import packed_table
from prepline.steps.scope import Scope

# Each gap is compared with each example, so many gaps get fewer examples.
_MOST_EXAMPLES, _FEWEST_EXAMPLES = 10_000, 200
_MOST_PAIRS = 200_000_000
_MOST_CELLS = 2_000_000


def examples_to_keep(gaps: int, predictors: int, columns: int) -> int:
    affordable = min(_MOST_PAIRS // max(gaps, 1), _MOST_CELLS // (predictors + 1)) // columns
    return max(_FEWEST_EXAMPLES, min(_MOST_EXAMPLES, affordable))


def learn_nearest(examples: Examples) -> Learned:
    numbers = [[None if math.isnan(x) else x for x in column] for column in examples.numbers.T.tolist()]
    return {
        "using": examples.using,
        "scales": standardised(examples.numbers, examples.weights)[2].tolist(),
        "examples": list(zip(*numbers, *examples.categories, examples.outcomes, strict=True)),
    }


def nearest_value(learned: Learned, missing: Sql, value_type: str, scope: Scope) -> Sql:
    """Distance is the mean, over the predictors that both rows have, of the squared difference in z-scores.

    Two different categories are 2 apart, as two random z-scores are on average.
    """
    numbers, categories = parted(recalled(learned["using"], scope))
    types = {f"_number_{index}": "DOUBLE" for index in range(len(numbers))}
    types |= {f"_category_{index}": "VARCHAR" for index in range(len(categories))}
    theirs = map(name, types)
    steps = [
        expr("({x} - {other}) / {scale}", x=position(column), other=next(theirs), scale=scale)
        for column, scale in zip(numbers, learned["scales"], strict=True)
    ]
    terms = [expr("{step} * {step}", step=step) for step in steps]
    terms += [
        expr("2 * CAST({x} <> {other} AS DOUBLE)", x=category(column), other=next(theirs))
        for column in categories
    ]
    shared = total(cast(sql("{term} IS NOT NULL", term=term), "INTEGER") for term in terms)
    return expr(
        """SELECT struct_extract(min(struct_pack(distance := _distance, value := _value)), 'value') FROM (
            SELECT _value, {squares} / nullif({shared}, 0) AS _distance FROM {examples} WHERE {missing}
        ) WHERE _distance IS NOT NULL""",
        squares=total(sql("coalesce({term}, 0)", term=term) for term in terms),
        shared=shared,
        examples=packed_table({**types, "_value": value_type}, learned["examples"]),
        missing=missing,
    )
