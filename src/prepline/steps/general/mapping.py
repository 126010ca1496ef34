"""Steps that are written as one mapping from column names: `rename`, `derive`, and `cast` with its lossless casts."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from prepline import user_sql
from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.errors import DataError
from prepline.names import FOLD, OWN, SPLIT, find, written_as
from prepline.sql import Sql, case, expr, sql, try_cast
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep, clash
from prepline.steps.scope import Scope

_PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
# A FLOAT holds seven digits.
_SHORT_AND_WHOLE = r"^-?[0-9]{1,7}$"
_INFINITY = r"(?i)^[+-]?inf(inity)?$"
_ISO_DATE = r"^[0-9]{4}-"


class MappingStep(RowStep):
    """In Python: `Derive(amount="price * qty")`, or `Derive({"amount": "price * qty"})`."""

    model_config = ConfigDict(extra="allow")

    def __init__(self, mapping: Mapping[str, str] | None = None, /, **entries: Any) -> None:
        super().__init__(**{**(mapping or {}), **entries})

    @property
    def entries(self) -> dict[str, str]:
        return self.__pydantic_extra__ or {}

    @model_validator(mode="after")
    def _names_a_column(self) -> Self:
        if not self.entries:
            raise ValueError("name at least one column")
        return self


class Rename(MappingStep):
    """Give columns new names: `{old: new}`. The key and the target follow.

    ```yaml
    step: {rename: {qty: quantity}}
    rows: {qty: [2]}
    gives: {quantity: [2]}
    ```
    """

    __pydantic_extra__: dict[str, str] = Field(init=False)

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Renames(self.entries)]

    def change(self, scope: Scope, learned: Learned) -> Change:
        present = {old: new for old, new in self.entries.items() if not scope.lacks_target(old)}
        renames = {scope.column(old).name: new for old, new in present.items()}
        copies = {renames.pop(old): scope.column(old).sql for old in OWN.intersection(renames)}
        if taken := copies.keys() & scope.types.keys():
            raise clash(min(taken))
        absent = {scope.target or old: new for old, new in self.entries.items() if old not in present}
        return Change(copies, renames=renames | absent)

    def undo(self, scope: Scope, learned: Learned) -> Change | None:
        renamed = {new: old for old, new in self.entries.items() if new in scope.types and old not in OWN}
        return Change(renames=renamed)


class Cast(MappingStep):
    """Change types: `{column: type}`. A row whose value would be altered is quarantined.

    ```yaml
    step: {cast: {qty: integer}}
    rows: {qty: ["2", "2.6", "many"]}
    gives: {qty: [2]}
    ```
    """

    __pydantic_extra__: dict[str, user_sql.TypeName] = Field(init=False)

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Rewrites(list(self.entries), keeps_values=True)]

    def change(self, scope: Scope, learned: Learned) -> Change:
        columns, quarantine = {}, []
        for spelling, type_name in self.entries.items():
            if not scope.lacks_target(spelling):
                column = scope.column(spelling)
                # In a load, rows that the cast would alter are quarantined, so the value needs no guard.
                columns[column.name] = (
                    converted(column, type_name) if scope.new_data else recast(column, type_name)[0]
                )
                quarantine.append(
                    (altered_by(column, type_name), f"{column.name} cannot be held exactly as {type_name}")
                )
        return Change(columns, quarantine=quarantine)


class Derive(MappingStep):
    """Compute columns: `{column: SQL expression}`. An expression may use the columns before it.

    ```yaml
    step: {derive: {amount: price * qty, large: amount > 20}}
    rows: {price: [9.5, 4], qty: [3, 2]}
    gives: {price: [9.5, 4], qty: [3, 2], amount: [28.5, 8], large: [true, false]}
    ```
    """

    __pydantic_extra__: dict[str, user_sql.RowExpression] = Field(init=False)

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Writes(column, sql=text) for column, text in self.entries.items()]

    def expressions(self) -> list[str]:
        return list(self.entries.values())

    @property
    def row_wise(self) -> bool:
        return not any(map(user_sql.looks_across_rows, self.entries.values()))

    def change(self, scope: Scope, learned: Learned) -> Change:
        made: dict[str, Sql] = {}
        for spelling, text in self.entries.items():
            read = user_sql.columns_in(text)
            column = written_as(spelling, scope.types, read)
            if scope.lacks_target(column) and any(find(c, [*scope.types, *made]) is None for c in read):
                continue
            if scope.new_data and (split_columns := {SPLIT, FOLD}.intersection(read) - scope.types.keys()):
                raise DataError(
                    f"{column!r} is computed from {min(split_columns)}, which new rows do not have. For a statistic of "
                    "the training rows, use a step that learns, such as `scale` or `impute`."
                )
            made[column] = scope.expression(text, made)
        return Change(made)


def converted(column: Column, type_name: str) -> Sql:
    """The value in the new type, or a null where that would alter it."""
    new, same = recast(column, type_name)
    return case([(same, new)])


def altered_by(column: Column, type_name: str) -> Sql:
    _, same = recast(column, type_name)
    return expr("{present} AND {same} IS NOT TRUE", present=column.is_present, same=same)


def recast(column: Column, type_name: str) -> tuple[Sql, Sql]:
    """The value in the new type, and a condition that is true only where that leaves it unaltered."""
    trimmed = column.type == "VARCHAR" and type_name != "VARCHAR"
    x = sql("trim({x})", x=column.sql) if trimmed else column.value
    if column.kind is Kind.TEXT and kind_of(type_name) is Kind.TIME and type_name != "TIMESTAMP_NS":
        # A direct cast would drop an offset.
        timestamp = try_cast(x, "TIMESTAMPTZ")
        new = try_cast(timestamp, type_name)
        same = "regexp_matches({x}, {iso}) AND {new} = {timestamp}"
        return new, expr(same, x=x, iso=_ISO_DATE, new=new, timestamp=timestamp)
    new = try_cast(x, type_name)
    return new, _is_same(column, x, new, type_name)


def _is_same(column: Column, x: Sql, new: Sql, type_name: str) -> Sql:
    kind = kind_of(type_name)
    if kind is Kind.TEXT or (column.kind is Kind.TEXT and kind is not Kind.NUMBER):
        return expr("{new} IS NOT NULL", new=new)
    if column.kind is not Kind.TEXT:
        if type_name == "FLOAT":
            # 0.1 is still 0.1 to a reader, although its bits differ.
            new = try_cast(new, "VARCHAR")
        return expr("{back} = {x}", back=try_cast(new, column.type), x=x)
    spelled = sql("regexp_matches({x}, {pattern})", x=x, pattern=f"{_PLAIN_NUMBER}|{_INFINITY}")
    if type_name in FLOAT_TYPES:
        fits = expr(
            "{shown} = {double} AND (NOT regexp_matches({x}, '^[+-]?[0-9]+$') OR {whole} = {whole_before})",
            shown=new if type_name == "DOUBLE" else try_cast(try_cast(new, "VARCHAR"), "DOUBLE"),
            double=try_cast(x, "DOUBLE"),
            x=x,
            whole=try_cast(new, "HUGEINT"),
            whole_before=try_cast(x, "HUGEINT"),
        )
    else:
        wide = "DECIMAL(38,18)"
        fits = expr(
            "coalesce({exact} = {exact_before}, {near} = {near_before})",
            exact=try_cast(new, wide),
            exact_before=try_cast(x, wide),
            near=try_cast(new, "DOUBLE"),
            near_before=try_cast(x, "DOUBLE"),
        )
    # Most numbers are short and whole, which is quick to see and fits any type that takes it at all.
    short = sql("regexp_matches({x}, {pattern})", x=column.sql, pattern=_SHORT_AND_WHOLE)
    return case(
        [(short, sql("{new} IS NOT NULL", new=new))], expr("{spelled} AND {fits}", spelled=spelled, fits=fits)
    )
