"""A number as a linear function of other columns. Categories count by their most frequent values."""

from collections.abc import Sequence

from prepline.columns import Column, Kind
from prepline.errors import DataError
from prepline.sql import Sql, all_of, cast, count_where, sql
from prepline.stats.asks import Learning, aggregate, together
from prepline.stats.frequencies import most_frequent
from prepline.stats.regression import MOST_PREDICTORS, least_squares, prediction
from prepline.steps.base import Learned
from prepline.steps.cleaning.predictors import (
    MEASURED,
    MOST_LEVELS,
    category,
    predictors_for,
    recalled,
    refuse_target,
    remembered,
)
from prepline.steps.cleaning.typical import position, typical_of
from prepline.steps.scope import Scope


def learn_lines(columns: Sequence[Column], using: Sequence[str], scope: Scope) -> Learning[list[Learned]]:
    """A line for each column, none of which rests on the target."""
    predictors = yield from predictors_for(columns, using, scope, [Kind.NUMBER])
    for column, others in zip(columns, predictors, strict=True):
        refuse_target(others, column, scope)
        if not others:
            raise DataError(f"there is no other number to predict {column.name!r} from. Name one in `using`.")
    return (yield from together(map(learn_line, columns, predictors)))


def learn_line(column: Column, using: Sequence[Column]) -> Learning[Learned]:
    """From the complete rows, unless they are under half: then a predictor's gaps take its mean."""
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
        sql("count({y})", y=y), count_where(whole), *(typical_of(term, "mean") for term in terms)
    )
    means = [mean or 0.0 for mean in means]
    line = yield from least_squares(y, terms if 2 * complete >= known else _filled(terms, means))
    return line and {**line, "using": remembered(using), "levels": levels, "means": means}


def on_line(line: Learned, scope: Scope, *, despite_gaps: bool = False) -> Sql:
    """The prediction. It is missing where a predictor is, unless that one's mean is to stand in."""
    terms = _terms(recalled(line["using"], scope), line["levels"])
    return prediction(line, _filled(terms, line["means"]) if despite_gaps else terms)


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
