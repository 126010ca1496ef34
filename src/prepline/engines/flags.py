"""Noting a small number for each row in the scratch table that the rows come from, instead of copying them.

Which rows are duplicates, or which side each is on, takes a join to find out. As a column of the table it
costs later scans next to nothing, and one byte a row.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from prepline.engines.base import Relation
from prepline.engines.layers import Layer, Projected, downwards, substituted
from prepline.names import ORDER
from prepline.sql import Sql, aliased, expr, name, sql, total

ROWID = Sql("rowid")
_numbers = count(1)


def can_flag(rows: Relation) -> bool:
    """A table that is read through its `rowid` is read by name alone, so nobody meets a further column."""
    *_, lowest = None, *downwards(rows.layer)
    return (
        ORDER in rows.types
        and not rows.costly
        and isinstance(lowest, Projected)
        and ROWID in lowest.columns.values()
        and isinstance(lowest.below, Sql)
        and rows.engine.takes_flags(lowest.below)
    )


def with_flags(rows: Relation, marks: Relation, column: str, most: int = 1, usual: int = 0) -> Relation:
    """Adds the `column` of `marks`, from 0 to `most`, by `_order`.

    The `usual` mark costs nothing, and needs no row there.
    """
    layers, mark = list(downwards(rows.layer)), f"_mark_{next(_numbers)}"
    table, order = layers[-1].below, _in_table(ORDER, layers)
    assert isinstance(table, Sql)
    # As the bits in which they differ from the usual, 32 rows to a word, the marks are few enough to join.
    bits, odd = range((most | usual).bit_length()), sql("xor({x}, {usual})", x=name(column), usual=usual)
    word = "bit_or(CAST(({odd} >> {bit}) & 1 AS BIGINT) << (_order & 31))"
    words = marks.query(
        "SELECT _order >> 5 AS _block, {words} FROM {rows} WHERE {odd} <> 0 GROUP BY 1",
        words=aliased({f"_word_{bit}": sql(word, odd=odd, bit=bit) for bit in bits}),
        odd=odd,
    ).store()
    digit = "(({word} >> ({order} & 31)) & 1) << {bit}"
    rows.engine.fetch(
        sql(
            """ALTER TABLE {table} ADD COLUMN {mark} TINYINT DEFAULT {usual};
            UPDATE {table} SET {mark} = xor({odd}, {usual}) FROM (SELECT * FROM {words})
            WHERE _block = {order} >> 5 AND {odd} <> 0""",
            table=table,
            mark=name(mark),
            usual=usual,
            odd=total(expr(digit, word=name(f"_word_{bit}"), order=order, bit=bit) for bit in bits),
            words=words.sql,
            order=order,
        )
    )
    top: Layer | Sql = table
    source = table
    for layer in reversed(layers):
        if isinstance(layer, Projected):
            layer = replace(layer, columns={**layer.columns, mark: name(mark)})
        top = replace(layer, below=top)
        source = top.over(source)
    assert not isinstance(top, Sql)
    carrying = Relation(rows.engine, source, {**rows.types, mark: "TINYINT"}, layer=top)
    return carrying.project({**{each: name(each) for each in rows.types}, column: name(mark)})


def without_flagged(rows: Relation, gone: Relation) -> Relation:
    """Leaves out the rows whose `_order` is in `gone`."""
    flag = f"_gone_{next(_numbers)}"
    marked = with_flags(rows, gone.project({ORDER: name(ORDER), flag: sql("1")}), flag)
    return marked.where(sql("{flag} = 0", flag=name(flag))).drop([flag])


def _in_table(column: str, layers: Sequence[Layer]) -> Sql:
    """One of prepline's own columns, as an expression over the table at the bottom."""
    value = name(column)
    for layer in layers:
        if isinstance(layer, Projected):
            value = substituted(value, layer.columns)
    return value
