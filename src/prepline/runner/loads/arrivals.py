"""Reading what may be new in each origin."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import at
from prepline.names import FILE, UNIT
from prepline.runner import fingerprints
from prepline.runner.inputs import Inputs
from prepline.runner.intake import rows_read
from prepline.runner.loads import cursors
from prepline.runner.loads.files import Survey
from prepline.runner.loads.memory import Origin, Unit
from prepline.runner.matching import among, text_of
from prepline.sources import Reading
from prepline.sql import TRUE, Sql, cast, expr, literal, name, sql

if TYPE_CHECKING:
    from prepline.runner.loads.holdings import Holdings

SNAPSHOT = 0
"""The one unit of a table with `deletes`."""
EVERY_ROW = 2**62


@dataclass
class Arrival:
    origin: str
    rows: Relation
    rejected: Relation | None
    read: int
    edited: bool
    """The source's options have changed."""
    reread: dict[int, Unit] = field(default_factory=dict)
    """Known units whose rows must be compared with the kept ones, as the units were before."""
    loaded: dict[int, int] = field(default_factory=dict)
    """For the other known units, the row up to which they are as they were."""
    anew: bool = False
    """Those rows are here too, to take the place of what was kept of them."""
    window: tuple[str, Sql] | None = None
    """The cursor and its least value, where only the rows from there on were read."""
    cut: dict[int, Unit] = field(default_factory=dict)
    """Grown files whose last row is read again, as it may have been cut off. The units are as they were."""
    columns: Sequence[str] = ()
    """As they were read. `rows` gains those that only the kept rows have."""
    headers: Mapping[str | None, Sequence[str]] = field(default_factory=dict)
    overlap: str | None = None
    from_files: bool = False
    differs: bool = False
    """A database or frame is known to hold other rows than at the last load."""

    @property
    def was_loaded(self) -> Sql:
        last = looked_up(self.loaded, name(UNIT))
        return expr("coalesce(_row <= {last}, {last} = {all}, FALSE)", last=last, all=EVERY_ROW)

    def covers(self, kept: Relation) -> Sql:
        """True for the kept rows that this reading would have met, were they still in the source."""
        units = of_units([*self.reread, *self.loaded])
        return expr("{units} AND {inside}", units=units, inside=self._inside(kept))

    def sharing_a_key(self, kept: Relation, key: Sequence[str]) -> Relation:
        """The kept rows whose unit has brought their key again, readable or not."""
        brought = [part for part in (self.rows, self.rejected) if part]
        keys = stack([part.project({UNIT: name(UNIT), "_key": text_of(part, key)}) for part in brought])
        return among(kept.with_columns({"_key": text_of(kept, key)}), keys, [UNIT, "_key"]).drop(["_key"])

    def narrow(self) -> None:
        """A source may have handed over more than is wanted."""
        if self.window or self.loaded:
            self.rows = self.rows.where(self._inside(self.rows))
            self.rejected = self.rejected and self.rejected.where(self._inside(self.rejected))

    def _inside(self, rows: Relation) -> Sql:
        if self.loaded and not self.anew:
            return expr("NOT {loaded}", loaded=self.was_loaded)
        if self.window is None or self.window[0] not in rows.types:
            return TRUE
        column, since = self.window
        value = sql("TRY_CAST({x} AS {type})", x=name(column), type=Sql(self.rows.types[column]))
        return expr("coalesce({value} >= {since}, TRUE)", value=value, since=since)


@dataclass
class Arrivals:
    held: "Holdings"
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
        arrival = (self._from_files if source and source.path else self._from_rows)(origin, edited)
        if arrival:
            arrival.narrow()
        return arrival

    def _from_rows(self, origin: str, edited: bool) -> Arrival | None:
        """From a database, a frame or another table."""
        source, cursor, window = self.held.source(origin), self.memory.origins[origin].cursor, None
        anew, version = edited or self.anew, self.memory.origins[origin].version
        # A refit also finds the rows that came or were mended behind the cursor.
        if source and source.cursor and cursor and not (anew or self.context.refit):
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
        reading = self._read_files(origin, found, units)
        unit = looked_up(units, name(FILE)) if len(units) > 1 else literal(*units.values())
        arrival = self._arrival(origin, reading, unit, edited)
        arrival.anew, arrival.from_files = anew, True
        for number in found.before.keys() & units.values():
            before = found.before[number]
            if cut := before.may_be_cut and not anew and number not in found.rewritten:
                arrival.cut[number] = before
            if number in found.rewritten or (cut and before.rewritten):
                arrival.reread[number] = before
            else:
                arrival.loaded[number] = before.last_row - cut if number in changed else EVERY_ROW
        return arrival

    def _read_files(self, origin: str, found: Survey, units: Mapping[str, int]) -> Reading:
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
        if edited or (source and source.url and place != known.place):
            known.cursor = known.newest = None
        return edited or (self.context.refit and earlier is not None and not source)


def of_units(numbers: Iterable[int]) -> Sql:
    return expr("{unit} IN ({numbers})", unit=name(UNIT), numbers=[*numbers, -1])


def at_rows(rows: Mapping[int, int]) -> Sql:
    """True for the given `_row` of each of these units."""
    row = looked_up(rows, name(UNIT))
    return expr("{units} AND coalesce(_row = {row}, FALSE)", units=of_units(rows), row=row)


def looked_up(values: Mapping[int, int] | Mapping[str, int], key: Sql) -> Sql:
    """The value for each row's key; missing where there is none."""
    pairs = [sql("({pair})", pair=pair) for pair in values.items() or [(None, None)]]
    template = "SELECT _value FROM (VALUES {pairs}) AS pairs (_key, _value) WHERE _key = {key}"
    return cast(expr(template, pairs=pairs, key=key), "BIGINT")
