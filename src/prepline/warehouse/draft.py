"""The next release, built aside in a copy of the last one."""

import json
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import Blocked, QueryError
from prepline.names import OWN
from prepline.plain import plain
from prepline.sql import Sql, all_of, name, names, sql
from prepline.warehouse.folder import Warehouse, WarehouseError, flush
from prepline.warehouse.history import HISTORY, History
from prepline.warehouse.objects import Address, Claim, Owned, folded, schema_title
from prepline.warehouse.release import (
    OWN_SCHEMA,
    WAREHOUSE_FORMAT,
    Release,
    attach,
    existing,
    files_title,
    take_in_log,
    view_title,
)
from prepline.warehouse.versions import Versions

if TYPE_CHECKING:
    from prepline.engines.spark.engine import SparkEngine

# A draft needs no log: it is whole or thrown away.
_OPTIONS = sql("RECOVERY_MODE 'no_wal_writes'")
# Without a version, DuckDB 2 makes files that 1.5 cannot open. A file that is there keeps its own.
_OPTIONS_FOR_A_NEW_FILE = sql("{options}, STORAGE_VERSION 'v1.5.0'", options=_OPTIONS)
# Those whose rows a run on Spark keeps in Parquet files.
LARGE_OWNERS = ("table:", "source:")
_CATALOG = "_draft"
_CELLS_WORTH_RECLAIMING = 1_000_000
_LONG_TEXT = 1000
_OWN_TABLES = """
    CREATE SCHEMA IF NOT EXISTS {own};
    CREATE TABLE IF NOT EXISTS {own}.documents (owner VARCHAR, title VARCHAR, body JSON);
    CREATE OR REPLACE TABLE {own}.objects (
        schema_name VARCHAR, name VARCHAR, owner VARCHAR, pipeline VARCHAR, kind VARCHAR,
        identity VARCHAR, file VARCHAR, declared BOOLEAN
    )"""


def selection(rows: Relation, columns: Sequence[str], in_order: bool) -> Sql:
    ordered = Sql("ORDER BY _order" if in_order else "")
    return sql(
        "SELECT {all} FROM {rows} {ordered}", all=names(columns or rows.types), rows=rows.sql, ordered=ordered
    )


def same_row(a: str, b: str, by: Sequence[str]) -> Sql:
    return all_of(sql("{a} = {b}", a=name(a, column), b=name(b, column)) for column in by)


def _long_texts(rows: Relation, columns: Sequence[str]) -> list[str]:
    """Judged by the first rows, where those come quickly."""
    texts = [column for column in columns if rows.types[column] == "VARCHAR" and column not in OWN]
    if not texts or rows.costly:
        return []
    [lengths] = rows.fetch(
        "SELECT {lengths} FROM (SELECT {texts} FROM {rows} LIMIT 100)",
        lengths=[sql("avg(strlen({x}))", x=x) for x in names(texts)],
        texts=names(texts),
    )
    return [column for column, length in zip(texts, lengths, strict=True) if (length or 0) > _LONG_TEXT]


class Draft:
    """Made under the warehouse's lock. Nothing is copied until the first write."""

    storage: Path | None = None
    """Where the tables' rows lie, if not in the file."""
    spark: "SparkEngine | None" = None

    def __init__(self, engine: DuckEngine, warehouse: Warehouse, claim: Claim, closing: ExitStack) -> None:
        self.engine, self.warehouse, self.claim, self.pipeline = engine, warehouse, claim, claim.pipeline
        self.previous: Release | None = None
        self._as_published = False
        self._file: BinaryIO | None = None
        self._flusher = closing.enter_context(ThreadPoolExecutor(1))
        self._flushed: Future[None] | None = None
        if warehouse.path.exists():
            self._open_previous(closing)
        warehouse.set_log_aside()
        self.previous_id = self.previous.run_id if self.previous else None
        self.versions = Versions(warehouse)
        objects: dict[Address, Owned] = self.previous.objects if self.previous else {}
        self.predecessors = claim.predecessors(objects)
        self.claimed = claim.objects_among(objects)
        """The pipeline's objects as the last release has them."""
        self.foreign = {address: owned for address, owned in objects.items() if address not in self.claimed}
        self.objects = objects | {at: replace(o, pipeline=self.pipeline) for at, o in self.claimed.items()}
        self.history = History.of(self.previous)
        self.own_history = self.history.hand_over(claim, self.previous)
        if self.previous and not (self._as_published and self.versions.are_present(self.previous_id)):
            owners = {owner for owner, title in self.previous.titles() if title == "memory"}
            self.history.untrusted = sorted(owners)
        self.trusted = claim.owners.isdisjoint(self.history.untrusted)
        """Whether the pipeline's tables in the last release are sure to be as prepline wrote them."""
        self.started = False
        self._path = warehouse.scratch / "draft.duckdb"
        self._present: dict[Address, str] = {}
        self._touched: set[str] = set()
        self._dropped = False
        self._made: set[Address] = set()
        self._notes = warehouse.notes_on(self.previous_id)
        self._documents = dict(self._notes)

    def earlier(self, address: Address) -> Relation | None:
        return self.previous.find(address) if self.previous else None

    def earlier_document(self, owner: str, title: str) -> Any:
        if (owner, title) in self._notes:
            return self._notes[owner, title]
        return self.previous.document(owner, title) if self.previous else None

    def keep_notes(self) -> None:
        """Publish nothing, yet let the next run know what this one saw, such as a file's new name."""
        if self.previous_id:
            self.warehouse.keep_notes(self.previous_id, self._documents)

    def table(self, address: Address) -> Relation:
        """As it stands in the draft."""
        if self.started or self.previous is None:
            return self.engine.table(self.sql(address))
        return self.previous.table(address)

    def sql(self, address: Address) -> Sql:
        return name(_CATALOG, *address)

    def write(
        self,
        owner: str,
        address: Address,
        rows: Relation,
        columns: Sequence[str] = (),
        in_order: bool = False,
    ) -> Relation:
        """`in_order` sorts the rows as they were read."""
        self._claim(address, Owned(owner, self.pipeline))
        table, query = self.sql(address), selection(rows, columns, in_order)
        if long := _long_texts(rows, columns or rows.columns):
            # DuckDB's own choice takes up to seven times as long for them, and packs them no better.
            self.engine.create(table, self.engine.describe(query), long, "zstd")
        template = "INSERT INTO {table} {query}" if long else "CREATE TABLE {table} AS {query}"
        self.execute(template, table=table, query=query)
        return self.table(address)

    def write_view(self, owner: str, address: Address, query: Sql, files: Sequence[Path] = ()) -> None:
        """The query names tables without a database, as the file's readers each call it differently.

        `files` are those that it reads, where a run on Spark has left the rows outside.
        """
        self._claim(address, Owned(owner, self.pipeline, "VIEW"))
        self.execute("CREATE VIEW {view} AS {query}", view=self.sql(address), query=query)
        self.put(owner, view_title(address), query.text)
        if owner.startswith(LARGE_OWNERS):
            self.put(owner, files_title(address), list(map(str, files)))

    def files_of(self, address: Address, owned: Owned) -> list[Path]:
        """In the last release."""
        listed = self.earlier_document(owned.owner, files_title(address)) if owned.kind == "VIEW" else None
        return list(map(Path, listed or ()))

    def touched(self, owner: str) -> bool:
        return owner in self._touched

    def append(self, address: Address, rows: Relation) -> None:
        self._alter(address)
        self.execute(
            "INSERT INTO {table} BY NAME SELECT * FROM {rows}", table=self.sql(address), rows=rows.sql
        )

    def delete(self, address: Address, rows: Relation, by: Sequence[str]) -> None:
        self._alter(address)
        template = "DELETE FROM {table} AS t USING {rows} AS gone WHERE {matches}"
        self.execute(template, table=self.sql(address), rows=rows.sql, matches=same_row("t", "gone", by))

    def move_foreign(self, address: Address, target: Address) -> None:
        """Give another pipeline's table a new name."""
        assert self.previous
        owned = self.foreign.pop(address)
        self.write(owned.owner, target, self.previous.table(address))
        self.drop([address])
        self.objects[target] = self.foreign[target] = replace(self.objects[target], pipeline=owned.pipeline)

    def take_back(self) -> None:
        """After runs on Spark, bring into the file what this run has left in Parquet files."""
        for address in list(self.objects) if self.versions.readers and not self.spark else ():
            if address not in self.foreign and self._lies_outside(address):
                self._alter(address)

    def put(self, owner: str, title: str, document: Any) -> None:
        """None removes the document."""
        self._documents[owner, title] = document

    def owned_by(self, owner: str) -> list[Address]:
        """Among this pipeline's objects."""
        return [at for at, owned in self.objects.items() if owned.owner == owner and at not in self.foreign]

    def drop(self, addresses: Iterable[Address]) -> None:
        for address in list(addresses):
            if address in self.objects:
                self.start()
                kind = self._present.pop(folded(address))
                self.execute("DROP {kind} {table}", kind=Sql(kind), table=self.sql(address))
                self._dropped = True
                del self.objects[address]

    def forget(self, owner: str) -> None:
        """Remove an owner's tables, its documents and a schema that is left empty."""
        schemas = {address.schema for address in self.owned_by(owner)} - {"main", "quarantine", OWN_SCHEMA}
        self.drop(self.owned_by(owner))
        # Other pipelines keep documents under a source of the same name.
        if not owner.startswith("source:"):
            self.execute("DELETE FROM {own}.documents WHERE owner = {owner}", owner=owner)
            self._documents = {key: body for key, body in self._documents.items() if key[0] != owner}
        for schema in schemas:
            # It stays if a user has put anything there.
            with suppress(QueryError):
                self.execute("DROP SCHEMA {schema}", schema=name(_CATALOG, schema))

    def publish(self, run_id: str, parent: str | None, keep: int, rollback: bool) -> bool:
        """`parent` is the release that a rollback of this one returns to. False if the file lost its group."""
        self._extend_history(run_id, parent, keep, rollback)
        self._forget_predecessors()
        self._write_own_tables(run_id, parent)
        if self.versions.readers:
            views = sql("SELECT sql FROM duckdb_views() WHERE database_name = {draft}", draft=_CATALOG)
            self.versions.hold(run_id, (text for (text,) in self.engine.fetch(views)))
        if self._flushed:
            self._flushed.result()
        self.execute("CHECKPOINT {draft}; DETACH {draft}", draft=name(_CATALOG))
        if self.previous is None and self.warehouse.path.exists():
            raise WarehouseError(f"{self.warehouse.path} appeared during the run. Run again.")
        same_group = self.warehouse.replace_with(self._path, self.previous_id, self.history.stamps())
        self.versions.clear(run_id)
        return same_group

    def start(self) -> None:
        if self.started:
            return
        if self._file:
            # It gets the file's permissions when it is published.
            self._path.touch(0o600)
            with self._path.open("wb") as copy:
                self._file.seek(0)
                shutil.copyfileobj(self._file, copy, 1 << 20)
            # The copy reaches the disk while the run works, and not once it wants to publish.
            self._flushed = self._flusher.submit(flush, self._path)
        attach(self.engine, self._path, _CATALOG, _OPTIONS if self._file else _OPTIONS_FOR_A_NEW_FILE)
        self.started = True
        self._present = existing(self.engine, _CATALOG)
        self.execute(_OWN_TABLES)

    def _open_previous(self, closing: ExitStack) -> None:
        path = self.warehouse.path
        if self.warehouse.log.exists():
            take_in_log(self.engine, self.warehouse)
        # Closing any handle on the file drops this process's lock on it, so the one to copy from stays open.
        self._file = closing.enter_context(path.open("rb"))
        self.previous = Release(self.engine, path, "_previous")
        self._as_published = self.warehouse.is_as_published()
        if not self._as_published:
            self.previous.verify()

    def _alter(self, address: Address) -> None:
        owned = self.objects[address]
        self._touched.add(owned.owner)
        if self.previous and self._lies_outside(address):
            self.write(owned.owner, address, self.previous.table(address))

    def _lies_outside(self, address: Address) -> bool:
        return address not in self._made and bool(self.files_of(address, self.objects[address]))

    def _claim(self, address: Address, owned: Owned) -> None:
        self.start()
        self._touched.add(owned.owner)
        self._made.add(address)
        if folded(address) in self._present:
            ours = [other for other in self.objects if folded(other) == folded(address)]
            if not ours:
                raise WarehouseError(
                    f"{self.warehouse.path} already has {'.'.join(address)}, which prepline did not make. "
                    "Rename one of the two."
                )
            self._refuse_taking(ours[0], owned.owner)
            large = self.objects[ours[0]].kind == "TABLE" and self._cells(ours[0]) > _CELLS_WORTH_RECLAIMING
            self.drop(ours)
            if large:
                # Only then can the new table use the old one's blocks.
                self.execute("CHECKPOINT {draft}", draft=name(_CATALOG))
        self.execute("CREATE SCHEMA IF NOT EXISTS {schema}", schema=name(_CATALOG, address.schema))
        self.objects[address], self._present[folded(address)] = owned, owned.kind

    def _refuse_taking(self, address: Address, owner: str) -> None:
        held, title = self.objects[address], ".".join(address)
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
        return self.engine.fetch(sql(template, at=[_CATALOG, *address]))[0][0]

    def _extend_history(self, run_id: str, parent: str | None, keep: int, rollback: bool) -> None:
        history, own, leaving = self.history, self.own_history, self.previous_id
        # A new name or path is no step for a rollback, but a table that comes from another pipeline is.
        identities = {pipeline.identity for pipeline in (self.pipeline, *self.predecessors)}
        took_over = any(owned.pipeline.identity not in identities for owned in self.claimed.values())
        if self._touched or self._dropped or took_over:
            own.changed_by, own.parent = run_id, parent if self.claimed else None
            own.undo = leaving if rollback else None
        if not rollback:
            # A run that did not trust its tables has rebuilt them all.
            history.untrusted = [owner for owner in history.untrusted if owner not in self.claim.owners]
        own.former = {identity: end or run_id for identity, end in own.former.items()}
        if leaving:
            own.kept[leaving] = self.warehouse.stamp() if self._as_published else None
            history.retain(own, {*self.warehouse.kept_releases(), leaving}, keep)
        self.put(*HISTORY, history.model_dump())

    def _forget_predecessors(self) -> None:
        """Their inferred schemas would be out of date if the pipeline took such an identity again."""
        remaining = {owned.pipeline.identity for owned in self.foreign.values()}
        for identity in {other.identity for other in self.predecessors} - remaining:
            self.execute("DELETE FROM {own}.documents WHERE title = {title}", title=schema_title(identity))
            self._documents = {
                k: body for k, body in self._documents.items() if k[1] != schema_title(identity)
            }

    def _write_own_tables(self, run_id: str, parent: str | None) -> None:
        keys = [sql("({key})", key=key) for key in self._documents]
        self.execute("DELETE FROM {own}.documents WHERE (owner, title) IN ({keys})", keys=keys)
        bodies = ((key, plain(body)) for key, body in self._documents.items() if body is not None)
        self.insert("documents", [(*key, json.dumps(body, ensure_ascii=False)) for key, body in bodies])
        objects = [
            (*at, o.owner, o.pipeline.name, o.kind, o.pipeline.identity, o.pipeline.file, o.declared)
            for at, o in self.objects.items()
        ]
        self.insert("objects", objects)
        self.execute(
            """CREATE OR REPLACE TABLE {own}.release AS SELECT {format} AS format, {run_id} AS run_id,
                CAST({parent} AS VARCHAR) AS parent, {now} AS published_at""",
            format=WAREHOUSE_FORMAT,
            run_id=run_id,
            parent=parent,
            now=datetime.now(UTC),
        )

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Add rows to one of the tables in `_prepline`."""
        if rows:
            values = [sql("({row})", row=row) for row in rows]
            self.execute("INSERT INTO {own}.{table} VALUES {values}", table=name(table), values=values)

    def execute(self, template: str, /, **parts: object) -> None:
        """`{own}` stands for the schema `_prepline`."""
        self.start()
        self.engine.execute(sql(template, own=name(_CATALOG, OWN_SCHEMA), **parts))
