"""`${NAME}` and `${NAME:-default}`: filling them in, and noticing a changed value without storing it."""

import hmac
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from secrets import token_hex
from typing import Any, NamedTuple

from prepline.errors import UsageError

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?"
)
_ESCAPE = "$${"
_salt: ContextVar[str | None] = ContextVar("salt", default=None)


class VariableError(UsageError):
    """A variable is malformed, is not set, or has another value than the release was built with."""


class Span(NamedTuple):
    """A part of a text, and what stands for it."""

    start: int
    end: int
    text: str


class Filled(str):
    """Text with its variables filled in."""

    references: Sequence[Span]
    """Where each value is, and the `${…}` that it came from."""

    @property
    def values(self) -> dict[str, str]:
        """By reference, such as `${SALT}`."""
        return {span.text: self[span.start : span.end] for span in self.references}

    def template(self, edits: Sequence[Span] = ()) -> str:
        """As the file has it. An edit replaces its part of the text, with any variable in that part."""
        kept = [span for span in self.references if not any(overlap(span, edit) for edit in edits)]
        return spliced(self, [*kept, *edits], escaped)


def fill(template: str) -> str:
    """A `Filled` if the template has variables. As in the shell, an empty variable takes the default."""
    text, references, position = "", [], 0
    for match in _REFERENCE.finditer(template):
        text += template[position : match.start()]
        position = match.end()
        if match[0] == _ESCAPE:
            text += "${"
        else:
            value = _value_of(match)
            references.append(Span(len(text), len(text) + len(value), match[0]))
            text += value
    text += template[position:]
    if not references:
        return text
    filled = Filled(text)
    filled.references = references
    return filled


def references_in(template: str) -> list[str]:
    """One that is malformed is given as `${`."""
    return [match[0] for match in _REFERENCE.finditer(template) if match[0] != _ESCAPE]


def escaped(text: str) -> str:
    """The template that `fill` turns into this very text."""
    return text.replace("${", _ESCAPE)


def filled_in(settings: Any) -> Iterator[Filled]:
    """The texts with variables, at any depth of lists and mappings."""
    if isinstance(settings, Filled):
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
        raise VariableError(f"the environment variable {name} is not set. Set it, and try again.")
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
