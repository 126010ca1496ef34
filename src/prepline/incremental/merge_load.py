"""Merging a run's arrivals into the kept rows, and after an edit those among themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.incremental.arrivals import SNAPSHOT, Arrival, in_partitions
from prepline.incremental.edits import in_turn, with_turns
from prepline.incremental.history import VersionLog
from prepline.incremental.staging import Staging
from prepline.incremental.upsert import Merged, Upsert
from prepline.names import PARTITION
from prepline.sql import FALSE, Sql, all_of, any_of, case, cast, sql, try_cast


@dataclass
class MergeLoad:
    staging: Staging
    arrivals: Sequence[Arrival]
    now: datetime
    merges: list[Merged] = field(default_factory=list)

    def merge_anew(self, superseded: Sequence[Relation]) -> None:
        """Merge all earlier rows again, in the order in which they came. The arrivals keep their new rows."""
        staging, none = self.staging, self.staging.rows.where(FALSE)
        again = stack([none, *(arrival.rows.where(arrival.was_loaded) for arrival in self.arrivals)])
        turned = with_turns(again, [none, *superseded], staging.key(none))
        earlier = in_turn(stack([staging.rows, staging.shadowed.shaped(none)]), turned, staging.state)
        staging.shadowed.reshape(None)
        if staging.table.deletes:
            earlier = earlier.with_columns({PARTITION: cast(SNAPSHOT, "INTEGER")})
            staging.state.keep_only_partition(SNAPSHOT)
            staging.rejected.reshape(None)
            staging.repeated.reshape(None)
        [earlier] = staging.numbered([earlier])
        staging.note("turn", earlier)
        staging.end_earlier_rows()
        for arrival in self.arrivals:
            arrival.replace_rows(
                *staging.numbered([arrival.rows.where(sql("NOT {old}", old=arrival.was_loaded))])
            )
        self.merges.append(Upsert(none, staging, self.cursor()).merge(earlier))
        staging.kept.reshape(self.merges[-1].added.store())

    def changes(self) -> tuple[Relation, Relation]:
        """The rows to add, and the kept rows to remove."""
        arrivals, kept = self.arrivals, self.staging.rows
        batch = stack([arrival.rows for arrival in arrivals] or [kept.where(FALSE)])
        self.staging.note("turn", batch)
        upsert = Upsert(kept, self.staging, self.cursor())
        # A snapshot that was not read again has not become empty.
        if self.staging.table.deletes and arrivals:
            merged = upsert.mirror(batch, [arrival.rejected for arrival in arrivals if arrival.rejected])
        else:
            covered = any_of(
                all_of([in_partitions(arrival.reread), arrival.covers(kept)]) for arrival in arrivals
            )
            grown = in_partitions(partition for arrival in arrivals for partition in arrival.loaded)
            ahead = sql("coalesce({time} > {now}, FALSE)", time=self.time(), now=self.now)
            merged = upsert.merge(batch, covered, grown, all_of([covered, ahead]))
        self.merges.append(merged)
        return merged.added, merged.removed

    def write_log(self, log: VersionLog) -> None:
        rows, cursor = self.staging.rows, self.cursor()
        # With a cursor, a version says itself where it belongs. Without one, the order of reading does.
        passed = self.merges[-1].passed if cursor is None else None
        seen = [merged.usable for merged in self.merges]
        log.catch_up(rows, passed, seen, self.staging.key(rows), cursor, self.time(), self.now)

    def time(self) -> Sql:
        """The time of each version by its cursor; null where that holds none."""
        cursor = self.cursor()
        is_time = cursor and self.staging.rows.project({"x": cursor}).column("x").kind is Kind.TIME
        return try_cast(cursor if is_time else None, "TIMESTAMPTZ")

    def cursor(self) -> Sql | None:
        """Versions are compared by cursor only if every origin has one."""
        spec, origins = self.staging.spec, self.staging.table.from_
        if any(
            spec.is_table(origin, self.staging.name) or not spec.sources[origin].cursor for origin in origins
        ):
            return None
        cursors = {
            origin: self.staging.rows.column(spec.sources[origin].cursor or "").value for origin in origins
        }
        if len(set(cursors.values())) == 1:
            return cursors[origins[0]]
        return case((sql("_source = {origin}", origin=origin), x) for origin, x in cursors.items())
