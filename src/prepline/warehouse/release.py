"""Reading a release."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.engines.parquet import exact
from prepline.errors import PreplineError, QueryError, UsageError, suggest
from prepline.sql import Sql, name, sql
from prepline.warehouse.folder import Warehouse, WarehouseError
from prepline.warehouse.objects import Address as Address
from prepline.warehouse.objects import Owned, PipelineId, folded
from prepline.warehouse.parquet_table import ParquetTable
from prepline.warehouse.storage import Place, locate, variable_for

WAREHOUSE_FORMAT = 2
OWN_SCHEMA = "_prepline"
WAREHOUSE_ID = ("release", "warehouse id")
"""The owner and title of its document."""
_FILES_OF = "files of "
_Key = tuple[str, str]


class Release:
    """A warehouse file attached to an engine, read-only. While it is, nobody can open the file for writing."""

    def __init__(
        self, engine: DuckEngine, path: Path, catalog: str = "warehouse", kept_by: Warehouse | None = None
    ) -> None:
        self.engine, self.path, self.catalog = engine, path, catalog
        self.format: int | None = None
        self.run_id: str | None = None
        self.parent: str | None = None
        self.published_at: datetime | None = None
        attach(engine, path, catalog, sql("READ_ONLY"))
        listed = "SELECT 1 FROM duckdb_tables() WHERE (database_name, schema_name, table_name) = ({at})"
        with self._reading():
            if engine.fetch(sql(listed, at=[catalog, OWN_SCHEMA, "release"])):
                self._read_header()
        self._parquet, self._moved = self._read_parquet_tables(kept_by or Warehouse(path))

    def sql(self, address: Address) -> Sql:
        return name(self.catalog, *address)

    def table(self, address: Address) -> Relation:
        self.check_files(address)
        return self.engine.table(self.sql(address))

    def find(self, address: Address) -> Relation | None:
        """One of prepline's tables, if the release has it."""
        return self.table(address) if address in self.objects else None

    @cached_property
    def objects(self) -> dict[Address, Owned]:
        present = existing(self.engine, self.catalog)
        added = Sql("pipeline, NULL, true" if self.format == 1 else "identity, file, declared")
        template = "SELECT schema_name, name, owner, kind, pipeline, {added} FROM {table}"
        return {
            Address(schema, table): Owned(owner, PipelineId(*pipeline), kind, declared)
            for schema, table, owner, kind, *pipeline, declared in self._own(template, "objects", added=added)
            if folded(Address(schema, table)) in present
        }

    @cached_property
    def parquet_tables(self) -> dict[Address, ParquetTable]:
        """The tables whose rows are in Parquet files, with the place where those are now."""
        keys = {at: (o.owner, files_title(at)) for at, o in self.objects.items()} if self._parquet else {}
        return {address: self._parquet[key] for address, key in keys.items() if key in self._parquet}

    def moved_tables(self) -> list[Address]:
        """Those whose views name files where they no longer are, or name the files of the original project."""
        return [at for at in self.parquet_tables if (self.objects[at].owner, files_title(at)) in self._moved]

    def check_files(self, address: Address) -> None:
        if (table := self.parquet_tables.get(address)) and (damage := table.damage()):
            raise WarehouseError(
                f"{'.'.join(address)} cannot be read, because {damage}. Restore the file from a backup, or set "
                "`storage` to where it is now and run. Otherwise roll back to a release that does not need it, "
                "or run the table once with `load: replace`, which keeps only the rows that its sources still have."
            )

    def titles(self) -> list[tuple[str, str]]:
        """The owner and the title of each document."""
        return self._own("SELECT owner, title FROM {table}", "documents")

    def publications(self) -> list[tuple[str, str, str]]:
        """The id, the pipeline and the status of each run that made a release, oldest first."""
        template = """SELECT run_id, pipeline, status FROM {table}
            WHERE status IN ('published', 'partial', 'rolled_back') ORDER BY run_id"""
        return self._own(template, "runs")

    def document(self, owner: str, title: str) -> Any:
        found = self._own(
            "SELECT body FROM {table} WHERE owner = {owner} AND title = {title}",
            "documents",
            owner=owner,
            title=title,
        )
        return json.loads(found[0][0]) if found else None

    @property
    def warehouse_id(self) -> str | None:
        """The same in all its releases, wherever the file is moved: the id of the first that had one."""
        return self.document(*WAREHOUSE_ID) or self.run_id

    def learned(self, table: str) -> dict[str, Any]:
        if (found := self.document(f"table:{table}", "learned")) is None:
            raise UsageError(f"the release has no table {table!r}. {suggest(table, self.owners('table'))}")
        return found

    def owners(self, kind: str) -> list[str]:
        """The names of its tables, cubes, samples or summaries."""
        owners = (owned.owner.partition(":") for owned in self.objects.values())
        return sorted({owner for found, _, owner in owners if found == kind})

    def query(self, text: str) -> Relation:
        """A user's query. The release must be the engine's current database."""
        statements = self.engine.statements(text)
        if [kind for kind, _ in statements] != ["SELECT"]:
            raise UsageError("give one query, such as a SELECT. Only a run changes a release.")
        try:
            return self.engine.table(sql("query({text})", text=statements[0][1]))
        except QueryError as error:
            if absent := re.search(r'Table with name "?(.+?)"? does not exist', error.message):
                self.refuse_unpublished(absent[1])
            raise

    def refuse_unpublished(self, table: str) -> None:
        """Says why a table of the pipeline is not found, if that is because it is not published."""
        if folded(Address(OWN_SCHEMA, f"{table}/unpublished")) in map(folded, self.objects):
            raise UsageError(
                f"table {table} has `publish: false`, so only other tables can read it. Remove that, and run "
                "the pipeline."
            )

    def verify(self) -> None:
        """Read every block, so that DuckDB compares it with its checksum."""
        with self._reading():
            for address, kind in existing(self.engine, self.catalog).items():
                if kind == "TABLE":
                    self.engine.fetch(
                        sql("SELECT max(hash(COLUMNS(*))) FROM {table}", table=self.sql(address))
                    )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            raise _damaged(self.path, error) from error

    def _own(self, template: str, table: str, /, **parts: object) -> list[tuple[Any, ...]]:
        if self.run_id is None:
            return []
        with self._reading():
            return self.engine.fetch(sql(template, table=self.sql(Address(OWN_SCHEMA, table)), **parts))

    def _read_parquet_tables(self, warehouse: Warehouse) -> tuple[dict[_Key, ParquetTable], set[_Key]]:
        """By owner and title, and those that have moved. The engine is told where, so that their views work."""
        # Format 1 has an empty list for each view that reads no files.
        template = """SELECT owner, title, body FROM {table}
            WHERE starts_with(title, {start}) AND CAST(body AS VARCHAR) <> '[]'"""
        documents = self._own(template, "documents", start=_FILES_OF)
        tables = {(owner, title): ParquetTable.of(json.loads(body)) for owner, title, body in documents}
        movable = {key: table for key, table in tables.items() if table.parts and table.types}
        roots = locate({table.place for table in movable.values()}, warehouse) if movable else {}
        for place, root in roots.items():
            if str(root) != place.absolute:
                variable = name(variable_for(place.absolute))
                self.engine.execute(sql("SET VARIABLE {x} = {root}", x=variable, root=exact(root)))
        places = {place: Place.of(root, warehouse) for place, root in roots.items()}
        moved = {
            key: replace(t, place=places[t.place]) for key, t in movable.items() if places[t.place] != t.place
        }
        return tables | moved, set(moved)

    def _read_header(self) -> None:
        header = self.sql(Address(OWN_SCHEMA, "release"))
        [(self.format,)] = self.engine.fetch(sql("SELECT max(format) FROM {header}", header=header))
        if self.format not in range(1, WAREHOUSE_FORMAT + 1):
            raise WarehouseError(
                f"{self.path} has format {self.format}, and this prepline reads formats up to "
                f"{WAREHOUSE_FORMAT}. Upgrade prepline."
            )
        template = "SELECT run_id, parent, epoch(published_at) FROM {header}"
        [(self.run_id, self.parent, seconds)] = self.engine.fetch(sql(template, header=header))
        self.published_at = datetime.fromtimestamp(seconds, UTC)


@contextmanager
def open_release(
    path: Path, memory_limit: str | None = None, scratch: Path | None = None
) -> Iterator[Release]:
    """The release as it is now, as the current database of a new engine."""
    if not path.exists():
        raise WarehouseError(f"nothing has been published to {path} yet. Run the pipeline first.")
    with DuckEngine(memory_limit=memory_limit, scratch=scratch) as engine:
        release = Release(engine, path, "_release")
        engine.execute(sql("USE {catalog}", catalog=name(release.catalog)))
        try:
            yield release
        except PreplineError as error:
            # DuckDB's own message names the file, but neither the table nor a remedy.
            for address, table in release.parquet_tables.items():
                if any(file.parent.name + "/" in error.message for file, _ in table.files()):
                    release.check_files(address)
            raise


def recover_log(engine: DuckEngine, warehouse: Warehouse) -> None:
    """Apply the write-ahead log, which holds a user's committed work. Another file's log is set aside."""
    try:
        Release(engine, warehouse.path, "_probe")
    except WarehouseError as error:
        if not re.search("WAL (checkpoint iteration )?does not match", error.message):
            raise
        warehouse.set_log_aside()
        return
    engine.execute(sql("DETACH _probe"))
    attach(engine, warehouse.path, "_recovering", sql("READ_WRITE"))
    engine.execute(sql("CHECKPOINT _recovering; DETACH _recovering"))


def attach(engine: DuckEngine, path: Path, catalog: str, options: Sql) -> None:
    statement = "ATTACH {path} AS {catalog} (TYPE duckdb, {options})"
    try:
        engine.execute(sql(statement, path=str(path), catalog=name(catalog), options=options))
    except QueryError as error:
        if re.search(
            r"(?i)conflicting lock|already open|being used by another|file handle conflict", error.message
        ):
            holder = re.search(r"(?:held|open) in\s+(.+? \(PID \d+\))", error.message, re.DOTALL)
            raise _in_use(path, holder[1] if holder else "another program") from error
        raise _damaged(path, error) from error


def existing(engine: DuckEngine, catalog: str) -> dict[Address, str]:
    """Every table and view of a database, by its name in lower case."""
    template = """SELECT schema_name, table_name, 'TABLE' FROM duckdb_tables() WHERE database_name = {catalog}
        UNION ALL SELECT schema_name, view_name, 'VIEW' FROM duckdb_views()
        WHERE database_name = {catalog} AND NOT internal"""
    return {folded(Address(*row[:2])): row[2] for row in engine.fetch(sql(template, catalog=catalog))}


def view_title(address: Address) -> str:
    """The title of the document that holds a view's query."""
    return f"view {address.name if address.schema == 'main' else '.'.join(address)}"


def files_title(address: Address) -> str:
    """The title of the document that lists the Parquet files which a view reads."""
    return _FILES_OF + view_title(address)


def _in_use(path: Path, holder: str) -> WarehouseError:
    return WarehouseError(f"{path} is open for writing in {holder}. Close it there, or open it read-only.")


def _damaged(path: Path, error: QueryError) -> WarehouseError:
    return WarehouseError(
        f"{path} cannot be read as a DuckDB file, and is left untouched: {error.message.splitlines()[0]} "
        f"Move it away, or replace it by a copy from {path.name}.prepline/releases."
    )
