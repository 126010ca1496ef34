"""The methods that predict a gap from the rest of its row."""

from collections.abc import Iterable, Sequence
from typing import Any

from prepline.columns import Column
from prepline.sql import Sql, cast, count_where
from prepline.stats.asks import Learning, aggregate
from prepline.stats.classes import is_categorical
from prepline.steps.base import Learned
from prepline.steps.cleaning.fills.bayes import learn_bayes, likeliest_value
from prepline.steps.cleaning.fills.examples import examples_of
from prepline.steps.cleaning.fills.nearest import examples_to_keep, learn_nearest, nearest_value
from prepline.steps.cleaning.fills.tree import learn_tree, leaves, tree_value
from prepline.steps.cleaning.linear import learn_line, on_line
from prepline.steps.scope import Scope


def learn_model(
    method: str, column: Column, using: Sequence[Column], scope: Scope, *, huge: bool, among: int
) -> Learning[Learned]:
    """None where there is nothing to learn from. The column is one `among` so many in its step."""
    if not using:
        return None
    if method == "regression":
        return (yield from learn_line(column, using))
    if method == "nearest":
        [gaps] = yield from aggregate(count_where(column.is_missing))
        size = examples_to_keep(gaps, len(using), among)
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
        return cast(on_line(model, scope, despite_gaps=True), value_type)
    if method == "nearest":
        return nearest_value(model, column.is_missing, value_type, scope)
    return (tree_value if method == "tree" else likeliest_value)(model, value_type, scope)
