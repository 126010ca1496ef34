"""The private copy of the warehouse file in which the next release is built."""

import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import BinaryIO

from prepline.engines.duck import DuckEngine
from prepline.sql import Sql, name, sql
from prepline.warehouse.folder import Warehouse, flush
from prepline.warehouse.objects import Address
from prepline.warehouse.release import OWN_SCHEMA, Release, attach, recover_log

DATABASE = "_draft"
# A draft needs no write-ahead log, because it is discarded unless it is complete.
_OPTIONS = sql("RECOVERY_MODE 'no_wal_writes'")
# Without a version, DuckDB 2 makes files that 1.5 cannot open. An existing file keeps its version.
_OPTIONS_FOR_A_NEW_FILE = sql("{options}, STORAGE_VERSION 'v1.5.0'", options=_OPTIONS)
_OWN_TABLES = """
    CREATE SCHEMA IF NOT EXISTS {own};
    CREATE TABLE IF NOT EXISTS {own}.documents (owner VARCHAR, title VARCHAR, body JSON);
    CREATE OR REPLACE TABLE {own}.objects (
        schema_name VARCHAR, name VARCHAR, owner VARCHAR, pipeline VARCHAR, kind VARCHAR,
        identity VARCHAR, file VARCHAR, declared BOOLEAN
    )"""


class DraftFile:
    """Made under the warehouse's lock. Nothing is copied until the first write."""

    def __init__(self, engine: DuckEngine, warehouse: Warehouse, closing: ExitStack) -> None:
        self.engine, self.warehouse, self.path = engine, warehouse, warehouse.scratch / "draft.duckdb"
        self.previous: Release | None = None
        self.previous_is_intact = False
        """True if nobody has written to the last release since it was published."""
        self.started = False
        self._original: BinaryIO | None = None
        self._flusher = closing.enter_context(ThreadPoolExecutor(1))
        self._flushed: Future[None] | None = None
        if warehouse.path.exists():
            self._open_previous(closing)
        warehouse.set_log_aside()
        self.previous_id = self.previous.run_id if self.previous else None

    def start(self) -> None:
        if self.started:
            return
        if self._original:
            # The copy gets the warehouse's permissions when it is published.
            self.path.touch(0o600)
            with self.path.open("wb") as copy:
                self._original.seek(0)
                shutil.copyfileobj(self._original, copy, 1 << 20)
            # Flushed in the background, so that publishing need not wait for the disk.
            self._flushed = self._flusher.submit(flush, self.path)
        attach(self.engine, self.path, DATABASE, _OPTIONS if self._original else _OPTIONS_FOR_A_NEW_FILE)
        self.started = True
        self.execute(_OWN_TABLES)

    def sql(self, address: Address) -> Sql:
        return name(DATABASE, *address)

    def execute(self, template: str, /, **parts: object) -> None:
        """`{draft}` stands for the database, and `{own}` for its schema `_prepline`."""
        self.start()
        self.engine.execute(sql(template, draft=name(DATABASE), own=name(DATABASE, OWN_SCHEMA), **parts))

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Add rows to one of the tables in `_prepline`."""
        if rows:
            values = [sql("({row})", row=row) for row in rows]
            self.execute("INSERT INTO {own}.{table} VALUES {values}", table=name(table), values=values)

    def view_definitions(self) -> list[str]:
        query = sql("SELECT sql FROM duckdb_views() WHERE database_name = {draft}", draft=DATABASE)
        return [text for (text,) in self.engine.fetch(query)]

    def finish(self) -> None:
        """Afterwards the file is complete, and can be renamed over the warehouse."""
        if self._flushed:
            self._flushed.result()
        self.execute("CHECKPOINT {draft}; DETACH {draft}")

    def discard(self) -> None:
        # If this fails, the file goes with the scratch folder.
        with suppress(OSError):
            self.path.unlink()

    def _open_previous(self, closing: ExitStack) -> None:
        path = self.warehouse.path
        if self.warehouse.log.exists():
            recover_log(self.engine, self.warehouse)
        # Closing any handle on the file drops this process's lock on it, so the one to copy from stays open.
        self._original = closing.enter_context(path.open("rb"))
        self.previous = Release(self.engine, path, "_previous")
        self.previous_is_intact = self.warehouse.is_as_published()
        if not self.previous_is_intact:
            self.previous.verify()
