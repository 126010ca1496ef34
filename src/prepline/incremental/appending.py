"""`append`: each row is added once."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import Blocked, counted
from prepline.execution.matching import among, without
from prepline.incremental.arrivals import EVERY_ROW, Arrival, in_partitions
from prepline.incremental.edits import TURN, with_turns
from prepline.incremental.overlaps import Overlap, Overlaps, identical_rows
from prepline.incremental.rereading import Rereader
from prepline.incremental.staging import Staging
from prepline.names import ORDER, ROW
from prepline.sql import FALSE, sql
from prepline.state.context import Context
from prepline.warehouse.release import Address


class Appender:
    """A row that an earlier file brought is skipped. It is kept among the shadowed rows, and counts as merged."""

    def __init__(self, context: Context, staging: Staging) -> None:
        self.context, self.staging, self.none = context, staging, staging.rows.where(FALSE)
        self.skipped = staging.shadowed.rows and staging.shadowed.shaped(self.none)
        # Where rows are combined, the key is that of the result, and equal rows before it may well be distinct.
        combines = any(step.reshapes for step in staging.table.integrate)
        self.key = [] if combines else staging.key(self.none)

    def changes(
        self, arrivals: Sequence[Arrival], superseded: Sequence[Relation], were_skipped: Sequence[Relation]
    ) -> tuple[Relation, Relation]:
        """The rows to add, and the kept rows to remove. The `superseded` ones were read anew after an edit."""
        staging, added, removed, skips = self.staging, [self.none], [self.none], list(were_skipped)
        quarantined = self.context.draft.earlier(Address("quarantine", staging.name))
        for arrival in arrivals:
            rows = _in_their_turn(arrival.rows, superseded) if superseded else arrival.rows
            if arrival.reread:
                warn = self.context.warner(f"table {staging.name}")
                found = Rereader(staging, arrival, self._loaded(), quarantined, self.key, warn).compare(rows)
                self._renumber(found.moved)
                rows = found.added
                removed.append(found.removed)
                skips += [found.skipped, *filter(None, [self.skipped])]
            added.append(rows)
            skips += self._repeats(arrival, rows, stack(removed) if arrival.reread else None)
        new, gone = stack(added[1:] or added), stack(removed[1:] or removed)
        return (
            self._apart_from(stack([s.select([ORDER]) for s in skips]).store(), new, gone)
            if skips
            else (new, gone)
        )

    def _loaded(self) -> Relation:
        return stack([self.staging.rows, *filter(None, [self.skipped])])

    def _renumber(self, moved: Relation) -> None:
        """Only their place in their file has changed, so the table need not follow."""
        for store in (self.staging.kept, self.staging.shadowed) if moved.count() else ():
            if store.rows:
                own = among(moved, store.rows, [ORDER]).store()
                if store.reshaped:
                    store.reshape(stack([without(store.rows, own), own]))
                else:
                    store.edit(own, own)
        self.skipped = self.staging.shadowed.rows

    def _repeats(self, arrival: Arrival, added: Relation, removed: Relation | None) -> list[Relation]:
        """The `_order` of the rows that another file has brought before."""
        staging, partitions = self.staging, self.staging.files_of(arrival.origin)
        # Such a step removes equal rows anyway, and must see them all to know which came last.
        deduped = any(step.removes_duplicates for step in staging.table.integrate)
        loads_all = arrival.overlap == "keep" or (deduped and arrival.overlap is None)
        if loads_all or not arrival.from_files or len(partitions) < 2:
            return []
        earlier = self._loaded().where(in_partitions(partitions))
        earlier = without(earlier, removed) if removed else earlier
        rows, repeats = stack([among(earlier, added, self.key) if self.key else earlier, added]), []
        for columns, before in [(rows.data_columns, EVERY_ROW), *self._before_new_columns(arrival, added)]:
            if self.key:
                repeats.append(identical_rows(rows, self.key, columns, staging.first_new, before))
                continue
            overlaps = Overlaps(rows, columns, staging.first_new, before, self.context.engine)
            if overlaps.found and not arrival.overlap:
                raise self._ambiguous(arrival.origin, overlaps.found[0])
            repeats += [overlaps.repeats()] if overlaps.found else []
        return [found for found in repeats if found.count()]

    def _before_new_columns(self, arrival: Arrival, added: Relation) -> list[tuple[list[str], int]]:
        """If a column comes in this run: the others, and the `_order` up to which rows have only those."""
        since, first_new = self.staging.state.origins[arrival.origin].columns, self.staging.first_new
        old = [column for column in arrival.columns if since[column] < first_new]
        old = old or list(next(iter(arrival.headers.values()), arrival.columns))
        if set(arrival.columns) <= set(old):
            return []
        wider = next((file for file, header in arrival.headers.items() if set(header) - set(old)), None)
        [first] = added.where(sql("_file = {file}", file=wider)).aggregate([sql("min(_order)")])
        return [(old, max(first_new, first or 0))]

    def _apart_from(self, skips: Relation, added: Relation, removed: Relation) -> tuple[Relation, Relation]:
        """Move the rows to skip to the shadowed ones. A file that was cut off may have had some loaded."""
        kept, shadowed, removed = self.staging.rows, self.staging.shadowed, removed.store()
        loaded_in_error = without(among(kept, skips, [ORDER]), removed).store()
        newly_skipped = stack([among(added, skips, [ORDER]), loaded_in_error]).store()
        no_longer_kept = stack([among(removed, kept, [ORDER]), loaded_in_error]).store()
        if self.skipped or newly_skipped.count():
            shadowed.edit(newly_skipped, without(removed, no_longer_kept).store())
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


def _in_their_turn(rows: Relation, superseded: Sequence[Relation]) -> Relation:
    """Rows without a key are known by their `_order`, and keep their side of a split by it."""
    turned = with_turns(rows, superseded, [ROW])
    return turned.with_columns({ORDER: sql("coalesce(_turn, _order)")}).drop([TURN]).store()
