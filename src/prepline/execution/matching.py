"""Set operations on relations, for working out what a load changes."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.engines.flags import can_flag, without_flagged
from prepline.names import ORDER
from prepline.sql import FALSE, NULL, Sql, name, names, same, sql
from prepline.stats.random import key_text
from prepline.stats.repeats import suspects


def among(rows: Relation, others: Relation, by: Sequence[str], *, absent: bool = False) -> Relation:
    """A semi join on the columns `by` or, with `absent`, an anti join. Two nulls count as equal."""
    if rows.size == 0 or others.size == 0:
        return rows.as_result() if absent else rows.where(FALSE)
    found = sql(
        "(SELECT a.* FROM {rows} AS a {kind} JOIN {others} AS b ON {same})",
        rows=rows.sql,
        kind=Sql("ANTI" if absent else "SEMI"),
        others=others.sql,
        same=same("a", "b", by),
    )
    return Relation(rows.engine, found, rows.types, costly=True)


def without(rows: Relation, others: Relation) -> Relation:
    return among(rows, others, [ORDER], absent=True)


def without_some(rows: Relation, others: Relation) -> Relation:
    """As `without`, for many rows that many scans will read."""
    return without_flagged(rows, others) if others.count() and can_flag(rows) else without(rows, others)


def text_of(rows: Relation, columns: Sequence[str]) -> Sql:
    """The columns as one text, to compare rows whose types differ or that lack a column."""
    return key_text([name(column) if column in rows.types else NULL for column in columns])


def surplus(rows: Relation, others: Relation, by: Sequence[str]) -> Relation:
    """Like SQL's EXCEPT ALL: of three equal rows against two others, the last is left."""
    if rows.size == 0 or not others.count():
        return rows
    return without(rows, paired(rows, others, by)).store()


def paired(rows: Relation, others: Relation, by: Sequence[str]) -> Relation:
    """Pairs equal rows one to one. Gives each paired row's position, and the other's `_order` as `_partner`."""
    numbered = "SELECT *, row_number() OVER (PARTITION BY {by} ORDER BY _order) AS _copy FROM {rows}"
    ours, theirs = (part.query(numbered, by=names(by)) for part in (rows, others))
    return ours.query(
        """SELECT a._unit, a._row, a._order, b._order AS _partner, b._row AS _partner_row
        FROM {rows} AS a JOIN {theirs} AS b ON {same}""",
        theirs=theirs.sql,
        same=same("a", "b", [*by, "_copy"]),
    ).store()


def outdated(rows: Relation, by: Sequence[str], cursor: Sql | None) -> Relation:
    """All but the latest row of each group. Only the groups that repeat are sorted."""
    latest_first = [sql("{x} DESC NULLS LAST", x=x) for x in (cursor, name(ORDER)) if x]
    template = """SELECT {columns} FROM (
        SELECT *, row_number() OVER (PARTITION BY {by} ORDER BY {latest_first}) AS _rank FROM {rows}
    ) WHERE _rank > 1"""
    contested = suspects(rows, [rows.column(column) for column in by])
    if contested.size == 0:
        return contested.store()
    return contested.query(
        template, columns=names(rows.types), by=names(by), latest_first=latest_first
    ).store()
