"""The keys that JSON records have had, and a record as one cell for each."""

import json
from collections.abc import Iterator
from typing import Any

from prepline.names import distinct_names
from prepline.sources.json_text import too_deep
from prepline.sources.limits import DEEPEST_JSON, check_columns


class Key:
    """A key's place in the records, and the kinds of value that it has had."""

    __slots__ = ("index", "inner", "kinds", "path")

    def __init__(self, path: tuple[str, ...]) -> None:
        self.path = path
        self.index: int | None = None
        self.inner: dict[str, Key] = {}
        self.kinds: set[type] = set()

    @property
    def is_list(self) -> bool:
        return self.kinds - {type(None)} == {list}

    def in_order(self) -> Iterator["Key"]:
        """The keys within it that have a column."""
        for key in self.inner.values():
            yield from [key] if key.index is not None else []
            yield from key.in_order()


class Keys:
    def __init__(self, decimal: str | None) -> None:
        self.root = Key(())
        self.columns: list[Key] = []
        self._decimal = decimal

    def flattened(self, record: dict[str, Any]) -> list[Any]:
        cells: list[Any] = [None] * len(self.columns)
        self._flatten(record, self.root, cells)
        return cells

    def _flatten(self, record: dict[str, Any], parent: Key, cells: list[Any]) -> None:
        for label, value in record.items():
            key, kind = parent.inner.get(label) or self._new_key(parent, label), type(value)
            if kind is dict:
                self._flatten(value, key, cells)
                continue
            if key.index is None:
                key.index = len(cells)
                self.columns.append(key)
                cells.append(None)
                check_columns(len(cells), "If the keys are ids, make them values first.")
            key.kinds.add(kind)
            if kind is list:
                value = json.dumps(_exact(value, len(key.path)), ensure_ascii=False)
            elif kind is bool:
                value = "true" if value else "false"
            elif kind is float and self._decimal == ",":
                value = repr(value).replace(".", ",")
            cells[key.index] = value

    def _new_key(self, parent: Key, label: str) -> Key:
        if len(parent.path) >= DEEPEST_JSON:
            raise too_deep()
        parent.inner[label] = Key((*parent.path, label))
        return parent.inner[label]


def _exact(value: Any, depth: int) -> Any:
    """Whole numbers that a double cannot hold become text, as a list may also have fractions."""
    if depth > DEEPEST_JSON:
        raise too_deep()
    if type(value) is list:
        return [_exact(item, depth + 1) for item in value]
    if type(value) is dict:
        # The engine does not tell apart fields that differ only in letter case.
        keys = distinct_names(key.strip() or "field" for key in value)
        return {key: _exact(item, depth + 1) for key, item in zip(keys, value.values(), strict=True)}
    if type(value) is str:
        return value.encode(errors="backslashreplace").decode()
    return str(value) if type(value) is int and abs(value) > 2**53 else value
