"""Compares a table's few rows with those that a unit test expects."""

import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.commands.given_rows import fits, typed_value
from prepline.engines import Relation
from prepline.names import resolve
from prepline.sql import Sql, cast, sql

Row = dict[str, Any]
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-6, 1e-9


def differing_rows(rows: Relation, expected: Sequence[Mapping[str, Any]]) -> tuple[list[Row], list[Row]]:
    """The expected rows that are missing, and the rows that were not expected, in the columns that are named."""
    rows = rows.published().store()
    expected = [{resolve(column, rows.types): value for column, value in row.items()} for row in expected]
    named = list(dict.fromkeys(column for row in expected for column in row))
    columns = [rows.column(column) for column in named or rows.columns]
    found = rows.fetch("SELECT {texts} FROM {rows} ORDER BY ALL", texts=[_as_text(c, c.sql) for c in columns])
    left = [{c.name: _parsed(c, text) for c, text in zip(columns, row, strict=True)} for row in found]
    missing = []
    for row in expected:
        wanted = {c.name: _expected(rows, c, row.get(c.name)) for c in columns}
        # An exact partner comes first, so that the tolerance takes none from another row.
        partner = wanted if wanted in left else next((other for other in left if _equal(wanted, other)), None)
        if partner is None:
            missing.append(wanted)
        else:
            left.remove(partner)
    return missing, left


def _expected(rows: Relation, column: Column, value: Any) -> Any:
    """As the column would hold it, if it can."""
    if value is None:
        return None
    text = _as_text(column, typed_value(value, column.type))
    [(held, spelled)] = rows.engine.fetch(
        sql("SELECT {fits}, {text}", fits=fits(value, column.type), text=text)
    )
    return _parsed(column, spelled) if held else value


def _as_text(column: Column, value: Sql) -> Sql:
    return cast(sql("to_json({value})", value=value) if column.is_nested else value, "VARCHAR")


def _parsed(column: Column, text: str | None) -> Any:
    if text is None:
        return None
    if column.is_nested or column.is_whole or column.kind is Kind.BOOLEAN:
        return json.loads(text)
    if column.type in FLOAT_TYPES:
        return None if math.isnan(number := float(text)) else number
    return Decimal(text) if column.kind is Kind.NUMBER else text


def _equal(wanted: Any, found: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(found, dict):
        return wanted.keys() == found.keys() and all(_equal(wanted[key], found[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(found, list):
        return len(wanted) == len(found) and all(map(_equal, wanted, found))
    if isinstance(wanted, float) and isinstance(found, float):
        return math.isclose(wanted, found, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return bool(wanted == found)
