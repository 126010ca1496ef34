"""`load: merge`: an upsert, in which a later row replaces the staged row with its key."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.batch import Difference
from prepline.execution.matching import among, outdated, surplus, text_of, without, without_some
from prepline.incremental.edits import in_first_order, with_first_order
from prepline.incremental.history import VersionLog
from prepline.incremental.increment import SNAPSHOT, Increment, at_rows, in_partitions
from prepline.incremental.staging import Staging, StagingTable
from prepline.names import ORDER, PARTITION, REASON, TRACKING
from prepline.sources.assembly import LINE_TEXT
from prepline.sql import (
    FALSE,
    TRUE,
    Sql,
    all_of,
    any_of,
    case,
    cast,
    expr,
    literal,
    name,
    same,
    sql,
    try_cast,
)
from prepline.stats.repeats import suspects


@dataclass
class UpsertResult:
    added: Relation
    removed: Relation
    rejected: Relation
    usable: Relation
    """Every version that the batch brought."""
    passed: Relation
    """Those that are new, and that a later one of the batch replaces."""


class Upsert:
    """All rows have the columns and types of `kept`."""

    def __init__(self, kept: Relation, staging: Staging, cursor: Sql | None) -> None:
        self.kept, self.key, self.cursor = kept, staging.key(kept), cursor
        self.shadowed, self.repeated, self.state = staging.shadowed, staging.repeated, staging.state

    def merge(
        self, batch: Relation, covered: Sql = FALSE, grown: Sql = FALSE, mistyped: Sql = FALSE
    ) -> UpsertResult:
        """Upserts the batch. The three conditions describe staged rows.

        - `covered`: the batch has the row again, if its partition still does.
        - `grown`: its partition has only grown, so the batch has just the new rows of that partition.
        - `mistyped`: it is covered and dated in the future, so an earlier date may correct it.
        """
        batch, rejected = self._usable(batch, [self.kept])
        per_partition = [PARTITION, *self.key]
        contested = suspects(batch, [batch.column(column) for column in self.key])
        superseded_in_batch = outdated(contested, per_partition, self.cursor)
        latest = without_some(batch, superseded_in_batch)
        rivals, shadowed = (
            among(rows, batch, self.key).store()
            for rows in (self.kept, self.shadowed.conformed_to(self.kept))
        )
        arrived, stale = self._changed(latest, stack([rivals, shadowed]), grown, mistyped)
        own, own_shadowed = (among(rows, arrived, per_partition).store() for rows in (rivals, shadowed))
        others = without(among(rivals, arrived, self.key), own)
        if others.count() or contested.aggregate([sql("min(_unit) < max(_unit)")])[0]:
            outranked = outdated(stack([others, arrived]), self.key, self.cursor)
            added = without_some(arrived, outranked)
        else:
            outranked, added = arrived.where(FALSE), arrived
        removed = stack([own, among(others, outranked, [ORDER])]).store()
        cut = self._keys_of_partial_rows(batch)
        self._keep(self.shadowed, outranked, own_shadowed, cut)
        repeats = self._keep_repeats(
            stack([superseded_in_batch, stale]), stack([own, own_shadowed]), covered, grown, cut
        )
        passed = stack([among(repeats, arrived, per_partition), among(arrived, outranked, [ORDER])])
        return UpsertResult(added, removed, rejected, batch, passed)

    def mirror(self, snapshot: Relation, unreadable: Sequence[Relation], covered: Sql) -> UpsertResult:
        """Deletes the keys that the snapshot lacks. A key whose row is only unreadable is not deleted.

        The snapshot stands for the `covered` rows, and `kept` holds no others.
        """
        batch, rejected = self._usable(snapshot, [])
        superseded_in_batch = outdated(batch, self.key, self.cursor)
        arrived = without_some(batch, superseded_in_batch)
        if self.kept.size != 0:
            arrived = among(arrived, self.kept, self._values, absent=True).store()
        replaced = among(self.kept, arrived, self.key).store()
        passed = self._keep_repeats(superseded_in_batch, replaced, covered, FALSE, None)
        deleted = among(self.kept, batch, self.key, absent=True)
        for rows in unreadable:
            spared = rows.project({"_key": text_of(rows, self.key)})
            deleted = deleted.with_columns({"_key": text_of(deleted, self.key)})
            deleted = among(deleted, spared, ["_key"], absent=True).drop(["_key"])
            deleted = self._in_no_line(deleted, rows) if LINE_TEXT in rows.types else deleted
        return UpsertResult(arrived, stack([replaced, deleted]).store(), rejected, batch, passed)

    def _in_no_line(self, rows: Relation, malformed: Relation) -> Relation:
        """A malformed line has no columns, so it may be the row of any key whose parts it holds as words."""
        holds = all_of(
            sql("contains({line}, {x})", line=_words(name("b", LINE_TEXT)), x=_words(name("a", column)))
            for column in self.key
        )
        template = "SELECT a.* FROM {rows} AS a ANTI JOIN {lines} AS b ON {holds}"
        return rows.query(template, lines=malformed.sql, holds=holds)

    @property
    def _values(self) -> list[str]:
        return [column for column in self.kept.types if column not in TRACKING]

    def _usable(self, batch: Relation, rivals: Sequence[Relation]) -> tuple[Relation, Relation]:
        keyless = any_of(batch.column(column).is_missing for column in self.key)
        reason = f"the key ({', '.join(self.key)}) is missing, so the row cannot be merged"
        rejected = batch.where(keyless).with_columns({REASON: literal(reason)})
        if (rejected := rejected.store()).count():
            batch = batch.where(sql("NOT {keyless}", keyless=keyless))
        undated = batch.where(sql("{x} IS NULL", x=self.cursor) if self.cursor else FALSE).store()
        if not undated.count():
            return batch, rejected
        dated = stack([*rivals, batch]).where(sql("{x} IS NOT NULL", x=self.cursor))
        undecided = among(undated, dated, self.key).store()
        reason = "the cursor is missing, so it is unknown whether this version of the row is the later one"
        return without(batch, undecided), stack([rejected, undecided.with_columns({REASON: literal(reason)})])

    def _changed(
        self, latest: Relation, known: Relation, grown: Sql, mistyped: Sql
    ) -> tuple[Relation, Relation]:
        """The rows that differ from their partition's earlier row for the key: the newer ones, and the older."""
        if not known.count():
            return latest, latest.where(FALSE)
        previous = known.where(sql("NOT {grown}", grown=grown))
        other, cursor = (
            among(latest, previous, self._values, absent=True).store(),
            {"_cursor": self.cursor or sql("0")},
        )
        older = other.with_columns(cursor).query(
            "SELECT a.* FROM {rows} AS a SEMI JOIN {known} AS b ON {same} AND a._cursor < b._cursor",
            known=known.where(sql("NOT {mistyped}", mistyped=mistyped)).with_columns(cursor).sql,
            same=same("a", "b", [PARTITION, *self.key]),
        )
        older = older.drop(cursor).store()
        return without(other, older), older

    def _keys_of_partial_rows(self, batch: Relation) -> Relation | None:
        """A half-written line may have another row's key. That row must be there when the line is complete."""
        lines = {
            number: partition.last_row
            for number, partition in self.state.partitions.items()
            if partition.may_end_in_partial_row
        }
        if not lines:
            return None
        stored = [self.kept, *(table.conformed_to(self.kept) for table in (self.shadowed, self.repeated))]
        return stack([*stored, batch]).where(at_rows(lines)).select(self.key).store()

    def _keep_repeats(
        self, repeats: Relation, replaced: Relation, covered: Sql, grown: Sql, cut: Relation | None
    ) -> Relation:
        """`replaced` were their partitions' latest rows until now. Returns the repeats that were never read before."""
        before = self.repeated.conformed_to(self.kept).where(covered).store()
        new, vanished = surplus(repeats, before, self._values), surplus(before, repeats, self._values)
        reread = replaced.where(sql("NOT {grown}", grown=grown))
        overwritten = surplus(reread, new, self._values)
        spared = among(overwritten, cut, self.key) if cut else overwritten.where(FALSE)
        self.state.count_replaced(vanished.count() + overwritten.count() - (spared.count() if cut else 0))
        self._keep(self.repeated, stack([new, replaced.where(grown), spared]), vanished, cut)
        return surplus(new, reread, self._values)

    def _keep(self, table: StagingTable, added: Relation, removed: Relation, cut: Relation | None) -> None:
        """The rows of files that are gone are only counted."""
        gone = in_partitions(number for number, partition in self.state.partitions.items() if partition.gone)
        unneeded = stack([without(table.conformed_to(self.kept).where(gone), removed), added.where(gone)])
        unneeded = (among(unneeded, cut, self.key, absent=True) if cut else unneeded).store()
        self.state.count_replaced(unneeded.count())
        table.patch(without(added, unneeded).store(), stack([removed, without(unneeded, added)]).store())


def _words(value: Sql) -> Sql:
    template = "' ' || regexp_replace({text}, '[^0-9A-Za-z]+', ' ', 'g') || ' '"
    return expr(template, text=cast(value, "VARCHAR"))


@dataclass
class MergeLoad:
    staging: Staging
    increments: Sequence[Increment]
    now: datetime
    merges: list[UpsertResult] = field(default_factory=list)

    def merge_all_again(self, superseded: Sequence[Relation]) -> None:
        """Merge all earlier rows again, in the order in which they came. The increments keep their new rows."""
        staging, none = self.staging, self.staging.rows.where(FALSE)
        again = stack([none, *(increment.rows.where(increment.was_loaded) for increment in self.increments)])
        ordered = with_first_order(again, [none, *superseded], staging.key(none))
        earlier = in_first_order(
            stack([staging.rows, staging.shadowed.conformed_to(none)]), ordered, staging.state
        )
        staging.shadowed.set_rows(None)
        if staging.table.deletes:
            earlier = earlier.with_columns({PARTITION: cast(SNAPSHOT, "INTEGER")})
            staging.state.keep_only_partition(SNAPSHOT)
            staging.rejected.set_rows(None)
            staging.repeated.set_rows(None)
        [earlier] = staging.numbered([earlier])
        staging.record_extent("last_order", earlier)
        staging.end_earlier_rows()
        for increment in self.increments:
            increment.replace_rows(
                *staging.numbered([increment.rows.where(sql("NOT {old}", old=increment.was_loaded))])
            )
        self.merges.append(Upsert(none, staging, self.cursor()).merge(earlier))
        staging.current.set_rows(self.merges[-1].added.store())

    def changes(self) -> tuple[Relation, Relation]:
        """The rows to add, and the staged rows to remove."""
        increments, kept = self.increments, self.staging.rows
        batch = stack([increment.rows for increment in increments] or [kept.where(FALSE)])
        self.staging.record_extent("last_order", batch)
        # A snapshot that was not read again has not become empty.
        if self.staging.table.deletes and increments:
            window = increments[0].window
            covered = window.contains(kept) if window else TRUE
            upsert = Upsert(kept.where(covered).store() if window else kept, self.staging, self.cursor())
            unreadable = [increment.rejected for increment in increments if increment.rejected]
            merged = upsert.mirror(batch, unreadable, covered)
        else:
            covered = any_of(
                all_of([in_partitions(increment.reread), increment.covers(kept)]) for increment in increments
            )
            grown = in_partitions(partition for increment in increments for partition in increment.loaded)
            ahead = sql("coalesce({time} > {now}, FALSE)", time=self.time(), now=self.now)
            upsert = Upsert(kept, self.staging, self.cursor())
            merged = upsert.merge(batch, covered, grown, all_of([covered, ahead]))
        self.merges.append(merged)
        return merged.added, merged.removed

    def write_log(self, log: VersionLog, difference: Difference | None) -> None:
        rows, cursor = self.staging.rows, self.cursor()
        # With a cursor, a version says itself where it belongs. Without one, the order of reading does.
        passed = self.merges[-1].passed if cursor is None else None
        seen = [merged.usable for merged in self.merges]
        log.catch_up(rows, passed, seen, self.staging.key(rows), cursor, self.time(), self.now, difference)

    def time(self) -> Sql:
        """The time of each version by its cursor; null where that holds none."""
        cursor = self.cursor()
        is_time = cursor and self.staging.rows.project({"x": cursor}).column("x").kind is Kind.TIME
        return try_cast(cursor if is_time else None, "TIMESTAMPTZ")

    def cursor(self) -> Sql | None:
        """Versions are compared by cursor only if every origin has one."""
        spec, origins = self.staging.spec, self.staging.table.origins
        if any(
            not spec.is_source(origin, self.staging.name) or not spec.sources[origin].cursor
            for origin in origins
        ):
            return None
        cursors = {
            origin: self.staging.rows.column(spec.sources[origin].cursor or "").value for origin in origins
        }
        if len(set(cursors.values())) == 1:
            return cursors[origins[0]]
        return case((sql("_source = {origin}", origin=origin), x) for origin, x in cursors.items())
