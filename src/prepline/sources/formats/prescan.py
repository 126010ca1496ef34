"""The pre-scan of large text, which shows where the engine can take lines as they are and cast without checks.

Whole chunks are matched against one pattern, which Arrow's RE2 does in less than half the time that the engine needs
to check each value. Arrow and NumPy are imported late, as a small source is read sooner than they are loaded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from prepline.sources.options import Source
from prepline.sources.parts import LONGEST_RECORD, Job

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

CHUNK_SIZE = 2**18
"""So much is sorted line by line around a line that is not regular."""
# RE2 builds its automaton anew for each call, so one call takes many chunks.
_CHUNKS_AT_ONCE = 16
_LINES_TO_LEARN_FROM = 20
_THREADS = 4


class Chunk(NamedTuple):
    path: Path
    start: int
    stop: int
    last: bool = False
    """It ends the file, so it may lack its line end or have several."""
    teaches: bool = True
    """False if it may hold what is not data, which should not widen the pattern."""
    lines: int | None = None
    """None unless all of them are known to be regular."""


class LinePattern(NamedTuple):
    line: str
    """The pattern that every line matches, with its end."""
    barred: str | None = None
    """A pattern that is found nowhere."""
    comment: bytes = b""
    """No line starts with it. This is much quicker to look for than a pattern."""


Learner = Callable[[list[bytes]], LinePattern]
"""Gives a pattern that takes all that its earlier ones took, and these lines too if it can."""


def is_large(size: int) -> bool:
    """Fewer bytes are sorted line by line sooner than Arrow is imported."""
    return size >= 2 * _CHUNKS_AT_ONCE * CHUNK_SIZE


def trust(job: Job[Source], path: Path) -> bool:
    """Whether a scan of the file is worth trying, and may be relied on."""
    if trusting := job.may_trust and is_large(path.stat().st_size):
        job.rely_on(path)
    return trusting


def chunks_of(path: Path, start: int, stop: int, *, last: bool = False) -> list[Chunk]:
    """Cut at line feeds."""
    cuts = [start]
    with path.open("rb") as file:
        while (cut := file.seek(cuts[-1] + CHUNK_SIZE) + len(file.readline(LONGEST_RECORD))) < stop:
            cuts.append(cut)
    return [Chunk(path, *ends, last and ends[1] == stop) for ends in pairwise([*cuts, stop]) if start < stop]


def scan(chunks: Sequence[Chunk], line_end: str, learn: Learner) -> Iterator[Chunk]:
    """The chunks with their `lines`. `learn` sees lines in their order, so threads change nothing."""
    if not chunks:
        return
    pattern = _taught([_read(first, line_end) for first in chunks[:1] if first.teaches], learn([]), learn)
    groups = list(_grouped(chunks))
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(groups), _THREADS):
            tried = pattern
            futures = [pool.submit(_matched, each, line_end, tried) for each in groups[start:][:_THREADS]]
            for found in (future.result() for future in futures):
                failed = [chunk for chunk in found if not chunk.lines]
                if lessons := [_read(chunk, line_end) for chunk in failed if chunk.teaches]:
                    pattern = _taught(lessons, pattern, learn)
                again = iter(_matched(failed, line_end, pattern) if pattern != tried else failed)
                yield from (chunk if chunk.lines else next(again) for chunk in found)


def _grouped(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    group, size = [], 0
    for chunk in chunks:
        group.append(chunk)
        if (size := size + chunk.stop - chunk.start) >= _CHUNKS_AT_ONCE * CHUNK_SIZE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _read(chunk: Chunk, line_end: str) -> bytes:
    """Nothing, if the chunk cannot be lines that the engine takes."""
    if chunk.stop - chunk.start > LONGEST_RECORD:
        return b""
    with chunk.path.open("rb", buffering=0) as file:
        file.seek(chunk.start)
        data, end = file.read(chunk.stop - chunk.start), line_end.encode()
    if chunk.last:
        text = data.rstrip(b"\r\n")
        data = b"" if data[len(text) :].replace(end, b"") else text + end
    return data if data.endswith(b"\n") else b""


def _matched(chunks: Sequence[Chunk], line_end: str, pattern: LinePattern) -> list[Chunk]:
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    if not chunks:
        return []
    texts, counts = [], []
    for data in (_read(chunk, line_end) for chunk in chunks):
        text = None if _starts_a_line(pattern.comment, data) else as_text(data)
        texts.append(text or as_text(b""))
        counts.append(int(np.count_nonzero(_line_feeds(data))) if text else 0)
    joined = pa.concat_arrays(texts)
    holds = pc.match_substring_regex(joined, f"^(?:{pattern.line})*$")
    if pattern.barred:
        holds = pc.and_not(holds, pc.match_substring_regex(joined, pattern.barred))
    return [
        chunk._replace(lines=count) if count and regular else chunk
        for chunk, count, regular in zip(chunks, counts, holds.to_pylist(), strict=True)
    ]


def _starts_a_line(start: bytes, data: bytes) -> bool:
    return bool(start) and start[:1] in data and (data.startswith(start) or b"\n" + start in data)


def as_text(data: bytes | pa.Buffer) -> pa.Array | None:
    """One string over the same memory, unless it is not UTF-8."""
    import numpy as np
    import pyarrow as pa

    text = _strings(data, np.array([len(data)]))
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return text


def has(text: pa.Array, pattern: str) -> bool:
    import pyarrow.compute as pc

    return bool(pc.match_substring_regex(text, pattern).true_count)


def _taught(chunks: Iterable[bytes], pattern: LinePattern, learn: Learner) -> LinePattern:
    import numpy as np
    import pyarrow.compute as pc

    data = b"".join(chunk for chunk in chunks if as_text(chunk))
    lines, before = _strings(data, np.flatnonzero(_line_feeds(data)) + 1), None
    while pattern != before:
        lines = lines.filter(pc.invert(pc.match_substring_regex(lines, f"^(?:{pattern.line})$")))
        before, pattern = pattern, learn([line.encode() for line in lines[:_LINES_TO_LEARN_FROM].to_pylist()])
    return pattern


def _line_feeds(data: bytes) -> np.ndarray:
    import numpy as np

    return np.equal(np.frombuffer(data, np.uint8), ord("\n"))


def _strings(data: bytes | pa.Buffer, ends: np.ndarray) -> pa.Array:
    """Unlike `pa.array`, this neither copies nor imports pandas."""
    import numpy as np
    import pyarrow as pa

    offsets = np.insert(ends.astype(np.int64), 0, 0)
    return pa.Array.from_buffers(pa.large_string(), len(ends), [None, *map(pa.py_buffer, (offsets, data))])
