"""What is proven about a large file: which of its lines are regular, and the form that each column keeps to."""

from pathlib import Path
from typing import NamedTuple

from prepline.sources.dialect import WHITESPACE, Dialect
from prepline.sources.forms import Form

STRETCH = 4 * 2**20


class Stretch(NamedTuple):
    start: int
    stop: int
    regular: bool
    lines: int
    """Counted only if they are regular."""


class Proof(NamedTuple):
    stretches: list[Stretch]
    forms: list[Form] | None
    """None unless all lines are regular."""


def prove(
    path: Path, dialect: Dialect, width: int, *, start: int = 0, line_end: str = "\n", header: bytes = b""
) -> Proof:
    # A small file is read the careful way sooner than Arrow is imported.
    if (
        path.stat().st_size < 2 * STRETCH
        or width < 2
        or dialect.quote != '"'
        or dialect.delimiter == WHITESPACE
    ):
        return Proof([], None)
    from prepline.sources.prover import Prover

    prover = Prover(dialect, width, line_end, header)
    stretches = prover.stretches(path, start, STRETCH)
    return Proof(stretches, prover.forms if all(each.regular for each in stretches) else None)
