"""The next release while it is built: write, audit, publish."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.duck import DuckEngine
from prepline.sql import Sql
from prepline.warehouse.catalog import ObjectCatalog
from prepline.warehouse.draft_file import Documents, DraftFile
from prepline.warehouse.folder import Warehouse, WarehouseError
from prepline.warehouse.history import HISTORY, DraftHistory
from prepline.warehouse.objects import Address, Claim, Owned
from prepline.warehouse.parquet_store import ParquetStore
from prepline.warehouse.release import WAREHOUSE_FORMAT, WAREHOUSE_ID, Release, view_title
from prepline.warehouse.storage import ParquetFolders
from prepline.warehouse.store import DuckStore, Store

_COMMENTS = "comments"


@dataclass(frozen=True)
class ParquetStorage:
    """Asks for tables to be kept in Parquet files, and not in the DuckDB file."""

    folder: Path
    cluster: Callable[[Path], ComputeEngine] | None = None
    """Makes the engine that works in DuckDB's place, given a scratch folder that all its machines share."""


class Draft:
    """The next release. Rows go through its store; `objects`, `documents` and `history` hold the rest."""

    def __init__(
        self,
        engine: DuckEngine,
        warehouse: Warehouse,
        claim: Claim,
        closing: ExitStack,
        parquet: ParquetStorage | None = None,
    ) -> None:
        self.engine, self.warehouse, self.claim, self.pipeline = engine, warehouse, claim, claim.pipeline
        # It comes first, as it finds the files of a project that was moved or copied.
        self._folders = ParquetFolders(warehouse, parquet.folder if parquet else None)
        closing.callback(self._folders.share_access)
        self.file = DraftFile(engine, warehouse, closing)
        self.previous, self.previous_id = self.file.previous, self.file.previous_id
        self.documents = Documents(self.file)
        self.objects = ObjectCatalog(self.file, self.documents, claim)
        self.damage = {at: damage for at, table in self.objects.parquet.items() if (damage := table.damage())}
        """What is wrong with the Parquet files of the last release, for each table that cannot be read."""
        if self.previous_id:
            # The file may have been restored from a backup, whose release the record no longer lists.
            read = (file.parent.name for table in self.objects.parquet.values() for file, _ in table.files())
            self._folders.hold(self.previous_id, read)
        self.history = DraftHistory(self.file, claim, {self.objects[at].owner for at in self.damage})
        self.storage = parquet.folder if parquet else None
        """The folder of the tables' Parquet files, if they are not in the DuckDB file."""
        self.compute: ComputeEngine = engine
        """The engine that works on the rows."""
        self._store = self._open_store(parquet)
        closing.callback(self._store.rollback)
        if self.compute is not engine:
            # It stops before the rollback, which removes files that it may still be writing.
            closing.enter_context(self.compute)
        self._repair_views()

    def table(self, address: Address) -> Relation:
        return self._store.read(address)

    def in_duckdb(self, address: Address) -> Relation:
        """As `table`, whichever engine works on the rows."""
        return DuckStore(self.file, self.objects, self.engine).read(address)

    def earlier(self, address: Address) -> Relation | None:
        return self._store.read_earlier(address)

    def write(
        self,
        owner: str,
        address: Address,
        rows: Relation,
        columns: Sequence[str] = (),
        in_order: bool = False,
    ) -> Relation:
        """Writes all columns unless some are given. `in_order` sorts the rows as they were read."""
        self._store.write(owner, address, rows, columns or rows.columns, in_order)
        return self.table(address)

    def write_shared(
        self, owner: str, rows: Relation, tables: Mapping[Address, Mapping[str, str]], in_order: bool = False
    ) -> None:
        """Several tables of the same rows, each given as `{column there: column of rows}`.

        In Parquet files each value is stored once. Afterwards each table is patched on its own.
        """
        self._store.write_shared(owner, rows, tables, in_order)

    def patch(
        self,
        address: Address,
        added: Relation | None,
        removed: Relation | None = None,
        key: Sequence[str] = (),
    ) -> None:
        if added is not None or removed is not None:
            self._store.patch(address, added, removed, key)

    def comment(self, owner: str, address: Address, text: str | None, columns: Mapping[str, str]) -> None:
        """DuckDB's comments on a table and its columns. They are set when the draft is published."""
        comments = (
            {"address": list(address), "text": text, "columns": dict(columns)} if text or columns else None
        )
        if comments != (earlier := self.documents.earlier(owner, _COMMENTS)):
            self.file.start()
            self.documents.put(owner, _COMMENTS, comments)
            self.objects.touch(owner)
            if earlier:
                self.objects.set_comments(
                    Address(*earlier["address"]), None, dict.fromkeys(earlier["columns"])
                )

    def copy(self, release: Release, objects: Mapping[Address, Owned]) -> None:
        """Tables and views as another release has them."""
        # Views come last, as they read tables.
        for address, owned in sorted(objects.items(), key=lambda item: item[1].kind):
            if owned.kind == "TABLE":
                self.write(owned.owner, address, release.table(address))
                continue
            text = release.document(owned.owner, view_title(address))
            if (table := release.parquet_tables.get(address)) is None:
                self.objects.create_view(owned.owner, address, Sql(text))
            else:
                self.objects.create_parquet_view(owned.owner, address, table, Sql(text) if text else None)
            self._store.forget(address)

    def restore(self, owner: str) -> None:
        """Undoes all that this run did to the owner's tables and documents."""
        earlier = {at: owned for at, owned in self.objects.claimed.items() if owned.owner == owner}
        if self.objects.touched(owner) or earlier.keys() != set(self.objects.owned_by(owner)):
            self.objects.drop(self.objects.owned_by(owner))
            if self.previous:
                self.copy(self.previous, earlier)
        self.documents.discard_changes(owner)

    def take_over_tables(self) -> None:
        """Moves the pipeline's tables that earlier runs kept elsewhere into this run's store."""
        for address in [address for address in self.objects if address not in self.objects.foreign]:
            self._store.take_over(address)

    def publish(self, run_id: str, parent: str | None, keep: int, rollback: bool) -> bool:
        """`parent` is the release that a rollback of this one returns to. False if the file lost its group."""
        if self.objects.changed():
            self.history.record_change(run_id, parent if self.objects.claimed else None, rollback)
        self.documents.put(*WAREHOUSE_ID, (self.previous and self.previous.warehouse_id) or run_id)
        self.documents.put(*HISTORY, self.history.finish(run_id, keep, rollback))
        for owner in {owned.owner for at, owned in self.objects.items() if at not in self.objects.foreign}:
            if self.objects.touched(owner):
                self._set_comments(owner)
        self.objects.save()
        self.documents.save()
        self.file.execute(
            """CREATE OR REPLACE TABLE {own}.release AS SELECT {format} AS format, {run_id} AS run_id,
                CAST({parent} AS VARCHAR) AS parent, {now} AS published_at""",
            format=WAREHOUSE_FORMAT,
            run_id=run_id,
            parent=parent,
            now=datetime.now(UTC),
        )
        if self._folders.are_any():
            self._folders.hold(run_id, self.file.view_definitions())
        self._store.commit()
        if self.previous is None and self.warehouse.path.exists():
            raise WarehouseError(f"{self.warehouse.path} appeared during the run. Run again.")
        same_group = self.warehouse.replace_with(self.file.path, self.previous_id, self.history.stamps())
        self._folders.remove_unused(run_id)
        return same_group

    def _set_comments(self, owner: str) -> None:
        if found := self.documents.current(owner, _COMMENTS):
            self.objects.set_comments(Address(*found["address"]), found["text"], found["columns"])

    def _repair_views(self) -> None:
        """After a move of the project, for the readers that are not prepline. Other pipelines' too."""
        moved = [at for at in self.previous.moved_tables() if at not in self.damage] if self.previous else []
        for address in moved:
            self.objects.repair_view(address)
        for owner in {self.objects[at].owner for at in moved} - {
            self.objects[at].owner for at in self.damage
        }:
            self._set_comments(owner)

    def _open_store(self, parquet: ParquetStorage | None) -> Store:
        if parquet is None:
            return DuckStore(self.file, self.objects, self.compute)
        # A killed run may have left folders behind.
        self._folders.remove_unused(self.previous_id)
        if parquet.cluster:
            self.compute = parquet.cluster(self._folders.new())
        return ParquetStore(self.file, self.objects, self.compute, self._folders)
