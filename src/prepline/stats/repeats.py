"""Finding repeated keys. They are usually few, so they are sought without grouping all rows by them."""

import math
from collections.abc import Sequence

from prepline.columns import Column
from prepline.engines import Relation
from prepline.sql import FALSE, Sql, aliased, any_of, cast, count_where, expr, sql, total
from prepline.stats.asks import Learning, query

_FIT_IN_A_WORD = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
# Below this many keys to a block of 32 numbers, the blocks save nothing.
_KEYS_PER_BLOCK = 4


def any_repeats(key: Sequence[Column], among: Sql) -> Learning[bool]:
    """`among` is true of the rows to look at, which have a value if the key is one column."""
    if _is_a_number(key):
        template = """SELECT 1 FROM {rows} WHERE {among} GROUP BY {block}
            HAVING count(*) > bit_count(bit_or({bit})) LIMIT 1"""
        return bool((yield from query(template, among=among, **_as_a_bit(key[0].sql))))
    template = "SELECT 1 FROM {rows} WHERE {among} GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
    return bool((yield from query(template, key=[column.value for column in key], among=among)))


def suspects(rows: Relation, by: Sequence[Column]) -> Relation:
    """A superset of the rows that have a duplicate, with few false positives."""
    if rows.size == 0:
        return rows
    if all(column.type in _FIT_IN_A_WORD for column in by) and (found := _suspects_by_bits(rows, by)):
        return found
    # The hash only narrows the search, so nothing that is stored rests on it.
    digest = sql("hash({values})", values=[column.value for column in by])
    template = "SELECT {digest} AS _digest FROM {rows} GROUP BY 1 HAVING count(*) > 1"
    repeated = rows.query(template, digest=digest).store()
    if not repeated.count():
        return rows.where(FALSE)
    template = "SELECT * FROM {rows} WHERE {digest} IN (SELECT _digest FROM {repeated})"
    return rows.query(template, digest=digest, repeated=repeated.sql)


def _suspects_by_bits(rows: Relation, by: Sequence[Column]) -> Relation | None:
    """A bit that is set by OR but not by XOR stands for a number that occurs an even number of times.

    If a block's count shows that some number occurs more than twice, all its numbers are suspects. None if the
    keys lie too far apart.
    """
    keyless = any_of(column.is_missing for column in by)
    ends = [sql(f"{f}({{x}})", x=column.sql) for f in ("min", "max") for column in by]
    count, nulls, *found = rows.aggregate([sql("count(*)"), count_where(keyless), *ends])
    if None in found:
        return None
    lows, highs = found[: len(by)], found[len(by) :]
    spans = [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    if math.prod(spans) / 32 * _KEYS_PER_BLOCK > count:
        return None
    # The columns are the digits of one number, which is null if any of them is.
    number = total(
        expr("({x} - {low}) * {step}", x=cast(column.sql, "BIGINT"), low=low, step=math.prod(spans[place:]))
        for place, (column, low) in enumerate(zip(by, lows, strict=True), 1)
    )
    parts = _as_a_bit(number)
    totals = {"_block": parts["block"], "_rows": sql("count(*)")}
    totals |= {"_seen": sql("bit_or({bit})", **parts), "_odd": sql("bit_xor({bit})", **parts)}
    blocks = rows.query(
        """SELECT _block, CASE WHEN _rows = bit_count(_seen) + bit_count(_seen - _odd)
            THEN _seen - _odd ELSE _seen END AS _bits
        FROM (SELECT {totals} FROM {rows} GROUP BY 1) WHERE _rows > bit_count(_seen)""",
        totals=aliased(totals),
    ).store()
    if not (nulls or blocks.count()):
        return rows.where(FALSE)
    return rows.query(
        """SELECT r.* FROM {rows} AS r LEFT JOIN {blocks} AS b ON {block} = b._block
        WHERE {keyless} OR (b._bits & ({bit})) <> 0""",
        blocks=blocks.sql,
        keyless=keyless,
        **parts,
    )


def _is_a_number(key: Sequence[Column]) -> bool:
    return len(key) == 1 and key[0].type in _FIT_IN_A_WORD


def _as_a_bit(key: Sql) -> dict[str, Sql]:
    """Each number is one bit in a block of 32. Ids mostly lie close together, so that makes far fewer groups."""
    x = cast(key, "BIGINT")
    return {"block": sql("{x} >> 5", x=x), "bit": sql("CAST(1 AS BIGINT) << ({x} & 31)", x=x)}
