"""Keeps the values of `sensitive` columns out of messages and reports."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

from prepline.names import normalise

HIDDEN = "(hidden)"
_LONGEST_EXAMPLE = 60
_sensitive: ContextVar[set[str] | None] = ContextVar("sensitive", default=None)


@contextmanager
def hiding(columns: Iterable[str]) -> Iterator[set[str]]:
    """Treat the columns as sensitive. The set that it gives grows by the columns that are made from them."""
    hidden = {*sensitive_columns(), *map(normalise, columns)}
    token = _sensitive.set(hidden)
    try:
        yield hidden
    finally:
        _sensitive.reset(token)


def sensitive_columns() -> frozenset[str]:
    return frozenset(_sensitive.get() or ())


def is_sensitive(*columns: str) -> bool:
    hidden = _sensitive.get()
    return hidden is not None and bool(hidden) and any(normalise(column) in hidden for column in columns)


def inherit(column: str, origins: Iterable[str]) -> None:
    """A column that is made from a sensitive one is sensitive too."""
    if (hidden := _sensitive.get()) and is_sensitive(*origins):
        hidden.add(normalise(column))


def under_all_names(columns: Iterable[str], renames: Sequence[tuple[str, str]]) -> list[str]:
    """The columns, with every name that they had before or get later."""
    found = {normalise(column): column for column in columns}
    while pairs := [pair for pair in renames if sum(normalise(name) in found for name in pair) == 1]:
        found = {normalise(name): name for pair in pairs for name in pair} | found
    return list(found.values())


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
