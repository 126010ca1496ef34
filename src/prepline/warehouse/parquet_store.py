"""Tables as folders of Parquet files that never change, behind views in the DuckDB file."""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.parquet import parquet_files, read_folder
from prepline.engines.stacking import stack
from prepline.warehouse.catalog import ObjectCatalog
from prepline.warehouse.draft_file import DraftFile
from prepline.warehouse.folder import Warehouse, WarehouseError, flush
from prepline.warehouse.objects import Address
from prepline.warehouse.store import DuckStore, Store, same_key, selection

# Cubes, samples and summaries are small, so they stay in the DuckDB file.
_OWNERS_IN_PARQUET = ("table:", "source:")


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
            rows = rows.query(template, gone=removed.sql, matches=same_key("t", "gone", key))
        if added is not None:
            rows = stack([rows, added])
        self.write(self._objects[address].owner, address, rows, rows.columns, in_order=False)

    def commit(self) -> None:
        self._in_file.commit()
        self._committed = True

    def rollback(self) -> None:
        self._in_file.rollback()
        # If publishing failed after the commit, only the next run can tell which release is in place.
        if not self._committed:
            self._folders.remove_unused(self._file.previous_id)
