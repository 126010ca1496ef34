"""`load: history`: a slowly changing dimension (SCD type 2), with each version's period of validity."""

from collections.abc import Sequence
from datetime import datetime

from prepline.engines import Relation
from prepline.engines.stacking import conformed, stack
from prepline.execution.batch import Difference
from prepline.execution.matching import among, text_of, without
from prepline.incremental.edits import retyped_columns
from prepline.incremental.staging import StagingTable
from prepline.incremental.versions import (
    EVENT,
    HISTORY_COLUMNS,
    VersionIds,
    inherited_ids,
    refuse_history_columns,
)
from prepline.names import ORDER, PARTITION, ROW, VALID_FROM
from prepline.sql import FALSE, Sql, aliased, any_of, cast, literal, name, names, same, sql
from prepline.steps.general.mapping import altered_by, converted

# A version that was outranked when it came, one that became the table's row, and the end of a key.
LATE, CURRENT, DELETED = 0, 1, 2
_IN_SEQUENCE = Sql("_valid_from, _event <> 0, _order")
# If the next entry has the same cursor time, it is a correction, and this entry is dropped. Other entries with
# the same start are moved a microsecond apart, and the last of them keeps its time.
_WITHOUT_TIES = """
    SELECT {columns}, CAST(make_timestamp(_place + min(epoch_us(_valid_from) - _place) OVER (
        PARTITION BY {key} ORDER BY _place DESC ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW
    )) AS TIMESTAMPTZ) AS _valid_from
    FROM (
        SELECT *, row_number() OVER ({ordering}) AS _place FROM (
            SELECT *, lead(_valid_from) OVER ({ordering}) = _valid_from AND lead(_time) OVER ({ordering}) = _time
                AND lead(_event) OVER ({ordering}) <> {deleted} AND _event <> {deleted} AS _corrected
            FROM {rows}
        ) WHERE _corrected IS NOT TRUE
    )"""
_DATED = """SELECT * FROM (
    SELECT *, lead(_valid_from) OVER (PARTITION BY {key} ORDER BY _valid_from) AS _valid_to FROM {rows}
) WHERE _event <> {deleted}"""


class VersionLog(StagingTable):
    """The last entry for a key is always the table's row, or says that it has none."""

    _retracted: Sequence[Relation] = ()
    new_entries: Relation | None = None
    """Those that this run has added."""
    was_rewritten = False
    """Whether this run may also have changed other entries."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ids = VersionIds(self.context, self.table, "version ids")
        self._from_before_ids = self.rows if self.ids.rows is None else None

    def catch_up(
        self,
        current: Relation,
        passed: Relation | None,
        seen: Sequence[Relation],
        key: Sequence[str],
        cursor: Sql | None,
        time: Sql,
        now: datetime,
        difference: Difference | None,
    ) -> None:
        """`seen` are all versions that were read, and `passed` those that led up to the `current` ones.

        They are valid from their cursor's `time`, or else from now. `difference` is that of the `current` rows.
        """
        refuse_history_columns(current.types)
        start = sql("coalesce({time}, {now})", time=time, now=now)
        entries = [_logged(rows, start, CURRENT) for rows in (current, passed or current.where(FALSE), *seen)]
        like = stack([entries[0], *([self.rows] if self.rows else [])])
        log, (current, passed, *seen) = (
            self.conformed_to(like),
            (conformed(rows, like.types) for rows in entries),
        )
        [logged] = log.aggregate([sql("coalesce(max(_order), 0)")])
        self.was_rewritten = self.needs_rewrite
        if difference and not self.needs_rewrite:
            # For the other keys, the log ends with the table's row already.
            keys = stack([rows.select(key) for rows in (*seen, difference.removed) if rows]).store()
            log, current = (among(rows, keys, key).store() for rows in (log, current))
        # A column that only the log still has makes no version differ.
        values, last = entries[0].drop([VALID_FROM, EVENT]).data_columns, _last_entries(log, key)
        held = last.where(sql("_event <> {deleted}", deleted=DELETED))
        ended = _logged(among(held, current, key, absent=True), literal(now), DELETED)
        changed = _changes(held, passed.store(), current, key, values)
        new = _after(stack([changed, ended]), last, key, time, now).store()
        unknown = among(stack(seen), stack([log, new]), values, absent=True).store()
        if unknown.count():
            firsts = unknown.query("SELECT min(_order) AS _order FROM {rows} GROUP BY {by}", by=names(values))
            late = _logged(among(unknown, firsts, [ORDER]), name(VALID_FROM), LATE)
            newest = stack([new, among(last, new, key, absent=True)])
            late = _not_after(late, newest, key)
            new = stack(
                [new, _as_corrections(late, log, newest, key) if self.context.reload else late]
            ).store()
        self.new_entries = new
        # A retracted entry may have had an id, which must not pass to a new entry with its `_order`.
        logged = max(logged, self.ids.last_entry())
        # Entries of different keys may have the same `_order` here, and their ids must not depend on the scan.
        ordering = [*filter(None, [cursor]), name(ORDER), *map(name, key)]
        self.patch(
            new.with_columns({ORDER: sql("{n} + row_number() OVER (ORDER BY {by})", n=logged, by=ordering)})
        )
        if self._retracted:
            self._keep_late_versions_behind(key)

    def retract(self, rows: Relation, key: Sequence[str]) -> None:
        """Remove the entries of rows that were only half-written lines, and never real versions."""
        if not (self.rows and key):
            return
        by, values = [PARTITION, ROW, *rows.data_columns], self.rows.drop([VALID_FROM, EVENT]).data_columns
        ours, theirs = (part.with_columns({"_key": text_of(part, by)}) for part in (self.rows, rows))
        latest = among(ours, theirs, ["_key"]).query("SELECT max(_order) AS _order FROM {rows} GROUP BY _key")
        cut = among(self.rows, latest, [ORDER]).store()
        # The versions before and after a cut line may be the same one.
        rest = without(among(self.rows, cut, key), cut).store()
        distinct = _unlike_the_one_before(rest, key, _IN_SEQUENCE, [*values, EVENT])
        self.set_rows(without(self.rows, stack([cut, without(rest, distinct)]).store()))
        self._retracted = [*self._retracted, cut]

    def _keep_late_versions_behind(self, key: Sequence[str]) -> None:
        """A late version must not become the last one when the half-written line after it is removed."""
        assert self.rows
        entries = among(self.rows, stack(self._retracted), key).store()
        late = entries.where(sql("_event = {late}", late=LATE))
        self.patch(_not_after(late, _last_entries(entries, key), key).store(), late)

    def versions(self, like: Relation, key: Sequence[str], time: Sql, keys: Relation | None) -> Relation:
        """Each is valid until the next entry for its key. Those that do not fit the types of `like` stay out."""
        assert self.rows
        if self._from_before_ids and self.ids.rows is None:
            # These are published versions already, which a new `track` must not join.
            self.ids.start_with(self._from_before_ids.where(sql("_event <> {deleted}", deleted=DELETED)))
        template = "SELECT {key} FROM {rows} GROUP BY {key}, _valid_from HAVING count(*) > 1"
        log = among(self.rows, keys, key).store() if keys else self.rows
        log, tied = self.ids.added_to(log), log.query(template, key=names(key)).store()
        if tied.count():
            entries = among(log, tied, key).with_columns({"_time": time}).store()
            apart = entries.query(
                _WITHOUT_TIES,
                columns=names(column for column in log.types if column != VALID_FROM),
                ordering=sql("PARTITION BY {key} ORDER BY {sequence}", key=names(key), sequence=_IN_SEQUENCE),
                key=names(key),
                deleted=DELETED,
            )
            log = stack([among(log, tied, key, absent=True), inherited_ids(apart.store(), entries, key)])
        dated = log.query(_DATED, key=names(key), deleted=DELETED)
        retyped = retyped_columns(dated, like.types)
        misfit = any_of(altered_by(column, new) for column, new in retyped)
        fitting = dated.where(sql("{misfit} IS NOT TRUE", misfit=misfit))
        rows = fitting.with_columns({column.name: converted(column, new) for column, new in retyped})
        return rows.select([*like.drop([PARTITION]).types, *HISTORY_COLUMNS]).store()


def _logged(rows: Relation, valid_from: Sql, event: int) -> Relation:
    return rows.with_columns({VALID_FROM: cast(valid_from, "TIMESTAMPTZ"), EVENT: cast(event, "TINYINT")})


def _last_entries(log: Relation, key: Sequence[str]) -> Relation:
    template = """SELECT * FROM {rows} WHERE _event <> {late}
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY _valid_from DESC, _order DESC) = 1"""
    return log.query(template, key=names(key), late=LATE).store()


def _changes(
    held: Relation, passed: Relation, current: Relation, key: Sequence[str], values: Sequence[str]
) -> Relation:
    """The versions that differ from the one before. A key goes from `held` through `passed` to `current`."""
    if not passed.count():
        return among(current, held, values, absent=True)
    stages = enumerate([among(held, passed, key), passed, among(current, passed, key)])
    chain = stack([rows.with_columns({"_stage": literal(stage)}) for stage, rows in stages])
    steps = _unlike_the_one_before(chain, key, sql("_stage, _order"), values).where(sql("_stage > 0"))
    others = among(among(current, passed, key, absent=True), held, values, absent=True)
    return stack([others, steps.with_columns({ORDER: name("_place")}).select(current.types)])


def _unlike_the_one_before(
    rows: Relation, key: Sequence[str], sequence: Sql, values: Sequence[str]
) -> Relation:
    """With their `_place` among the rows of their key."""
    template = "SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY {sequence}) AS _place FROM {rows}"
    placed = rows.query(template, key=names(key), sequence=sequence).store()
    return among(placed, placed.with_columns({"_place": sql("_place + 1")}), [*values, "_place"], absent=True)


def _after(entries: Relation, last: Relation, key: Sequence[str], time: Sql, now: datetime) -> Relation:
    """An entry whose cursor lies before the last one's start, as when a deleted row returns, starts now."""
    start = sql(
        """CASE WHEN b._valid_from IS NULL OR a._valid_from > b._valid_from THEN a._valid_from
            WHEN a._time = b._time AND b._event <> {deleted} THEN b._valid_from
            ELSE greatest({now}, b._valid_from) END""",
        deleted=DELETED,
        now=now,
    )
    entries, last = (rows.with_columns({"_time": time}) for rows in (entries, last))
    return _starting(entries, last, key, start).drop(["_time"])


def _not_after(entries: Relation, newest: Relation, key: Sequence[str]) -> Relation:
    limits = newest.query(
        "SELECT {key}, max(_valid_from) AS _valid_from FROM {rows} GROUP BY {key}", key=names(key)
    )
    return _starting(entries, limits, key, sql("least(a._valid_from, b._valid_from)"))


def _as_corrections(late: Relation, log: Relation, newest: Relation, key: Sequence[str]) -> Relation:
    """An earlier version that was fixed in its own file or database takes the place of the one with its time."""
    earlier = among(log, newest, [*key, VALID_FROM], absent=True).where(sql("_event = {x}", x=CURRENT))
    fixed = among(late, earlier, [PARTITION, *key, VALID_FROM]).store()
    return stack([without(late, fixed), _logged(fixed, name(VALID_FROM), CURRENT)])


def _starting(entries: Relation, others: Relation, key: Sequence[str], start: Sql) -> Relation:
    """With a new `_valid_from`, from the entry `a` and the one `b` of the others that has its key."""
    return entries.query(
        "SELECT {columns} FROM {rows} AS a LEFT JOIN {others} AS b ON {same}",
        columns=aliased({c: start if c == VALID_FROM else name("a", c) for c in entries.types}),
        others=others.sql,
        same=same("a", "b", key),
    )
