"""From a source's headers to the names of its columns, and back for the options that use either."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise, zip_longest
from typing import Any, TypeVar

from prepline.errors import UnknownColumn, UsageError, at
from prepline.names import OWN, distinct_names, find, normalise, symbols_in
from prepline.privacy import add_sensitive, is_known_sensitive
from prepline.sources.options import Source
from prepline.sources.parts import Job

T = TypeVar("T")


class HeaderMap:
    """The column of each header, before `rename`. It is stored, so the order of a file's columns never matters."""

    def __init__(self, stored: Mapping[str, Sequence[str]]) -> None:
        self.headers: dict[str, list[str]] = {}
        """For each column, the headers that it has had."""
        self._by_header: dict[str, list[str]] = defaultdict(list)
        self._by_meaning: dict[tuple[str, str], list[str]] = defaultdict(list)
        for column, headers in stored.items():
            for header in headers:
                self.add(header, column)

    def __contains__(self, header: str) -> bool:
        return header in self._by_header

    def add(self, header: str, column: str) -> None:
        if header and header not in self.headers.setdefault(column, []):
            self.headers[column].append(header)
            self._by_header[header].append(column)
            self._by_meaning[_meaning(header)].append(column)

    def columns(self, headers: Sequence[str]) -> list[str]:
        """A known header gets its column. Any other gets its normalised name, with a suffix if that is taken."""
        found: dict[int, str] = {}
        taken: set[str] = set()
        self._take_known(headers, self._by_header, found, taken)
        self._take_known([_meaning(header) for header in headers], self._by_meaning, found, taken)
        wanted = default_names(headers)
        reserved = {*wanted, *taken}
        suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        for position, (header, column) in enumerate(zip(headers, wanted, strict=True)):
            if position not in found:
                if column in taken or self._contradicts(header, column):
                    numbered = (f"{wanted[position]}_{suffix}" for suffix in suffixes[column])
                    column = next(c for c in numbered if c not in reserved and c not in self.headers)
                found[position] = column
                taken.add(column)
                reserved.add(column)
        return [found[position] for position in range(len(headers))]

    @staticmethod
    def _take_known(
        keys: Sequence[T], known: Mapping[T, list[str]], found: dict[int, str], taken: set[str]
    ) -> None:
        # A repeated header takes its columns in order.
        free = {key: (column for column in known.get(key, ()) if column not in taken) for key in set(keys)}
        for position, key in enumerate(keys):
            if position not in found and (column := next(free[key], None)):
                found[position] = column
                taken.add(column)

    def _contradicts(self, header: str, column: str) -> bool:
        """`Margin %` is not `Margin $`, but either may be `margin`."""
        symbols = symbols_in(header)
        return bool(symbols) and any(
            symbols_in(other) not in ("", symbols) for other in self.headers.get(column, ())
        )


def default_names(headers: Sequence[str]) -> list[str]:
    return [normalise(header) or f"column_{n}" for n, header in enumerate(headers, 1)]


def _meaning(header: str) -> tuple[str, str]:
    name = normalise(header)
    return name, symbols_in(header) if name else header


def _first_release_headers(rows: Sequence[Sequence[str]]) -> Iterator[Sequence[str]]:
    """0.1.0 took one row of a header, two rows or none. It saw a merged cell only in its first column."""
    unmerged = [[cell * (cell != left) for left, cell in pairwise(["", *row])] for row in rows]
    for seen in (rows, unmerged):
        yield from seen
        for upper, lower in pairwise(seen):
            joined, group = [], ""
            for above, below in zip_longest(upper, lower, fillvalue=""):
                group = above or (group if below else "")
                joined.append(f"{group} {below}".strip())
            yield joined
    yield []


class Naming:
    def __init__(self, rename: Mapping[str, str], schema: Mapping[str, Any] | None = None) -> None:
        self._rename = rename
        # A column that an earlier release had may be absent from today's files.
        self.known_before: Mapping[str, Mapping[str, Any]] = (schema or {}).get("columns", {})
        self.map = HeaderMap((schema or {}).get("headers", {}))
        self._by_label: dict[str, str] = {}
        self._renamed: set[str] = set()
        self.changed: dict[str, str] = {}
        """New names by the source's own header."""
        self.clashes: dict[str, str] = {}
        self.unnamed: set[str] = set()

    def names(self, headers: Sequence[str], header_rows: Sequence[Sequence[str]] = ()) -> list[str]:
        """`header_rows` are the rows that the headers were joined from, if there are several."""
        if header_rows:
            self._keep_stored_names(headers, header_rows)
        wanted, plain = default_names(headers), self.map.columns(headers)
        self._renamed.update(old for _, old in self._renames(headers, plain))
        final = self._after_rename(headers, plain)
        for header, first_choice, old, new in zip(headers, wanted, plain, final, strict=True):
            self.map.add(header, old)
            self._by_label.setdefault(header, new)
            self._by_label.setdefault(old, new)
            if not header and old == new:
                self.unnamed.add(new)
            elif header != new:
                self.changed.setdefault(header, new)
            if header and old == new and old.rpartition("_")[0] == first_choice:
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

    def _keep_stored_names(self, headers: Sequence[str], header_rows: Sequence[Sequence[str]]) -> None:
        """A stored column whose header was never recorded keeps its name, if fewer header rows give that."""
        # 0.1.0 recorded headers that clashed, which may now be only a part of the joined ones.
        parts = {cell for row in header_rows for cell in row} - set(headers)
        recorded = [column for column, known in self.map.headers.items() if not parts.issuperset(known)]
        unclaimed = {column for column, entry in self.known_before.items() if "version" not in entry}
        unclaimed -= set(self._after_rename(recorded, recorded))

        def matches(spelled: Sequence[str]) -> list[tuple[str, str]]:
            spelled = [*spelled, *[""] * len(headers)][: len(headers)]
            plain = distinct_names(default_names(spelled))
            named = zip(headers, plain, self._after_rename(spelled, plain), strict=True)
            return [
                (header, old) for header, old, new in named if new in unclaimed and header not in self.map
            ]

        spellings = [headers, *_first_release_headers(header_rows)] if unclaimed else []
        for header, column in max(map(matches, spellings), key=len, default=[]):
            self.map.add(header, column)

    def _after_rename(self, headers: Sequence[str], plain: Sequence[str]) -> list[str]:
        renames = dict(self._renames(headers, plain))
        return [self._rename[renames[column]] if column in renames else column for column in plain]

    def _renames(self, headers: Sequence[str], plain: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each column that `rename` names, with its key there."""
        for old in self._rename:
            if column := plain[headers.index(old)] if old in headers else find(old, plain):
                yield column, old


SCHEMA_VERSION = 2
"""Marks a column's entry in the inferred schema. Those that 0.1.0 wrote have no version."""


def first_release_type(entry: Mapping[str, Any], declared: str | None) -> str | None:
    """The type that 0.1.0 stored for a column. It lapses once another is declared."""
    stored = None if "version" in entry else entry.get("type")
    return stored if declared in (None, stored) else None


def first_release_types(job: Job[Source], headers: Sequence[str]) -> list[str | None]:
    """For each header, the type of its column if 0.1.0 made it.

    A reader whose values have changed since gives such a column the values of then, or new rows would not match
    the stored ones. It says so with `Job.keep_first_reading`.
    """
    entries = job.schema.get("columns", {})
    if all("version" in entry for entry in entries.values()):
        return [None] * len(headers)
    naming = Naming(job.source.rename, job.schema)
    columns = naming.names(headers, job.header_rows.get(tuple(headers), ()))
    declared = {naming.find(label, columns): type_name for label, type_name in job.source.types.items()}
    return [first_release_type(entries.get(column, {}), declared.get(column)) for column in columns]
