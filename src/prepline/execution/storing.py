"""Storing a table's rows without the columns that follow from others. Text costs most to store and to scan."""

from dataclasses import replace

from prepline.engines import Relation
from prepline.names import FILE, SOURCE, SPLIT, TRAINS
from prepline.sql import Sql, case, cast, name, sql

_ROWS_WORTH_IT = 200_000


def side_of(trains: Sql) -> Sql:
    return case([(trains, "train")], "test")


def stored_compactly(rows: Relation, origin: Relation | None) -> Relation:
    """`origin` is where the rows came from, if they still have its `_source` and `_file`."""
    implied = _constants(origin) if origin is not None and origin.count() >= _ROWS_WORTH_IT else {}
    if TRAINS in rows.types:
        implied[SPLIT] = side_of(name(TRAINS))
    stored = rows.drop(implied).store()
    if stored.columns == rows.columns:
        return stored
    whole = stored.project({column: implied.get(column, name(column)) for column in rows.types})
    return replace(whole, stored=True)


def _constants(rows: Relation) -> dict[str, Sql]:
    constants = {}
    for column in (SOURCE, FILE):
        if column in rows.types:
            [(first,)] = rows.fetch("SELECT {x} FROM {rows} LIMIT 1", x=name(column))
            others = rows.where(sql("{x} IS DISTINCT FROM {first}", x=name(column), first=first))
            if not others.fetch("SELECT 1 FROM {rows} LIMIT 1"):
                constants[column] = cast(first, rows.types[column])
    return constants
