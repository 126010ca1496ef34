"""The JSON documents of a draft, such as learned values and cursors. Each has an owner and a title."""

import json
from contextlib import suppress
from typing import Any

from prepline.plain import plain
from prepline.sql import sql
from prepline.warehouse.draft_file import DraftFile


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
