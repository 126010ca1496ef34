"""`merge`: a later row replaces an earlier one with its key."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, outdated, surplus, text_of, without
from prepline.incremental.arrivals import at_rows, in_partitions
from prepline.incremental.staging import Staging, StagingTable
from prepline.names import ORDER, PARTITION, REASON, TRACKING
from prepline.sources.assembly import LINE_TEXT
from prepline.sql import FALSE, TRUE, Sql, all_of, any_of, cast, expr, literal, name, same, sql


@dataclass
class Merged:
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
    ) -> Merged:
        """`covered` rows are in the batch if their partition still has them.

        Of `grown` partitions, it has only new rows.
        `mistyped` rows are covered ones from the future, which must give way when their source corrects them.
        """
        batch, rejected = self._usable(batch, [self.kept])
        per_partition, passed_over = (
            [PARTITION, *self.key],
            outdated(batch, [PARTITION, *self.key], self.cursor),
        )
        latest = without(batch, passed_over)
        rivals, shadowed = (
            among(rows, batch, self.key).store() for rows in (self.kept, self.shadowed.shaped(self.kept))
        )
        arrived, stale = self._changed(latest, stack([rivals, shadowed]), grown, mistyped)
        own, own_shadowed = (among(rows, arrived, per_partition).store() for rows in (rivals, shadowed))
        others = without(among(rivals, arrived, self.key), own)
        if others.count() or arrived.aggregate([sql("min(_unit) < max(_unit)")])[0]:
            outranked = outdated(stack([others, arrived]), self.key, self.cursor)
            added = without(arrived, outranked)
        else:
            outranked, added = arrived.where(FALSE), arrived
        removed = stack([own, among(others, outranked, [ORDER])]).store()
        cut = self._keys_of_cut_rows(batch)
        self._keep(self.shadowed, outranked, own_shadowed, cut)
        repeats = self._keep_repeats(
            stack([passed_over, stale]), stack([own, own_shadowed]), covered, grown, cut
        )
        passed = stack([among(repeats, arrived, per_partition), among(arrived, outranked, [ORDER])])
        return Merged(added, removed, rejected, batch, passed)

    def mirror(self, snapshot: Relation, unreadable: Sequence[Relation]) -> Merged:
        """A key that the snapshot lacks leaves. One whose row cannot be read is not lacking."""
        batch, rejected = self._usable(snapshot, [])
        passed_over = outdated(batch, self.key, self.cursor)
        arrived = among(without(batch, passed_over), self.kept, self._values, absent=True).store()
        replaced = among(self.kept, arrived, self.key).store()
        passed = self._keep_repeats(passed_over, replaced, TRUE, FALSE, None)
        deleted = among(self.kept, batch, self.key, absent=True)
        for rows in unreadable:
            spared = rows.project({"_key": text_of(rows, self.key)})
            deleted = deleted.with_columns({"_key": text_of(deleted, self.key)})
            deleted = among(deleted, spared, ["_key"], absent=True).drop(["_key"])
            deleted = self._in_no_line(deleted, rows) if LINE_TEXT in rows.types else deleted
        return Merged(arrived, stack([replaced, deleted]).store(), rejected, batch, passed)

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
        """The rows that are not what their partition said of the key before: the later ones, and the older."""
        if not known.count():
            return latest, latest.where(FALSE)
        said = known.where(sql("NOT {grown}", grown=grown))
        other, cursor = (
            among(latest, said, self._values, absent=True).store(),
            {"_cursor": self.cursor or sql("0")},
        )
        older = other.with_columns(cursor).query(
            "SELECT a.* FROM {rows} AS a SEMI JOIN {known} AS b ON {same} AND a._cursor < b._cursor",
            known=known.where(sql("NOT {mistyped}", mistyped=mistyped)).with_columns(cursor).sql,
            same=same("a", "b", [PARTITION, *self.key]),
        )
        older = older.drop(cursor).store()
        return without(other, older), older

    def _keys_of_cut_rows(self, batch: Relation) -> Relation | None:
        """A half-written line may have another row's key. That row must be there when the line is complete."""
        lines = {
            number: partition.last_row
            for number, partition in self.state.partitions.items()
            if partition.may_be_cut
        }
        if not lines:
            return None
        stored = [self.kept, *(store.shaped(self.kept) for store in (self.shadowed, self.repeated))]
        return stack([*stored, batch]).where(at_rows(lines)).select(self.key).store()

    def _keep_repeats(
        self, repeats: Relation, replaced: Relation, covered: Sql, grown: Sql, cut: Relation | None
    ) -> Relation:
        """`replaced` were their partitions' latest rows until now. Gives the repeats that were never read before."""
        before = self.repeated.shaped(self.kept).where(covered).store()
        new, vanished = surplus(repeats, before, self._values), surplus(before, repeats, self._values)
        reread = replaced.where(sql("NOT {grown}", grown=grown))
        overwritten = surplus(reread, new, self._values)
        spared = among(overwritten, cut, self.key) if cut else overwritten.where(FALSE)
        self.state.count_replaced(vanished.count() + overwritten.count() - (spared.count() if cut else 0))
        self._keep(self.repeated, stack([new, replaced.where(grown), spared]), vanished, cut)
        return surplus(new, reread, self._values)

    def _keep(self, store: StagingTable, added: Relation, removed: Relation, cut: Relation | None) -> None:
        """The rows of files that are gone are only counted."""
        gone = in_partitions(number for number, partition in self.state.partitions.items() if partition.gone)
        unneeded = stack([without(store.shaped(self.kept).where(gone), removed), added.where(gone)])
        unneeded = (among(unneeded, cut, self.key, absent=True) if cut else unneeded).store()
        self.state.count_replaced(unneeded.count())
        store.edit(without(added, unneeded).store(), stack([removed, without(unneeded, added)]).store())


def _words(value: Sql) -> Sql:
    template = "' ' || regexp_replace({text}, '[^0-9A-Za-z]+', ' ', 'g') || ' '"
    return expr(template, text=cast(value, "VARCHAR"))
