"""What the inverses of the scaling and encoding steps share.

Codes may be a model's predictions, so they are decoded to the nearest category. Its place is counted from 1.
"""

from collections.abc import Sequence

from prepline.columns import Column, Kind
from prepline.names import distinct_names, find, normalise
from prepline.sql import Sql, all_of, case, sql
from prepline.steps.base import Change
from prepline.steps.scope import Scope


def written_columns(names: Sequence[str], scope: Scope) -> list[Column]:
    """The columns that a step wrote. The rows hold all of them, or none, which leaves nothing to undo."""
    # Read from a file, `pay_<=50K` and `pay_>50K` come back as `pay_50k` and `pay_50k_2`.
    for spellings in (names, distinct_names(map(normalise, names))):
        if all(name in scope.types for name in spellings):
            return [scope.column(name, Kind.NUMBER) for name in spellings]
    if not any(find(name, scope.types) for name in names):
        return []
    return [scope.column(name, Kind.NUMBER) for name in names]


def restored(column: str, value: Sql, written: Sequence[Column], scope: Scope) -> Change:
    """The column, back in the place of those that were made from it."""
    drop = [other.name for other in written if other.name != column]
    if present := find(column, scope.types.keys() - drop):
        return Change({present: value}, drop=drop)
    return Change({column: value}, drop=drop, beside={column: drop[0]})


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
