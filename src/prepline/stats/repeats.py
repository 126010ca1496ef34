"""Whether a key repeats."""

from collections.abc import Sequence

from prepline.columns import Column
from prepline.sql import Sql, cast
from prepline.stats.asks import Learning, query

_FIT_IN_A_WORD = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")


def any_repeats(key: Sequence[Column], among: Sql) -> Learning[bool]:
    """`among` is true of the rows to look at, which have a value if the key is one column."""
    if len(key) == 1 and key[0].type in _FIT_IN_A_WORD:
        # Each id sets one bit of a word. Ids mostly lie close together, so that makes far fewer groups.
        template = """SELECT 1 FROM {rows} WHERE {among} GROUP BY {x} >> 5
            HAVING count(*) > bit_count(bit_or(CAST(1 AS BIGINT) << ({x} & 31))) LIMIT 1"""
        return bool((yield from query(template, x=cast(key[0].sql, "BIGINT"), among=among)))
    template = "SELECT 1 FROM {rows} WHERE {among} GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
    return bool((yield from query(template, key=[column.value for column in key], among=among)))
