"""A learned mapping as an SQL expression.

A few entries become a CASE, and some hundreds a search in lists. More become a subquery, which engines run
as a hash join. That is fastest per row, but a query with over a hundred of them is slow to plan. All three
forms give the same values. Keys that are not allowed in a subquery are searched in lists at any size.
Entries are packed into text, which is parsed far faster than VALUES.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from math import isqrt
from operator import itemgetter
from typing import Any

from prepline.columns import Column, Kind
from prepline.plain import plain
from prepline.sql import Sql, aliased, all_of, case, cast, expr, fits_a_subquery, literal, name, sql

# A column, or an expression that gives text.
Key = Column | Sql

_MOST_BRANCHES = 50
_MOST_SEARCHED = 2_000
_LITERAL_TYPES = {str: "VARCHAR", float: "DOUBLE"}
_PRIVATE_USE = range(0xE000, 0x110000)


def lookup(
    keys: Sequence[Key], entries: Iterable[Sequence[Any]], value_type: str, otherwise: object = None
) -> Sql:
    """Each entry is a value for each key and then the result. A null in a key matches None."""
    table = list(entries)
    typed = [_typed(key, (entry[index] for entry in table)) for index, key in enumerate(keys)]
    if len(table) <= _MOST_BRANCHES:
        branches = [(_equals(typed, entry[:-1]), constant(entry[-1], value_type)) for entry in table]
        return case(branches, cast(None, value_type) if otherwise is None else otherwise)
    short = len(keys) == 1 and len(table) <= _MOST_SEARCHED and _sorts_alike(typed, table, 0)
    joins = not short and all(fits_a_subquery(x) for x, _ in typed)
    found = (_joined if joins else _searched)(typed, table, value_type)
    if otherwise is None:
        return found
    nulls = [entry[:-1] for entry in table if entry[-1] is None]
    found = sql("coalesce({found}, {otherwise})", found=found, otherwise=otherwise)
    return case([(is_among(keys, nulls), None)] if nulls else [], found)


def is_among(keys: Sequence[Key], entries: Iterable[Sequence[Any]]) -> Sql:
    """Whether the keys equal one of the entries. Never null."""
    return lookup(keys, ((*entry, True) for entry in entries), "BOOLEAN", False)


def packed_list(values: Iterable[Any], type_name: str) -> Sql:
    """At least one plain value as a constant list."""
    cells = list(map(_cell, values))
    separator = next(_unused_separators(cells))
    if all(cells):
        # Without nulls no lambda is needed, which is slow to plan.
        text = separator.join([cell[1:] for cell in cells])
        return cast(
            sql("string_split({text}, {separator})", text=text, separator=separator), f"{type_name}[]"
        )
    return sql(
        "list_transform(string_split({text}, {separator}), lambda _cell: {value})",
        text=separator.join(cells),
        separator=separator,
        value=_unpacked(name("_cell"), type_name),
    )


def _packed_table(types: dict[str, str], rows: Iterable[Sequence[Any]]) -> Sql:
    cells = [list(map(_cell, column)) for column in zip(*rows, strict=True)]
    in_row, between_rows = islice(_unused_separators(chain.from_iterable(cells)), 2)
    columns = {
        column: _unpacked(
            sql("split_part(_packed, {separator}, {place})", separator=in_row, place=place), type_name
        )
        for place, (column, type_name) in enumerate(types.items(), 1)
    }
    return expr(
        "SELECT {columns} FROM (SELECT unnest(string_split({text}, {separator})) AS _packed)",
        columns=aliased(columns),
        text=between_rows.join(map(in_row.join, zip(*cells, strict=True))),
        separator=between_rows,
    )


def _cell(value: Any) -> str:
    if type(value) in (str, float, int):
        return f"={value}"
    return "" if value is None else f"={plain(value)}"


def _unpacked(cell: Sql, type_name: str) -> Sql:
    return cast(sql("substr(nullif({cell}, ''), 2)", cell=cell), type_name)


def _unused_separators(cells: Iterable[str]) -> Iterator[str]:
    used = set("".join(cells))
    return (char for char in chain("|;~^#", map(chr, _PRIVATE_USE)) if char not in used)


def _sorts_alike(keys: Sequence[tuple[Sql, str]], table: Sequence[Sequence[Any]], place: int) -> bool:
    """Whether Python and the engine put that key's values in the same order."""
    kinds = {type(entry[place]) for entry in table if entry[place] is not None}
    return kinds == {str} if keys[place][1] == "VARCHAR" else kinds <= {int, float}


def _searched(keys: Sequence[tuple[Sql, str]], table: Sequence[Sequence[Any]], value_type: str) -> Sql:
    """A binary search on the sortable key with the most distinct values, then a linear search in a short list."""

    def listed(entries: Sequence[Sequence[Any]]) -> Sql:
        types = [*(type_name for _, type_name in keys), value_type]
        *known, results = map(packed_list, zip(*entries, strict=True), types)
        place = "list_position(list_zip({known}), row({xs}))" if keys[1:] else "list_position({known}, {xs})"
        return sql(
            f"list_extract({{results}}, {place})", results=results, known=known, xs=[x for x, _ in keys]
        )

    if not (sortable := [place for place in range(len(keys)) if _sorts_alike(keys, table, place)]):
        return listed(table)
    by = max(sortable, key=lambda place: len({entry[place] for entry in table}))
    (x, key_type), key = keys[by], itemgetter(by)

    # Each list costs time for every batch of rows, and each entry in it for every row.
    longest = max(128, 6 * isqrt(len(table)))

    def search(entries: Sequence[Sequence[Any]]) -> Sql:
        middle = key(entries[len(entries) // 2])
        half = bisect_left(entries, middle, key=key) or bisect_right(entries, middle, key=key)
        if len(entries) <= longest or half == len(entries):
            return listed(entries)
        below = sql("{x} < {limit}", x=x, limit=constant(key(entries[half]), key_type))
        return case([(below, search(entries[:half]))], search(entries[half:]))

    nulls = [entry for entry in table if key(entry) is None]
    present = sorted((entry for entry in table if key(entry) is not None), key=key)
    return case(
        [(sql("{x} IS NULL", x=x), listed(nulls))] if nulls else [],
        search(present) if present else cast(None, value_type),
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


def constant(value: Any, type_name: str) -> Sql:
    return literal(value) if _LITERAL_TYPES.get(type(value)) == type_name else cast(value, type_name)


def _equals(keys: Sequence[tuple[Sql, str]], values: Sequence[Any]) -> Sql:
    tests = [
        sql("{x} IS NULL" if value is None else "{x} = {value}", x=x, value=constant(value, type_name))
        for (x, type_name), value in zip(keys, values, strict=True)
    ]
    return tests[0] if len(tests) == 1 else all_of(tests)


def _joined(keys: Sequence[tuple[Sql, str]], table: Sequence[Sequence[Any]], value_type: str) -> Sql:
    types = {f"_key_{index}": type_name for index, (_, type_name) in enumerate(keys)}
    matches = all_of(
        sql("{key} IS NOT DISTINCT FROM ({x})", key=name(key), x=x)
        for key, (x, _) in zip(types, keys, strict=True)
    )
    return expr(
        "SELECT min(_result) FROM {table} WHERE {matches}",
        table=_packed_table({**types, "_result": value_type}, table),
        matches=matches,
    )
