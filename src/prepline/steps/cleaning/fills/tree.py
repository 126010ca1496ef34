"""A decision tree: grown by scikit-learn, kept as nested JSON and applied as CASE."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepline.sql import Sql, case, cast, sql
from prepline.stats.binning import between
from prepline.stats.kmeans import standardised
from prepline.steps.base import Learned
from prepline.steps.cleaning.fills.examples import Examples
from prepline.steps.cleaning.predictors import category, frequent_levels, recalled
from prepline.steps.cleaning.typical import position
from prepline.steps.scope import Scope

LIMITS = {"max_leaf_nodes": 128, "max_depth": 16, "min_weight_fraction_leaf": 0.005}
# A rarer class could not fill a leaf.
_MOST_CLASSES = 200
# The engine plans each leaf, whatever the number of rows, so the trees of one step share these.
_LEAVES_IN_ALL, _FEWEST_LEAVES = 6_400, 24


def learn_tree(examples: Examples, *, classes: bool, seed: int, among: int = 1) -> Learned:
    """The tree is one `among` so many in its step."""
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

    def node(index: int, members: NDArray[Any]) -> dict[str, Any]:
        if tree.children_left[index] < 0:
            if classes:
                return {"value": labels[np.bincount(goal[members], weights[members]).argmax()]}
            return {"value": _mean(outcomes[members].astype(float), weights[members])}
        feature, gaps_left = tree.feature[index], bool(tree.missing_go_to_left[index])
        x = inputs[members, feature]
        left = np.where(np.isnan(x), gaps_left, ranks[members, feature] <= tree.threshold[index])
        lower, upper = x[left & ~np.isnan(x)], x[~left & ~np.isnan(x)]
        return {
            **tests[feature],
            "below": between(lower.max(), upper.min()) if len(upper) else "inf",
            "gaps": gaps_left,
            "then": node(tree.children_left[index], members[left]),
            "else": node(tree.children_right[index], members[~left]),
        }

    return {"using": examples.using, "classes": classes, "tree": node(0, np.arange(len(weights)))}


def tree_value(learned: Learned, value_type: str, scope: Scope) -> Sql:
    columns = recalled(learned["using"], scope)

    def value(node: Learned) -> Sql:
        if "value" in node:
            return cast(node["value"], value_type)
        column = columns[node["predictor"]]
        cut, sides = float(node["below"]), [value(node["then"]), value(node["else"])]
        if "level" in node:
            x = cast(sql("{x} = {level}", x=category(column), level=node["level"]), "DOUBLE")
        else:
            x = position(column)
        # A gap fails either test, and so takes the ELSE.
        test = sql("{x} >= {cut}" if node["gaps"] else "{x} < {cut}", x=x, cut=cut)
        return case([(test, sides[node["gaps"]])], sides[not node["gaps"]])

    return value(learned["tree"])


def leaves(node: Learned) -> Iterator[Any]:
    if "value" in node:
        yield node["value"]
    else:
        yield from leaves(node["then"])
        yield from leaves(node["else"])


def _inputs(examples: Examples) -> tuple[list[dict[str, Any]], NDArray[Any]]:
    """What each input is, and their values: the numbers, then one input for each level of a category."""
    tests: list[dict[str, Any]] = [{"predictor": index} for index in range(examples.numbers.shape[1])]
    inputs = list(examples.numbers.T)
    for index, values in enumerate(examples.categories, len(tests)):
        texts = np.array(values, dtype=object)
        gaps = np.array([value is None for value in values])
        for level in frequent_levels(values, examples.weights):
            tests.append({"predictor": index, "level": level})
            inputs.append(np.where(gaps, np.nan, texts == level))
    return tests, np.array(inputs).T


def _ranks(inputs: NDArray[Any]) -> NDArray[Any]:
    """scikit-learn's trees work in single precision, which holds ranks but not timestamps."""
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in inputs.T], dtype=np.float32).T
    ranks[np.isnan(inputs)] = np.nan
    return ranks


def _mean(values: NDArray[Any], weights: NDArray[Any]) -> float:
    return float(np.clip(values @ (weights / weights.sum()), values.min(), values.max()))
