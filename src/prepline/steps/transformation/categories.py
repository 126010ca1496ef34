"""Categories to codes and back, for the encoding steps.

Categories are stored as text, and compared in the column's type. A code may be a model's prediction, so it is
decoded to the nearest category. Positions in a list of categories count from 1.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from prepline import user_sql
from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.names import distinct_names, find, normalise
from prepline.privacy import examples
from prepline.sql import Sql, all_of, case, cast, expr, sql
from prepline.stats.asks import Learning, query
from prepline.steps.base import Change
from prepline.steps.lookup import is_among, lookup, packed_list
from prepline.steps.scope import Scope

CATEGORY_KINDS = (Kind.TEXT, Kind.NUMBER, Kind.BOOLEAN, Kind.TIME)
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_MOST_DIGITS = 38


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else str(value) if isinstance(value, date) else value


def each_once(values: list[str]) -> list[str]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is listed more than once")
    return values


Category = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Order = Annotated[list[Category], Field(min_length=1), AfterValidator(each_once)]


def coded(column: Column, codes: Iterable[tuple[str, Any]], code_type: str, otherwise: object = None) -> Sql:
    """The code of the column's category."""
    key, entries = _comparable(column, codes)
    return lookup([key], entries, code_type, otherwise)


def is_unlisted(column: Column, categories: Iterable[str]) -> Sql:
    key, entries = _comparable(column, ((category, None) for category in categories))
    listed = is_among([key], [entry[:1] for entry in entries])
    return expr("NOT {missing} AND NOT {listed}", missing=column.is_missing, listed=listed)


def category_at(place: Sql, categories: Sequence[str | None], type_name: str) -> Sql:
    """The category at a place in the list, counted from 1, as a value of the type that it came from."""
    values = packed_list(categories or [None], "VARCHAR")
    listed = sql("list_extract({values}, {place})", values=values, place=cast(place, "BIGINT"))
    return cast(listed, user_sql.type_name(type_name))


def own_type(column: Column) -> str:
    """The type to give a category back in."""
    return "VARCHAR" if column.kind is Kind.TEXT else column.type


def warn_of_unlisted(column: Column, categories: Iterable[str], field: str, scope: Scope) -> Learning[None]:
    found = yield from query(
        "SELECT DISTINCT {x} FROM {rows} WHERE {unlisted} ORDER BY 1 LIMIT 3",
        x=column.sql,
        unlisted=is_unlisted(column, categories),
    )
    if found:
        values = examples(column.name, found)
        scope.warn(f"{column.name!r} holds values that `{field}` lacks, such as {values}. They get no code.")


def _comparable(column: Column, codes: Iterable[tuple[str, Any]]) -> tuple[Column, list[tuple[Any, Any]]]:
    """Leaves out the categories that the column cannot hold: cast to its type, 1.5 would match 2."""
    if column.kind is Kind.TEXT:
        return column, list(codes)
    entries: dict[Any, Any] = {}
    for category, code in codes:
        if (value := _read(category, column)) is not None:
            entries.setdefault(value, code)
    if column.is_whole:
        type_name = "BIGINT" if all(abs(value) < 2**63 for value in entries) else "HUGEINT"
    elif column.type.startswith("DECIMAL"):
        type_name = f"DECIMAL({_MOST_DIGITS},{column.decimals})"
    else:
        type_name = "TIMESTAMP" if column.type == "DATE" else column.type
    return Column(column.name, type_name), list(entries.items())


def _read(category: str, column: Column) -> Any:
    try:
        if column.kind is Kind.NUMBER:
            return float(category) if column.type in FLOAT_TYPES else _exact(Decimal(category), column)
        if column.kind is Kind.TIME:
            return datetime.fromisoformat(category) and category
    except (ValueError, ArithmeticError):
        return None
    return _TRUTHS.get(category.lower()) if column.kind is Kind.BOOLEAN else category


def _exact(number: Decimal, column: Column) -> int | Decimal | None:
    scale = column.decimals
    if not -_MOST_DIGITS <= number.adjusted() < _MOST_DIGITS - scale or Fraction(number) * 10**scale % 1:
        return None
    return int(number) if column.is_whole else number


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
