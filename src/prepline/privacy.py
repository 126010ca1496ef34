"""Keeps the values of `sensitive` columns out of messages and reports."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

from prepline.names import normalise

HIDDEN = "(hidden)"
_LONGEST_EXAMPLE = 60
_sensitive: ContextVar[frozenset[str]] = ContextVar("sensitive", default=frozenset())


@contextmanager
def hiding(columns: Iterable[str]) -> Iterator[None]:
    token = _sensitive.set(_sensitive.get() | {normalise(column) for column in columns})
    try:
        yield
    finally:
        _sensitive.reset(token)


def sensitive_columns() -> frozenset[str]:
    return _sensitive.get()


def is_sensitive(*columns: str) -> bool:
    return any(normalise(column) in _sensitive.get() for column in columns)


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
