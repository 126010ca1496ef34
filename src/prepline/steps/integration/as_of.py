"""The point-in-time part of a join: which row of the other table applies to each key at each time.

It sorts the times of both sides together. A join on a range would take quadratic time for a key with many
versions, and Spark has no ASOF JOIN.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.sql import NULL, TRUE, Sql, aliased, all_of, cast, name, names, sql

TIME, START, END = "_key_time", "_as_of_start", "_as_of_end"
_FOREVER = 2**63 - 1

_LATEST_STARTS = """SELECT * FROM (
    SELECT {keys}, _key_time, _rows, min(_as_of_start) OVER (PARTITION BY {keys}) AS _first, max(_as_of_start) OVER (
        PARTITION BY {keys} ORDER BY _key_time, _rows ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW
    ) AS _latest
    FROM (
        SELECT {keys}, _key_time, count(*) AS _rows, NULL AS _as_of_start FROM {rows} GROUP BY {keys}, _key_time
        UNION ALL SELECT {keys}, _as_of_start, 0, _as_of_start FROM {other}
    )
) WHERE _rows > 0"""
_WITH_EARLIER = """SELECT *, max({bound}) OVER (
    PARTITION BY {keys} ORDER BY _as_of_start ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
) AS _as_of_earlier FROM (SELECT DISTINCT * FROM {rows})"""
_FOUND = """SELECT {columns}, t._rows AS _as_of_rows, t._latest IS NULL AS _as_of_early,
    {valid} AS _as_of_valid, {ambiguous} AS _as_of_ambiguous
FROM {rows} AS t JOIN {other} AS v ON {same} AND v._as_of_start = coalesce(t._latest, t._first)"""


@dataclass(frozen=True)
class Timeline:
    """For each key and time that the rows have, the other table's latest row by then, or else its first."""

    found: Relation
    columns: Sequence[str]

    @classmethod
    def of(cls, rows: Relation, keys: Mapping[str, Sql], time: Sql, other: Relation) -> "Timeline":
        """`other` has the `keys`, a `START`, an `END` if it is a history, and the columns to bring."""
        is_history, by = END in other.types, names(keys)
        brought = [column for column in other.types if column not in (*keys, START, END)]
        versions = _present(other, [*keys, START]).query(
            _WITH_EARLIER, bound=name(END if is_history else START), keys=by
        )
        versions = versions.store()
        times = _present(rows.project({**keys, TIME: time}), [*keys, TIME])
        columns = {c: name("t", c) for c in (*keys, TIME)} | {c: name("v", c) for c in brought}
        overlaps, ties = Sql("v._as_of_earlier > t._key_time"), Sql("v._as_of_earlier = v._as_of_start")
        found = times.query(_LATEST_STARTS, keys=by, other=versions.sql).query(
            _FOUND,
            columns=aliased(columns),
            valid=Sql("t._key_time < v._as_of_end") if is_history else TRUE,
            ambiguous=overlaps if is_history else ties,
            other=versions.sql,
            same=all_of(sql("{a} = {b}", a=name("t", key), b=name("v", key)) for key in keys),
        )
        return cls(found.store(), list(columns))

    def matches(self, *, early: bool) -> Relation:
        """With `early`, a time before the key's first row takes that row."""
        return self._usable(early).where(Sql("_as_of_valid")).select(self.columns)

    def ambiguous(self, *, early: bool) -> Relation:
        """The keys and times to which several different rows apply."""
        return self._usable(early).where(Sql("_as_of_ambiguous")).select(self.columns)

    def early_rows(self) -> int:
        """How many of the table's rows lie before their key's first row."""
        return self.found.aggregate([Sql("coalesce(sum(CASE WHEN _as_of_early THEN _as_of_rows END), 0)")])[0]

    def _usable(self, early: bool) -> Relation:
        return self.found if early else self.found.where(Sql("NOT _as_of_early"))


def comparable_times(here: Column, there: Column) -> tuple[Sql, Sql]:
    """Two expressions that sort as the times do. Numbers, such as years, serve too."""
    if here.kind is not there.kind:
        raise DataError(
            f"`as_of` compares {here.name!r}, which is {here.type}, with {there.name!r}, which is {there.type}. "
            "Give them one type with the source's `types`, or with `cast`."
        )
    if here.kind is Kind.TIME and here.type != there.type:
        return instant(here), instant(there)
    return here.value, there.value


def instant(column: Column) -> Sql:
    """Microseconds since 1970 in any session's time zone. A date is its midnight, and no zone means UTC."""
    return sql("epoch_us({x})", x=column.sql) if column.kind is Kind.TIME else cast(NULL, "BIGINT")


def period(start: Column, end: Column) -> dict[str, Sql]:
    """The `START` and `END` of a history's versions."""
    return {START: instant(start), END: sql("coalesce({end}, {forever})", end=instant(end), forever=_FOREVER)}


def _present(rows: Relation, columns: Sequence[str]) -> Relation:
    return rows.where(all_of(sql("{x} IS NOT NULL", x=x) for x in names(columns)))
