"""A table that switches between `from` and `sql`, or to another table over the same data, loads no row twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, paired, text_of, without
from prepline.incremental.appending import read_differently
from prepline.incremental.increment import SNAPSHOT, Increment, in_partitions
from prepline.incremental.staging import Staging, StagingTable
from prepline.incremental.state import Partition
from prepline.names import ORDER, PARTITION
from prepline.spec.table import QUERY
from prepline.sql import case, cast, name, sql


@dataclass
class Switch:
    """The rows of the origins that left become those of one that came, which then counts as edited."""

    staging: Staging
    log: StagingTable
    arrived: list[str] = field(default_factory=list)
    inherited: int | None = None
    """The partition that holds those rows."""

    def hand_over(self) -> None:
        staging, state = self.staging, self.staging.state
        pairs = [
            (old, new)
            for new in staging.table.origins
            for old in state.origins
            if new not in state.origins and old not in staging.table.origins and self._overlap(old, new)
        ]
        if not pairs:
            return
        left, self.arrived = {old for old, _ in pairs}, list(dict.fromkeys(new for _, new in pairs))
        former = {n: p for n, p in state.partitions.items() if p.origin in left and n != SNAPSHOT}
        if former:
            self.inherited = state.new_partition(Partition(origin=self.arrived[0], rewritten=True))
            self._move(former, self.inherited)
        state.replace_origins(left, self.arrived)

    def take_out_repeated(self, increments: Sequence[Increment]) -> list[Relation]:
        """Removes and returns the inherited rows that other partitions, such as files, bring again."""
        if self.inherited is None:
            return []
        inherited = in_partitions([self.inherited])
        others = [
            increment
            for increment in increments
            if increment.origin in self.arrived and self.inherited not in increment.reread | increment.loaded
        ]
        if not others:
            return []
        kept, brought = self.staging.rows.where(inherited), stack([increment.rows for increment in others])
        key = self.staging.key(brought)
        by = key or [column for column in kept.filled(kept.data_columns) if column in brought.types]
        kept, brought = (rows.with_columns({"_key": text_of(rows, by)}) for rows in (kept, brought))
        repeated = among(
            kept, brought if key else paired(kept, brought, ["_key"]), ["_key" if key else ORDER]
        )
        repeated = repeated.drop(["_key"]).store()
        if not key and repeated.count() < min(kept.count(), brought.count()):
            raise read_differently(others[0].origin)
        self.staging.current.set_rows(without(self.staging.rows, repeated))
        if self.staging.table.merges:
            # They are merged in the place of the inherited rows, so their earlier versions are not news.
            for increment in others:
                increment.count_as_loaded()
        return [repeated]

    def _overlap(self, old: str, new: str) -> bool:
        """Whether the two origins may give the same rows."""
        if QUERY in (old, new):
            return True
        spec, was_a_table = self.staging.spec, not self.staging.state.origins[old].place
        if was_a_table and not spec.is_table(old, self.staging.name):
            # It may have been renamed.
            return not self.staging.source(new)
        both_sources = not was_a_table and self.staging.source(new)
        return not both_sources and bool(self._sources_of(old) & self._sources_of(new))

    def _sources_of(self, origin: str) -> set[str]:
        maker = self.staging.spec.maker(origin, self.staging.name)
        return self.staging.spec.graph.sources_of(maker) if maker else {origin}

    def _move(self, former: dict[int, Partition], number: int) -> None:
        """Replaced and unreadable rows are dropped, as the new origin brings again those that still exist."""
        staging, theirs = self.staging, in_partitions(former)
        moved = {PARTITION: cast(case([(theirs, number)], name(PARTITION)), "INTEGER")}
        for table in (staging.current, self.log):
            table.set_rows(table.rows and table.rows.with_columns(moved))
        for table in (staging.shadowed, staging.repeated, staging.rejected):
            table.set_rows(table.rows and table.rows.where(sql("NOT {theirs}", theirs=theirs)))
