"""A learned mapping as an SQL expression.

A few entries become a CASE. More become a subquery, which engines run as a hash join, so the rows may come
out in another order. Its entries are packed into one text literal, which is parsed a hundred times as fast
as VALUES.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

from prepline.columns import Column, Kind
from prepline.plain import plain
from prepline.sql import Sql, aliased, all_of, case, cast, expr, name, sql

# A column, or an expression that gives text.
Key = Column | Sql

_MOST_BRANCHES = 50
_PRIVATE_USE = range(0xE000, 0x110000)


def lookup(
    keys: Sequence[Key], entries: Iterable[Sequence[Any]], value_type: str, otherwise: object = None
) -> Sql:
    """Each entry is a value for each key and then the result. A gap in a key matches None."""
    table = list(entries)
    typed = [_typed(key, (entry[index] for entry in table)) for index, key in enumerate(keys)]
    if len(table) <= _MOST_BRANCHES:
        branches = [(_equals(typed, entry[:-1]), _constant(entry[-1], value_type)) for entry in table]
        return case(branches, cast(None, value_type) if otherwise is None else otherwise)
    found = _joined(typed, table, value_type)
    if otherwise is None:
        return found
    gaps = [entry[:-1] for entry in table if entry[-1] is None]
    found = sql("coalesce({found}, {otherwise})", found=found, otherwise=otherwise)
    return case([(is_among(keys, gaps), None)] if gaps else [], found)


def is_among(keys: Sequence[Key], entries: Iterable[Sequence[Any]]) -> Sql:
    """Whether the keys equal one of the entries; never missing."""
    return lookup(keys, ((*entry, True) for entry in entries), "BOOLEAN", False)


def packed_table(types: dict[str, str], rows: Iterable[Sequence[Any]]) -> Sql:
    """At least one row of plain values as a subquery with these columns."""
    cells = [["" if value is None else f"={plain(value)}" for value in row] for row in rows]
    used = set("".join(chain.from_iterable(cells)))
    unused = (char for char in chain("|;~^#", map(chr, _PRIVATE_USE)) if char not in used)
    in_row, between_rows = islice(unused, 2)
    cell = "substr(nullif(split_part(_packed, {mark}, {place}), ''), 2)"
    columns = {
        column: cast(sql(cell, mark=in_row, place=place), type_name)
        for place, (column, type_name) in enumerate(types.items(), 1)
    }
    return expr(
        "SELECT {columns} FROM (SELECT unnest(string_split({text}, {mark})) AS _packed)",
        columns=aliased(columns),
        text=between_rows.join(in_row.join(row) for row in cells),
        mark=between_rows,
    )


def _typed(key: Key, values: Iterable[Any]) -> tuple[Sql, str]:
    if isinstance(key, Sql):
        return key, "VARCHAR"
    if key.kind is Kind.TEXT:
        return key.sql, "VARCHAR"
    if key.is_whole and any(isinstance(value, float) for value in values):
        # Cast to whole numbers, a learned 1.5 would match 2.
        return key.number, "DOUBLE"
    return key.value, key.type


def _constant(value: Any, type_name: str) -> Sql:
    return (
        sql("{text}", text=value)
        if type_name == "VARCHAR" and isinstance(value, str)
        else cast(value, type_name)
    )


def _equals(keys: Sequence[tuple[Sql, str]], values: Sequence[Any]) -> Sql:
    return all_of(
        sql("{x} IS NULL" if value is None else "{x} = {value}", x=x, value=_constant(value, type_name))
        for (x, type_name), value in zip(keys, values, strict=True)
    )


def _joined(keys: Sequence[tuple[Sql, str]], table: Sequence[Sequence[Any]], value_type: str) -> Sql:
    types = {f"_key_{index}": type_name for index, (_, type_name) in enumerate(keys)}
    matches = all_of(
        sql("{key} IS NOT DISTINCT FROM ({x})", key=name(key), x=x)
        for key, (x, _) in zip(types, keys, strict=True)
    )
    return expr(
        "SELECT min(_result) FROM {table} WHERE {matches}",
        table=packed_table({**types, "_result": value_type}, table),
        matches=matches,
    )
