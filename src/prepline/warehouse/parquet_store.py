"""The store that keeps tables in immutable Parquet files behind views, and writes only what changed."""

import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.duck import parquet_files
from prepline.engines.ordering import selection
from prepline.engines.parquet import POSITION, RESERVED, exact, scan, spark_can_read, write_rows
from prepline.engines.spark.types import castable
from prepline.names import find
from prepline.sql import Sql, cast, name, names, sql
from prepline.warehouse.catalog import ObjectCatalog
from prepline.warehouse.draft_file import DraftFile
from prepline.warehouse.folder import copy_access, flush
from prepline.warehouse.objects import Address
from prepline.warehouse.parquet_table import DELETED, PART, PART_ROW, ParquetTable, Part, compaction_groups
from prepline.warehouse.storage import ParquetFolders, Place
from prepline.warehouse.store import DuckStore, Store, same_key

# Cubes, samples and summaries are small, so they stay in the DuckDB file.
_OWNERS_IN_PARQUET = ("table:", "source:")


class ParquetStore(Store):
    def __init__(
        self, file: DraftFile, objects: ObjectCatalog, compute: ComputeEngine, folders: ParquetFolders
    ) -> None:
        assert folders.root
        self._file, self._objects, self._compute, self._folders = file, objects, compute, folders
        self._root, self._place = folders.root, Place.of(folders.root, file.warehouse)
        self._on_duckdb = compute is file.engine
        self._in_file = DuckStore(file, objects, compute)
        self._earlier: dict[Address, Relation] = {}
        self._current: dict[Address, Relation] = {}
        self._flusher = ThreadPoolExecutor(1)
        self._flushed: list[Future[None]] = []
        self._committed = False

    def read(self, address: Address) -> Relation:
        if not self._objects.is_new(address):
            return self.read_earlier(address) or self._in_file.read(address)
        if address not in self._current:
            table = self._objects.parquet.get(address)
            self._current[address] = (
                self._rows(table) if table and table.types else self._in_file.read(address)
            )
        return self._current[address]

    def read_earlier(self, address: Address) -> Relation | None:
        previous = self._file.previous
        if previous is None or (table := previous.parquet_tables.get(address)) is None:
            return self._in_file.read_earlier(address)
        if address not in self._earlier:
            previous.check_files(address)
            if table.types:
                self._earlier[address] = self._rows(table)
            else:
                folder, types = table.root / table.parts[0].folder, previous.table(address).types
                self._earlier[address] = self._compute.read_parquet(folder, types)
        return self._earlier[address]

    def write(
        self, owner: str, address: Address, rows: Relation, columns: Sequence[str], in_order: bool
    ) -> None:
        self.write_shared(owner, rows, {address: {column: column for column in columns}}, in_order)

    def write_shared(
        self, owner: str, rows: Relation, tables: Mapping[Address, Mapping[str, str]], in_order: bool
    ) -> None:
        for address in tables:
            self.forget(address)
        if not owner.startswith(_OWNERS_IN_PARQUET):
            self._in_file.write_shared(owner, rows, tables, in_order)
            return
        shared = dict.fromkeys(source for columns in tables.values() for source in columns.values())
        written = self._new_parts(self._compute.adopt(rows), list(shared), in_order)
        for address, columns in tables.items():
            types = {column: castable(rows.types[source]) for column, source in columns.items()}
            parts = [replace(part, stored_as=_renamed(columns)) for part in written]
            self._objects.create_parquet_view(owner, address, ParquetTable(self._place, types, parts))

    def patch(
        self, address: Address, added: Relation | None, removed: Relation | None, key: Sequence[str]
    ) -> None:
        owner = self._objects[address].owner
        if not owner.startswith(_OWNERS_IN_PARQUET):
            self._in_file.patch(address, added, removed, key)
            self.forget(address)
            return
        # Reading it checks its files.
        self.read(address)
        self.take_over(address)
        table = self._objects.parquet[address]
        parts = list(table.parts)
        if removed is not None and removed.size != 0 and parts:
            parts = self._without(table, self._compute.adopt(removed), key)
        if added is not None:
            parts += self._new_parts(_conformed(self._compute.adopt(added), table.types), list(table.types))
        self._objects.touch(owner)
        if parts != list(table.parts):
            patched = ParquetTable(self._place, table.types, self._compacted(parts, table.types))
            self._objects.create_parquet_view(owner, address, patched)
            self.forget(address)

    def take_over(self, address: Address) -> None:
        owned, table = self._objects[address], self._objects.parquet.get(address)
        elsewhere = bool(table.parts) and table.root != self._root if table else owned.kind == "TABLE"
        if elsewhere and owned.owner.startswith(_OWNERS_IN_PARQUET):
            rows = self.read(address)
            self.write(owned.owner, address, rows, rows.columns, in_order=False)

    def forget(self, address: Address) -> None:
        self._current.pop(address, None)

    def commit(self) -> None:
        for flushed in self._flushed:
            flushed.result()
        if self._flushed:
            flush(self._root)
        self._in_file.commit()
        self._committed = True

    def rollback(self) -> None:
        self._flusher.shutdown(cancel_futures=True)
        self._in_file.rollback()
        # If publishing failed after the commit, only the next run can tell which release is in place.
        if not self._committed:
            self._folders.remove_unused(self._file.previous_id)

    def _rows(self, table: ParquetTable) -> Relation:
        if not self._on_duckdb and len(table.parts) == 1:
            [part] = table.parts
            if part.spark_can_read and not part.deletions and not part.stored_as:
                return self._compute.read_parquet(table.root / part.folder, table.types)
        query = table.query(partial(self._scan, table.root))
        return Relation(self._compute, sql("({query})", query=query), table.types, size=table.rows)

    def _positioned(self, table: ParquetTable) -> Relation:
        query = table.query(partial(self._scan, table.root), positions=True)
        types = {**table.types, PART: "INTEGER", PART_ROW: "BIGINT"}
        return Relation(self._compute, sql("({query})", query=query), types)

    def _scan(self, root: Path, part: Part, types: Mapping[str, str], positions: bool) -> Sql:
        wanted = {**types, POSITION: "BIGINT"} if positions else types
        if not self._on_duckdb and part.spark_can_read:
            return self._compute.read_parquet(root / part.folder, wanted).sql
        files = scan([exact(root / part.folder / file) for file in part.files], positions)
        if self._on_duckdb:
            return files
        # DuckDB copies the rows into the types that Spark has.
        copied = {column: PART_ROW if column == POSITION else column for column in wanted}
        values = {copied[column]: cast(name(column), kind) for column, kind in wanted.items()}
        rows = self._compute.adopt(Relation(self._file.engine, files, wanted).project(values))
        return rows.project({column: name(copy) for column, copy in copied.items()}).sql

    def _new_parts(self, rows: Relation, columns: Sequence[str], in_order: bool = False) -> list[Part]:
        """One part, or none if there are no rows."""
        if rows.size == 0:
            return []
        renamed = _renamed({column: column for column in columns})
        if renamed:
            rows = rows.project({renamed.get(column, column): name(column) for column in rows.types})
        stored = [renamed.get(column, column) for column in columns]
        folder = self._folders.new()
        if self._on_duckdb:
            count = write_rows(rows, stored, in_order, folder)
        else:
            types = self._compute.write_parquet(selection(rows, stored, in_order), folder)
            count = self._compute.read_parquet(folder, types).count()
        if not count:
            shutil.rmtree(folder)
            return []
        files = parquet_files(folder)
        self._share_access(folder, files)
        # In the background, so that the run need not wait for the disk until it publishes.
        self._flushed += [self._flusher.submit(flush, path) for path in (*files, folder)]
        portable = not self._on_duckdb or spark_can_read(rows.types[column] for column in stored)
        return [
            Part(folder.name, {file.name: file.stat().st_size for file in files}, count, renamed, portable)
        ]

    def _share_access(self, folder: Path, files: Sequence[Path]) -> None:
        # Spark's executors may write as another user, and only its owner may change a file.
        with suppress(PermissionError):
            for file in files if self._file.previous else ():
                copy_access(self._file.warehouse.path, file)
            shutil.copymode(self._root, folder)

    def _without(self, table: ParquetTable, removed: Relation, key: Sequence[str]) -> list[Part]:
        """The table's parts, with the positions of the removed rows among their deletions."""
        # Once the keys are stored, the engine knows their number, and skips row groups outside their range.
        gone = removed if removed.stored else removed.select(key).store()
        template = """SELECT t.{part} AS part, t.{position} AS "position"
            FROM {rows} AS t SEMI JOIN {gone} AS gone ON {matches}"""
        found = self._positioned(table).query(
            template,
            part=name(PART),
            position=name(PART_ROW),
            gone=gone.sql,
            matches=same_key("t", "gone", key),
        )
        found = found.store()
        counts = (
            {} if found.size == 0 else dict(found.fetch("SELECT part, count(*) FROM {rows} GROUP BY part"))
        )
        parts = []
        for number, part in enumerate(table.parts):
            if number not in counts:
                parts.append(part)
            elif counts[number] < part.live_rows:
                new = self._new_parts(found.where(sql("part = {number}", number=number)), list(DELETED))
                parts.append(replace(part, deletions=self._compacted([*part.deletions, *new], DELETED)))
        return parts

    def _compacted(self, parts: Sequence[Part], types: dict[str, str]) -> list[Part]:
        compacted: list[Part] = []
        for group, due in compaction_groups(parts):
            compacted += self._rewritten(ParquetTable(self._place, types, group)) if due else group
        return compacted

    def _rewritten(self, table: ParquetTable) -> list[Part]:
        if not any(part.deletions for part in table.parts):
            return self._new_parts(self._rows(table), list(table.types))
        # The join with the deletions would mix the rows, and so widen each row group's range of keys.
        template = "SELECT {columns} FROM {rows} ORDER BY {order}"
        rows = self._positioned(table).query(
            template, columns=names(table.types), order=names([PART, PART_ROW])
        )
        return self._new_parts(rows, list(table.types))


def _renamed(columns: Mapping[str, str]) -> dict[str, str]:
    """Of a table's columns, each with the column of the rows that it shows, those that the files call otherwise."""
    stored = {
        c: f"_prepline {source}" if source.lower() in RESERVED else source for c, source in columns.items()
    }
    return {column: source for column, source in stored.items() if column != source}


def _conformed(rows: Relation, types: Mapping[str, str]) -> Relation:
    """As an INSERT takes them: by name, cast to the table's types, and with nulls for the columns they lack."""
    if all(rows.types.get(column) == kind for column, kind in types.items()):
        return rows
    values = {c: cast(name(c) if find(c, rows.types) else None, kind) for c, kind in types.items()}
    return rows.project(values, types)
