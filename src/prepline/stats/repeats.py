"""Finding repeated keys. They are usually few, so they are sought without grouping all rows by them."""

from collections.abc import Sequence

from prepline.columns import Column
from prepline.engines import Relation
from prepline.sql import Sql, aliased, cast, sql
from prepline.stats.asks import Learning, query

_FIT_IN_A_WORD = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
# Below this many keys to a block of 32 numbers, the blocks save nothing.
_KEYS_PER_BLOCK = 4


def any_repeats(key: Sequence[Column], among: Sql) -> Learning[bool]:
    """`among` is true of the rows to look at, which have a value if the key is one column."""
    if _is_a_number(key):
        template = """SELECT 1 FROM {rows} WHERE {among} GROUP BY {block}
            HAVING count(*) > bit_count(bit_or({bit})) LIMIT 1"""
        return bool((yield from query(template, among=among, **_as_a_bit(key[0]))))
    template = "SELECT 1 FROM {rows} WHERE {among} GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
    return bool((yield from query(template, key=[column.value for column in key], among=among)))


def suspects(rows: Relation, by: Sequence[Column]) -> Relation:
    """A superset of the rows that have a duplicate, with few false positives."""
    if _is_a_number(by):
        x = by[0].sql
        count, low, high = rows.aggregate([sql(f"{f}({{x}})", x=x) for f in ("count", "min", "max")])
        if count and (high - low) / 32 * _KEYS_PER_BLOCK <= count:
            return _suspects_by_bits(rows, by[0])
    # The hash only narrows the search, so nothing that is stored rests on it.
    return rows.query(
        """SELECT * FROM {rows}
        WHERE {digest} IN (SELECT {digest} FROM {rows} GROUP BY 1 HAVING count(*) > 1)""",
        digest=sql("hash({values})", values=[column.value for column in by]),
    )


def _suspects_by_bits(rows: Relation, key: Column) -> Relation:
    """A bit that is set by OR but not by XOR stands for a number that occurs an even number of times.

    If a block's count shows that some number occurs more than twice, all its numbers are suspects.
    """
    parts = _as_a_bit(key)
    totals = {"_block": parts["block"], "_rows": sql("count(*)")}
    totals |= {"_seen": sql("bit_or({bit})", **parts), "_odd": sql("bit_xor({bit})", **parts)}
    blocks = rows.query(
        """SELECT _block, CASE WHEN _rows = bit_count(_seen) + bit_count(_seen - _odd)
            THEN _seen - _odd ELSE _seen END AS _bits
        FROM (SELECT {totals} FROM {rows} GROUP BY 1) WHERE _rows > bit_count(_seen)""",
        totals=aliased(totals),
    ).store()
    return rows.query(
        """SELECT r.* FROM {rows} AS r LEFT JOIN {blocks} AS b ON {block} = b._block
        WHERE {key} IS NULL OR (b._bits & ({bit})) <> 0""",
        blocks=blocks.sql,
        key=key.sql,
        **parts,
    )


def _is_a_number(key: Sequence[Column]) -> bool:
    return len(key) == 1 and key[0].type in _FIT_IN_A_WORD


def _as_a_bit(key: Column) -> dict[str, Sql]:
    """Each number is one bit in a block of 32. Ids mostly lie close together, so that makes far fewer groups."""
    x = cast(key.sql, "BIGINT")
    return {"block": sql("{x} >> 5", x=x), "bit": sql("CAST(1 AS BIGINT) << ({x} & 31)", x=x)}
