"""The errors that prepline reports. The class decides the exit status and whether a task is retried."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from difflib import get_close_matches
from typing import Any, Self


class PreplineError(Exception):
    """An error with a message for people: the cause, then the remedy. `at` adds the place."""

    exit_status = 1
    report: Any = None
    """The `RunReport`, where the error ended a run."""

    def __init__(self, message: str, without_rows: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.without_rows = without_rows
        """The message without the values of failing rows, where it quotes any."""
        self.places: list[str] = []

    def attach_report(self, report: Any) -> None:
        self.report = report

    def reword(self, change: Callable[[str], str]) -> None:
        """Applies `change` to the message and to its places."""
        self.message, self.places = change(self.message), [change(place) for place in self.places]
        self.args = (self.message,)

    def redacted(self) -> Self:
        """A copy for Prefect, whose server may be on another machine."""
        other = copy(self)
        other.message = self.without_rows or self.message
        other.args = (other.message,)
        return other

    def __reduce__(self) -> tuple[object, ...]:
        # Worker processes hand errors back pickled, and subclasses take other arguments than the message.
        return Exception.__new__, (type(self), *self.args), self.__dict__

    def __str__(self) -> str:
        return f"{', '.join(self.places)}: {self.message}" if self.places else self.message


class UsageError(PreplineError):
    """A wrong call or an invalid pipeline file."""

    exit_status = 2


class DataError(PreplineError):
    """The data cannot be read, or does not suit what the pipeline asks of it."""


class Blocked(DataError):
    """A gate or a guard stopped the run."""


class RunCancelled(PreplineError):
    def __init__(self) -> None:
        super().__init__("the run was cancelled in Prefect.")


class AlreadyServed(PreplineError):
    """Another `prepline serve` has the pipeline."""


class PassingFault(PreplineError):
    """A transient error, which may be gone on a retry, such as a database that does not answer."""

    def __init__(self, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds for which a server has asked to be left alone."""


class QueryError(PreplineError):
    """The engine refused a query, or failed while running it."""

    stage: str | None = None
    """The stage of the step that caused it. Steps are lazy, so a later stage may have run the query."""

    def attribute_to(self, stage: str | None, place: str, message: str) -> None:
        self.stage, self.places, self.message = stage, [place], message


class NameClash(DataError):
    """A step would give a column a name that another has."""


class UnknownColumn(DataError):
    def __init__(self, column: str, known: Iterable[str], hint: str = "") -> None:
        super().__init__(f"there is no column {column!r}. {suggest(column, known)}{hint}")
        self.column = column


@contextmanager
def at(place: str) -> Iterator[None]:
    """Name the place of any prepline error raised inside; outer places come first."""
    try:
        yield
    except PreplineError as error:
        error.places.insert(0, place)
        raise


def error_text(error: BaseException) -> str:
    """Another library's message may mean little without the name of its class."""
    return str(error) if isinstance(error, PreplineError) else f"{type(error).__name__}: {error}"


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else the first few."""
    choices = {choice.lower(): choice for choice in valid}
    if nearest := get_close_matches(wrong.lower(), choices, n=1):
        return f"Did you mean {choices[nearest[0]]!r}?"
    return f"Choose from: {listing(choices.values(), 25)}." if choices else "There are none."


def listing(items: Iterable[str], most: int = 8) -> str:
    names = list(items)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
