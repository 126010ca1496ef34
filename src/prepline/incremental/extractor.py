"""Reading what may be new in each origin."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

from prepline.errors import at
from prepline.execution.batch import rows_read
from prepline.incremental import cursors
from prepline.incremental.arrivals import EVERY_ROW, SNAPSHOT, Arrival, looked_up
from prepline.incremental.files import Survey
from prepline.incremental.staging import Staging
from prepline.incremental.state import Partition
from prepline.names import FILE, PARTITION
from prepline.sources import Reading
from prepline.sql import Sql, cast, literal, name
from prepline.state import fingerprints
from prepline.state.inputs import Inputs


@dataclass
class Extractor:
    staging: Staging
    inputs: Inputs
    anew: bool
    """Read all that is still to be had, as after an edit."""

    def __post_init__(self) -> None:
        self.spec, self.context = self.inputs.spec, self.inputs.context
        self.table, self.state = self.staging.name, self.staging.state
        self.origins = self.spec.tables[self.table].from_
        for origin in self.origins:
            self.state.update_origin(origin)

    def increments(self) -> list[Arrival]:
        found = (self._increment(origin) for origin in self.origins)
        return [arrival for arrival in found if arrival is not None]

    def snapshot(self) -> list[Arrival]:
        """All rows of all origins as one partition, or nothing if no origin has changed."""
        edited = {origin: self._was_edited(origin) for origin in self.origins}
        changed = [self._has_changed(origin) for origin in self.origins]
        before = self.state.partitions.get(SNAPSHOT)
        partition = Partition(origin=" ".join(self.origins), rewritten=True)
        if (
            not (self.anew or any(changed) or any(edited.values()))
            and before
            and before.origin == partition.origin
        ):
            return []
        self.state.set_partition(SNAPSHOT, partition)
        readings = {origin: self.inputs.tracked(origin, self.table) for origin in self.origins}
        return [
            self._arrival(origin, reading, literal(SNAPSHOT), edited[origin], reread={SNAPSHOT: partition})
            for origin, reading in readings.items()
        ]

    def _increment(self, origin: str) -> Arrival | None:
        options = self.state.origins[origin].options
        edited, source = self._was_edited(origin), self.staging.source(origin)
        arrival = (self._from_files if source and source.has_files else self._from_rows)(origin, edited)
        if arrival:
            arrival.narrow()
        elif edited:
            # While the source has no file, the edit waits: the kept rows follow it with the next one.
            self.state.update_origin(origin, options=options)
        return arrival

    def _from_rows(self, origin: str, edited: bool) -> Arrival | None:
        """From a database, a frame or another table."""
        source, cursor, window = self.staging.source(origin), self.state.origins[origin].cursor, None
        anew, version = edited or self.anew, self.state.origins[origin].version
        # A refit also finds the rows that came or were fixed behind the cursor.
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
        known = [
            n
            for n, partition in self.state.partitions.items()
            if partition.origin == origin and not partition.file
        ]
        number = known[0] if known else self.state.new_partition(Partition(origin=origin, rewritten=True))
        about: dict[str, Any] = {"differs": version not in (None, self.state.origins[origin].version)}
        if known and anew and self.spec.tables[self.table].merges:
            about |= {"loaded": {number: EVERY_ROW}, "anew": True}
        elif known:
            about |= {"reread": {number: self.state.partitions[number]}, "window": window}
        return self._arrival(origin, reading, literal(number), edited, **about)

    def _from_files(self, origin: str, edited: bool) -> Arrival | None:
        stamps = self.inputs.files(origin)
        with self.inputs.reading(origin):
            found = Survey(origin, stamps, self.spec.folder, self.state, self.staging.files_of(origin))
        anew, changed = edited or self.anew, found.changed()
        partitions = {file: number for number, file in found.present.items() if anew or number in changed}
        if not partitions and self.state.partitions:
            return None
        # A date that was cut off has made its column text. Only the files can tell its type again.
        all_there = len(found.present) == len(self.staging.files_of(origin))
        doubted = {c for number in changed if all_there and (c := self.state.partitions[number].provisional)}
        reading = self._read_files(origin, found, partitions, doubted)
        if any(reading.rows.types.get(column, "VARCHAR") != "VARCHAR" for column in doubted):
            anew = edited = True
            partitions = {file: number for number, file in found.present.items()}
            reading = self._read_files(origin, found, partitions, doubted)
        if (kept := self.staging.kept.rows) and not (anew or reading.headers or reading.rows.count()):
            # A header without rows may be only half written.
            reading = replace(
                reading, rows=reading.rows.select(c for c in reading.rows.types if c in kept.types)
            )
        partition = (
            looked_up(partitions, name(FILE)) if len(partitions) > 1 else literal(*partitions.values())
        )
        about: dict[str, Any] = {"cut": {}, "reread": {}, "loaded": {}}
        for number in found.before.keys() & partitions.values():
            before = found.before[number]
            cut = before.may_be_cut and number in changed and number not in found.rewritten
            # After an edit a row may read differently although its line is the same, so the bytes decide.
            if cut := cut and (not anew or found.continues_last_row(number)):
                about["cut"][number] = before
            if number in found.rewritten or (cut and before.rewritten and not anew):
                about["reread"][number] = before
            elif number in changed:
                about["loaded"][number] = before.last_row - 1 if cut else before.last_row
            else:
                about["loaded"][number] = EVERY_ROW
        return self._arrival(origin, reading, partition, edited, anew=anew, from_files=True, **about)

    def _read_files(
        self, origin: str, found: Survey, partitions: Mapping[str, int], doubted: Set[str]
    ) -> Reading:
        if doubted:
            self.inputs.infer_again(origin, doubted)
        paths = {number: found.paths[file] for file, number in sorted(partitions.items())}
        growing = {
            number: path
            for number, path in paths.items()
            if number not in found.rewritten and self.inputs.keeps_growing(origin, path)
        }
        reading = self.inputs.read(origin, files=list(paths.values()), growing=growing.values())
        with self.inputs.reading(origin):
            for number in growing:
                found.allow_growth(number)
        known = self.state.origins[origin].columns.keys() - doubted
        for file, number in partitions.items():
            partition, last = self.state.partitions[number], reading.headers.get(file, [""])[-1:]
            texts = (c for c in last if c not in known and reading.rows.types.get(c) == "VARCHAR")
            self.state.update_partition(
                number, provisional=None if partition.content.whole_lines else next(texts, None)
            )
        return reading

    def _arrival(self, origin: str, reading: Reading, partition: Sql, edited: bool, **about: Any) -> Arrival:
        if (source := self.staging.source(origin)) and source.cursor:
            with at(f"source {origin}, cursor"):
                cursor, now = reading.rows.column(source.cursor), self.context.report.started_at
                known, looks_back = self.state.origins[origin], bool(source.lookback)
                self.state.update_origin(
                    origin, **cursors.advanced(known, reading.rows, cursor, now, looks_back)
                )
        numbered = {PARTITION: cast(partition, "INTEGER")}
        return Arrival(
            origin,
            reading.rows.with_columns(numbered),
            reading.rejected and reading.rejected.with_columns(numbered),
            rows_read(reading),
            edited,
            columns=reading.rows.data_columns,
            headers=reading.headers,
            overlap=source.overlap if source else None,
            **about,
        )

    def _has_changed(self, origin: str) -> bool:
        earlier, version = self.state.origins[origin].version, self.inputs.version(origin, self.table)
        self.state.update_origin(origin, version=version)
        return earlier != version

    def _was_edited(self, origin: str) -> bool:
        known, source = self.state.origins[origin], self.staging.source(origin)
        if source:
            options, place = fingerprints.source_options(self.spec, origin), fingerprints.place_of(source)
        else:
            maker = self.spec.maker(origin, self.table) or origin
            options, place = fingerprints.definition(self.spec, maker), known.place
        self.state.update_origin(origin, options=options, place=place)
        edited = known.options not in (None, options)
        # Another database may hold rows that lie behind this one's cursor.
        if edited or (source and not source.has_files and place != known.place):
            self.state.update_origin(origin, cursor=None, newest=None)
        return edited or (self.context.refit and known.options is not None and not source)
