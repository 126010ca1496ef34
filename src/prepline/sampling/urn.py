"""Gives every row a ticket, so that drawing works on a few narrow columns.

Rows have no order and may have no key. Each gets a lot, a seeded number made from some of its values. Rows
that share a lot are numbered as copies in the order of all their values, and each copy has a chance of its
own: identical rows are not drawn together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.sql import Sql, case, name, names, same, sql
from prepline.stats.chance import CHANCE, PART, deal, text_chance, with_chance

_LOT, _COPY = "_lot", "_copy"
# Turning every value of a row into text is the slowest part of a draw, and a few columns mostly do.
_LEADING_COLUMNS = (1, 4)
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
        identity, distinct = _identity(rows, key, count)
        marked = with_chance(rows, identity, seed)
        marked = marked.with_columns({_LOT: sql("coalesce({c}, 0)", c=name(CHANCE))}).drop([CHANCE])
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


def _identity(rows: Relation, key: Sequence[str], count: int) -> tuple[Sequence[str], int | None]:
    """Columns that tell most rows apart, and their number of distinct values if it was counted.

    Any columns give a fair draw. The fewer rows share a lot, the fewer are sorted.
    """
    columns = rows.columns
    choices = [key] if key and set(key) <= set(columns) else []
    for choice in [*choices, *(columns[:first] for first in _LEADING_COLUMNS if first < len(columns))]:
        distinct = rows.query("SELECT DISTINCT {columns} FROM {rows}", columns=names(choice)).count()
        if distinct * _MOST_ROWS_PER_LOT >= count:
            return choice, distinct
    return columns, None


def _numbered(rows: Relation, strata: Sequence[str], order: Sequence[str]) -> Relation:
    return rows.query(
        "SELECT *, row_number() OVER (PARTITION BY {lot} ORDER BY {order}) AS _copy FROM {rows}",
        lot=names([*strata, _LOT]),
        order=names(order),
    )
