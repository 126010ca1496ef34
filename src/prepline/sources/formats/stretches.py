"""Matches whole stretches of a file against one pattern, which Arrow's RE2 does at its full speed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prepline.sources.formats import proofs
from prepline.sources.formats.proofs import Claim, Stretch
from prepline.sources.parts import LONGEST_RECORD

_LINES_TO_LEARN_FROM = 20
_THREADS = 4


Learner = Callable[[list[bytes]], Claim]
"""Gives a claim that takes all that its earlier ones took, and these lines too if it can."""


def judged(path: Path, start: int, line_end: str, learn: Learner) -> Iterator[Stretch]:
    """The file from `start` on. `learn` sees lines in their order, so threads change nothing."""
    size, cuts = path.stat().st_size, [start]
    with path.open("rb") as file:
        # The last stretch is no short one, as it must hold all that stands below the table.
        while (
            cut := file.seek(cuts[-1] + proofs.STRETCH) + len(file.readline(LONGEST_RECORD))
        ) < size - proofs.STRETCH:
            cuts.append(cut)
        file.seek(start)
        claim = learn(file.read(proofs.STRETCH // 256).splitlines(keepends=True)[:-1])

    def count(bounds: tuple[int, int], *, learning: bool = False) -> int | None:
        nonlocal claim
        with path.open("rb") as file:
            file.seek(bounds[0])
            data = file.read(bounds[1] - bounds[0])
        if bounds[1] == size:
            data = data.rstrip(b"\r\n") + line_end.encode()
        if len(data) > LONGEST_RECORD or not data.endswith(b"\n") or not (text := as_text(data)):
            return None
        if not (holds := _holds(text, claim)) and learning:
            claim = _taught(data, claim, learn)
            holds = _holds(text, claim)
        return int(np.count_nonzero(_line_feeds(data))) if holds else None

    first, *others = pairwise([*cuts, size])
    yield Stretch(*first, count(first, learning=True))
    with ThreadPoolExecutor(_THREADS) as pool:
        counts = list(pool.map(count, others))
    for bounds, lines in zip(others, counts, strict=True):
        yield Stretch(*bounds, lines or count(bounds, learning=True))


def as_text(data: bytes | pa.Buffer) -> pa.Array | None:
    """One string over the same memory, unless it is not UTF-8."""
    text = _strings(data, np.array([len(data)]))
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return text


def has(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)


def _holds(text: pa.Array, claim: Claim) -> bool:
    return has(text, f"^(?:{claim.line})*$") and not (claim.barred and has(text, claim.barred))


def _taught(data: bytes, claim: Claim, learn: Learner) -> Claim:
    lines, before = _strings(data, np.flatnonzero(_line_feeds(data)) + 1), None
    while claim != before:
        lines = lines.filter(pc.invert(pc.match_substring_regex(lines, f"^(?:{claim.line})$")))
        before, claim = claim, learn([line.encode() for line in lines[:_LINES_TO_LEARN_FROM].to_pylist()])
    return claim


def _line_feeds(data: bytes) -> np.ndarray:
    return np.equal(np.frombuffer(data, np.uint8), ord("\n"))


def _strings(data: bytes | pa.Buffer, ends: np.ndarray) -> pa.Array:
    """Unlike `pa.array`, this neither copies nor imports pandas."""
    offsets = np.insert(ends.astype(np.int64), 0, 0)
    return pa.Array.from_buffers(pa.large_string(), len(ends), [None, *map(pa.py_buffer, (offsets, data))])
