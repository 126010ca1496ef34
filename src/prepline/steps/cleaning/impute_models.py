"""The models by which `impute` predicts a missing value from the rest of its row."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from prepline.columns import Column
from prepline.sql import Sql, any_of, case, cast, count_where, expr, fits_a_subquery, sql, total
from prepline.stats import Array
from prepline.stats.asks import Learning, aggregate
from prepline.stats.binning import between
from prepline.stats.descriptive import is_categorical, position
from prepline.stats.kmeans import standardised
from prepline.steps.base import Learned
from prepline.steps.cleaning.predictors import (
    MEASURED,
    MOST_LEVELS,
    Examples,
    by_kind,
    category,
    columns_named,
    examples_of,
    frequent_levels,
    learn_line,
    on_line,
)
from prepline.steps.lookup import constant, lookup, packed_list
from prepline.steps.scope import Scope

_BINS = 10
# As a share of the predictor's variance: a class whose values are all equal still has a density.
_LEAST_VARIANCE = 1e-9

# Each null is compared with each example, so many nulls get fewer examples.
_MOST_EXAMPLES, _FEWEST_EXAMPLES = 5_000, 100
_MOST_PAIRS = 200_000_000
_MOST_CELLS = 2_000_000
# A join compares several times as fast as a lambda, but the engine cannot plan hundreds in one query.
_MOST_JOINS = 40

LIMITS = {"max_leaf_nodes": 128, "max_depth": 16, "min_weight_fraction_leaf": 0.005}
# A rarer class could not fill a leaf.
_MOST_CLASSES = 200
# The engine plans each leaf, whatever the number of rows, so the trees of one step share these.
_LEAVES_IN_ALL, _FEWEST_LEAVES = 6_400, 24


def learn_model(
    method: str, column: Column, using: Sequence[Column], scope: Scope, *, huge: bool, among: int
) -> Learning[Learned]:
    """None where there is nothing to learn from. `among` is the number of columns that the step fills."""
    if not using:
        return None
    if method == "regression":
        return (yield from learn_line(column, using))
    if method == "nearest":
        [nulls] = yield from aggregate(count_where(column.is_missing))
        size = examples_to_keep(nulls, len(using), among)
        examples = yield from examples_of(column, using, scope, huge=huge, size=size)
        return examples and learn_nearest(examples, among)
    if not (examples := (yield from examples_of(column, using, scope, huge=huge))):
        return None
    if method == "bayes":
        return learn_bayes(examples)
    classes = not examples.is_numeric or (yield from is_categorical(column))
    return learn_tree(examples, classes=classes, seed=scope.seed, among=among)


def possible_values(method: str, model: Learned) -> Iterable[Any]:
    if method == "nearest":
        return (example[-1] for example in model["examples"])
    if method == "bayes":
        return (known["value"] for known in model["classes"])
    return leaves(model["tree"]) if method == "tree" else ()


def predicted(method: str, model: Learned, column: Column, value_type: str, scope: Scope) -> Sql:
    if method == "regression":
        return cast(on_line(model, scope, despite_nulls=True), value_type)
    if method == "nearest":
        return nearest_value(model, column.is_missing, value_type, scope)
    return (tree_value if method == "tree" else likeliest_value)(model, value_type, scope)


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
    numbers, categories = by_kind(columns_named(learned["using"], scope))
    scores = []
    for known in learned["classes"]:
        evidence = [
            *map(_log_density, map(position, numbers), known["means"], known["deviations"]),
            *map(_log_share, map(category, categories), learned["levels"], known["counts"]),
        ]
        scores.append(total([sql("{prior}", prior=known["log_prior"]), *evidence]))
    # Each score appears once, because DuckDB is slow to find common subexpressions in large queries.
    ranked = [sql("struct_pack(s := -{s}, i := {i})", s=score, i=i) for i, score in enumerate(scores, 1)]
    return sql(
        "list_extract([{values}], struct_extract(least({ranked}), 'i'))",
        values=[constant(known["value"], value_type) for known in learned["classes"]],
        ranked=ranked,
    )


def _binned(examples: Examples) -> list[Any]:
    """Many different numbers become the medians of bins of equal depth."""
    values = np.array(examples.outcomes)
    if len(np.unique(values)) <= MOST_LEVELS // 2:
        return examples.outcomes
    quantiles = np.quantile(
        values, np.arange(1, 2 * _BINS) / (2 * _BINS), weights=examples.weights, method="inverted_cdf"
    )
    return quantiles[::2][np.searchsorted(quantiles[1::2], values)].tolist()


def _normal(scores: Array, weights: Array) -> tuple[float, float]:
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


def examples_to_keep(nulls: int, predictors: int, columns: int) -> int:
    pairs = _MOST_PAIRS if columns <= _MOST_JOINS else _MOST_PAIRS // 8
    affordable = min(pairs // max(nulls, 1), _MOST_CELLS // (predictors + 1)) // columns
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
    using = columns_named(learned["using"], scope)
    types = [*("DOUBLE" if column.kind in MEASURED else "VARCHAR" for column in using), value_type]
    by_column = list(zip(*learned["examples"], strict=True))
    examples = sql("list_zip({each})", each=list(map(packed_list, by_column, types)))
    *theirs, value = (sql("struct_extract(_example, {i})", i=i + 1) for i in range(len(types)))
    distance = _distance(using, theirs, learned["scales"], [None in values for values in by_column[:-1]])
    # Of examples that are equally near, the least value counts.
    scored = sql("struct_pack(d := coalesce({d}, {far}), v := {v})", d=distance, far=math.inf, v=value)
    if learned["joined"] and fits_a_subquery(scored) and fits_a_subquery(missing):
        least = "(SELECT min({scored}) FROM (SELECT unnest({examples}) AS _example) WHERE {missing})"
    else:
        least = "list_min(list_transform({examples}, lambda _example: {scored}))"
    found = sql(f"struct_extract({least}, 'v')", scored=scored, examples=examples, missing=missing)
    return case([(any_of(column.is_present for column in using), found)])


def _distance(
    using: Sequence[Column], theirs: Sequence[Sql], scales: Sequence[float], with_nulls: Sequence[bool]
) -> Sql:
    """The mean, over the predictors that both rows have, of the squared difference in z-scores.

    Two different categories are 2 apart, as two random z-scores are on average.
    """
    terms, known = [], []
    for column, other, scale, has_nulls in zip_longest(using, theirs, scales, with_nulls):
        x = position(column) if column.kind in MEASURED else category(column)
        both = "{x} IS NOT NULL AND {other} IS NOT NULL" if has_nulls else "{x} IS NOT NULL"
        known.append(sql(both, x=x, other=other))
        if column.kind in MEASURED:
            step = expr("({x} - {other}) / {scale}", x=x, other=other, scale=scale)
            terms.append(expr("{step} * {step}", step=step))
        else:
            terms.append(expr("2 * CAST({x} <> {other} AS DOUBLE)", x=x, other=other))
    squares = total(sql("coalesce({term}, 0)", term=term) for term in terms)
    shared = total(cast(condition, "INTEGER") for condition in known)
    return expr("{squares} / nullif({shared}, 0)", squares=squares, shared=shared)


def learn_tree(examples: Examples, *, classes: bool, seed: int, among: int = 1) -> Learned:
    """`among` is the number of trees in the step, which share a budget of leaves."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    tests, inputs = _inputs(examples)
    if not tests:
        return None
    outcomes, weights = np.array(examples.outcomes, dtype=object), examples.weights
    share = min(LIMITS["max_leaf_nodes"], max(_FEWEST_LEAVES, _LEAVES_IN_ALL // among))
    limits = LIMITS | {"max_leaf_nodes": share}
    if classes:
        labels = frequent_levels(examples.outcomes, weights, _MOST_CLASSES)
        numbered = {label: index for index, label in enumerate(labels)}
        goal = np.array([numbered.get(outcome, -1) for outcome in examples.outcomes])
        inputs, weights, outcomes, goal = (each[goal >= 0] for each in (inputs, weights, outcomes, goal))
        model = DecisionTreeClassifier(criterion="entropy", random_state=seed % 2**32, **limits)
    else:
        goal = standardised(outcomes.astype(float)[:, None], weights)[0].ravel()
        model = DecisionTreeRegressor(random_state=seed % 2**32, **limits)
    ranks = _ranks(inputs)
    tree = model.fit(ranks, goal, sample_weight=weights).tree_

    def node(index: int, members: Array) -> dict[str, Any]:
        if tree.children_left[index] < 0:
            if classes:
                return {"value": labels[np.bincount(goal[members], weights[members]).argmax()]}
            return {"value": _mean(outcomes[members].astype(float), weights[members])}
        feature, nulls_left = tree.feature[index], bool(tree.missing_go_to_left[index])
        x = inputs[members, feature]
        left = np.where(np.isnan(x), nulls_left, ranks[members, feature] <= tree.threshold[index])
        lower, upper = x[left & ~np.isnan(x)], x[~left & ~np.isnan(x)]
        return {
            **tests[feature],
            "below": between(lower.max(), upper.min()) if len(upper) else "inf",
            "gaps": nulls_left,
            "then": node(tree.children_left[index], members[left]),
            "else": node(tree.children_right[index], members[~left]),
        }

    return {"using": examples.using, "classes": classes, "tree": node(0, np.arange(len(weights)))}


def tree_value(learned: Learned, value_type: str, scope: Scope) -> Sql:
    columns = columns_named(learned["using"], scope)
    numbers = list(map(position, columns))

    def test(node: Learned) -> Sql:
        place = node["predictor"]
        x = numbers[place]
        if "level" in node:
            x = cast(sql("{x} = {level}", x=category(columns[place]), level=node["level"]), "DOUBLE")
        return sql("{x} >= {cut}" if node["gaps"] else "{x} < {cut}", x=x, cut=float(node["below"]))

    def value(node: Learned) -> Sql:
        # A null fails either test, and so goes on to the next. One CASE is planned faster than nested ones.
        branches = []
        while "value" not in node:
            passing, failing = ("else", "then") if node["gaps"] else ("then", "else")
            branches.append((test(node), value(node[passing])))
            node = node[failing]
        return case(branches, constant(node["value"], value_type))

    return value(learned["tree"])


def leaves(node: Learned) -> Iterator[Any]:
    if "value" in node:
        yield node["value"]
    else:
        yield from leaves(node["then"])
        yield from leaves(node["else"])


def _inputs(examples: Examples) -> tuple[list[dict[str, Any]], Array]:
    """What each input is, and their values: the numbers, then one input for each level of a category."""
    tests: list[dict[str, Any]] = [{"predictor": index} for index in range(examples.numbers.shape[1])]
    inputs = list(examples.numbers.T)
    for index, values in enumerate(examples.categories, len(tests)):
        texts = np.array(values, dtype=object)
        nulls = np.array([value is None for value in values])
        for level in frequent_levels(values, examples.weights):
            tests.append({"predictor": index, "level": level})
            inputs.append(np.where(nulls, np.nan, texts == level))
    return tests, np.array(inputs).T


def _ranks(inputs: Array) -> Array:
    """scikit-learn's trees work in single precision, which holds ranks but not timestamps."""
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in inputs.T], dtype=np.float32).T
    ranks[np.isnan(inputs)] = np.nan
    return ranks


def _mean(values: Array, weights: Array) -> float:
    return float(np.clip(values @ (weights / weights.sum()), values.min(), values.max()))
