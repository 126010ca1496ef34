"""Rows on which to find candidates. Whatever is reported is then counted on the whole table."""

from prepline.engines import Relation
from prepline.sql import Sql, sql

_PRIME = 2**31 - 1
# Scatters the rows' numbers, so that a rhythm in the rows does not show in the sample.
_GOLDEN = 1_327_217_885
_MOST_CELLS = 2_000_000
_ROWS_IN_A_SLICE = 20_000


def spread_sample(rows: Relation, count: int, size: int) -> Relation:
    """About `size` of the `count` rows, from all parts of the table. Wide rows lower the size."""
    size = min(size, _MOST_CELLS // len(rows.types))
    if count <= size:
        return rows
    template = "(_order % {p} * {golden} % {p}) * (_order % {p} * 48271 % {p}) % {p} < {limit}"
    return rows.where(sql(template, p=_PRIME, golden=_GOLDEN, limit=_PRIME * size // count)).store()


def trials(rows: Relation, count: int, x: Sql) -> list[Relation]:
    """For a large table first all the rows of some values of `x`, which refute most claims cheaply; then all."""
    if (slices := count // _ROWS_IN_A_SLICE) < 5:
        return [rows]
    return [rows.where(sql("hash({x}) % {slices} = 0", x=x, slices=slices)), rows]
