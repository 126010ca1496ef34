"""The catalog of a draft: which tables and views prepline made there, and who owns each."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property

from prepline.errors import Blocked, QueryError
from prepline.names import find
from prepline.sql import Sql, name, sql
from prepline.warehouse.draft_file import DATABASE, Documents, DraftFile
from prepline.warehouse.folder import WarehouseError
from prepline.warehouse.objects import Address, Claim, Owned, folded, schema_title
from prepline.warehouse.parquet_table import ParquetTable
from prepline.warehouse.release import OWN_SCHEMA, existing, files_title, view_title

_CELLS_WORTH_RECLAIMING = 1_000_000


class ObjectCatalog(Mapping[Address, Owned]):
    """Names are reserved and dropped only here, so no run replaces what a user or another pipeline made."""

    def __init__(self, file: DraftFile, documents: Documents, claim: Claim) -> None:
        self._file, self._documents, self._pipeline = file, documents, claim.pipeline
        earlier = file.previous.objects if file.previous else {}
        self.predecessors = claim.predecessors(earlier)
        self.claimed = claim.objects_among(earlier)
        """The pipeline's objects as the last release has them."""
        self.foreign = {address: owned for address, owned in earlier.items() if address not in self.claimed}
        """The objects of other pipelines."""
        self._objects = earlier | {at: replace(o, pipeline=self._pipeline) for at, o in self.claimed.items()}
        self.parquet = dict(file.previous.parquet_tables) if file.previous else {}
        """The tables whose rows are in Parquet files."""
        self._created: set[Address] = set()
        self._defined: set[Address] = set()
        self._touched: set[str] = set()
        self._dropped = False

    def __getitem__(self, address: Address) -> Owned:
        return self._objects[address]

    def __iter__(self) -> Iterator[Address]:
        return iter(self._objects)

    def __len__(self) -> int:
        return len(self._objects)

    def owned_by(self, owner: str) -> list[Address]:
        """Among this pipeline's objects."""
        return [at for at, owned in self.items() if owned.owner == owner and at not in self.foreign]

    def is_new(self, address: Address) -> bool:
        """Whether this run has created or replaced it."""
        return address in self._created

    def touch(self, owner: str) -> None:
        self._touched.add(owner)

    def touched(self, owner: str) -> bool:
        return owner in self._touched

    def changed(self) -> bool:
        """Whether a rollback has something to reverse. Taking over a table counts; a new name or path does not."""
        identities = {pipeline.identity for pipeline in (self._pipeline, *self.predecessors)}
        took_over = any(owned.pipeline.identity not in identities for owned in self.claimed.values())
        return bool(self._touched) or self._dropped or took_over

    def set_declared(self, address: Address, declared: bool) -> None:
        self._objects[address] = replace(self[address], declared=declared)

    def reserve(self, owner: str, address: Address, kind: str = "TABLE") -> None:
        """Free the name for an object that the caller creates next."""
        if folded(address) in self._in_file:
            self._make_room(owner, address)
        self._file.execute("CREATE SCHEMA IF NOT EXISTS {schema}", schema=name(DATABASE, address.schema))
        self._objects[address], self._in_file[folded(address)] = Owned(owner, self._pipeline, kind), kind
        self._created.add(address)
        self.touch(owner)

    def create_view(self, owner: str, address: Address, query: Sql) -> None:
        """The query must name no database, as each reader attaches the file under a name of its own."""
        self.reserve(owner, address, "VIEW")
        self._file.execute("CREATE VIEW {view} AS {query}", view=self._file.sql(address), query=query)
        self._documents.put(owner, view_title(address), query.text)

    def create_parquet_view(
        self, owner: str, address: Address, table: ParquetTable, query: Sql | None = None
    ) -> None:
        """`query` is for a table that does not know its types."""
        self.reserve(owner, address, "VIEW")
        self._define(address, table, query or table.view())
        self._documents.put(owner, view_title(address), query and query.text)

    def repair_view(self, address: Address) -> None:
        """Have it name its files where they are now. No row changes, so there is nothing to roll back."""
        self._define(address, self.parquet[address], self.parquet[address].view())

    def _define(self, address: Address, table: ParquetTable, query: Sql) -> None:
        self._file.execute(
            "CREATE OR REPLACE VIEW {view} AS {query}", view=self._file.sql(address), query=query
        )
        self._defined.add(address)
        self.parquet[address] = table

    def set_comments(self, address: Address, text: str | None, columns: Mapping[str, str | None]) -> None:
        """A column that the table lacks is passed over."""
        if address not in self:
            return
        table = self._file.sql(address)
        self._file.execute(
            "COMMENT ON {kind} {table} IS {text}", kind=Sql(self[address].kind), table=table, text=text
        )
        present = self._file.engine.table(table).types
        for spelling, comment in columns.items():
            if column := find(spelling, present):
                self._file.execute(
                    "COMMENT ON COLUMN {table}.{x} IS {text}", table=table, x=name(column), text=comment
                )

    def replace_foreign(self, address: Address, copy: Address) -> None:
        """Drop another pipeline's table, and give that pipeline the copy in its place."""
        pipeline = self.foreign.pop(address).pipeline
        self.drop([address])
        self._objects[copy] = self.foreign[copy] = replace(self[copy], pipeline=pipeline)

    def drop(self, addresses: Iterable[Address]) -> None:
        for address in [address for address in addresses if address in self]:
            kind, owner = self._in_file.pop(folded(address)), self._objects.pop(address).owner
            # A name is reserved before its table is made, which may have failed.
            self._file.execute("DROP {kind} IF EXISTS {table}", kind=Sql(kind), table=self._file.sql(address))
            self._dropped = True
            self.parquet.pop(address, None)
            for title in (view_title, files_title) if kind == "VIEW" else ():
                self._documents.put(owner, title(address), None)

    def drop_owner(self, owner: str) -> None:
        """Remove an owner's tables, its documents and a schema that is left empty."""
        schemas = {address.schema for address in self.owned_by(owner)} - {"main", "quarantine", OWN_SCHEMA}
        self.drop(self.owned_by(owner))
        # Other pipelines keep documents under a source of the same name.
        if not owner.startswith("source:"):
            self._documents.remove_owner(owner)
        for schema in schemas:
            # DuckDB refuses if a user has put anything there, and then the schema stays.
            with suppress(QueryError):
                self._file.execute("DROP SCHEMA {schema}", schema=name(DATABASE, schema))

    def save(self) -> None:
        # Only now, because undoing a table's run or rolling it back sets its other documents to earlier ones.
        for address in self._defined & self.parquet.keys():
            self._documents.put(self[address].owner, files_title(address), asdict(self.parquet[address]))
        # A predecessor's inferred schemas would be out of date if the pipeline took that identity again.
        remaining = {owned.pipeline.identity for owned in self.foreign.values()}
        for identity in {other.identity for other in self.predecessors} - remaining:
            self._documents.remove_title(schema_title(identity))
        rows = [
            (*at, o.owner, o.pipeline.name, o.kind, o.pipeline.identity, o.pipeline.file, o.declared)
            for at, o in self.items()
        ]
        self._file.insert("objects", rows)

    @cached_property
    def _in_file(self) -> dict[Address, str]:
        """The kind of every table and view in the draft, the user's included."""
        self._file.start()
        return existing(self._file.engine, DATABASE)

    def _make_room(self, owner: str, address: Address) -> None:
        taken = next((other for other in self if folded(other) == folded(address)), None)
        if taken is None:
            raise WarehouseError(
                f"{self._file.warehouse.path} already has {'.'.join(address)}, which prepline did not make. "
                "Rename one of the two."
            )
        self._check_may_replace(owner, taken)
        large = self[taken].kind == "TABLE" and self._cells(taken) > _CELLS_WORTH_RECLAIMING
        self.drop([taken])
        if large:
            # The new table can reuse the old one's blocks only after a checkpoint.
            self._file.execute("CHECKPOINT {draft}")

    def _check_may_replace(self, owner: str, address: Address) -> None:
        held, title = self[address], ".".join(address)
        holder = held.owner.replace(":", " ", 1)
        if address in self.foreign:
            raise Blocked(
                f"{title} belongs to {holder} of {held.pipeline}, which publishes to the same warehouse. "
                "Rename one of the two. If both are the same pipeline, give them the same `name`."
            )
        if not held.declared and held.owner != owner:
            raise Blocked(
                f"{title} belongs to {holder}, which is no longer declared and whose rows cannot be reloaded. "
                "Choose another name, or first run that table once with `load: replace`."
            )

    def _cells(self, address: Address) -> int:
        template = """SELECT coalesce(max(estimated_size * column_count), 0) FROM duckdb_tables()
            WHERE (database_name, schema_name, table_name) = ({at})"""
        return self._file.engine.fetch(sql(template, at=[DATABASE, *address]))[0][0]
