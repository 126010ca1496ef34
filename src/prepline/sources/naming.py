"""From the names that a source has to the names of the columns, and back for the options that use either."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from prepline.errors import UnknownColumn, UsageError, at
from prepline.names import OWN, distinct_names, find, normalise
from prepline.privacy import add_sensitive, is_known_sensitive

T = TypeVar("T")


class Naming:
    def __init__(self, rename: Mapping[str, str], known_before: Collection[str] = ()) -> None:
        self._rename = rename
        # A column that an earlier release had may be absent from today's files.
        self.known_before = known_before
        self._by_label: dict[str, str] = {}
        self._renamed: set[str] = set()
        self.changed: dict[str, str] = {}
        """New names by the source's own header."""
        self.clashes: dict[str, str] = {}
        self.unnamed: set[str] = set()

    def names(self, headers: Sequence[str]) -> list[str]:
        wanted = [normalise(header) or f"column_{n}" for n, header in enumerate(headers, 1)]
        plain = distinct_names(wanted)
        renamed = self._renames(headers, plain)
        final = [renamed.get(column, column) for column in plain]
        for header, first_choice, old, new in zip(headers, wanted, plain, final, strict=True):
            self._by_label.setdefault(header, new)
            self._by_label.setdefault(old, new)
            if not header and old == new:
                self.unnamed.add(new)
            elif header != new:
                self.changed.setdefault(header, new)
            if header and first_choice != old == new:
                self.clashes[new] = header
        if taken := [new for new, fit in zip(final, distinct_names(final, OWN), strict=True) if new != fit]:
            raise UsageError(f"`rename` would give a second column the name {taken[0]!r}. Choose another.")
        # A repeated header gets a number, which no pipeline file lists.
        add_sensitive(new for header, new in zip(wanted, final, strict=True) if is_known_sensitive(header))
        return final

    def check_renames(self, columns: Collection[str]) -> None:
        for old, new in self._rename.items():
            if old not in self._renamed and new not in columns and new not in self.known_before:
                with at("`rename`"):
                    raise UnknownColumn(old, columns)

    def find(self, label: str, columns: Collection[str]) -> str | None:
        """The column that an option means, by its new name, its old one or the source's header."""
        if label in columns:
            return label
        found = self._by_label.get(label) or find(label, columns)
        return found or self._by_label.get(normalise(label))

    def resolved(self, option: str, labels: Iterable[str], columns: Collection[str]) -> dict[str, str]:
        """The labels that an option gives, by the column that each means."""
        result = {}
        for label in labels:
            if (column := self.find(label, columns)) and column in columns:
                result[column] = label
            elif find(self._rename.get(label, label), self.known_before) is None:
                with at(f"`{option}`"):
                    raise UnknownColumn(label, columns)
        return result

    def by_column(self, option: str, values: Mapping[str, T], columns: Collection[str]) -> dict[str, T]:
        return {column: values[key] for column, key in self.resolved(option, values, columns).items()}

    def _renames(self, headers: Sequence[str], plain: Sequence[str]) -> dict[str, str]:
        renamed = {}
        for old, new in self._rename.items():
            if column := plain[headers.index(old)] if old in headers else find(old, plain):
                renamed[column] = new
                self._renamed.add(old)
        return renamed
