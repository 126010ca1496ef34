"""`load: append`: each row is added once, even if its file, database or table is read again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import Blocked, counted
from prepline.execution.matching import among, paired, surplus, without
from prepline.incremental.edits import FIRST_ORDER, with_first_order
from prepline.incremental.increment import EVERY_ROW, Increment, in_partitions
from prepline.incremental.overlaps import Overlap, Overlaps, identical_rows
from prepline.incremental.staging import Staging
from prepline.names import FILE, ORDER, PARTITION, ROW
from prepline.sql import FALSE, name, sql
from prepline.state.context import Context
from prepline.warehouse.release import Address


class Appender:
    """A row that an earlier file brought is skipped. It goes to the shadowed rows, and counts as merged."""

    def __init__(self, context: Context, staging: Staging) -> None:
        self.context, self.staging, self.none = context, staging, staging.rows.where(FALSE)
        if staging.shadowed.rows:
            staging.shadowed.conformed_to(self.none)
        # If a step combines rows, the key is that of its result, so equal source rows need not be duplicates.
        combines = any(step.reshapes for step in staging.table.integrate)
        self.key = [] if combines else staging.key(self.none)

    def changes(
        self,
        increments: Sequence[Increment],
        superseded: Sequence[Relation],
        were_skipped: Sequence[Relation],
    ) -> tuple[Relation, Relation]:
        """The rows to add, and the staged rows to remove. `superseded` rows were read again after an edit."""
        staging, added, removed, skips = self.staging, [self.none], [self.none], list(were_skipped)
        quarantined = self.context.draft.earlier(Address("quarantine", staging.name))
        for increment in increments:
            rows = _with_original_order(increment.rows, superseded) if superseded else increment.rows
            if increment.reread:
                warn = self.context.warner(f"table {staging.name}")
                found = Reconciler(staging, increment, self._loaded(), quarantined, self.key, warn).compare(
                    rows
                )
                staging.update_positions(found.moved)
                rows = found.added
                removed.append(found.removed)
                skips += [found.skipped, *filter(None, [staging.shadowed.rows])]
            added.append(rows)
            skips += self._repeats(increment, rows, stack(removed) if increment.reread else None)
        new, gone = stack(added[1:] or added), stack(removed[1:] or removed)
        if not skips:
            return new, gone
        return self._skip(stack([rows.select([ORDER]) for rows in skips]).store(), new, gone)

    def _loaded(self) -> Relation:
        return stack([self.staging.rows, *filter(None, [self.staging.shadowed.rows])])

    def _repeats(self, increment: Increment, added: Relation, removed: Relation | None) -> list[Relation]:
        """The `_order` of the rows that another file has brought before."""
        staging, partitions = self.staging, self.staging.files_of(increment.origin)
        # Such a step removes equal rows anyway, and must see them all to know which came last.
        deduped = _is_deduped(staging)
        loads_all = increment.overlap == "keep" or (deduped and increment.overlap is None)
        if loads_all or not increment.from_files or len(partitions) < 2:
            return []
        earlier = self._loaded().where(in_partitions(partitions))
        earlier = without(earlier, removed) if removed else earlier
        rows, repeats = stack([among(earlier, added, self.key) if self.key else earlier, added]), []
        for columns, before in [(rows.data_columns, EVERY_ROW), *self._before_new_columns(increment, added)]:
            if self.key:
                repeats.append(identical_rows(rows, self.key, columns, staging.first_new, before))
                continue
            overlaps = Overlaps(rows, columns, staging.first_new, before, self.context.engine)
            if overlaps.found and not increment.overlap:
                raise self._ambiguous(increment.origin, overlaps.found[0])
            repeats += [overlaps.repeats()] if overlaps.found else []
        return [found for found in repeats if found.count()]

    def _before_new_columns(self, increment: Increment, added: Relation) -> list[tuple[list[str], int]]:
        """If this run adds a column: the old columns, and the `_order` below which rows have only those."""
        since, first_new = self.staging.state.origins[increment.origin].columns, self.staging.first_new
        old = [column for column in increment.columns if since[column] < first_new]
        old = old or list(next(iter(increment.headers.values()), increment.columns))
        if set(increment.columns) <= set(old):
            return []
        wider = next((file for file, header in increment.headers.items() if set(header) - set(old)), None)
        [first] = added.where(sql("_file = {file}", file=wider)).aggregate([sql("min(_order)")])
        return [(old, max(first_new, first or 0))]

    def _skip(self, skips: Relation, added: Relation, removed: Relation) -> tuple[Relation, Relation]:
        """Moves the `skips` to the shadowed rows. Some are already staged, if their file was incomplete."""
        kept, shadowed, removed = self.staging.rows, self.staging.shadowed, removed.store()
        loaded_in_error = without(among(kept, skips, [ORDER]), removed).store()
        newly_skipped = stack([among(added, skips, [ORDER]), loaded_in_error]).store()
        no_longer_kept = stack([among(removed, kept, [ORDER]), loaded_in_error]).store()
        if shadowed.rows or newly_skipped.count():
            shadowed.patch(newly_skipped, without(removed, no_longer_kept).store())
        return without(added, skips), no_longer_kept

    def _ambiguous(self, origin: str, overlap: Overlap) -> Blocked:
        file, other = (self.staging.state.partitions[number] for number in (overlap.partition, overlap.other))
        own_end, other_end = (
            "ends" if at_end else "starts" for at_end in (overlap.at_end, overlap.other_at_end)
        )
        return Blocked(
            f"{file.file} {own_end} with the same {counted(overlap.size, 'row')} that {other.file} "
            f"{'(as loaded earlier) ' * other.gone}{other_end} with. If they were exported twice, set "
            f"`overlap: skip` on the source {origin}; if they happened twice, set `overlap: keep`."
        )


def read_differently(origin: str) -> Blocked:
    return Blocked(
        f"{origin} was edited or learned again, and rows that were loaded before now read differently, so they "
        "would be added twice. Give the table a `key`, or undo the change."
    )


def _is_deduped(staging: Staging) -> bool:
    return any(step.removes_duplicates for step in staging.table.integrate)


def _with_original_order(rows: Relation, superseded: Sequence[Relation]) -> Relation:
    """Rows without a key are identified by their `_order`, which keeps their assignment in a split."""
    ordered = with_first_order(rows, superseded, [ROW])
    return ordered.with_columns({ORDER: sql("coalesce(_first_order, _order)")}).drop([FIRST_ORDER]).store()


class Comparison(NamedTuple):
    added: Relation
    removed: Relation
    skipped: Relation
    """The added rows that a rewritten file already had."""
    moved: Relation
    """Loaded rows, with their new place in their file."""


@dataclass
class Reconciler:
    """Compares a rewritten file, a database or a table with the rows that were loaded from it."""

    staging: Staging
    increment: Increment
    loaded: Relation
    quarantined: Relation | None
    key: Sequence[str]
    warn: Callable[[str], None]

    def compare(self, rows: Relation) -> Comparison:
        reread, none = in_partitions(self.increment.reread), rows.where(FALSE)
        before = self.loaded.where(reread).where(self.increment.covers(self.loaded)).store()
        parts = [Comparison(rows.where(sql("NOT {reread}", reread=reread)), none, none, none)]
        # A column that is no longer read says nothing about which rows are the same.
        pairs = paired(rows.where(reread), before, [PARTITION, *self.increment.columns])
        lacking = {
            partition
            for (partition,) in without(before, _partners(pairs)).fetch("SELECT DISTINCT _unit FROM {rows}")
        }
        # Files that still have every row need no decision, and there may be thousands.
        complete = {
            n for n, partition in self.increment.reread.items() if partition.file and n not in lacking
        }
        now, same = rows.where(in_partitions(complete)), pairs.where(in_partitions(complete))
        parts.append(Comparison(without(now, same), none, none, _moved(before, now, same)))
        for partition in complete:
            self.staging.state.update_partition(partition, rewritten=False)
        for partition in sorted(self.increment.reread.keys() - complete):
            own = (part.where(in_partitions([partition])) for part in (rows, before, pairs))
            parts.append(self._compare_partition(partition, *own))
        return Comparison(*(stack(relations).store() for relations in zip(*parts, strict=True)))

    def _compare_partition(
        self, partition: int, now: Relation, before: Relation, pairs: Relation
    ) -> Comparison:
        none, is_file = now.where(FALSE), self.increment.reread[partition].file is not None
        fresh, missing = without(now, pairs).store(), without(before, _partners(pairs)).store()
        new_columns = self._columns_added_since(missing)
        older = [column for column in self.increment.columns if column not in new_columns]
        completed = paired(fresh, missing, older) if new_columns and older else pairs.where(FALSE)
        fresh, missing = without(fresh, completed), without(missing, _partners(completed))
        # A quarantined row that is no longer in its source has been fixed there, or taken out.
        fixed = among(missing, self._quarantined_rows(), missing.data_columns).store()
        lost, corrections = without(missing, fixed).store(), pairs.where(FALSE)
        if self.increment.reloaded and lost.count():
            corrections = self._corrections(fresh, lost)
            others = without(lost, _partners(corrections)).store()
            if is_file and others.count() and self._were_taken_out(lost, fresh, without(now, fresh)):
                fixed, others = stack([fixed, others]), none
            if not (is_file and others.count()):
                self._report_corrections(lost.count() - others.count())
                fresh, lost = without(fresh, corrections), others
        shared = without(now, fresh)
        if not is_file:
            fixed = stack([fixed, self._replaced(fresh, fixed)])
            if not self.key and lost.count() and self._is_a_new_batch(lost, fresh, shared):
                return Comparison(now, none, none, none)
        elif lost.count():
            return self._as_new_file(partition, now, self._skips(partition, lost, fresh, shared))
        self.staging.state.update_partition(partition, rewritten=not is_file)
        moved = _moved(before, now, pairs) if is_file else none
        filled = stack(
            [
                _updated(before, now, completed, [*new_columns, ROW, FILE]),
                _updated(before, now, corrections, [*now.data_columns, ROW, FILE]),
            ]
        )
        return Comparison(stack([fresh, filled]), stack([fixed, among(before, filled, [ORDER])]), none, moved)

    def _corrections(self, fresh: Relation, lost: Relation) -> Relation:
        """Pairs new rows with the loaded ones that they correct: those with their key, or else their cursor."""
        source, window = self.staging.source(self.increment.origin), self.increment.correctable
        by = list(self.key)
        # Before `dedupe`, a key may have several versions.
        if source and source.cursor and (not by or _is_deduped(self.staging)):
            by = list(dict.fromkeys([*by, fresh.column(source.cursor).name]))
        if not by:
            return paired(fresh.where(FALSE), lost, [PARTITION])
        lost = lost.where(window.contains(lost)) if window else lost
        # Where more rows left than came, it is unknown which of them were corrected.
        return paired(fresh, among(lost, surplus(lost, fresh, by), by, absent=True), by)

    def _were_taken_out(self, lost: Relation, fresh: Relation, shared: Relation) -> bool:
        """For a file that is reloaded: whether it is a corrected one, where it would otherwise block."""
        window = self.increment.correctable
        if window and lost.where(window.contains(lost)).count() < lost.count():
            return False
        return bool(shared.count()) and not (self.increment.overlap or self._has_moved_on(lost, fresh))

    def _has_moved_on(self, lost: Relation, fresh: Relation) -> bool:
        """Whether a file brings new keys and changes no row, as an export of the last days does."""
        return bool(self.key and fresh.count() and not among(fresh, lost, self.key).count())

    def _report_corrections(self, count: int) -> None:
        if count:
            self.warn(f"`--reload` replaces {counted(count, 'row')} that {self.increment.origin} had before.")

    def _columns_added_since(self, rows: Relation) -> list[str]:
        """The columns that the source did not have yet when it gave these rows."""
        since = self.staging.state.origins[self.increment.origin].columns
        late = [column for column in self.increment.columns if since.get(column)]
        filled = rows.filled(late) if late and rows.count() else late
        return [column for column in late if column not in filled]

    def _quarantined_rows(self) -> Relation:
        return among(self.loaded, self.quarantined, [ORDER]) if self.quarantined else self.loaded.where(FALSE)

    def _replaced(self, fresh: Relation, fixed: Relation) -> Relation:
        """Fixing a row in a database moves its cursor, so the bad version is not met again."""
        quarantined = without(self._quarantined_rows().where(in_partitions(self.increment.reread)), fixed)
        return among(quarantined, fresh, self.key) if self.key else quarantined.where(FALSE)

    def _is_a_new_batch(self, lost: Relation, fresh: Relation, shared: Relation) -> bool:
        """For a database or table without a key that lacks some loaded rows. Blocks where that is ambiguous."""
        increment, source = self.increment, self.staging.source(self.increment.origin)
        if increment.overlap == "keep" and increment.differs and not increment.edited:
            return True
        if not fresh.count():
            return False
        if increment.edited:
            raise read_differently(increment.origin)
        finding = f"{increment.origin} has lost {counted(lost.count(), 'row')} and gained {fresh.count():,}"
        remedy = "If rows were changed there, use `load: merge` with a `key`."
        if increment.overlap is None and shared.count() and not (source and source.cursor):
            others = (
                " If old rows were purged, set `overlap: skip` on the source; if it holds a new batch each "
                "time, set `overlap: keep`."
            )
            raise Blocked(f"{finding}. {remedy}{others if source else ' Else give this table a `key`.'}")
        if increment.overlap is None:
            self.warn(f"{finding}. All are kept. {remedy}")
        return False

    def _skips(self, partition: int, lost: Relation, fresh: Relation, shared: Relation) -> Relation:
        """A file that lacks some loaded rows counts as new. Returns its rows to skip, or blocks if unsure."""
        if self.increment.overlap == "keep" or not shared.count():
            return shared.where(FALSE)
        if self._has_moved_on(lost, fresh) or self.increment.overlap == "skip":
            return shared
        count, row = lost.aggregate([sql("count(*)"), sql("min(_row)")])
        file = self.staging.state.partitions[partition].file
        raise Blocked(
            f"{file} was rewritten in part: {counted(count, 'row')} loaded from it "
            f"changed or left (first: row {row}). `load: append` only adds rows. If it was corrected, run "
            f"with `--reload {self.increment.origin}`, or use `load: merge` with a `key`. If it is a new export, "
            "set `overlap` on the source: `skip` leaves out the rows that it had before, and `keep` loads them "
            "again."
        )

    def _as_new_file(self, partition: int, now: Relation, skipped: Relation) -> Comparison:
        state, increment, none = self.staging.state, self.increment, now.where(FALSE)
        number = state.new_partition(state.partitions[partition].model_copy(update={"rewritten": False}))
        state.set_partition(partition, increment.reread[partition].model_copy(update={"gone": True}))
        renumbered = increment.move_to_new_partition(partition, number)
        return Comparison(now.with_columns(renumbered), none, skipped, none)


def _partners(pairs: Relation) -> Relation:
    return pairs.project({ORDER: name("_partner")})


def _moved(before: Relation, now: Relation, pairs: Relation) -> Relation:
    return _updated(before, now, pairs.where(sql("_row <> _partner_row")), [ROW, FILE])


def _updated(before: Relation, now: Relation, pairs: Relation, columns: Sequence[str]) -> Relation:
    """The earlier row of each pair, with these columns from the later."""
    return before.query(
        """SELECT {columns} FROM {rows} AS b JOIN {pairs} AS p ON b._order = p._partner
        JOIN {now} AS n ON n._order = p._order""",
        columns=[name("n" if column in columns else "b", column) for column in before.types],
        pairs=pairs.sql,
        now=now.sql,
    )
