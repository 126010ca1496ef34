"""Which of very many pairs of columns are worth measuring exactly, estimated from one bounded sample."""

from collections.abc import Sequence

import numpy as np

from prepline.columns import Column, Kind
from prepline.stats import Array
from prepline.stats.asks import Learning
from prepline.stats.sampling import sample

_MOST_ROWS = 20_000
_MOST_CELLS = 2_000_000
_SCORINGS = 2


def strongest_pairs(columns: Sequence[Column], strength: Array, most: int) -> list[tuple[int, int]]:
    """For each measure, the places of its `most` strongest pairs."""
    first, second = np.triu_indices(len(columns), 1)
    numeric = np.array([column.kind is Kind.NUMBER for column in columns], dtype=int)
    order = np.argsort(-strength[first, second], kind="stable")
    kinds = (numeric[first] + numeric[second])[order]
    return [(int(first[i]), int(second[i])) for kind in range(3) for i in order[kinds == kind][:most]]


def estimates(columns: Sequence[Column], *, seed: int) -> Learning[Array]:
    """A symmetric matrix of rough strengths. The columns are numbers and categories that vary."""
    strength = np.zeros((len(columns), len(columns)))
    if len(columns) < 2:
        return strength
    numbers = [place for place, column in enumerate(columns) if column.kind is Kind.NUMBER]
    categories = [place for place, column in enumerate(columns) if column.kind is not Kind.NUMBER]
    drawn = yield from sample(
        [columns[place].finite for place in numbers],
        [columns[place].sql for place in categories],
        seed=seed,
        size=min(_MOST_ROWS, _MOST_CELLS // (len(numbers) + _SCORINGS * len(categories))),
    )
    codes = [_coded(values) for values in drawn.categories]
    # If one category determines another, it also determines any score given to the other's values. So a few random
    # scores stand for a category, and no pair needs a table of its own.
    random = np.random.default_rng(abs(seed))
    scores = [np.append(random.normal(size=c.max() + 1), np.nan)[c] for c in codes for _ in range(_SCORINGS)]
    with np.errstate(all="ignore"):
        x, present = _centred(np.column_stack([drawn.numbers, *scores]))
        count = len(numbers)
        strength[np.ix_(numbers, numbers)] = _correlations(x[:, :count], present[:, :count], drawn.weights)
        terms = [np.ascontiguousarray(term * drawn.weights[:, None]) for term in (present, x, x * x)]
        for place, code in zip(categories, codes, strict=True):
            ratios = _ratios(code, *terms)
            strength[place, numbers] = ratios[:count]
            strength[place, categories] = ratios[count:].reshape(-1, _SCORINGS).max(axis=1)
    strength = np.nan_to_num(strength, posinf=0)
    return np.maximum(strength, strength.T).round(6)


def _coded(values: Sequence[str | None]) -> Array:
    """Numbers from 0, and -1 for a null."""
    codes: dict[str | None, int] = {None: -1}
    return np.array([codes.setdefault(value, len(codes) - 1) for value in values])


def _centred(matrix: Array) -> tuple[Array, Array]:
    """With 0 for nulls, and a matrix that has 1 where there is a value."""
    present = ~np.isnan(matrix)
    x = np.where(present, matrix, 0)
    x = np.nan_to_num(x / np.abs(x).max(axis=0))
    return np.where(present, x - x.sum(axis=0) / present.sum(axis=0), 0), present.astype(float)


def _correlations(x: Array, present: Array, weights: Array) -> Array:
    """Each pair on the rows that have both."""
    weighted = present * weights[:, None]
    rows, sums = present.T @ weighted, x.T @ weighted
    spread = (x * x).T @ weighted - sums * sums / rows
    return np.abs(x.T @ (x * weights[:, None]) - sums * sums.T / rows) / np.sqrt(spread * spread.T)


def _ratios(code: Array, present: Array, x: Array, squares: Array) -> Array:
    """The correlation ratio of one category with every column, adjusted for the number of groups."""
    from scipy.sparse import csr_array

    filled = np.flatnonzero(code >= 0)
    groups = csr_array((np.ones(len(filled)), (code[filled], filled)), shape=(code.max() + 1, len(code)))
    counts, sums = groups @ present, groups @ x
    rows, all_squares = counts.sum(axis=0), (code >= 0).astype(float) @ squares
    within = all_squares - np.nan_to_num(sums * sums / counts).sum(axis=0)
    overall = all_squares - sums.sum(axis=0) ** 2 / rows
    adjustment = len(filled) / max(1, len(filled) - groups.shape[0])
    return np.sqrt(np.clip(1 - within / overall * adjustment, 0, 1))
