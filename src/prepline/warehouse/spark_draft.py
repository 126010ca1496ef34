"""A draft whose rows are Spark's. Tables are views over Parquet files; what was made of them is in the file."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex

from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.engines.spark.engine import SparkEngine
from prepline.engines.spark.files import parquet_files, read_from_spark
from prepline.engines.stacking import stack
from prepline.warehouse.draft import LARGE_OWNERS, Draft, same_row, selection
from prepline.warehouse.folder import Warehouse, WarehouseError, flush
from prepline.warehouse.objects import Address, Claim, Owned


class SparkDraft(Draft):
    def __init__(
        self,
        engine: DuckEngine,
        warehouse: Warehouse,
        claim: Claim,
        closing: ExitStack,
        *,
        master: str,
        config: Mapping[str, str],
        storage: Path,
    ) -> None:
        super().__init__(engine, warehouse, claim, closing)
        self.storage: Path = storage
        self._published = False
        self._clear_unpublished()
        closing.callback(self._clear_unpublished)
        shared = self._new_folder("scratch")
        self.spark: SparkEngine = closing.enter_context(SparkEngine(shared, master, config, engine.scratch))
        self._earlier: dict[Address, Relation] = {}
        self._written: dict[Address, Relation] = {}

    def earlier(self, address: Address) -> Relation | None:
        if address not in self._earlier and self.previous and address in self.previous.objects:
            files = self._earlier_files(address, self.previous.objects[address])
            rows = self.previous.table(address)
            self._earlier[address] = (
                self.spark.files_table(files[0].parent, rows.types) if files else self.spark.adopt(rows)
            )
        return self._earlier.get(address)

    def table(self, address: Address) -> Relation:
        return self._written.get(address) or self.earlier(address) or self.spark.adopt(super().table(address))

    def write(
        self,
        owner: str,
        address: Address,
        rows: Relation,
        columns: Sequence[str] = (),
        in_order: bool = False,
    ) -> Relation:
        query = selection(self.spark.adopt(rows), columns, in_order)
        large = owner.startswith(LARGE_OWNERS)
        folder = self._new_folder("rows") if large else self.spark.new_folder()
        types = self.spark.write(query, folder)
        self._written[address] = self.spark.files_table(folder, types)
        reading = read_from_spark(folder, types)
        if not large:
            return super().write(owner, address, self.engine.query("{reading}", reading=reading))
        files = parquet_files(folder)
        for path in (*files, folder):
            flush(path)
        self.write_view(owner, address, reading, files)
        return self._written[address]

    def append(self, address: Address, rows: Relation) -> None:
        """Files that a release reads never change, so the table is written anew."""
        self.write(self.objects[address].owner, address, stack([self.table(address), rows]))

    def delete(self, address: Address, rows: Relation, by: Sequence[str]) -> None:
        template = "SELECT t.* FROM {rows} AS t ANTI JOIN {gone} AS gone ON {matches}"
        staying = self.table(address).query(template, gone=rows.sql, matches=same_row("t", "gone", by))
        self.write(self.objects[address].owner, address, staying)

    def publish(self, run_id: str, parent: str | None, keep: int, rollback: bool) -> bool:
        # However the switch ends, only a later run can tell which files are needed.
        self._published = True
        return super().publish(run_id, parent, keep, rollback)

    def _earlier_files(self, address: Address, owned: Owned) -> list[Path]:
        files = self.files_of(address, owned)
        if files and parquet_files(files[0].parent) != files:
            raise WarehouseError(
                f"files of {'.'.join(address)} are missing from {files[0].parent}. Restore them."
            )
        return files

    def _new_folder(self, kind: str) -> Path:
        return self.versions.note(self.storage / f"{kind}-{token_hex(10)}")

    def _clear_unpublished(self) -> None:
        if not self._published:
            self.versions.clear(self.previous_id)
