"""`history`: every version of each row, with the time for which it held."""

from collections.abc import Sequence
from datetime import datetime

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import ORDER, UNIT
from prepline.runner.loads.edits import differing
from prepline.runner.loads.kept import Kept, conformed
from prepline.runner.loads.replay import Replay
from prepline.runner.matching import among
from prepline.sql import Sql, any_of, cast, literal, name, names, same, sql
from prepline.steps.general.casting import altered_by, converted

VALID_FROM, VALID_TO, EVENT = "_valid_from", "_valid_to", "_event"
# A version that was outranked when it came, one that became the table's row, and the end of a key.
LATE, CURRENT, DELETED = 0, 1, 2
_IN_SEQUENCE = Sql("_valid_from, _event <> 0, _order")


class VersionLog(Kept):
    """The last entry for a key is always the table's row, or says that it has none."""

    def catch_up(
        self, current: Relation, seen: Sequence[Relation], key: Sequence[str], time: Sql | None, now: datetime
    ) -> None:
        """`seen` are the versions that were read. They hold from their cursor's `time`, or else from now."""
        start = sql("coalesce({time}, {now})", time=cast(time, "TIMESTAMPTZ"), now=now)
        entries = [_logged(rows, start, CURRENT) for rows in (current, *seen)]
        like = stack([entries[0], *([self.rows] if self.rows else [])])
        log, (current, *seen) = self.shaped(like), (conformed(rows, like) for rows in entries)
        values, last = like.drop([VALID_FROM, EVENT]).data_columns, _last_entries(log, key)
        held = last.where(sql("_event <> {deleted}", deleted=DELETED))
        ended = _logged(among(held, current, key, absent=True), literal(now), DELETED)
        new = stack([among(current, held, values, absent=True), ended])
        new = _bounded(new, last, key, Sql("greatest")).store()
        if seen:
            unknown = among(stack(seen), stack([log, new]), values, absent=True).store()
            firsts = unknown.query("SELECT min(_order) AS _order FROM {rows} GROUP BY {by}", by=names(values))
            late = _logged(among(unknown, firsts, [ORDER]), name(VALID_FROM), LATE)
            newest = stack([new, among(last, new, key, absent=True)])
            new = stack([new, _bounded(late, newest, key, Sql("least"))]).store()
        number = sql("{logged} + row_number() OVER (ORDER BY _order)", logged=log.count())
        self.edit(new.with_columns({ORDER: number}))

    def versions(self, like: Relation, key: Sequence[str]) -> Relation:
        """Each holds until the next entry for its key. Those that do not fit the types of `like` stay out."""
        assert self.rows
        dated = self.rows.query(
            """SELECT * FROM (
                SELECT *, lead(_valid_from) OVER (PARTITION BY {key} ORDER BY {sequence}) AS _valid_to
                FROM {rows}
            ) WHERE _event <> {deleted}""",
            key=names(key),
            sequence=_IN_SEQUENCE,
            deleted=DELETED,
        )
        retyped = differing(dated, like.types)
        misfit = any_of(altered_by(column, new) for column, new in retyped)
        fitting = dated.where(sql("{misfit} IS NOT TRUE", misfit=misfit))
        rows = fitting.with_columns({column.name: converted(column, new) for column, new in retyped})
        return rows.select([*like.drop([UNIT]).types, VALID_FROM, VALID_TO]).store()


def history_rows(versions: Relation, replay: Replay) -> Relation:
    """The versions as the table would show them: through its steps and quarantine rules.

    Steps that compare rows make no sense across versions. Those that only remove rows are skipped, and
    any other ends the way.
    """
    plan = replay.plan(versions.drop([VALID_FROM, VALID_TO]))
    for item in replay.steps(plan):
        if item.step.row_wise and not item.step.reshapes:
            plan.apply(item)
        elif not item.step.only_removes_rows:
            break
    shown = plan.rows.published().columns
    return plan.rows.query(
        "SELECT {columns}, v._valid_from, v._valid_to FROM {rows} AS r JOIN {versions} AS v USING (_order)",
        columns=[name("r", column) for column in (*shown, ORDER)],
        versions=versions.sql,
    )


def _logged(rows: Relation, valid_from: Sql, event: int) -> Relation:
    return rows.with_columns({VALID_FROM: cast(valid_from, "TIMESTAMPTZ"), EVENT: cast(event, "TINYINT")})


def _last_entries(log: Relation, key: Sequence[str]) -> Relation:
    template = """SELECT * FROM {rows} WHERE _event <> {late}
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY _valid_from DESC, _order DESC) = 1"""
    return log.query(template, key=names(key), late=LATE).store()


def _bounded(entries: Relation, limits: Relation, key: Sequence[str], bound: Sql) -> Relation:
    """The entries, starting no earlier, or no later, than the one for their key among the `limits`."""
    start = sql("{bound}(a._valid_from, b._valid_from) AS _valid_from", bound=bound)
    return entries.query(
        "SELECT {columns} FROM {rows} AS a LEFT JOIN {limits} AS b ON {same}",
        columns=[start if column == VALID_FROM else name("a", column) for column in entries.types],
        limits=limits.sql,
        same=same("a", "b", key),
    )
