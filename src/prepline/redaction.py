"""Puts `${NAME}` back in place of a variable's value, in messages and in SQL that is shown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import format_exception

from prepline.errors import PreplineError
from prepline.sql import literal
from prepline.variables import Filled, Span, overlap

_SHORTEST_DISTINCT = 6
# A word, a number or a date. Such a value also occurs by coincidence, in names, counts and data.
_COMMON_VALUE = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[-+\d.:T ]{1,25}")


class Redactor:
    """A common value is replaced only where its setting is quoted, and any other value everywhere."""

    def __init__(self, texts: Iterable[Filled] = ()) -> None:
        self._texts: dict[str, Filled] = {}
        self._expressions: dict[str, str] = {}
        self._in_messages: dict[str, str] = {}
        self._in_sql: dict[str, str] = {}
        self._in_errors: dict[str, str] = {}
        self.add(texts)

    def add(self, texts: Iterable[Filled]) -> None:
        for text in texts:
            self._texts[text], template = text, text.template()
            for reference, value in text.values.items():
                self._add_value(value, reference)
            if template not in text.values:
                self._in_messages[repr(text)] = repr(template)
                self._in_sql[literal(text).text] = literal(template).text

    def note_sql(self, text: str, bound: str, columns: Sequence[Span]) -> None:
        """`bound` is the user's expression `text` as queries hold it: in parentheses, with these columns."""
        if (filled := self._texts.get(text)) is not None:
            edits = [
                column._replace(text=_replaced(column.text, self._expressions))
                for column in columns
                if not any(overlap(column, reference) for reference in filled.references)
            ]
            closing = "\n)" if bound.endswith("\n)") else ")"
            self._expressions[bound] = f"({filled.template(edits)}{closing}"

    def message(self, text: str) -> str:
        """For prepline's own messages."""
        return _replaced(text, self._in_messages)

    def sql(self, text: str) -> str:
        """For SQL that was made from these settings."""
        return _replaced(text, self._in_messages | self._in_sql | self._expressions)

    def error(self, text: str) -> str:
        """For the message of an engine, a library or a plugin, which may quote any part of a setting."""
        return _replaced(text, self._in_errors | self._in_messages | self._in_sql | self._expressions)

    def _add_value(self, value: str, reference: str) -> None:
        if not value.strip():
            return
        for spelling in (value, repr(value)[1:-1], value.replace("'", "''"), value.replace("''", "'")):
            self._in_sql[f"'{spelling}'"] = f"'{reference}'"
            self._in_errors[f'"{spelling}"'] = f'"{reference}"'
            if len(value) >= _SHORTEST_DISTINCT:
                (self._in_errors if _COMMON_VALUE.fullmatch(value) else self._in_messages)[spelling] = (
                    reference
                )


_active: ContextVar[Redactor | None] = ContextVar("redactor", default=None)


def redactor() -> Redactor:
    return _active.get() or Redactor()


@contextmanager
def redacting(texts: Iterable[Filled]) -> Iterator[Redactor]:
    """Makes `redactor()` know just these texts, and redacts any error that is raised inside."""
    token = _active.set(active := Redactor(texts))
    try:
        with redacting_errors():
            yield active
    finally:
        _active.reset(token)


@contextmanager
def redacting_errors() -> Iterator[None]:
    active = redactor()
    try:
        yield
    except PreplineError as error:
        error.reword(active.message)
        if (cause := error.__cause__ or error.__context__) and _quotes_a_value(cause, active):
            error.__cause__ = error.__context__ = None
        raise
    except Exception as error:
        if not _quotes_a_value(error, active):
            raise
        redacted = PreplineError(active.error(f"{type(error).__name__}: {error}"))
        raise redacted.with_traceback(error.__traceback__) from None


def _quotes_a_value(error: BaseException, active: Redactor) -> bool:
    """Tracebacks print the errors behind an error too."""
    printed = "".join(format_exception(error, limit=0))
    return active.error(printed) != printed


def _replaced(text: str, replacements: Mapping[str, str]) -> str:
    """In one pass and longest first. Existing references are left alone, so redacting twice does no harm."""
    found = {old: new for old, new in replacements.items() if old in text}
    if not found:
        return text
    found = {new: new for new in replacements.values() if new in text} | found
    pattern = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
    return re.sub(pattern, lambda match: found[match[0]], text)
