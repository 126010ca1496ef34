"""Reads what may be new in each input: changed files, or the rows from a cursor's watermark on."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from numbers import Number
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Engine, Relation
from prepline.errors import DataError, at
from prepline.execution.batch import rows_read
from prepline.incremental.files import FileInventory
from prepline.incremental.increment import EVERY_ROW, SNAPSHOT, Increment, Window, looked_up
from prepline.incremental.parents import changed_rows
from prepline.incremental.staging import Staging
from prepline.incremental.state import Cursor, Origin, Partition
from prepline.names import FILE, PARTITION
from prepline.plain import plain
from prepline.sources import Reading
from prepline.sql import Sql, cast, count_where, literal, name, sql
from prepline.state import fingerprints
from prepline.state.inputs import newest_time
from prepline.state.origins import Origins

_EARLIEST = datetime(1, 1, 3)
_ISO_DATE, _OTHER_DATE = r"^\d{4}[-/]\d\d[-/]\d\d", r"^\d\d?[-/. ]\w+[-/. ]\d\d"
# A row is stamped before its transaction commits, and a local clock goes back by an hour once a year.
DEFAULT_LOOKBACK = timedelta(hours=1)


@dataclass
class Extractor:
    staging: Staging
    reader: Origins
    full_read: bool
    """Read everything that the sources still have, as after an edit."""

    def __post_init__(self) -> None:
        self.inputs = self.reader.sources.inputs
        self.spec, self.context = self.inputs.spec, self.inputs.context
        self.table, self.state = self.staging.name, self.staging.state
        self.origins = self.spec.tables[self.table].origins
        for origin in self.origins:
            self.state.update_origin(origin)

    def increments(self) -> list[Increment]:
        found = (self._read(origin) for origin in self.origins)
        return [increment for increment in found if increment is not None]

    def snapshot(self) -> list[Increment]:
        """All rows of all origins as one partition, or nothing if no origin has changed."""
        edited = {origin: self._was_edited(origin) for origin in self.origins}
        versions = [self.state.origins[origin].version for origin in self.origins]
        changed = [self._has_changed(origin) for origin in self.origins]
        before = self.state.partitions.get(SNAPSHOT)
        partition = Partition(origin=" ".join(self.origins), rewritten=True)
        continues = (
            not (self.full_read or any(edited.values())) and before and before.origin == partition.origin
        )
        if continues and not any(changed):
            return []
        self.state.set_partition(SNAPSHOT, partition)
        [origin, *others] = self.origins
        if continues and not others and (increment := self._from_difference(origin, versions[0], SNAPSHOT)):
            # The check that a snapshot has not become empty needs the number of all its rows.
            return [replace(increment, read=self.reader.read(origin).rows.count())]
        readings = {origin: self.reader.read(origin) for origin in self.origins}
        return [
            replace(
                self._new_increment(origin, reading, literal(SNAPSHOT), edited[origin]),
                reread={SNAPSHOT: partition},
            )
            for origin, reading in readings.items()
        ]

    def _read(self, origin: str) -> Increment | None:
        options = self.state.origins[origin].options
        edited, source = self._was_edited(origin), self.staging.source(origin)
        increment = (self._from_files if source and source.has_files else self._from_rows)(origin, edited)
        if increment:
            increment.narrow()
        elif edited:
            # The source has no file now, so the edit is applied to the staged rows when the next file comes.
            self.state.update_origin(origin, options=options)
        return increment

    def _from_rows(self, origin: str, edited: bool) -> Increment | None:
        """From a database, a frame or another table."""
        source, before = self.staging.source(origin), self.state.origins[origin]
        full_read, reloaded = edited or self.full_read, self._is_reloaded(origin)
        known = [
            n
            for n, partition in self.state.partitions.items()
            if partition.origin == origin and not partition.file
        ]
        if source and source.cursor:
            # A refit also finds the rows that came or were fixed behind the cursor.
            reading, window = self._read_by_cursor(origin, whole=full_read or self.context.refit)
        elif self._has_changed(origin) or full_read or reloaded:
            continues = known and not (full_read or reloaded)
            if continues and (increment := self._from_difference(origin, before.version, known[0])):
                return increment
            reading, window = self.reader.read(origin), None
        else:
            return None
        number = known[0] if known else self.state.new_partition(Partition(origin=origin, rewritten=True))
        differs = before.version not in (None, self.state.origins[origin].version)
        increment = self._new_increment(origin, reading, literal(number), edited)
        increment = replace(increment, differs=differs, window=window, reloaded=reloaded)
        if reloaded and window:
            # Rows between the cursor and a range beyond it are still to be read.
            self.state.update_origin(origin, cursor=before.cursor)
        if not known:
            return increment
        if full_read and self.spec.tables[self.table].merges:
            return replace(increment, loaded={number: EVERY_ROW}, full_read=True)
        return replace(increment, reread={number: self.state.partitions[number]})

    def _from_difference(self, origin: str, version: str | None, partition: int) -> Increment | None:
        """From a table that was patched since that version. None if all its rows must be compared."""
        if (difference := self.reader.difference(origin, version)) is None:
            return None
        changed = changed_rows(self.staging, origin, partition, self.reader.read(origin).rows, difference)
        if changed is None:
            return None
        increment = self._new_increment(origin, Reading(changed.rows), literal(partition), edited=False)
        reread = {partition: self.state.partitions[partition]} if changed.window else {}
        return replace(increment, differs=True, window=changed.window, reread=reread)

    def _read_by_cursor(self, origin: str, *, whole: bool) -> tuple[Reading, Window | None]:
        """The range that is to be reloaded, or else the rows from the watermark on."""
        asked, cursor = self.context.reload.get(origin), self.state.origins[origin].cursor
        if asked and not asked.is_everything:
            if not whole:
                reading = self.inputs.read(origin, since=asked.first, until=asked.last)
                return reading, Window.of(asked, self._cursor_of(origin, reading))
            self.context.warner(f"table {self.table}")(
                f"source {origin} is read whole, not only in the range, because of an edit or `--refit`."
            )
        if whole or asked or not (cursor and _is_ordered(cursor)):
            return self.reader.read(origin), None
        since = _watermark(cursor, self.spec.sources[origin].lookback, self.context.engine)
        reading = self.inputs.read(origin, since=since)
        column = self._cursor_of(origin, reading)
        return reading, Window(column.name, column.type, column.typed(since), has_nulls=True)

    def _cursor_of(self, origin: str, reading: Reading) -> Column:
        with at(f"source {origin}, cursor"):
            return reading.rows.column(self.spec.sources[origin].cursor or "")

    def _is_reloaded(self, origin: str) -> bool:
        """A query or a table is, if it is built from a source that is."""
        if self.staging.source(origin):
            return origin in self.context.reload
        return self.context.reloads_input_of(self.spec.maker(origin, self.table) or self.table)

    def _from_files(self, origin: str, edited: bool) -> Increment | None:
        paths, stamps = self.inputs.files_by_label(origin), self.inputs.files(origin)
        with self.inputs.reading(origin):
            found = FileInventory(origin, paths, stamps, self.state, self.staging.files_of(origin))
        full_read, changed = edited or self.full_read, found.changed()
        partitions = {
            file: number for number, file in found.present.items() if full_read or number in changed
        }
        if not partitions and self.state.partitions:
            return None
        # A half-written date may have made its column text. Inferring the type again takes all the files.
        all_there = len(found.present) == len(self.staging.files_of(origin))
        provisional = {
            c for number in changed if all_there and (c := self.state.partitions[number].provisional)
        }
        reading = self._read_files(origin, found, partitions, provisional)
        if any(reading.rows.types.get(column, "VARCHAR") != "VARCHAR" for column in provisional):
            full_read = edited = True
            partitions = {file: number for number, file in found.present.items()}
            reading = self._read_files(origin, found, partitions, provisional)
        if (kept := self.staging.current.rows) and not (full_read or reading.headers or reading.rows.count()):
            # A header without rows may be only half written.
            reading = replace(
                reading, rows=reading.rows.select(c for c in reading.rows.types if c in kept.types)
            )
        partition = (
            looked_up(partitions, name(FILE)) if len(partitions) > 1 else literal(*partitions.values())
        )
        partial, reread, loaded = {}, {}, {}
        for number in found.before.keys() & partitions.values():
            before = found.before[number]
            cut = before.may_end_in_partial_row and number in changed and number not in found.rewritten
            # After an edit a row may read differently although its line is the same, so the bytes decide.
            if cut := cut and (not full_read or found.last_row_was_incomplete(number)):
                partial[number] = before
            if number in found.rewritten or (cut and before.rewritten and not full_read):
                reread[number] = before
            elif number in changed:
                loaded[number] = before.last_row - 1 if cut else before.last_row
            else:
                loaded[number] = EVERY_ROW
        increment = self._new_increment(origin, reading, partition, edited)
        if asked := self.context.reload.get(origin):
            window = None if asked.is_everything else Window.of(asked, self._cursor_of(origin, reading))
            increment = replace(increment, reloaded=True, correctable=window)
        return replace(
            increment, full_read=full_read, from_files=True, cut=partial, reread=reread, loaded=loaded
        )

    def _read_files(
        self, origin: str, found: FileInventory, partitions: Mapping[str, int], provisional: Set[str]
    ) -> Reading:
        if provisional:
            self.inputs.infer_again(origin, provisional)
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
        known = self.state.origins[origin].columns.keys() - provisional
        for file, number in partitions.items():
            partition, last = self.state.partitions[number], reading.headers.get(file, [""])[-1:]
            texts = (c for c in last if c not in known and reading.rows.types.get(c) == "VARCHAR")
            self.state.update_partition(
                number, provisional=None if partition.content.whole_lines else next(texts, None)
            )
        return reading

    def _new_increment(self, origin: str, reading: Reading, partition: Sql, edited: bool) -> Increment:
        """Also advances the source's cursor past these rows."""
        if (source := self.staging.source(origin)) and source.cursor:
            with at(f"source {origin}, cursor"):
                cursor, now = reading.rows.column(source.cursor), self.context.report.started_at
                known, looks_back = self.state.origins[origin], bool(source.lookback)
                self.state.update_origin(origin, **_advanced(known, reading.rows, cursor, now, looks_back))
        numbered = {PARTITION: cast(partition, "INTEGER")}
        return Increment(
            origin,
            reading.rows.with_columns(numbered),
            reading.rejected and reading.rejected.with_columns(numbered),
            rows_read(reading),
            edited,
            columns=reading.rows.data_columns,
            headers=reading.headers,
            overlap=source.overlap if source else None,
        )

    def _has_changed(self, origin: str) -> bool:
        earlier, version = self.state.origins[origin].version, self.reader.version(origin)
        self.state.update_origin(origin, version=version)
        return earlier != version

    def _was_edited(self, origin: str) -> bool:
        known, source = self.state.origins[origin], self.staging.source(origin)
        if source:
            options, place = fingerprints.source_options(self.spec, origin), fingerprints.place_of(source)
        else:
            options, place = fingerprints.of_origin(self.spec, self.table, origin), known.place
        self.state.update_origin(origin, options=options, place=place)
        edited = known.options not in (None, options)
        # Another database may hold rows that lie behind this one's cursor.
        if edited or (source and not source.has_files and place != known.place):
            self.state.update_origin(origin, cursor=None, newest=None)
        return edited or (self.context.refit and known.options is not None and not source)


def _advanced(
    origin: Origin, rows: Relation, cursor: Column, now: datetime, looks_back: bool
) -> dict[str, Any]:
    """The origin's `newest` and `cursor` after these rows."""
    times = [t for t in (newest_time(rows, cursor.name, now), origin.newest) if t is not None]
    fields: dict[str, Any] = {"newest": max(times, default=None)}
    if cursor.kind is Kind.TEXT:
        _refuse_unordered_text(origin, rows, cursor)
    greatest = sql("max({x})", x=cursor.value)
    if origin.cursor:
        before = sql("TRY_CAST({value} AS {type})", value=origin.cursor.value, type=Sql(cursor.type))
        greatest = sql("greatest({now}, {earlier})", now=greatest, earlier=before)
    [value] = rows.aggregate([greatest])
    if value is None:
        return fields
    if isinstance(value, date):
        # One row stamped in the future would otherwise hide all that come before that day.
        value = min(value, _as_kind_of(value, now))
    elif looks_back:
        remedy = "Declare it a time in `types`, or remove" if cursor.kind is Kind.TEXT else "Remove"
        raise DataError(f"`lookback` is a time, but the cursor is {cursor.type}. {remedy} `lookback`.")
    return fields | {"cursor": Cursor(value=plain(value), type=cursor.type)}


def _is_ordered(cursor: Cursor) -> bool:
    """Text is reliably ordered only if it is an ISO time: `10` comes after `9` but sorts before it."""
    return cursor.type != "VARCHAR" or bool(re.match(_ISO_DATE, cursor.value))


def _refuse_unordered_text(origin: Origin, rows: Relation, cursor: Column) -> None:
    other = rows.where(sql("NOT regexp_matches({x}, {iso})", x=cursor.sql, iso=_ISO_DATE))
    dated = count_where(sql("regexp_matches({x}, {date})", x=cursor.sql, date=_OTHER_DATE))
    *lengths, dates = other.aggregate(
        [*(sql(f"{f}(length({{x}}))", x=cursor.sql) for f in ("min", "max")), dated]
    )
    lengths += [len(origin.cursor.value)] if origin.cursor and not _is_ordered(origin.cursor) else []
    if dates or len(set(filter(None, lengths))) > 1:
        raise DataError(
            f"{cursor.name!r} is text that does not sort as it grows, so new rows would seem old. Declare it a "
            "number or a time in the source's `types`, with `date_format` if need be, or remove `cursor`."
        )


def _watermark(cursor: Cursor, lookback: timedelta | None, engine: Engine) -> object:
    """The least value of the cursor that is read again."""
    [(value,)] = engine.fetch(sql("SELECT {value}", value=cast(cursor.value, cursor.type)))
    if not isinstance(value, date | Number):
        return cursor.value
    if lookback is None and isinstance(value, datetime):
        lookback = DEFAULT_LOOKBACK
    if not (lookback and isinstance(value, date)):
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return _as_kind_of(value, moment - min(lookback, moment.replace(tzinfo=None) - _EARLIEST))


def _as_kind_of(model: date, moment: datetime) -> date:
    if not isinstance(model, datetime):
        return moment.date()
    return moment if model.tzinfo and moment.tzinfo else moment.replace(tzinfo=model.tzinfo and UTC)
