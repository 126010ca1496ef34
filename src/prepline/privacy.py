"""Keeps the values of `sensitive` columns out of messages and reports."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase
from itertools import islice
from typing import Protocol

from prepline.names import OWN, comparable_name

HIDDEN = "(hidden)"
EVERY_COLUMN = "*"
"""Marks all columns as sensitive, when the lineage cannot rule out any."""
_LONGEST_EXAMPLE = 60


class Sensitivity(Protocol):
    def hidden(self) -> frozenset[str]:
        """Names as `comparable_name` gives them. One that ends in `*` is a glob."""

    def add_sensitive(self, columns: Iterable[str]) -> None: ...


class _Listed:
    def __init__(self, columns: Iterable[str]) -> None:
        self._names = frozenset(map(comparable_name, columns))

    def hidden(self) -> frozenset[str]:
        return self._names

    def add_sensitive(self, columns: Iterable[str]) -> None:
        self._names |= set(map(comparable_name, columns))


_active: ContextVar[Sensitivity | None] = ContextVar("sensitivity", default=None)


@contextmanager
def following(sensitivity: Sensitivity) -> Iterator[None]:
    token = _active.set(sensitivity)
    try:
        yield
    finally:
        _active.reset(token)


def hiding(columns: Iterable[str]) -> AbstractContextManager[None]:
    """Treat these columns as sensitive too."""
    return following(_Listed([*sensitive_columns(), *columns]))


def sensitive_columns() -> frozenset[str]:
    active = _active.get()
    return active.hidden() if active else frozenset()


def add_sensitive(columns: Iterable[str]) -> None:
    """For columns that only the data shows to be sensitive, such as the fields of a sensitive object."""
    if active := _active.get():
        active.add_sensitive(columns)


def matches(column: str, hidden: Collection[str]) -> bool:
    if column in OWN:
        return column in hidden
    # Reading takes the `_` off a header's `_id`.
    name = comparable_name(column)
    spellings = (name, name.removeprefix("_"), f"_{name}")
    return any(spelling in hidden for spelling in spellings) or any(
        fnmatchcase(name, glob) for glob in hidden if glob.endswith("*")
    )


def is_sensitive(*columns: str) -> bool:
    """Whether the values of any of the columns must be kept out of reports."""
    hidden = sensitive_columns()
    return bool(hidden) and any(matches(column, hidden) for column in columns)


def is_hidden_in_quarantine(column: str) -> bool:
    """As `is_sensitive`, but a malformed line's `_text` may hold the value of any column."""
    return is_sensitive(column) or (column == "_text" and bool(sensitive_columns()))


def is_known_sensitive(column: str) -> bool:
    """Ignores `EVERY_COLUMN`, so that untraceable lineage never changes a table's contents."""
    return matches(column, sensitive_columns() - {EVERY_COLUMN})


def examples(columns: str | Iterable[str], values: Iterable[object], most: int = 3) -> str:
    """A few values of a column (or tuples, of several columns), for a message."""
    if is_sensitive(*([columns] if isinstance(columns, str) else columns)):
        return HIDDEN
    return ", ".join(_spelled(value) for value in islice(values, most))


def _spelled(value: object) -> str:
    if isinstance(value, tuple):
        parts = ", ".join(map(_spelled, value))
        return parts if len(value) == 1 else f"({parts})"
    if isinstance(value, str):
        return repr(value if len(value) <= _LONGEST_EXAMPLE else value[:_LONGEST_EXAMPLE] + "…")
    return "missing" if value is None else str(value)
