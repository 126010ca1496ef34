"""The rows that a unit test spells out in YAML: as typed relations, and compared with a table's."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

from prepline.columns import FLOAT_TYPES, Column, Kind, kind_of
from prepline.engines import Engine, Relation
from prepline.errors import DataError
from prepline.names import FILE, ORDER, ROW, SOURCE, comparable_name, find, resolve
from prepline.sql import NULL, Sql, aliased, all_of, cast, expr, literal, name, names, sql, try_cast

_ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[+-]\d\d(:?\d\d)?)?)?"
)
# A relation needs a column, although nothing is known about its rows.
_PLACEHOLDER = "no_column"
Row = dict[str, Any]
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-6, 1e-9


@dataclass
class Given:
    """The rows that stand for one source or table."""

    name: str
    is_source: bool
    rows: Sequence[Mapping[str, Any]]
    known: Mapping[str, str]
    """Its columns in the release, with their types."""
    declared: Mapping[str, str] = field(default_factory=dict)
    """The types that the pipeline file gives."""

    def __post_init__(self) -> None:
        self.rows = [{self._spelled(column): value for column, value in row.items()} for row in self.rows]
        self.declared = {self._spelled(column): kind for column, kind in self.declared.items()}
        self.named = list(dict.fromkeys(column for row in self.rows for column in row))
        self.columns = list(dict.fromkeys([*self.known, *self.named, *self.declared]))

    def lacks(self, column: str) -> bool:
        return find(column, self.columns) is None

    def add_null_column(self, column: str) -> None:
        self.columns.append(self._spelled(column))

    def assume_time(self, column: str) -> bool:
        """Makes a column a TIMESTAMP if nothing else gives it a type, and says whether it did."""
        found = find(column, self.columns)
        if not found or self.known.get(found) or found in self.declared:
            return False
        if any(row.get(found) is not None for row in self.rows):
            return False
        self.declared = {**self.declared, found: "TIMESTAMP"}
        return True

    def relation(self, engine: Engine) -> Relation:
        """With the columns that track a row, which tell its place in the list."""
        columns = self.columns or [_PLACEHOLDER]
        values = {column: [row.get(column) for row in self.rows] for column in columns}
        types = {column: self._type(engine, column, values[column]) for column in columns}
        typed = [[typed_value(v, kind) if kind else NULL for v in values[c]] for c, kind in types.items()]
        listed = [sql("({row})", row=[*row, place]) for place, row in enumerate(zip(*typed, strict=True))]
        # DuckDB fits a bare NULL to whatever reads it.
        selected = {column: cast(name(column), kind) if kind else NULL for column, kind in types.items()}
        if self.is_source:
            selected.setdefault(SOURCE, literal(self.name))
        order = cast(name(ORDER), "BIGINT")
        selected |= {FILE: cast(None, "VARCHAR"), ROW: expr("{order} + 1", order=order), ORDER: order}
        return engine.query(
            "SELECT {selected} FROM (VALUES {listed}) AS given ({columns}) LIMIT {count}",
            selected=aliased(selected),
            listed=listed or sql("({row})", row=[None] * (len(columns) + 1)),
            columns=names([*columns, ORDER]),
            count=len(listed),
        )

    def _spelled(self, column: str) -> str:
        """A source's headers are normalised when they are read."""
        return find(column, self.known) or (comparable_name(column) if self.is_source else column)

    def _type(self, engine: Engine, column: str, values: Sequence[Any]) -> str | None:
        """The release's type yields to values that it cannot hold, as the pipeline may have been edited."""
        present = [value for value in values if value is not None]
        if declared := self.declared.get(column):
            if misfits := [value for value in present if not _all_fit(engine, [value], declared)]:
                raise DataError(f"{self.name}.{column} is {declared}, and {_text(misfits[0])!r} is not.")
            return declared
        released = self.known.get(column)
        if released and _all_fit(engine, present, released):
            return released
        if not present:
            return None
        return next(
            kind for kind in (*_likely_types(engine, present), "VARCHAR") if _all_fit(engine, present, kind)
        )


def typed_value(value: Any, type_name: str) -> Sql:
    """Null if the value cannot be read as that type."""
    if value is None:
        return cast(None, type_name)
    nested = isinstance(value, list | dict) and type_name != "VARCHAR"
    return try_cast(cast(_text(value), "JSON") if nested else _text(value), type_name)


def fits(value: Any, type_name: str) -> Sql:
    """Whether the type holds the value. A cast alone would round 5.5 to a whole number, and cut a time off."""
    typed, is_exact = typed_value(value, type_name), type_name not in FLOAT_TYPES
    if type_name == "DATE":
        finer = "TIMESTAMP"
    elif kind_of(type_name) is Kind.NUMBER and is_exact:
        finer = "DECIMAL(38, 15)"
    else:
        return expr("{typed} IS NOT NULL", typed=typed)
    template = "{typed} IS NOT NULL AND {back} IS NOT DISTINCT FROM {whole}"
    return expr(template, typed=typed, back=try_cast(typed, finer), whole=typed_value(value, finer))


def _all_fit(engine: Engine, values: Sequence[Any], type_name: str) -> bool:
    return bool(engine.fetch(sql("SELECT {all}", all=all_of(fits(v, type_name) for v in values)))[0][0])


def _likely_types(engine: Engine, values: Sequence[Any]) -> list[str]:
    if all(isinstance(value, bool) for value in values):
        return ["BOOLEAN"]
    if all(isinstance(value, int) for value in values):
        return ["BIGINT", "HUGEINT"]
    if all(isinstance(value, int | float | Decimal) for value in values):
        return ["DOUBLE"]
    if all(isinstance(value, list | dict) for value in values):
        return [_nested_type(engine, values)]
    times = [found for value in values if (found := _ISO_TIME.fullmatch(_text(value)))]
    if len(times) < len(values):
        return []
    if any(found["zone"] for found in times):
        return ["TIMESTAMPTZ"]
    return ["TIMESTAMP" if any(found["time"] for found in times) else "DATE"]


def _nested_type(engine: Engine, values: Sequence[Any]) -> str:
    import pyarrow as pa

    try:
        return engine.from_arrow(pa.table({"x": values})).types["x"]
    except pa.ArrowException:
        return "JSON"


def _text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=_text, ensure_ascii=False)
    return value.isoformat().replace("T", " ") if isinstance(value, date) else str(value)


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
