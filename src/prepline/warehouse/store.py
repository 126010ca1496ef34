"""Where a draft keeps its tables: in the DuckDB file, or in immutable Parquet files behind views."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.duck import parquet_files, read_folder
from prepline.engines.ordering import selection, selections
from prepline.engines.stacking import stack
from prepline.names import ORDER, OWN
from prepline.sql import Sql, all_of, name, names, sql
from prepline.warehouse.catalog import ObjectCatalog
from prepline.warehouse.draft_file import DraftFile
from prepline.warehouse.folder import Warehouse, WarehouseError, flush
from prepline.warehouse.objects import Address

_LONG_TEXT = 1000
# Cubes, samples and summaries are small, so they stay in the DuckDB file.
_OWNERS_IN_PARQUET = ("table:", "source:")


class Store(ABC):
    """Takes and returns relations of the run's compute engine. It never changes what a release reads."""

    @abstractmethod
    def read(self, address: Address) -> Relation:
        """The table with this run's changes."""

    @abstractmethod
    def read_earlier(self, address: Address) -> Relation | None:
        """The table as the last release has it."""

    @abstractmethod
    def write(
        self, owner: str, address: Address, rows: Relation, columns: Sequence[str], in_order: bool
    ) -> None:
        """Create or replace the table with these columns of the rows. `in_order` sorts them by `_order`."""

    def write_shared(
        self, owner: str, rows: Relation, tables: Mapping[Address, Mapping[str, str]], in_order: bool
    ) -> None:
        for address, columns in tables.items():
            values = {column: name(source) for column, source in columns.items()}
            order = {ORDER: name(ORDER)} if in_order else {}
            self.write(owner, address, rows.project(order | values), list(columns), in_order)

    @abstractmethod
    def patch(
        self, address: Address, added: Relation | None, removed: Relation | None, key: Sequence[str]
    ) -> None:
        """Delete the rows whose `key` is in `removed`, and then insert `added`."""

    @abstractmethod
    def forget(self, address: Address) -> None:
        """The table was set back to a release's, so what this run wrote there no longer counts."""

    @abstractmethod
    def commit(self) -> None:
        """Complete all writes, so that one rename of the draft's file publishes them."""

    @abstractmethod
    def rollback(self) -> None:
        """Discard what this run wrote. After a published commit there is nothing left to discard."""


class DuckStore(Store):
    """Keeps tables in the DuckDB file."""

    def __init__(self, file: DraftFile, objects: ObjectCatalog, compute: ComputeEngine) -> None:
        self._file, self._objects, self._compute, self._duck = file, objects, compute, file.engine
        self._earlier: dict[Address, Relation] = {}

    def read(self, address: Address) -> Relation:
        previous = None if self._file.started else self._file.previous
        return self._compute.adopt(self._duck.table((previous or self._file).sql(address)))

    def read_earlier(self, address: Address) -> Relation | None:
        if address not in self._earlier and self._file.previous:
            if (rows := self._file.previous.find(address)) is None:
                return None
            self._earlier[address] = self._compute.adopt(rows)
        return self._earlier.get(address)

    def write(
        self, owner: str, address: Address, rows: Relation, columns: Sequence[str], in_order: bool
    ) -> None:
        rows = self._compute.export(rows, self._duck)
        self._objects.reserve(owner, address)
        table = self._file.sql(address)
        first, *others = selections(rows, columns, in_order)
        if long := _long_texts(rows, columns):
            # DuckDB's own choice of compression takes up to seven times as long, and is no smaller.
            self._duck.create(table, self._duck.describe(first), long, "zstd")
        template = "INSERT INTO {table} {query}" if long else "CREATE TABLE {table} AS {query}"
        self._file.execute(template, table=table, query=first)
        for query in others:
            self._file.execute("INSERT INTO {table} {query}", table=table, query=query)

    def patch(
        self, address: Address, added: Relation | None, removed: Relation | None, key: Sequence[str]
    ) -> None:
        self.move_into_file(address)
        self._objects.touch(self._objects[address].owner)
        table = self._file.sql(address)
        if removed is not None:
            template = "DELETE FROM {table} AS t USING {rows} AS gone WHERE {matches}"
            gone = self._compute.export(removed, self._duck)
            self._file.execute(template, table=table, rows=gone.sql, matches=_same_key("t", "gone", key))
        if added is not None:
            new = self._compute.export(added, self._duck)
            self._file.execute("INSERT INTO {table} BY NAME SELECT * FROM {rows}", table=table, rows=new.sql)

    def move_into_file(self, address: Address) -> None:
        """Copy a table that an earlier run left in Parquet files. Any other stays as it is."""
        if self._file.previous and self._objects.is_still_in_parquet(address):
            rows = self._file.previous.table(address)
            self.write(self._objects[address].owner, address, rows, rows.columns, in_order=False)

    def forget(self, address: Address) -> None:
        """Each read asks the file."""

    def commit(self) -> None:
        self._file.finish()

    def rollback(self) -> None:
        self._file.discard()


def _same_key(left: str, right: str, key: Sequence[str]) -> Sql:
    return all_of(sql("{a} = {b}", a=name(left, column), b=name(right, column)) for column in key)


def _long_texts(rows: Relation, columns: Sequence[str]) -> list[str]:
    """Judged by the first rows, unless those are costly to get."""
    texts = [column for column in columns if rows.types[column] == "VARCHAR" and column not in OWN]
    if not texts or rows.costly:
        return []
    [lengths] = rows.fetch(
        "SELECT {lengths} FROM (SELECT {texts} FROM {rows} LIMIT 100)",
        lengths=[sql("avg(strlen({x}))", x=x) for x in names(texts)],
        texts=names(texts),
    )
    return [column for column, length in zip(texts, lengths, strict=True) if (length or 0) > _LONG_TEXT]


class ParquetFolders:
    """Tracks which releases read each folder, and removes the folders that none reads. Use it under the lock."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse, self._file = warehouse, warehouse.folder / "versions.json"
        self._place = str(warehouse.path.resolve())
        noted = json.loads(self._file.read_text()) if self._file.exists() else {}
        # A copy of the project must not remove what the original reads.
        self.readers: dict[str, list[str]] = noted["folders"] if noted.get("warehouse") == self._place else {}
        """The releases that read each folder."""

    def are_present(self, release: str | None) -> bool:
        return all(Path(folder).is_dir() for folder, releases in self.readers.items() if release in releases)

    def new(self, storage: Path, kind: str) -> Path:
        """The path is recorded before the folder is made, so that the next run clears up after a killed one."""
        folder = storage / f"{kind}-{token_hex(10)}"
        self.readers[str(folder)] = []
        self._save()
        return folder

    def hold(self, release: str, views: Iterable[str]) -> None:
        """Keep the folders that the release's views name. The names are random, so none matches by accident."""
        text = "\n".join(views)
        for folder, releases in self.readers.items():
            if Path(folder).name in text:
                releases.append(release)
        self._save()

    def remove_unused(self, current: str | None) -> None:
        """Remove what neither the current release nor a kept one reads. If that fails, a later run retries."""
        if not self.readers:
            return
        alive = {current, *self._warehouse.kept_releases()}
        for folder, releases in list(self.readers.items()):
            self.readers[folder] = [release for release in releases if release in alive]
            if not self.readers[folder]:
                shutil.rmtree(folder, ignore_errors=True)
                if not Path(folder).exists():
                    del self.readers[folder]
        with suppress(OSError):
            self._save()

    def _save(self) -> None:
        aside = self._warehouse.scratch / self._file.name
        aside.write_text(json.dumps({"warehouse": self._place, "folders": self.readers}))
        flush(aside)
        aside.replace(self._file)


class ParquetStore(Store):
    """Keeps tables in new folders under `storage`."""

    def __init__(
        self,
        file: DraftFile,
        objects: ObjectCatalog,
        compute: ComputeEngine,
        folders: ParquetFolders,
        storage: Path,
    ) -> None:
        self._file, self._objects, self._compute = file, objects, compute
        self._folders, self._storage = folders, storage
        self._in_file = DuckStore(file, objects, compute)
        self._earlier: dict[Address, Relation] = {}
        self._written: dict[Address, Relation] = {}
        self._committed = False

    def read(self, address: Address) -> Relation:
        return self._written.get(address) or self.read_earlier(address) or self._in_file.read(address)

    def read_earlier(self, address: Address) -> Relation | None:
        if address not in self._earlier and (files := self._objects.earlier_files(address)):
            assert self._file.previous
            if parquet_files(folder := files[0].parent) != files:
                raise WarehouseError(f"files of {'.'.join(address)} are missing from {folder}. Restore them.")
            types = self._file.previous.table(address).types
            self._earlier[address] = self._compute.read_parquet(folder, types)
        return self._earlier.get(address) or self._in_file.read_earlier(address)

    def write(
        self, owner: str, address: Address, rows: Relation, columns: Sequence[str], in_order: bool
    ) -> None:
        if not owner.startswith(_OWNERS_IN_PARQUET):
            self._in_file.write(owner, address, rows, columns, in_order)
            self._written[address] = self._in_file.read(address)
            return
        folder = self._folders.new(self._storage, "rows")
        types = self._compute.write_parquet(selection(self._compute.adopt(rows), columns, in_order), folder)
        files = parquet_files(folder)
        for path in (*files, folder):
            flush(path)
        self._objects.create_view(owner, address, read_folder(folder, types), files)
        self._written[address] = self._compute.read_parquet(folder, types)

    def patch(
        self, address: Address, added: Relation | None, removed: Relation | None, key: Sequence[str]
    ) -> None:
        """Files that a release reads never change, so the whole table is written again."""
        rows = self.read(address)
        if removed is not None:
            template = "SELECT t.* FROM {rows} AS t ANTI JOIN {gone} AS gone ON {matches}"
            rows = rows.query(template, gone=removed.sql, matches=_same_key("t", "gone", key))
        if added is not None:
            rows = stack([rows, added])
        self.write(self._objects[address].owner, address, rows, rows.columns, in_order=False)

    def forget(self, address: Address) -> None:
        self._written.pop(address, None)

    def commit(self) -> None:
        self._in_file.commit()
        self._committed = True

    def rollback(self) -> None:
        self._in_file.rollback()
        # If publishing failed after the commit, only the next run can tell which release is in place.
        if not self._committed:
            self._folders.remove_unused(self._file.previous_id)
