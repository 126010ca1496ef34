"""Gives every row a ticket, so that drawing works on a few narrow columns.

Rows have no order and may have no key. Each gets a lot, a seeded number made from some of its values. Rows
that share a lot are numbered as copies in the order of all their values, and each copy has a chance of its
own: identical rows are not drawn together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.sql import Sql, case, name, names, same, sql
from prepline.stats.chance import CHANCE, PART, deal, text_chance, with_chance
from prepline.stats.samples import blended

_LOT, _COPY, _BLEND = "_lot", "_copy", "_blend"
_LEADING_COLUMNS, _MOST_BLENDED = 4, 6
_MOST_ROWS_PER_LOT = 4


@dataclass(frozen=True)
class Urn:
    rows: Relation
    """The table's rows, with their lots."""
    tickets: Relation
    """One for each row: its strata, lot, copy and chance."""
    strata: Sequence[str]
    count: int
    seed: str
    has_copies: bool

    @classmethod
    def of(cls, rows: Relation, key: Sequence[str], seed: str, strata: Sequence[str] = ()) -> "Urn":
        count = rows.count()
        marked, distinct = _with_lots(rows, key, count, seed)
        marked = marked.with_columns({_LOT: sql("coalesce({c}, 0)", c=name(CHANCE))}).select(
            [*rows.columns, _LOT]
        )
        tickets = marked.select([*strata, _LOT])
        if distinct == count:
            tickets = tickets.with_columns({_COPY: Sql("1"), CHANCE: name(_LOT)})
        else:
            chance = case([(Sql("_copy = 1"), name(_LOT))], text_chance(names([_LOT, _COPY]), seed))
            tickets = _numbered(tickets, strata, [_LOT]).with_columns({CHANCE: chance}).store()
        return cls(marked, tickets, strata, count, seed, distinct != count)

    def without_replacement(self, sizes: Relation) -> Relation:
        """`sizes` has the strata, and in `_upto_0` how many rows to draw from each."""
        drawn = sql("{part} = 0", part=name(PART))
        if self.has_copies:
            return self._rows_for(deal(self.tickets, self.strata, sizes).where(drawn))
        dealt = deal(self.rows.with_columns({CHANCE: name(_LOT)}), self.strata, sizes)
        return dealt.where(drawn).drop([_LOT, CHANCE, PART])

    def with_replacement(self, size: int) -> Relation:
        drawn = self.tickets.query(
            """SELECT _lot, _copy
            FROM (SELECT _lot, _copy, row_number() OVER (ORDER BY _lot, _copy) - 1 AS place FROM {rows}) AS t
            JOIN (SELECT ({chance} >> 3) % {count} AS place FROM range({size}) AS draws(draw)) AS d
            ON t.place = d.place""",
            chance=text_chance([name("draw")], f"{self.seed}/draws"),
            count=self.count,
            size=size,
        )
        return self._rows_for(drawn)

    def _rows_for(self, tickets: Relation) -> Relation:
        lot = [*self.strata, _LOT]
        drawn = tickets.select([*lot, _COPY]).store()
        columns = [column for column in self.rows.columns if column != _LOT]
        candidates = self.rows.query(
            "SELECT * FROM {rows} WHERE _lot IN (SELECT _lot FROM {drawn})", drawn=drawn.sql
        )
        return _numbered(candidates, self.strata, columns).query(
            "SELECT {columns} FROM {rows} AS r JOIN {drawn} AS d ON {same}",
            columns=[name("r", column) for column in columns],
            drawn=drawn.sql,
            same=same("r", "d", [*lot, _COPY]),
        )


def _with_lots(rows: Relation, key: Sequence[str], count: int, seed: str) -> tuple[Relation, int | None]:
    """Adds a chance from values that tell most rows apart; and how many there are, if they were counted.

    Any values give a fair draw. The fewer rows share a lot, the fewer are sorted.
    """
    for marked, identity in _identities(rows, key, seed):
        distinct = marked.query("SELECT DISTINCT {columns} FROM {rows}", columns=names(identity)).count()
        if distinct * _MOST_ROWS_PER_LOT >= count:
            return with_chance(marked, identity, seed), distinct
    return with_chance(rows, rows.columns, seed), None


def _identities(rows: Relation, key: Sequence[str], seed: str) -> Iterator[tuple[Relation, Sequence[str]]]:
    """The cheapest first: turning values into text is the slowest part of a draw."""
    if key and set(key) <= rows.types.keys():
        yield rows, key
    yield rows, rows.columns[:1]
    columns = [rows.column(column) for column in rows.columns]
    if numbers := [column.finite for column in columns if column.kind is Kind.NUMBER][:_MOST_BLENDED]:
        magnitudes = rows.aggregate([sql("max(abs({x}))", x=x) for x in numbers])
        yield (
            rows.with_columns({_BLEND: blended(dict(zip(numbers, magnitudes, strict=True)), Random(seed))}),
            [_BLEND],
        )
    if len(columns) > _LEADING_COLUMNS:
        yield rows, rows.columns[:_LEADING_COLUMNS]


def _numbered(rows: Relation, strata: Sequence[str], order: Sequence[str]) -> Relation:
    return rows.query(
        "SELECT *, row_number() OVER (PARTITION BY {lot} ORDER BY {order}) AS _copy FROM {rows}",
        lot=names([*strata, _LOT]),
        order=names(order),
    )
