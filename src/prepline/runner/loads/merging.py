"""`merge`: a later row replaces an earlier one with its key."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import ORDER, REASON, TRACKING, UNIT
from prepline.runner.loads.arrivals import of_units
from prepline.runner.loads.holdings import Holdings
from prepline.runner.loads.kept import Kept
from prepline.runner.matching import among, outdated, surplus, text_of, without
from prepline.sql import FALSE, TRUE, Sql, any_of, literal, same, sql


@dataclass
class Merged:
    added: Relation
    removed: Relation
    rejected: Relation
    usable: Relation
    """Every version that the batch brought."""


class Merger:
    """All rows have the columns and types of `kept`."""

    def __init__(self, kept: Relation, held: Holdings, cursor: Sql | None) -> None:
        self.kept, self.key, self.cursor = kept, held.key(kept), cursor
        self.shadowed, self.repeated, self.memory = held.shadowed, held.repeated, held.memory

    def merge(self, batch: Relation, covered: Sql = FALSE, grown: Sql = FALSE) -> Merged:
        """`covered` rows are in the batch if their unit still has them. Of `grown` units, it has only new rows."""
        batch, rejected = self._usable(batch, [self.kept])
        per_unit, passed_over = [UNIT, *self.key], outdated(batch, [UNIT, *self.key], self.cursor)
        latest = without(batch, passed_over)
        rivals, shadowed = (
            among(rows, batch, self.key).store() for rows in (self.kept, self.shadowed.shaped(self.kept))
        )
        arrived, stale = self._news(latest, stack([rivals, shadowed]), grown)
        own, own_shadowed = (among(rows, arrived, per_unit).store() for rows in (rivals, shadowed))
        others = without(among(rivals, arrived, self.key), own)
        if others.count() or arrived.aggregate([sql("min(_unit) < max(_unit)")])[0]:
            outranked = outdated(stack([others, arrived]), self.key, self.cursor)
            added = without(arrived, outranked)
        else:
            outranked, added = arrived.where(FALSE), arrived
        removed = stack([own, among(others, outranked, [ORDER])]).store()
        self._keep(self.shadowed, outranked, own_shadowed)
        self._keep_repeats(stack([passed_over, stale]), stack([own, own_shadowed]), covered, grown)
        return Merged(added, removed, rejected, batch)

    def mirror(self, snapshot: Relation, unreadable: Sequence[Relation]) -> Merged:
        """A key that the snapshot lacks leaves. One whose row cannot be read is not lacking."""
        batch, rejected = self._usable(snapshot, [])
        passed_over = outdated(batch, self.key, self.cursor)
        arrived = among(without(batch, passed_over), self.kept, self._values, absent=True).store()
        replaced = among(self.kept, arrived, self.key).store()
        self._keep_repeats(passed_over, replaced, TRUE, FALSE)
        deleted = among(self.kept, batch, self.key, absent=True)
        for rows in unreadable:
            spared = rows.project({"_key": text_of(rows, self.key)})
            deleted = deleted.with_columns({"_key": text_of(deleted, self.key)})
            deleted = among(deleted, spared, ["_key"], absent=True).drop(["_key"])
        return Merged(arrived, stack([replaced, deleted]).store(), rejected, batch)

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

    def _news(self, latest: Relation, known: Relation, grown: Sql) -> tuple[Relation, Relation]:
        """The rows that are not what their unit said of the key before: the later ones, and the older."""
        if not known.count():
            return latest, latest.where(FALSE)
        said = known.where(sql("NOT {grown}", grown=grown))
        other, cursor = (
            among(latest, said, self._values, absent=True).store(),
            {"_cursor": self.cursor or sql("0")},
        )
        older = other.with_columns(cursor).query(
            "SELECT a.* FROM {rows} AS a SEMI JOIN {known} AS b ON {same} AND a._cursor < b._cursor",
            known=known.with_columns(cursor).sql,
            same=same("a", "b", [UNIT, *self.key]),
        )
        older = older.drop(cursor).store()
        return without(other, older), older

    def _keep_repeats(self, repeats: Relation, replaced: Relation, covered: Sql, grown: Sql) -> None:
        """`replaced` were their units' latest rows until now."""
        before = self.repeated.shaped(self.kept).where(covered).store()
        new, vanished = surplus(repeats, before, self._values), surplus(before, repeats, self._values)
        overwritten = surplus(replaced.where(sql("NOT {grown}", grown=grown)), new, self._values)
        self.memory.replaced += vanished.count() + overwritten.count()
        self._keep(self.repeated, stack([new, replaced.where(grown)]), vanished)

    def _keep(self, store: Kept, added: Relation, removed: Relation) -> None:
        gone = of_units(number for number, unit in self.memory.units.items() if unit.gone)
        of_the_gone = without(store.shaped(self.kept).where(gone), removed).store()
        self.memory.replaced += of_the_gone.count() + added.where(gone).count()
        store.edit(added.where(sql("NOT {gone}", gone=gone)).store(), stack([removed, of_the_gone]))
