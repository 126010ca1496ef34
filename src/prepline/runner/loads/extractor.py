"""Reading what may be new in each origin."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from prepline.errors import at
from prepline.execution.batch import rows_read
from prepline.names import FILE, UNIT
from prepline.runner.loads import cursors
from prepline.runner.loads.arrivals import EVERY_ROW, SNAPSHOT, Arrival, looked_up
from prepline.runner.loads.files import Survey
from prepline.runner.loads.holdings import Holdings
from prepline.runner.loads.memory import Origin, Unit
from prepline.sources import Reading
from prepline.sql import Sql, cast, literal, name
from prepline.state import fingerprints
from prepline.state.inputs import Inputs


@dataclass
class Extractor:
    held: Holdings
    inputs: Inputs
    anew: bool
    """Read all that is still to be had, as after an edit."""

    def __post_init__(self) -> None:
        self.spec, self.context = self.inputs.spec, self.inputs.context
        self.table, self.memory = self.held.name, self.held.memory
        self.origins = self.spec.tables[self.table].from_
        for origin in self.origins:
            self.memory.origins.setdefault(origin, Origin())

    def increments(self) -> list[Arrival]:
        found = (self._increment(origin) for origin in self.origins)
        return [arrival for arrival in found if arrival is not None]

    def snapshot(self) -> list[Arrival]:
        """All rows of all origins as one unit, or nothing if no origin has changed."""
        edited = {origin: self._was_edited(origin) for origin in self.origins}
        changed = [self._has_changed(origin) for origin in self.origins]
        unit = self.memory.units.setdefault(SNAPSHOT, Unit(origin="", rewritten=True))
        listed, unit.origin = unit.origin, " ".join(self.origins)
        if not (self.anew or any(changed) or any(edited.values()) or listed != unit.origin):
            return []
        arrivals = [
            self._arrival(origin, self.inputs.tracked(origin, self.table), literal(SNAPSHOT), edited[origin])
            for origin in self.origins
        ]
        for arrival in arrivals:
            arrival.reread = {SNAPSHOT: unit}
        return arrivals

    def _increment(self, origin: str) -> Arrival | None:
        edited, source = self._was_edited(origin), self.held.source(origin)
        arrival = (self._from_files if source and source.has_files else self._from_rows)(origin, edited)
        if arrival:
            arrival.narrow()
        return arrival

    def _from_rows(self, origin: str, edited: bool) -> Arrival | None:
        """From a database, a frame or another table."""
        source, cursor, window = self.held.source(origin), self.memory.origins[origin].cursor, None
        anew, version = edited or self.anew, self.memory.origins[origin].version
        # A refit also finds the rows that came or were mended behind the cursor.
        if (
            source
            and source.cursor
            and cursor
            and cursors.is_ordered(cursor)
            and not (anew or self.context.refit)
        ):
            since = cursors.read_from(cursor, source.lookback, self.context.engine)
            reading = self.inputs.read(origin, since=since)
            with at(f"source {origin}, cursor"):
                column = reading.rows.column(source.cursor)
            window = (column.name, column.typed(since))
        elif (source and source.cursor) or self._has_changed(origin) or anew:
            reading = self.inputs.tracked(origin, self.table)
        else:
            return None
        known = [n for n, unit in self.memory.units.items() if unit.origin == origin and not unit.file]
        number = known[0] if known else self.memory.new_unit(Unit(origin=origin, rewritten=True))
        arrival = self._arrival(origin, reading, literal(number), edited)
        arrival.differs = version not in (None, self.memory.origins[origin].version)
        if known and anew and self.spec.tables[self.table].merges:
            arrival.loaded, arrival.anew = {number: EVERY_ROW}, True
        elif known:
            arrival.reread, arrival.window = {number: self.memory.units[number]}, window
        return arrival

    def _from_files(self, origin: str, edited: bool) -> Arrival | None:
        stamps = self.inputs.files(origin)
        with self.inputs.reading(origin):
            found = Survey(origin, stamps, self.spec.folder, self.memory, self.held.files_of(origin))
        anew, changed = edited or self.anew, found.changed()
        units = {file: number for number, file in found.present.items() if anew or number in changed}
        if not units and self.memory.units:
            return None
        # A date that was cut off has made its column text. Only the files can tell its type again.
        all_there = len(found.present) == len(self.held.files_of(origin))
        doubted = {c for number in changed if all_there and (c := self.memory.units[number].provisional)}
        reading = self._read_files(origin, found, units, doubted)
        if any(reading.rows.types.get(column, "VARCHAR") != "VARCHAR" for column in doubted):
            anew = edited = True
            units = {file: number for number, file in found.present.items()}
            reading = self._read_files(origin, found, units, doubted)
        if (kept := self.held.kept.rows) and not (anew or reading.headers or reading.rows.count()):
            # A header without rows may be only half written.
            reading.rows = reading.rows.select(c for c in reading.rows.types if c in kept.types)
        unit = looked_up(units, name(FILE)) if len(units) > 1 else literal(*units.values())
        arrival = self._arrival(origin, reading, unit, edited)
        arrival.anew, arrival.from_files = anew, True
        for number in found.before.keys() & units.values():
            before = found.before[number]
            cut = before.may_be_cut and number in changed and number not in found.rewritten
            # After an edit a row may read differently although its line is the same, so the bytes decide.
            if cut := cut and (not anew or found.continues_last_row(number)):
                arrival.cut[number] = before
            if number in found.rewritten or (cut and before.rewritten and not anew):
                arrival.reread[number] = before
            elif number in changed:
                arrival.loaded[number] = before.last_row - 1 if cut else before.last_row
            else:
                arrival.loaded[number] = EVERY_ROW
        return arrival

    def _read_files(self, origin: str, found: Survey, units: Mapping[str, int], doubted: Set[str]) -> Reading:
        if doubted:
            self.inputs.infer_again(origin, doubted)
        paths = {number: found.paths[file] for file, number in sorted(units.items())}
        growing = {
            number: path
            for number, path in paths.items()
            if number not in found.rewritten and self.inputs.keeps_growing(origin, path)
        }
        reading = self.inputs.read(origin, files=list(paths.values()), growing=growing.values())
        with self.inputs.reading(origin):
            for number in growing:
                found.allow_growth(number)
        known = self.memory.origins[origin].columns.keys() - doubted
        for file, number in units.items():
            unit, last = self.memory.units[number], reading.headers.get(file, [""])[-1:]
            texts = (c for c in last if c not in known and reading.rows.types.get(c) == "VARCHAR")
            unit.provisional = None if unit.content.whole_lines else next(texts, None)
        return reading

    def _arrival(self, origin: str, reading: Reading, unit: Sql, edited: bool) -> Arrival:
        if (source := self.held.source(origin)) and source.cursor:
            with at(f"source {origin}, cursor"):
                cursor, now = reading.rows.column(source.cursor), self.context.report.started_at
                cursors.advance(self.memory.origins[origin], reading.rows, cursor, now, bool(source.lookback))
        marks = {UNIT: cast(unit, "INTEGER")}
        rejected = reading.rejected and reading.rejected.with_columns(marks)
        arrival = Arrival(origin, reading.rows.with_columns(marks), rejected, rows_read(reading), edited)
        arrival.columns, arrival.headers = reading.rows.data_columns, reading.headers
        arrival.overlap = source.overlap if source else None
        return arrival

    def _has_changed(self, origin: str) -> bool:
        known = self.memory.origins[origin]
        earlier, known.version = known.version, self.inputs.version(origin, self.table)
        return earlier != known.version

    def _was_edited(self, origin: str) -> bool:
        known, source = self.memory.origins[origin], self.held.source(origin)
        earlier, place = known.options, known.place
        if source:
            known.options = fingerprints.source_options(self.spec, origin)
            known.place = fingerprints.place_of(source)
        else:
            known.options = fingerprints.definition(self.spec, self.spec.maker(origin, self.table) or origin)
        edited = earlier not in (None, known.options)
        # Another database may hold rows that lie behind this one's cursor.
        if edited or (source and not source.has_files and place != known.place):
            known.cursor = known.newest = None
        return edited or (self.context.refit and earlier is not None and not source)
