"""Replacing values by a list or by a pattern."""

import re
from typing import Any, Self

from pydantic import Field, model_validator

from prepline.columns import Column, Kind
from prepline.sql import Sql, case, cast, sql
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.values import Scalar, as_text, read_as, type_holding, widened
from prepline.steps.scope import Scope
from prepline.steps.transformation.categories import Category, coded


class Replace(ColumnStep):
    """Replace listed values, or the parts of text that match a pattern.

    ```yaml
    step: {replace: {columns: [country], values: {UK: GB, unknown: null}}}
    rows: {country: [UK, FR, unknown]}
    gives: {country: [GB, FR, null]}
    ```
    """

    values: dict[Category, Scalar | None] | None = Field(None, min_length=1)
    """Whole values, old to new; `null` blanks the value. A new value of another kind makes the column text."""
    pattern: str | None = Field(None, min_length=1)
    """A regular expression in RE2's syntax. Every match is replaced."""
    with_: str | None = Field(None, alias="with")
    r"""What replaces a match, where `\1` is its first group. With `null`, a matching value becomes missing."""

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if (self.values is None) == (self.pattern is None):
            raise ValueError("give either `values`, or `pattern` and `with`")
        if (self.pattern is not None) != ("with_" in self.model_fields_set) and (self.pattern or self.with_):
            raise ValueError("`pattern` and `with` go together")
        if self.pattern is not None:
            _check_pattern(self.pattern, self.with_ or "")
        return self

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Sql | Change:
        if self.values is not None:
            return self._listed(column, self.values, scope)
        x = cast(scope.column(column.name, Kind.TEXT).sql, "VARCHAR")
        if self.with_ is None:
            replaced = case([(sql("regexp_matches({x}, {pattern})", x=x, pattern=self.pattern), None)], x)
        else:
            replaced = sql("regexp_replace({x}, {old}, {new}, 'g')", x=x, old=self.pattern, new=self.with_)
        return Change({column.name: replaced}, per_value=[column.name])

    def _listed(self, column: Column, values: dict[str, Any], scope: Scope) -> Sql:
        if column.kind is Kind.OTHER:
            scope.column(column.name, Kind.TEXT, Kind.NUMBER, Kind.BOOLEAN, Kind.TIME)
        possible = {old: new for old, new in values.items() if _suits(old, column)}
        if not possible and not scope.new_data:
            scope.warn(f"{column.name!r} is {column.type}, so it cannot hold any of the old `values`.")
        if not all(new is None or _suits(new, column) for new in possible.values()):
            texts = [(old, None if new is None else as_text(new)) for old, new in possible.items()]
            return coded(column, texts, "VARCHAR", cast(column.value, "VARCHAR"))
        typed = [(old, None if new is None else read_as(new, column)) for old, new in possible.items()]
        written = type_holding(column, (new for _, new in typed))
        return coded(column, typed, written, widened(column, written))


def _suits(value: object, column: Column) -> bool:
    try:
        read_as(value, column)
    except ValueError:
        return False
    return True


def _check_pattern(pattern: str, replacement: str) -> None:
    import duckdb

    escapes = re.findall(r"\\(.?)", replacement, flags=re.DOTALL)
    if any(escape not in tuple("0123456789\\") for escape in escapes):
        raise ValueError(r"in `with`, a backslash starts a group such as \1. Write \\ for a backslash itself")
    group = max((escape for escape in escapes if escape.isdigit()), default="0")
    try:
        with duckdb.connect() as connection:
            connection.execute("SELECT regexp_matches('', ?)", [pattern])
            # The empty branch always matches, so the mark is written unless the group is lacking.
            probe = connection.execute(
                "SELECT regexp_replace('', ?, ?)", [f"|{pattern}", f"#\\{group}"]
            ).fetchall()
    except duckdb.Error as error:
        reason = str(error).partition(": ")[2].splitlines()[0]
        if "rewrite" not in reason.lower():
            raise ValueError(f"`pattern` is not a regular expression in RE2's syntax: {reason}") from None
        probe = []
    if probe != [("#",)]:
        raise ValueError(f"`with` names group {group}, which `pattern` does not have")
