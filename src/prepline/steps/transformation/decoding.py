"""From codes back to the place of their category, counted from 1.

The codes may be a model's predictions, so each function takes the nearest category.
"""

from collections.abc import Sequence

from prepline.columns import Column
from prepline.sql import Sql, all_of, case, sql


def highest(columns: Sequence[Column], low: float, high: float) -> Sql:
    """A row that is low throughout stood for an unseen value, and has no place."""
    return sql(
        """CASE WHEN greatest({each}) > least({each}) OR greatest({each}) > {middle}
        THEN list_position([{each}], greatest({each})) END""",
        each=[column.number for column in columns],
        middle=low / 2 + high / 2,
    )


def nearest_rank(column: Column, codes: Sequence[float]) -> Sql:
    """The codes are evenly spaced."""
    last = len(codes) - 1
    rank = sql(
        "least(greatest(round(({x} - {low}) / {step}), 0), {last}) + 1",
        x=column.number,
        low=codes[0],
        step=(codes[-1] - codes[0]) / last if last else 1,
        last=last,
    )
    return case([(column.is_missing, None)], rank)


def nearest_code(columns: Sequence[Column], codes: Sequence[Sequence[float]]) -> Sql:
    distances = sql(
        "list_transform([{codes}], lambda _code: list_distance(_code, [{each}]))",
        codes=[sql("[{code}]", code=list(code)) for code in codes],
        each=[sql("coalesce({x}, 0)", x=column.number) for column in columns],
    )
    complete = all_of(column.is_present for column in columns)
    return case([(complete, sql("list_position({distances}, list_min({distances}))", distances=distances))])
