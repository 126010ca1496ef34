"""`${NAME}` and `${NAME:-default}`: filling them in, and noticing a changed value without storing it.

A value from the environment is text, and may be a secret. A value from `vars` stays a value, also in SQL.
"""

import hmac
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from itertools import accumulate
from secrets import token_hex
from typing import Any, NamedTuple

from prepline.errors import UsageError
from prepline.sql import literal

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?"
)
_ESCAPE = "$${"
_STAND_IN = "_v_"
_salt: ContextVar[str | None] = ContextVar("salt", default=None)


Value = str | int | float | bool


class VariableError(UsageError):
    """A variable is malformed, is not set, or has another value than the release was built with."""


class Span(NamedTuple):
    """A part of a text, and what stands for it."""

    start: int
    end: int
    text: str


class _Part(NamedTuple):
    text: str
    reference: str | None = None
    """The `${…}` that gave the text, if it is from the environment."""
    value: Value | None = None
    """Set if the text is a variable's of `vars`."""


class Filled(str):
    """Text with its variables filled in."""

    parts: Sequence[_Part]
    _as_sql: str | None = None

    @property
    def references(self) -> list[Span]:
        """Where each value from the environment is, and the `${…}` that it came from."""
        ends = accumulate(len(part.text) for part in self.parts)
        return [
            Span(end - len(part.text), end, part.reference)
            for part, end in zip(self.parts, ends, strict=True)
            if part.reference
        ]

    @property
    def values(self) -> dict[str, str]:
        """By reference, such as `${SALT}`."""
        return {span.text: self[span.start : span.end] for span in self.references}

    def template(self, edits: Sequence[Span] = ()) -> str:
        """As the file has it. An edit replaces its part of the text, with any variable in that part."""
        kept = [span for span in self.references if not any(overlap(span, edit) for edit in edits)]
        return spliced(self, [*kept, *edits], escaped)


def fill(template: str, variables: Mapping[str, Value] | None = None) -> str:
    """A `Filled` if the template has variables. As in the shell, an empty variable takes the default."""
    parts, position = [], 0
    for match in _REFERENCE.finditer(template):
        parts.append(_Part(template[position : match.start()]))
        position = match.end()
        if match[0] == _ESCAPE:
            parts.append(_Part("${"))
        elif variables and match["name"] in variables:
            parts.append(_part_of(variables[match["name"]]))
        else:
            parts.append(_Part(_value_of(match), match[0]))
    return _joined([*parts, _Part(template[position:])])


def in_sql(text: Any) -> Any:
    """For a setting that is SQL: each value from `vars` as a literal, or escaped within its quotes."""
    if not isinstance(text, Filled) or all(part.value is None for part in text.parts):
        return text
    from sqlglot import tokenize
    from sqlglot.errors import TokenError

    masked = [part.text if part.value is None else _STAND_IN for part in text.parts]
    whole, parts = "".join(masked), []
    try:
        tokens = tokenize(whole, read="duckdb")
    except TokenError:
        raise ValueError("a quote or a comment in this SQL is never closed.") from None
    for part, start in zip(text.parts, accumulate(map(len, masked), initial=0), strict=False):
        around = (whole[token.start : token.end + 1] for token in tokens if token.start <= start <= token.end)
        parts += [part] if part.value is None else _within(next(around, None), part)
    text._as_sql = _joined(parts)
    return text._as_sql


def values_in(text: Any) -> list[Value]:
    """Those from `vars`."""
    return [part.value for part in text.parts if part.value is not None] if isinstance(text, Filled) else []


def as_used(settings: Any) -> Any:
    """The settings after validation, which has shown which of their texts are SQL."""
    return map_texts(settings, lambda text: (isinstance(text, Filled) and text._as_sql) or text)


def names_in(template: str) -> list[str]:
    return [match["name"] for match in _REFERENCE.finditer(template) if match["name"]]


def references_in(template: str) -> list[str]:
    """One that is malformed is given as `${`."""
    return [match[0] for match in _REFERENCE.finditer(template) if match[0] != _ESCAPE]


def escaped(text: str) -> str:
    """The template that `fill` turns into this very text."""
    return text.replace("${", _ESCAPE)


def filled_in(settings: Any) -> Iterator[Filled]:
    """The texts with values from the environment, at any depth of lists and mappings."""
    if isinstance(settings, Filled) and settings.references:
        yield settings
    elif isinstance(settings, Mapping | list | tuple):
        for item in settings.values() if isinstance(settings, Mapping) else settings:
            yield from filled_in(item)


def as_written(settings: Any) -> Any:
    """The settings with templates in place of texts. `refilled` is the inverse."""
    return map_texts(settings, lambda text: text.template() if isinstance(text, Filled) else escaped(text))


def refilled(templates: Any) -> Any:
    return map_texts(templates, fill)


def map_texts(node: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested lists and mappings, with each text changed, keys included."""
    if isinstance(node, Mapping):
        return {map_texts(key, change): map_texts(value, change) for key, value in node.items()}
    if isinstance(node, list):
        return [map_texts(item, change) for item in node]
    return change(node) if isinstance(node, str) else node


def overlap(a: Span, b: Span) -> bool:
    return a.start < b.end and b.start < a.end


def spliced(text: str, spans: Iterable[Span], between: Callable[[str], str] = str) -> str:
    """The text with the spans replaced, and with `between` applied to the rest."""
    parts, position = [], 0
    for span in sorted(spans, key=lambda span: (span.start, span.end)):
        parts += [between(text[position : span.start]), span.text]
        position = span.end
    return "".join([*parts, between(text[position:])])


def _joined(parts: Sequence[_Part]) -> str:
    text = "".join(part.text for part in parts)
    if all(part.reference is None and part.value is None for part in parts):
        return text
    filled = Filled(text)
    filled.parts = parts
    return filled


def _part_of(value: Value) -> _Part:
    if isinstance(value, bool):
        return _Part(str(value).lower(), value=value)
    # A variable that is read from the environment is as secret as any other value from there.
    return _Part(
        str(value), value.template() if isinstance(value, Filled) and value.references else None, value
    )


def _within(token: str | None, part: _Part) -> list[_Part]:
    """The value as it must be written in this token. Outside any token, it is in a comment."""
    if token is None:
        return []
    if token[0] in "'\"":
        return [_Part(part.text.replace(token[0], token[0] * 2), part.reference)]
    if token != _STAND_IN:
        raise ValueError(
            f"in SQL a variable is a value, so it cannot be a part of {token.replace(_STAND_IN, '${…}')}. "
            "Let it stand alone, or within plain quotes."
        )
    if isinstance(part.value, str):
        return [_Part("'"), *_within("'", part), _Part("'")]
    # A rate such as 0.19 is a decimal, as it is when it is typed into the query.
    return [_Part(literal(Decimal(part.text) if isinstance(part.value, float) else part.value).text)]


def _value_of(match: re.Match[str]) -> str:
    name, default = match["name"], match["default"]
    if name is None:
        # The text is not quoted, because it may hold a password.
        raise VariableError(
            "a `${` here is not understood. Write `${NAME}` or `${NAME:-default}`, without spaces around "
            "the name and without nesting. For the text `${` itself, write `$${`."
        )
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise VariableError(
            f"the environment variable {name} is not set. Set it, or declare it under `vars`."
        )
    return os.environ[name]


def new_salt() -> str:
    return token_hex(8)


@contextmanager
def salting(salt: str | None) -> Iterator[None]:
    token = _salt.set(salt)
    try:
        yield
    finally:
        _salt.reset(token)


def salted(fingerprint: str) -> str:
    """Unchanged if it is salted already, or if the warehouse has no salt because it never had variables."""
    salt = _salt.get()
    return _digest(fingerprint, salt) if salt and fingerprint and "." not in fingerprint else fingerprint


def digests_of(texts: Iterable[Filled]) -> dict[str, str]:
    """By reference, such as `${SALT}`."""
    salt = _salt.get() or new_salt()
    return {key: _digest(key + value, salt) for text in texts for key, value in text.values.items()}


def require_unchanged(digests: Mapping[str, str]) -> None:
    """Raises unless the environment gives the values that the `digests_of` were taken from."""
    for reference, digest in digests.items():
        if _digest(reference + fill(reference), digest.partition(".")[0]) != digest:
            raise VariableError(
                f"{reference} has another value than the release was built with. Set it to that value, "
                "or run the pipeline with the new one."
            )


def _digest(text: str, salt: str) -> str:
    return f"{salt}.{hmac.digest(salt.encode(), text.encode(errors='surrogateescape'), 'sha256').hex()[:16]}"
