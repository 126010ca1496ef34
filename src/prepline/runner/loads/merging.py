"""`merge`: a later row replaces an earlier one with its key.

The current rows are kept, and so is each file's own latest row for a key while another file's outranks it.
Without those, a file that grows would bring its outdated rows back as if they were news.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import REASON, UNIT
from prepline.runner.loads.memory import LoadMemory
from prepline.runner.matching import among, outdated, without
from prepline.sql import FALSE, Sql, any_of, literal, same, sql


@dataclass
class Merged:
    added: Relation
    removed: Relation
    shadowed: Relation
    """All outranked rows that are kept from now on."""
    rejected: Relation
    arrived: Relation
    """Each unit's latest rows, where they are news. Some may be outranked."""
    passed_over: Relation
    """Rows that a later one in the same unit replaced."""
    deleted: Relation


@dataclass
class Merger:
    """All relations have the same columns and types."""

    kept: Relation
    shadowed: Relation
    key: Sequence[str]
    cursor: Sql | None
    memory: LoadMemory

    def merge(self, batch: Relation, *, snapshot: bool) -> Merged:
        batch, rejected = self._usable(batch)
        per_unit = [UNIT, *self.key]
        passed_over = outdated(batch, per_unit, self.cursor)
        latest = without(batch, passed_over)
        rivals = self.kept if snapshot else among(self.kept, latest, self.key).store()
        arrived = self._news(latest, stack([rivals, self.shadowed]), snapshot)
        own_earlier = among(rivals, arrived, per_unit).store()
        own_shadowed = among(self.shadowed, arrived, per_unit).store()
        self._count_replaced(passed_over, stack([own_earlier, own_shadowed]))
        others = without(among(rivals, arrived, self.key), own_earlier)
        single = not others.count() and arrived.aggregate([sql("min(_unit) = max(_unit)")])[0]
        outranked = (
            arrived.where(FALSE) if single else outdated(stack([others, arrived]), self.key, self.cursor)
        )
        deleted = (
            among(self.kept, latest, self.key, absent=True).store() if snapshot else self.kept.where(FALSE)
        )
        return Merged(
            added=without(arrived, outranked),
            removed=stack([own_earlier, among(others, outranked, ["_order"]), deleted]).store(),
            shadowed=self._still_needed(stack([without(self.shadowed, own_shadowed), outranked])),
            rejected=rejected,
            arrived=arrived,
            passed_over=passed_over,
            deleted=deleted,
        )

    def _usable(self, batch: Relation) -> tuple[Relation, Relation]:
        keyless = any_of(batch.column(column).is_missing for column in self.key)
        reason = f"the key ({', '.join(self.key)}) is missing, so the row cannot be merged"
        rejected = batch.where(keyless).with_columns({REASON: literal(reason)})
        batch = batch.where(sql("NOT {keyless}", keyless=keyless))
        if (
            self.cursor is None
            or not (undated := batch.where(sql("{x} IS NULL", x=self.cursor)).store()).count()
        ):
            return batch, rejected
        dated = stack([self.kept, batch]).where(sql("{x} IS NOT NULL", x=self.cursor))
        undecided = among(undated, dated, self.key).store()
        reason = "the cursor is missing, so it is unknown whether this version of the row is the later one"
        return without(batch, undecided), stack([rejected, undecided.with_columns({REASON: literal(reason)})])

    def _news(self, latest: Relation, known: Relation, snapshot: bool) -> Relation:
        """The rows that differ from what their unit said of the key before, and are not older than that."""
        if not known.count():
            return latest
        cursor = {"_cursor": self.cursor or sql("0")}
        older = FALSE if snapshot else sql("a._cursor < b._cursor")
        return (
            latest.with_columns(cursor)
            .query(
                "SELECT a.* FROM {rows} AS a ANTI JOIN {known} AS b ON {same_key} AND ({same_values} OR {older})",
                known=known.with_columns(cursor).sql,
                same_key=same("a", "b", [UNIT, *self.key]),
                same_values=same("a", "b", latest.data_columns),
                older=older,
            )
            .drop(cursor)
            .store()
        )

    def _count_replaced(self, passed_over: Relation, replaced: Relation) -> None:
        """A unit that is read again shows its replaced rows again, and they must count once."""
        repeats, versions = _per_unit(passed_over), _per_unit(replaced)
        for number in {*repeats, *versions}:
            unit = self.memory.units[number]
            self.memory.replaced += max(repeats.get(number, 0) - unit.repeats, versions.get(number, 0))
            unit.repeats = repeats.get(number, 0)

    def _still_needed(self, shadowed: Relation) -> Relation:
        gone = sql(
            "_unit IN ({units})", units=[*(n for n, unit in self.memory.units.items() if unit.gone), -1]
        )
        self.memory.replaced += shadowed.where(gone).count()
        return shadowed.where(sql("NOT {gone}", gone=gone)).store()


def _per_unit(rows: Relation) -> dict[int, int]:
    return dict(rows.fetch("SELECT _unit, count(*) FROM {rows} GROUP BY _unit"))
