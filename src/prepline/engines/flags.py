"""Storing a small number for each row in the scratch table that the rows come from, instead of copying them.

It takes a join to find which rows are duplicates, or which are in the test set. Stored as a column of the
table, the answer takes one byte a row and costs later scans almost nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from prepline import user_sql
from prepline.engines.base import Relation
from prepline.engines.layers import Layer, Projected, downwards
from prepline.names import ORDER
from prepline.sql import Sql, aliased, expr, name, sql, total

ROWID = Sql("rowid")
_numbers = count(1)


def can_flag(rows: Relation) -> bool:
    """True if a column can be added safely: no reader of a table with a projected `rowid` uses `SELECT *`."""
    *_, lowest = None, *downwards(rows.layer)
    return (
        ORDER in rows.types
        and not rows.costly
        and isinstance(lowest, Projected)
        and ROWID in lowest.columns.values()
        and isinstance(lowest.below, Sql)
        and rows.engine.takes_flags(lowest.below)
    )


def with_flags(rows: Relation, flags: Relation, column: str, most: int = 1, usual: int = 0) -> Relation:
    """Adds the `column` of `flags`, from 0 to `most`, by `_order`.

    The `usual` flag costs nothing, and needs no row there.
    """
    layers, flag = list(downwards(rows.layer)), f"_flag_{next(_numbers)}"
    table, order = layers[-1].below, _in_table(ORDER, layers)
    assert isinstance(table, Sql)
    # Only the bits that differ from the usual flag are kept, 32 rows to a word, so the join is small.
    bits, odd = range((most | usual).bit_length()), sql("xor({x}, {usual})", x=name(column), usual=usual)
    word = "bit_or(CAST(({odd} >> {bit}) & 1 AS BIGINT) << (_order & 31))"
    words = flags.query(
        "SELECT _order >> 5 AS _block, {words} FROM {rows} WHERE {odd} <> 0 GROUP BY 1",
        words=aliased({f"_word_{bit}": sql(word, odd=odd, bit=bit) for bit in bits}),
        odd=odd,
    ).store()
    digit = "(({word} >> ({order} & 31)) & 1) << {bit}"
    rows.engine.fetch(
        sql(
            """ALTER TABLE {table} ADD COLUMN {flag} TINYINT DEFAULT {usual};
            UPDATE {table} SET {flag} = xor({odd}, {usual}) FROM (SELECT * FROM {words})
            WHERE _block = {order} >> 5 AND {odd} <> 0""",
            table=table,
            flag=name(flag),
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
            layer = replace(layer, columns={**layer.columns, flag: name(flag)})
        top = replace(layer, below=top)
        source = top.over(source)
    assert not isinstance(top, Sql)
    carrying = Relation(rows.engine, source, {**rows.types, flag: "TINYINT"}, layer=top, size=rows.size)
    return carrying.project({**{each: name(each) for each in rows.types}, column: name(flag)})


def without_flagged(rows: Relation, gone: Relation) -> Relation:
    """Leaves out the rows whose `_order` is in `gone`."""
    flag = f"_gone_{next(_numbers)}"
    flagged = with_flags(rows, gone.project({ORDER: name(ORDER), flag: sql("1")}), flag)
    return flagged.where(sql("{flag} = 0", flag=name(flag))).drop([flag])


def _in_table(column: str, layers: Sequence[Layer]) -> Sql:
    """One of prepline's own columns, as an expression over the table at the bottom."""
    for depth, layer in enumerate(layers, 1):
        if isinstance(layer, Projected) and (value := layer.columns[column]) != name(column):
            inputs = {read: _in_table(read, layers[depth:]) for read in user_sql.columns_in(value.text)}
            return user_sql.expression(value.text, inputs, standing_for=inputs)
    return name(column)
