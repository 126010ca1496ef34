"""The point-in-time part of a join: which row of the other table applies to each key at each time.

It sorts the times of both sides together. A join on a range would take quadratic time for a key with many
versions, and Spark has no ASOF JOIN.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at, listing
from prepline.names import FOLD, SOURCE, SPLIT, VALID_FROM, VALID_TO, VERSION_ID, find
from prepline.sql import TRUE, Sql, aliased, all_of, cast, name, names, sql
from prepline.steps.scope import Scope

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


def compared_times(
    as_of: str | Mapping[str, str], table: str, other: Relation, scope: Scope
) -> tuple[str, Sql, dict[str, Sql]]:
    """The name and the value of the rows' time, and the `START` and any `END` of the other table's rows."""
    if isinstance(as_of, str):
        if not {VALID_FROM, VALID_TO} <= other.types.keys():
            raise UsageError(
                f"{table!r} is no history. Join the `<table>_history` of a table with `load: history`, "
                f"or name the time there too: `as_of: {{{as_of}: its_time}}`."
            )
        here = scope.column(as_of, Kind.TIME)
        start, end = (_instant(_alike(here, other.column(c), table, other)) for c in (VALID_FROM, VALID_TO))
        end = sql("coalesce({end}, {forever})", end=end, forever=_FOREVER)
        return here.name, _instant(here.sql), {START: start, END: end}
    [(ours, theirs)] = as_of.items()
    with at(f"in {table!r}"):
        there = other.column(theirs)
    # Numbers, such as years, serve as times too.
    kinds = [Kind.NUMBER, Kind.TIME] if there.kind is Kind.NUMBER else [Kind.TIME, Kind.NUMBER]
    here = scope.column(ours, *kinds)
    time, start = here.value, _alike(here, there, table, other)
    if here.kind is Kind.TIME and here.type != there.type:
        time, start = _instant(time), _instant(start)
    return here.name, time, {START: start}


def feeds_a_split(scope: Scope) -> bool:
    """A cube's joins belong to no table, so there the rows' own columns tell."""
    return scope.outside.feeds_a_split() or not scope.types.keys().isdisjoint([SPLIT, FOLD])


def refuse_untracked(table: str, brought: Sequence[str], other: Relation, scope: Scope) -> None:
    if (tracked := scope.outside.tracked_in(table)) is None:
        return
    fixed = {find(column, other.types) for column in tracked} | {VALID_FROM, VALID_TO, VERSION_ID, SOURCE}
    if untracked := [repr(column) for column in brought if column not in fixed]:
        raise UsageError(
            f"{table!r} does not track {listing(untracked)}, so a version shows values from after a row's time, "
            "which would leak into a table with a split. List only tracked `columns`, or add to `track`."
        )


def _alike(here: Column, there: Column, table: str, other: Relation) -> Sql:
    """The other table's time, which must be of the kind that the rows' time is."""
    if here.kind is there.kind:
        return there.value
    if other.filled([there.name]):
        raise DataError(
            f"`as_of` compares {here.name!r}, which is {here.type}, with {there.name!r} in {table!r}, which is "
            f"{there.type}. Give them one type with the source's `types`, or with `cast`."
        )
    # An all-null column has no type of its own.
    return cast(None, here.type)


def _instant(time: Sql) -> Sql:
    """Microseconds since 1970 in any session's time zone. A date is its midnight, and no zone means UTC."""
    # `epoch_us` is null for an infinite time.
    template = """coalesce(epoch_us({x}),
        CASE WHEN {x} > DATE '1970-01-01' THEN {last} WHEN {x} IS NOT NULL THEN {first} END)"""
    return sql(template, x=time, last=_FOREVER - 1, first=1 - _FOREVER)


def _present(rows: Relation, columns: Sequence[str]) -> Relation:
    return rows.where(all_of(sql("{x} IS NOT NULL", x=x) for x in names(columns)))
