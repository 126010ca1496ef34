"""Proofs that a large file is plain enough for the engine to read in place, and to cast without checks.

`stretches` imports Arrow, so it is imported only for a file that `is_large`.
"""

from pathlib import Path
from typing import NamedTuple

STRETCH = 4 * 2**20


class Stretch(NamedTuple):
    start: int
    stop: int
    lines: int | None
    """None unless all of them are regular."""


class Claim(NamedTuple):
    line: str
    """The pattern that every line matches, with its end."""
    barred: str | None = None
    """A pattern that is found nowhere."""


def is_large(path: Path) -> bool:
    """A smaller file is read the careful way sooner than Arrow is imported."""
    return path.stat().st_size >= 2 * STRETCH
