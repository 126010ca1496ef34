"""Predicting a column from others: choosing the predictors, sampling examples, and the linear model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.columns import Column, Kind
from prepline.errors import DataError
from prepline.sql import TRUE, Sql, all_of, cast, count_where, sql
from prepline.stats import Array
from prepline.stats.asks import Learning, aggregate, together
from prepline.stats.descriptive import most_frequent, position, statistic_sql
from prepline.stats.regression import MOST_PREDICTORS, least_squares, prediction
from prepline.stats.sampling import SIZE, Sample, sample
from prepline.steps.base import Learned
from prepline.steps.scope import Scope

MEASURED = (Kind.NUMBER, Kind.TIME)
USABLE = (*MEASURED, Kind.TEXT, Kind.BOOLEAN)
MOST_LEVELS = 50
MOST_BY_DEFAULT = 20
_MOST_NAMED = 200
_ROWS_TO_CHOOSE_BY = 5_000
_LEVELS_TO_CHOOSE_BY = 5


def names_and_kinds(columns: Iterable[Column]) -> list[list[str]]:
    """Names with their kinds: in new data an all-null column has no type of its own."""
    return [[column.name, column.kind.value] for column in columns]


def columns_named(columns: Iterable[Sequence[str]], scope: Scope) -> list[Column]:
    return [scope.column(name, Kind(kind)) for name, kind in columns]


def category(column: Column) -> Sql:
    return column.sql if column.type == "VARCHAR" else cast(column.value, "VARCHAR")


def by_kind(columns: Sequence[Column]) -> tuple[list[Column], list[Column]]:
    """The numbers and times, then the categories."""
    return [c for c in columns if c.kind in MEASURED], [c for c in columns if c.kind not in MEASURED]


def sample_of(columns: Sequence[Column], scope: Scope, size: int, where: Sql = TRUE) -> Learning[Sample]:
    numbers, categories = by_kind(columns)
    values = list(map(position, numbers)), list(map(category, categories))
    return sample(*values, seed=scope.seed, size=size, where=where)


def frequent_levels(values: Sequence[str | None], weights: Array, most: int = MOST_LEVELS) -> list[str]:
    counts: Counter[str] = Counter()
    for value, weight in zip(values, weights.tolist(), strict=True):
        if value is not None:
            counts[value] += weight
    return sorted(sorted(counts, key=lambda value: (-counts[value], value))[:most])


def refuse_target(using: Sequence[Column], column: Column, scope: Scope) -> None:
    telling = [other.name for other in using if scope.tells_target(other.name)]
    if telling and not scope.tells_target(column.name):
        raise DataError(
            f"`using` holds the target {telling[0]!r}, which would leak into {column.name!r}. Leave it out."
        )


def predictors_for(
    columns: Sequence[Column], using: Sequence[str], scope: Scope, kinds: Sequence[Kind]
) -> Learning[list[list[Column]]]:
    """For each column those of `using`; by default the features of these kinds that tell most about it."""
    if using:
        named = scope.pick(using, *USABLE)
        if len(named) > _MOST_NAMED:
            raise DataError(
                f"`using` names {len(named):,} columns, and the limit is {_MOST_NAMED}. Name fewer."
            )
        return [[other for other in named if other != column] for column in columns]
    features = [feature for feature in scope.features() if feature.kind in kinds]
    if len(features) <= MOST_BY_DEFAULT and not by_kind(features)[1]:
        return [[other for other in features if other != column] for column in columns]
    return (yield from _most_related(columns, features, scope))


def _most_related(
    columns: Sequence[Column], features: Sequence[Column], scope: Scope
) -> Learning[list[list[Column]]]:
    import numpy as np

    numbers, categories = by_kind(list(dict.fromkeys([*features, *columns])))
    drawn = yield from sample_of([*numbers, *categories], scope, _ROWS_TO_CHOOSE_BY)
    if not len(drawn):
        return [[] for _ in columns]
    blocks = {column: drawn.numbers[:, [index]] for index, column in enumerate(numbers)}
    unfit = set()
    for column, values in zip(categories, drawn.categories, strict=True):
        levels = frequent_levels(values, drawn.weights, _LEVELS_TO_CHOOSE_BY) or [""]
        blocks[column] = np.array([[value == level for level in levels] for value in values], dtype=float)
        # Names, ids and free text say nothing about other rows.
        if len(set(values) - {None}) > min(MOST_LEVELS, max(3, drawn.weights.sum() / 2)):
            unfit.add(column)
    strengths = _strongest_correlations(list(blocks.values()), drawn.weights)
    place = {column: index for index, column in enumerate(blocks)}
    candidates = [feature for feature in features if feature not in unfit]
    places = [place[feature] for feature in candidates]
    chosen = []
    for column in columns:
        ranked = np.argsort(-strengths[place[column], places], kind="stable")[: MOST_BY_DEFAULT + 1]
        best = [index for index in ranked if candidates[index] != column][:MOST_BY_DEFAULT]
        chosen.append([candidates[index] for index in sorted(best)])
    return chosen


def _strongest_correlations(blocks: Sequence[Array], weights: Array) -> Array:
    """For each two blocks of columns, the greatest correlation between a column of each."""
    import numpy as np

    from prepline.stats.kmeans import standardised

    scores = np.nan_to_num(standardised(np.hstack(blocks), weights)[0])
    correlations = np.abs((scores.T * weights) @ scores) / weights.sum()
    starts = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    # Rounded, so that the order of the sums cannot break a tie.
    return np.maximum.reduceat(np.maximum.reduceat(correlations, starts, axis=0), starts, axis=1).round(9)


@dataclass(frozen=True)
class Examples:
    outcomes: list[Any]
    """Numbers, or else text that casts to the column's type."""
    numbers: Array
    categories: list[list[str | None]]
    weights: Array
    using: list[list[str]]
    """The predictors: those of `numbers`, then those of `categories`."""

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.outcomes[0], float)


def examples_of(
    column: Column, using: Sequence[Column], scope: Scope, *, huge: bool, size: int = SIZE
) -> Learning[Examples | None]:
    measured, named = by_kind(using)
    numbers, categories = list(map(position, measured)), list(map(category, named))
    numeric = column.kind is Kind.NUMBER and not huge
    outcome = column.finite if numeric else category(column)
    (numbers if numeric else categories).append(outcome)
    present = sql("{outcome} IS NOT NULL", outcome=outcome)
    drawn = yield from sample(numbers, categories, seed=scope.seed, size=size, where=present)
    if not len(drawn):
        return None
    return Examples(
        outcomes=drawn.numbers[:, -1].tolist() if numeric else drawn.categories[-1],
        numbers=drawn.numbers[:, : len(measured)],
        categories=drawn.categories[: len(named)],
        weights=drawn.weights,
        using=names_and_kinds([*measured, *named]),
    )


def learn_lines(columns: Sequence[Column], using: Sequence[str], scope: Scope) -> Learning[list[Learned]]:
    """A linear model for each column. None uses the target as a predictor."""
    predictors = yield from predictors_for(columns, using, scope, [Kind.NUMBER])
    for column, others in zip(columns, predictors, strict=True):
        refuse_target(others, column, scope)
        if not others:
            raise DataError(f"there is no other number to predict {column.name!r} from. Name one in `using`.")
    return (yield from together(map(learn_line, columns, predictors)))


def learn_line(column: Column, using: Sequence[Column]) -> Learning[Learned]:
    """From the complete rows, unless they are under half: then a predictor's nulls take its mean."""
    y = column.finite
    counts = yield from aggregate(*(sql("count({x})", x=other.value) for other in using))
    using = [other for other, count in zip(using, counts, strict=True) if count]
    levels = yield from together(map(_levels, using))
    terms = _terms(using, levels)
    if len(terms) > MOST_PREDICTORS:
        raise DataError(
            f"`using` makes {len(terms):,} terms, one for each number and for each category, and the limit "
            f"is {MOST_PREDICTORS}. Name fewer columns."
        )
    whole = all_of(sql("{x} IS NOT NULL", x=x) for x in [y, *terms])
    known, complete, *means = yield from aggregate(
        sql("count({y})", y=y), count_where(whole), *(statistic_sql(term, "mean") for term in terms)
    )
    means = [mean or 0.0 for mean in means]
    line = yield from least_squares(y, terms if 2 * complete >= known else _filled(terms, means))
    return line and {**line, "using": names_and_kinds(using), "levels": levels, "means": means}


def on_line(line: Learned, scope: Scope, *, despite_nulls: bool = False) -> Sql:
    """The prediction. It is missing where a predictor is, unless that one's mean is to stand in."""
    terms = _terms(columns_named(line["using"], scope), line["levels"])
    return prediction(line, _filled(terms, line["means"]) if despite_nulls else terms)


def _levels(column: Column) -> Learning[list[str] | None]:
    if column.kind in MEASURED:
        return None
    return sorted((yield from most_frequent(category(column), MOST_LEVELS)))


def _terms(using: Sequence[Column], levels: Sequence[list[str] | None]) -> list[Sql]:
    terms = []
    for column, own in zip(using, levels, strict=True):
        if own is None:
            terms.append(position(column))
        else:
            tests = (sql("{x} = {level}", x=category(column), level=level) for level in own)
            terms += [cast(test, "DOUBLE") for test in tests]
    return terms


def _filled(terms: Sequence[Sql], means: Sequence[float]) -> list[Sql]:
    return [sql("coalesce({x}, {mean})", x=x, mean=mean) for x, mean in zip(terms, means, strict=True)]
