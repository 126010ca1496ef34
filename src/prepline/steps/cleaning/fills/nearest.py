"""The value of the most similar example."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from prepline.columns import Column
from prepline.sql import Sql, any_of, case, cast, expr, fits_a_subquery, sql, total
from prepline.stats.kmeans import standardised
from prepline.steps.base import Learned
from prepline.steps.cleaning.fills.examples import Examples
from prepline.steps.cleaning.predictors import MEASURED, category, recalled
from prepline.steps.cleaning.typical import position
from prepline.steps.lookup import packed_list
from prepline.steps.scope import Scope

# Each gap is compared with each example, so many gaps get fewer examples.
_MOST_EXAMPLES, _FEWEST_EXAMPLES = 5_000, 100
_MOST_PAIRS = 200_000_000
_MOST_CELLS = 2_000_000
# A join compares several times as fast as a lambda, but the engine cannot plan hundreds in one query.
_MOST_JOINS = 40


def examples_to_keep(gaps: int, predictors: int, columns: int) -> int:
    pairs = _MOST_PAIRS if columns <= _MOST_JOINS else _MOST_PAIRS // 8
    affordable = min(pairs // max(gaps, 1), _MOST_CELLS // (predictors + 1)) // columns
    return max(_FEWEST_EXAMPLES, min(_MOST_EXAMPLES, affordable))


def learn_nearest(examples: Examples, columns: int) -> Learned:
    numbers = [[None if math.isnan(x) else x for x in column] for column in examples.numbers.T.tolist()]
    rows = zip(*numbers, *examples.categories, examples.outcomes, strict=True)
    return {
        "using": examples.using,
        "scales": standardised(examples.numbers, examples.weights)[2].tolist(),
        "joined": columns <= _MOST_JOINS,
        "examples": list(rows),
    }


def nearest_value(learned: Learned, missing: Sql, value_type: str, scope: Scope) -> Sql:
    using = recalled(learned["using"], scope)
    types = [*("DOUBLE" if column.kind in MEASURED else "VARCHAR" for column in using), value_type]
    examples = sql(
        "list_zip({each})", each=list(map(packed_list, zip(*learned["examples"], strict=True), types))
    )
    *theirs, value = (sql("struct_extract(_example, {i})", i=i + 1) for i in range(len(types)))
    distance = _distance(using, theirs, learned["scales"])
    # Of examples that are equally near, the least value counts.
    scored = sql("struct_pack(d := coalesce({d}, {far}), v := {v})", d=distance, far=math.inf, v=value)
    if learned["joined"] and fits_a_subquery(scored) and fits_a_subquery(missing):
        least = "(SELECT min({scored}) FROM (SELECT unnest({examples}) AS _example) WHERE {missing})"
    else:
        least = "list_min(list_transform({examples}, lambda _example: {scored}))"
    found = sql(f"struct_extract({least}, 'v')", scored=scored, examples=examples, missing=missing)
    return case([(any_of(column.is_present for column in using), found)])


def _distance(using: Sequence[Column], theirs: Sequence[Sql], scales: Sequence[float]) -> Sql:
    """The mean, over the predictors that both rows have, of the squared difference in z-scores.

    Two different categories are 2 apart, as two random z-scores are on average.
    """
    terms = []
    for column, other, scale in zip_longest(using, theirs, scales):
        if column.kind in MEASURED:
            step = expr("({x} - {other}) / {scale}", x=position(column), other=other, scale=scale)
            terms.append(expr("{step} * {step}", step=step))
        else:
            terms.append(expr("2 * CAST({x} <> {other} AS DOUBLE)", x=category(column), other=other))
    squares = total(sql("coalesce({term}, 0)", term=term) for term in terms)
    shared = total(cast(sql("{term} IS NOT NULL", term=term), "INTEGER") for term in terms)
    return expr("{squares} / nullif({shared}, 0)", squares=squares, shared=shared)
