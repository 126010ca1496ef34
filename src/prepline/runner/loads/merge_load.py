"""Merging a run's arrivals into the kept rows, and after an edit those among themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.names import UNIT
from prepline.runner.loads.arrivals import SNAPSHOT, Arrival, of_units
from prepline.runner.loads.edits import in_turn, with_turns
from prepline.runner.loads.history import VersionLog
from prepline.runner.loads.holdings import Holdings
from prepline.runner.loads.merging import Merged, Merger
from prepline.sql import FALSE, Sql, all_of, any_of, case, cast, sql, try_cast


@dataclass
class MergeLoad:
    held: Holdings
    arrivals: Sequence[Arrival]
    now: datetime
    merges: list[Merged] = field(default_factory=list)

    def merge_anew(self, superseded: Sequence[Relation]) -> None:
        """Merge all earlier rows again, in the order in which they came. The arrivals keep their news."""
        held, none = self.held, self.held.rows.where(FALSE)
        again = stack([none, *(arrival.rows.where(arrival.was_loaded) for arrival in self.arrivals)])
        turned = with_turns(again, [none, *superseded], held.key(none))
        earlier = in_turn(stack([held.rows, held.shadowed.shaped(none)]), turned, held.memory)
        held.shadowed.reshape(None)
        if held.table.deletes:
            earlier = earlier.with_columns({UNIT: cast(SNAPSHOT, "INTEGER")})
            held.memory.units = {SNAPSHOT: held.memory.units[SNAPSHOT]}
            held.rejected.reshape(None)
            held.repeated.reshape(None)
        [earlier] = held.numbered([earlier])
        held.note("turn", earlier)
        held.first_new = held.memory.next_order
        for arrival in self.arrivals:
            [arrival.rows] = held.numbered([arrival.rows.where(sql("NOT {old}", old=arrival.was_loaded))])
        self.merges.append(Merger(none, held, self.cursor()).merge(earlier))
        held.kept.reshape(self.merges[-1].added.store())

    def changes(self) -> tuple[Relation, Relation]:
        """The rows to add, and the kept rows to remove."""
        arrivals, kept = self.arrivals, self.held.rows
        batch = stack([arrival.rows for arrival in arrivals] or [kept.where(FALSE)])
        self.held.note("turn", batch)
        merger = Merger(kept, self.held, self.cursor())
        if self.held.table.deletes:
            merged = merger.mirror(batch, [arrival.rejected for arrival in arrivals if arrival.rejected])
        else:
            covered = any_of(all_of([of_units(arrival.reread), arrival.covers(kept)]) for arrival in arrivals)
            grown = of_units(unit for arrival in arrivals for unit in arrival.loaded)
            ahead = sql("coalesce({time} > {now}, FALSE)", time=self.time(), now=self.now)
            merged = merger.merge(batch, covered, grown, all_of([covered, ahead]))
        self.merges.append(merged)
        return merged.added, merged.removed

    def write_log(self, log: VersionLog) -> None:
        rows, cursor = self.held.rows, self.cursor()
        # With a cursor, a version says itself where it belongs. Without one, the order of reading does.
        passed = self.merges[-1].passed if cursor is None else None
        seen = [merged.usable for merged in self.merges]
        log.catch_up(rows, passed, seen, self.held.key(rows), cursor, self.time(), self.now)

    def time(self) -> Sql:
        """The time of each version by its cursor; null where that holds none."""
        cursor = self.cursor()
        is_time = cursor and self.held.rows.project({"x": cursor}).column("x").kind is Kind.TIME
        return try_cast(cursor if is_time else None, "TIMESTAMPTZ")

    def cursor(self) -> Sql | None:
        """Versions are compared by cursor only if every origin has one."""
        spec, origins = self.held.spec, self.held.table.from_
        if any(
            spec.is_table(origin, self.held.name) or not spec.sources[origin].cursor for origin in origins
        ):
            return None
        cursors = {
            origin: self.held.rows.column(spec.sources[origin].cursor or "").value for origin in origins
        }
        if len(set(cursors.values())) == 1:
            return cursors[origins[0]]
        return case((sql("_source = {origin}", origin=origin), x) for origin, x in cursors.items())
