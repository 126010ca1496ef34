"""The search behind `select_features`: from a sample of the rows to the step's learned values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from prepline.columns import Column, Kind
from prepline.errors import listing
from prepline.sql import Sql, sql
from prepline.stats.asks import Learning
from prepline.stats.descriptive import is_categorical
from prepline.stats.sampling import SIZE, sample
from prepline.steps.reduction.selection.features import Target, feature
from prepline.steps.reduction.selection.stepwise import Choice, Request, search, strongest_alone
from prepline.steps.reduction.selection.tree import by_tree

_MOST_CELLS = 5_000_000


def choose(
    candidates: Sequence[Column], target: Column, request: Request, seed: int, warn: Callable[[str], None]
) -> Learning[dict[str, Any]]:
    categorical = yield from is_categorical(target)
    rows = yield from _labelled_rows(candidates, target, seed)
    names = [column.name for column in candidates]
    outcome = Target.of(rows[target.name], categorical or not _number(target)) if rows.num_rows else None
    if outcome is None:
        warn(f"the target {target.name!r} has fewer than two values to learn from, so no column is dropped.")
        return _learned(names, dict.fromkeys(names, 0.0), [], Choice({}, 0.0, 0.0), rows.num_rows)
    found = {c.name: feature(c.name, rows[c.name], c.kind is Kind.TIME) for c in candidates}
    if ids := [column for column in names if found[column] is None]:
        warn(f"dropped as ids, which say nothing about new rows: {listing(ids)}.")
    judged = [column for column in names if found[column] is not None]
    features = [each for each in found.values() if each is not None]
    choice = Choice({}, 0.0, 0.0)
    if features:
        choice = (by_tree if request.method == "tree" else search)(features, outcome, request)
    gains = {judged[index]: gain for index, gain in choice.gains.items()}
    if features and not gains:
        gains = {judged[strongest_alone(features, outcome)]: 0.0}
        bar = "random noise would" if request.min_gain is None else "`min_gain` asks"
        warn(
            f"no column says more about {target.name!r} than {bar}. Only the best, {listing(gains)}, is kept."
        )
    return _learned(names, gains, ids, choice, rows.num_rows)


def _learned(
    names: Sequence[str], gains: dict[str, float], ids: Sequence[str], choice: Choice, rows: int
) -> dict[str, Any]:
    return {
        "kept": [column for column in names if column in gains],
        "dropped": [column for column in names if column not in gains],
        "ids": ids,
        "gains": {column: round(gains[column], 6) for column in names if column in gains},
        "explained": round(choice.explained, 6),
        "explained_by_all": round(choice.explained_by_all, 6),
        "rows_judged": rows,
    }


def _labelled_rows(candidates: Sequence[Column], target: Column, seed: int) -> Learning[pa.Table]:
    """A sample of the rows that have a target, all of equal weight, in a seeded order."""
    columns = [*candidates, target]
    numbers = {column.name: x for column in columns if (x := _number(column))}
    texts = {column.name: column.sql for column in columns if column.name not in numbers}
    labelled = sql("{y} IS NOT NULL", y=(numbers | texts)[target.name])
    drawn = yield from sample([*numbers.values()], [*texts.values()], seed=seed, where=labelled)
    arrays = [pa.array(values, from_pandas=True) for values in drawn.numbers.T]
    arrays += [pa.array(values, pa.string()) for values in drawn.categories]
    whole = drawn.weights.sum()
    size = int(min(whole, SIZE, _MOST_CELLS // len(columns))) if drawn.exact else len(drawn)
    places = np.searchsorted(drawn.weights.cumsum(), (np.arange(size) + 0.5) * whole / max(size, 1))
    return pa.table(arrays, names=[*numbers, *texts]).take(
        np.random.RandomState(seed % 2**32).permutation(places)
    )


def _number(column: Column) -> Sql | None:
    if column.kind is Kind.TIME or column.type in ("TIME", "INTERVAL"):
        return sql("epoch({x})", x=column.sql)
    return column.finite if column.kind in (Kind.NUMBER, Kind.BOOLEAN) else None
