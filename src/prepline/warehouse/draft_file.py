"""The private copy of the warehouse file in which the next release is built, with its JSON documents."""

import json
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

from prepline.engines.duck import DuckEngine
from prepline.plain import plain
from prepline.sql import Sql, name, sql
from prepline.warehouse.folder import Warehouse, clone, flush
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
            clone(self._original, self.path)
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


class Documents:
    """Changes stay in memory until they are saved, so they alone never start a draft."""

    def __init__(self, file: DraftFile) -> None:
        self._file = file
        self._notes = self._read_notes()
        self._changed = dict(self._notes)

    def earlier(self, owner: str, title: str) -> Any:
        """The document as it was before this run, or None."""
        if (owner, title) in self._notes:
            return self._notes[owner, title]
        return self._file.previous.document(owner, title) if self._file.previous else None

    def put(self, owner: str, title: str, document: Any) -> None:
        """None removes the document."""
        self._changed[owner, title] = document

    def current(self, owner: str, title: str) -> Any:
        """The document with this run's changes, or None."""
        return self._changed[owner, title] if (owner, title) in self._changed else self.earlier(owner, title)

    def discard_changes(self, owner: str) -> None:
        notes = {key: body for key, body in self._notes.items() if key[0] == owner}
        self._changed = {key: body for key, body in self._changed.items() if key[0] != owner} | notes

    def remove_owner(self, owner: str) -> None:
        self._file.execute("DELETE FROM {own}.documents WHERE owner = {owner}", owner=owner)
        self._changed = {key: body for key, body in self._changed.items() if key[0] != owner}

    def remove_title(self, title: str) -> None:
        self._file.execute("DELETE FROM {own}.documents WHERE title = {title}", title=title)
        self._changed = {key: body for key, body in self._changed.items() if key[1] != title}

    def save(self) -> None:
        keys = [sql("({key})", key=key) for key in self._changed]
        self._file.execute("DELETE FROM {own}.documents WHERE (owner, title) IN ({keys})", keys=keys)
        bodies = ((key, plain(body)) for key, body in self._changed.items() if body is not None)
        self._file.insert("documents", [(*key, json.dumps(body, ensure_ascii=False)) for key, body in bodies])

    def save_as_notes(self) -> None:
        """For a run that publishes nothing. The next run still needs what it saw, such as a file's new name."""
        if release := self._file.previous_id:
            notes = [(*key, plain(body)) for key, body in self._changed.items()]
            self._file.warehouse.write(self._file.warehouse.notes, json.dumps([release, notes]))

    def _read_notes(self) -> dict[tuple[str, str], Any]:
        with suppress(OSError, ValueError):
            release, notes = json.loads(self._file.warehouse.notes.read_bytes())
            if release == self._file.previous_id:
                return {(owner, title): body for owner, title, body in notes}
        return {}
