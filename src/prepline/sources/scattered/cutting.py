"""Cutting files into pieces."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq

from prepline.errors import at
from prepline.sources.delimited import Reader
from prepline.sources.encoding import CHUNK, text_file
from prepline.sources.parquet import read_parquet
from prepline.sources.parts import Job
from prepline.sources.scattered.pieces import Piece

# An executor holds a piece in memory, several times over.
PIECE_BYTES = 32 * 2**20


def text_pieces(job: Job, files: Sequence[int], shared: Path) -> Iterator[Piece]:
    """Each starts on a new line. Whether that also starts a record shows once the piece before is read."""
    reader = Reader(job)
    for file in files:
        path = job.files[file].absolute()
        with at(job.labels[file]):
            text = text_file(job, path)
            found = reader.examine(file, text)
        if found:
            form = found[0]
            # What was unpacked or recoded lies where only the driver sees it.
            plain = path if text.path == path else Path(shutil.move(text.path, shared / f"text_{file}"))
            first, size = text.start + len(form.opening), plain.stat().st_size
            # The last piece is the longest, as it must hold all that may stand below the table.
            cuts = [
                _next_line(plain, cut) for cut in range(first + PIECE_BYTES, size - PIECE_BYTES, PIECE_BYTES)
            ]
            for start, stop in zip([first, *cuts], [*cuts, None], strict=True):
                yield Piece(0, file, path, start, stop, plain, form, form.layout.first_row)


def parquet_pieces(job: Job, files: Sequence[int]) -> Iterator[Piece]:
    if files:
        # Reads only the footers, and refuses a damaged file.
        read_parquet(job, files)
    for file in files:
        metadata = pq.read_metadata(job.files[file])
        cuts, rows, size = [0], 0, 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            if size >= PIECE_BYTES:
                cuts, size = [*cuts, rows], 0
            # Encoded, a value may take far less than in memory.
            size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
            rows += group.num_rows
        for start, stop in pairwise([*cuts, rows]):
            yield Piece(0, file, job.files[file].absolute(), start, stop)


def _next_line(path: Path, position: int) -> int:
    with path.open("rb") as stream:
        stream.seek(position)
        ahead = stream.read(min(CHUNK, PIECE_BYTES // 2))
    return position + (ahead.find(b"\n") + 1 or ahead.find(b"\r") + 1)
