"""Reading what may be new in each origin."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.errors import DataError, at
from prepline.names import FILE, UNIT
from prepline.plain import plain
from prepline.runner.fingerprints import source_options
from prepline.runner.freshness import newest_time
from prepline.runner.inputs import Inputs
from prepline.runner.intake import rows_read
from prepline.runner.loads.files import survey
from prepline.runner.loads.memory import Cursor, LoadMemory, Unit
from prepline.sources import Reading
from prepline.sql import TRUE, Sql, cast, expr, name, sql


@dataclass
class Arrival:
    origin: str
    rows: Relation
    rejected: Relation | None
    read: int
    reread: dict[int, Unit] = field(default_factory=dict)
    """Known units that were read again, as they were before."""
    intact: set[int] = field(default_factory=set)
    """Files that were read again only because the source's options were edited."""
    retired: set[int] = field(default_factory=set)
    """Those of `reread` whose name another file has taken."""
    edited: bool = False
    window: tuple[str, Sql] | None = None
    """The cursor and its least value, where only the rows from there on were read."""

    def covers(self, kept: Relation) -> Sql:
        """True for the kept rows that this reading would have met, were they still in the source."""
        numbers = sorted({*self.reread, *self.intact} - self.retired)
        units = expr("{unit} IN ({units})", unit=name(UNIT), units=[*numbers, -1])
        return expr("{units} AND {inside}", units=units, inside=self.inside(kept))

    def inside(self, rows: Relation) -> Sql:
        if self.window is None or self.window[0] not in rows.types:
            return TRUE
        column, since = self.window
        value = sql("TRY_CAST({x} AS {type})", x=name(column), type=Sql(self.rows.types[column]))
        return expr("coalesce({value} >= {since}, TRUE)", value=value, since=since)


class Arrivals:
    def __init__(self, table: str, inputs: Inputs, memory: LoadMemory) -> None:
        self.table, self.inputs, self.memory = table, inputs, memory
        self.spec, self.context = inputs.spec, inputs.context

    def increments(self) -> list[Arrival]:
        found = (self._increment(origin) for origin in self.spec.tables[self.table].from_)
        return [arrival for arrival in found if arrival is not None]

    def snapshot(self, force: bool) -> list[Arrival]:
        """All rows of all origins as one unit, or nothing if no origin has changed."""
        origins = self.spec.tables[self.table].from_
        changes = [self._has_changed(origin) | self._was_edited(origin) for origin in origins]
        if not (force or any(changes)):
            return []
        arrivals = [
            self._arrival(origin, self.inputs.tracked(origin, self.table), sql("0")) for origin in origins
        ]
        for arrival in arrivals:
            arrival.reread = {0: self.memory.units.setdefault(0, Unit(origin=""))}
        return arrivals

    def _increment(self, origin: str) -> Arrival | None:
        edited = self._was_edited(origin)
        source = None if self.spec.is_table(origin, self.table) else self.spec.sources[origin]
        if source and source.path:
            return self._new_files(origin, edited)
        known = [
            number for number, unit in self.memory.units.items() if unit.origin == origin and not unit.file
        ]
        window = None
        if source and source.cursor:
            since = None if edited or not known else self._since(origin)
            reading = self.inputs.read(origin, since=since)
            if since is not None:
                cursor = reading.rows.column(source.cursor)
                window = (cursor.name, cursor.typed(since))
        elif self._has_changed(origin) or edited:
            reading = self.inputs.tracked(origin, self.table)
        else:
            return None
        number = known[0] if known else self.memory.new_unit(Unit(origin=origin))
        arrival = self._arrival(origin, reading, sql("{number}", number=number))
        arrival.reread, arrival.window, arrival.edited = {number: self.memory.units[number]}, window, edited
        # A source may have handed over more than was asked for.
        arrival.rows = arrival.rows.where(arrival.inside(arrival.rows))
        if arrival.rejected is not None:
            arrival.rejected = arrival.rejected.where(arrival.inside(arrival.rejected))
        return arrival

    def _new_files(self, origin: str, edited: bool) -> Arrival | None:
        known = any(unit.origin == origin for unit in self.memory.units.values())
        paths, root = self.inputs.files(origin), self.spec.folder
        found = survey(
            origin, paths, root, self.memory, again=edited, warn=self.context.warner(f"source {origin}")
        )
        if not found.to_read and (known or self.memory.next_order):
            return None
        reading = self.inputs.read(origin, files=list(found.to_read) or None)
        units = {self.memory.units[number].file or "": number for number in found.to_read.values()}
        arrival = self._arrival(origin, reading, self._unit_of_file(units))
        arrival.reread, arrival.intact, arrival.edited = found.rewritten, found.intact, edited
        return arrival

    def _unit_of_file(self, units: dict[str, int]) -> Sql:
        if len(units) <= 1:
            return sql("{number}", number=next(iter(units.values()), None))
        pairs = [sql("({pair})", pair=pair) for pair in units.items()]
        return expr(
            "SELECT unit FROM (VALUES {pairs}) AS files (file, unit) WHERE file = {x}",
            pairs=pairs,
            x=name(FILE),
        )

    def _arrival(self, origin: str, reading: Reading, unit: Sql) -> Arrival:
        if not self.spec.is_table(origin, self.table) and (cursor := self.spec.sources[origin].cursor):
            with at(f"source {origin}, cursor"):
                self._advance(origin, reading.rows, reading.rows.column(cursor))
        marks = {UNIT: cast(unit, "INTEGER")}
        rejected = reading.rejected and reading.rejected.with_columns(marks)
        return Arrival(origin, reading.rows.with_columns(marks), rejected, rows_read(reading))

    def _advance(self, origin: str, rows: Relation, cursor: Column) -> None:
        now = self.context.report.started_at
        if (newest := newest_time(rows, cursor.name, now)) is not None:
            self.memory.newest[origin] = max(newest, self.memory.newest.get(origin, newest))
        greatest = sql("max({x})", x=cursor.value)
        if earlier := self.memory.cursors.get(origin):
            before = sql("TRY_CAST({value} AS {type})", value=earlier.value, type=Sql(cursor.type))
            greatest = sql("greatest({now}, {earlier})", now=greatest, earlier=before)
        [value] = rows.aggregate([greatest])
        if value is None:
            return
        if cursor.kind is Kind.TIME:
            # One row stamped in the future would otherwise hide all that come before that day.
            value = min(value, _as_kind_of(value, now))
        self.memory.cursors[origin] = Cursor(value=plain(value), type=cursor.type)

    def _since(self, origin: str) -> object:
        cursor, lookback = self.memory.cursors.get(origin), self.spec.sources[origin].lookback
        if cursor is None:
            return None
        [(value,)] = self.context.engine.fetch(sql("SELECT {value}", value=cast(cursor.value, cursor.type)))
        if not lookback:
            return value
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, datetime.min.time())
            return _as_kind_of(value, moment - lookback)
        raise DataError(
            f"source {origin}: `lookback` is a time, but the cursor is {cursor.type}. Remove `lookback`."
        )

    def _has_changed(self, origin: str) -> bool:
        earlier, self.memory.versions[origin] = (
            self.memory.versions.get(origin),
            self.inputs.version(origin, self.table),
        )
        return earlier != self.memory.versions[origin]

    def _was_edited(self, origin: str) -> bool:
        if self.spec.is_table(origin, self.table):
            return False
        earlier, self.memory.options[origin] = (
            self.memory.options.get(origin),
            source_options(self.spec, origin),
        )
        return earlier not in (None, self.memory.options[origin])


def _as_kind_of(model: date, moment: datetime) -> date:
    if not isinstance(model, datetime):
        return moment.date()
    return (
        moment.replace(tzinfo=UTC if model.tzinfo else None)
        if not (model.tzinfo and moment.tzinfo)
        else moment
    )
