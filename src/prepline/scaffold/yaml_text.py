"""Lines of a pipeline file. Whatever a name or value holds, it stays one value, or within its comment."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from prepline.variables import escaped

_WIDTH = 104
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*")
_KEYWORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


@dataclass(frozen=True)
class Variable:
    """Stands for a value that is read from the environment."""

    name: str


@dataclass(frozen=True)
class Item:
    """A step with the reason for it. One that is only `suggested` is written as a comment."""

    stage: str
    why: str
    step: Any
    suggested: bool = True

    def lines(self) -> list[str]:
        return [*comment(self.why), f"{'# ' * self.suggested}- {entry(self.step)}"]


def flow(value: Any) -> str:
    """The value on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(entry({key: item}) for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, Variable):
        return f'"${{{value.name}}}"'
    return _scalar(value)


def entry(value: Any) -> str:
    """A mapping of one key without its braces."""
    if not isinstance(value, Mapping):
        return flow(value)
    [(key, item)] = value.items()
    return f"{_scalar(key)}: {flow(item)}"


def heading(name: str, lines: Iterable[str]) -> list[str]:
    return [f"{_scalar(name)}:", *(f"  {line}" if line else "" for line in lines)]


def comment(text: str) -> list[str]:
    lines = textwrap.wrap(_printable(text), _WIDTH, break_on_hyphens=False)
    return [f"#{'   ' if place else ' '}{line}" for place, line in enumerate(lines)]


def _scalar(value: Any) -> str:
    value = escaped(value) if isinstance(value, str) else value
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    if isinstance(value, str) and value.isprintable() and '"' in value:
        return "'" + value.replace("'", "''") + "'"
    return _printable(json.dumps(value, ensure_ascii=False))


def _printable(text: str) -> str:
    """YAML has more line breaks than JSON, and refuses control characters."""
    return "".join(char if char.isprintable() else _escape(ord(char)) for char in text)


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
