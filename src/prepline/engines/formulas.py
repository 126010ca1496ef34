"""The columns of a table that are cheaper to work out from its other columns than to write and to read back.

A reader's DuckDB evaluates them, so a formula may hold only what means the same in every version, time zone
and session.
"""

import re
from collections.abc import Sequence

from prepline.columns import FLOAT_TYPES, WHOLE_TYPES
from prepline.engines import Relation
from prepline.engines.layers import Layer, LookedUp, Projected, downwards, names_in, substituted
from prepline.redaction import redactor
from prepline.sql import Sql, cast, name

_TYPES = frozenset({*WHOLE_TYPES, *FLOAT_TYPES, "BOOLEAN", "VARCHAR", "DATE", "TIMESTAMP"})
_NAME = r'"(?:[^"]|"")*"'
_FUNCTION = "least|greatest|abs|isnan|isfinite|year|quarter|month|day"
_PLAIN = re.compile(
    rf"""(?ix)(?: {_NAME} | '[^']*' | \d+(?:\.\d+)?(?:e[-+]?\d+)? | [\s(),+*<>=] | -(?!-)
    | /\ [\d.]*[1-9][\d.]*e[-+]?\d+                    # with other divisors, a session's settings have a say
    | (?:case|when|then|else|end|and|or|not|is|null|true|false|in|between)\b
    | (?:cast|coalesce|{_FUNCTION})\(
    | as\ (?:tinyint|smallint|integer|bigint|double|boolean)\) | (?<='\ )as\ varchar\)
    )*+"""
)
_TEXT_TEST = re.compile(rf"\(({_NAME}) = ((?:'[^']*')+)\)|{_NAME}|'[^']*'")
_MOST_VALUES_READ = 8

_Origin = tuple[int, str]


def formulas_for(rows: Relation, columns: Sequence[str]) -> dict[str, Sql]:
    """Each reads only those of the `columns` that have no formula, of which there is at least one."""
    layers = list(downwards(rows.layer))
    usable = {_origin(layers, 0, column): column for column in columns if rows.types[column] in _TYPES}
    formulas: dict[str, Sql] = {}
    for (depth, made_as), column in sorted(usable.items(), reverse=True):
        layer = layers[depth] if depth < len(layers) else None
        if not (isinstance(layer, Projected) and _PLAIN.fullmatch((value := layer.columns[made_as]).text)):
            continue
        if redactor().sql(value.text) != value.text:
            # A view's text would hold the value of a variable.
            continue
        inputs = {read: usable.get(_origin(layers, depth + 1, read), "") for read in names_in(value)}
        texts = [read for read, c in inputs.items() if rows.types.get(c) == "VARCHAR"]
        if all(inputs.values()) and (bytewise := _comparing_bytes(value, texts)):
            values = {read: formulas.get(c, name(c)) for read, c in inputs.items()}
            formula = substituted(_with_built_ins(bytewise), values)
            if len(names_in(formula)) <= _MOST_VALUES_READ:
                formulas[column] = cast(formula, rows.types[column])
    return formulas if len(formulas) < len(columns) else {}


def _comparing_bytes(value: Sql, texts: Sequence[str]) -> Sql | None:
    """A reader's collation may make `a` equal `A`. None if text is used but to compare it with a constant."""
    tests = {name(text).text for text in texts}

    def rewritten(template: str) -> Sql:
        return Sql(_TEXT_TEST.sub(lambda at: at.expand(template) if at[1] in tests else at[0], value.text))

    rest = rewritten("TRUE")
    if set(texts).intersection(names_in(rest)):
        return None
    return rewritten(r"(system.main.encode(\1) = system.main.encode(\2))")


def _with_built_ins(value: Sql) -> Sql:
    """In a view, a bare `quarter` would mean the user's macro of that name, once the file has one."""
    calls = rf"(?i){_NAME}|'[^']*'|\b({_FUNCTION})\("
    return Sql(re.sub(calls, lambda at: f"system.main.{at[0]}" if at[1] else at[0], value.text))


def _origin(layers: Sequence[Layer], start: int, column: str) -> _Origin:
    """The layer, counted from the top, that gave a column its values, and what it called them."""
    for depth, layer in enumerate(layers[start:], start):
        if isinstance(layer, LookedUp) and column in layer.brought:
            return depth, column
        if isinstance(layer, Projected):
            value = layer.columns.get(column)
            if value is None or not re.fullmatch(_NAME, value.text):
                return depth, column
            [column] = names_in(value)
    return len(layers), column
