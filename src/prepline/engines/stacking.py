"""Relations put one below the other, matched by column name, without altering a value."""

from collections.abc import Callable, Mapping, Sequence

from prepline.columns import FLOAT_TYPES, WHOLE_TYPES, Kind, kind_of
from prepline.engines.base import Relation
from prepline.sql import NULL, Sql, cast, count_where, joined, name, sql


def stack(parts: Sequence[Relation], on_text: Callable[[str, list[str]], None] | None = None) -> Relation:
    """`on_text` is told of each column that only text can hold, with the types that disagree."""
    if len(parts) == 1:
        return parts[0]
    types = {}
    for column in dict.fromkeys(column for part in parts for column in part.types):
        holders = [part for part in parts if column in part.types]
        if len({part.types[column] for part in holders}) > 1:
            # A column of only nulls has no type of its own.
            filled = [part for part in holders if part.filled([column])]
            holders = filled or holders[:1]
        found = sorted({part.types[column] for part in holders})
        types[column] = found[0] if len(found) == 1 else _common_type(column, holders)
        if len(found) > 1 and types[column] == "VARCHAR" and on_text:
            on_text(column, found)
    alike = [conformed(part, types) for part in [part for part in parts if part.size != 0] or parts[:1]]
    if len(alike) == 1:
        return alike[0].as_result()
    union = joined(" UNION ALL ", [sql("SELECT * FROM {rows}", rows=part.sql) for part in alike])
    sizes = [part.size for part in alike if part.size is not None]
    return Relation(
        parts[0].engine,
        sql("({union})", union=union),
        types,
        costly=any(part.costly for part in alike),
        size=sum(sizes) if len(sizes) == len(alike) else None,
    )


def conformed(rows: Relation, types: Mapping[str, str]) -> Relation:
    """With exactly these columns and types. A column that the rows lack is null."""
    if list(rows.types.items()) == list(types.items()):
        return rows
    return rows.project({column: _as(rows, column, kind) for column, kind in types.items()}, types)


def _as(part: Relation, column: str, type_name: str) -> Sql:
    if part.types.get(column) == type_name:
        return name(column)
    return cast(name(column) if column in part.types else NULL, type_name)


def _common_type(column: str, holders: Sequence[Relation]) -> str:
    """The narrowest type that gives back every value."""
    found = {part.types[column] for part in holders}
    kinds = {kind_of(type_name) for type_name in found}
    if found <= WHOLE_TYPES:
        candidates = ["BIGINT", "HUGEINT"]
    elif kinds == {Kind.NUMBER}:
        scales = [int(t.rstrip(")").split(",")[1]) for t in found if t.startswith("DECIMAL")]
        candidates = ["DOUBLE"] if found & FLOAT_TYPES else [f"DECIMAL(38,{max(scales)})"]
    elif kinds == {Kind.TIME}:
        zoned = "TIMESTAMP WITH TIME ZONE"
        candidates = [zoned] if zoned in found else ["TIMESTAMP", "TIMESTAMP_NS"]
    else:
        candidates = []
    return next((t for t in candidates if all(_survives(part, column, t) for part in holders)), "VARCHAR")


def _survives(part: Relation, column: str, type_name: str) -> bool:
    altered = sql(
        "TRY_CAST(TRY_CAST({x} AS {new}) AS {old}) IS DISTINCT FROM {x}",
        x=name(column),
        new=Sql(type_name),
        old=Sql(part.types[column]),
    )
    return part.types[column] == type_name or not part.aggregate([count_where(altered)])[0]
