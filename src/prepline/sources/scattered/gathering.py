"""Sending the pieces to the executors, and putting what they read together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from prepline.engines import Relation
from prepline.engines.spark.engine import SparkEngine
from prepline.errors import DataError, at
from prepline.names import ORDER, ROW
from prepline.privacy import sensitive_columns
from prepline.sources.parts import Job, Part, Span
from prepline.sources.scattered.cutting import parquet_pieces, text_pieces
from prepline.sources.scattered.pieces import PIECE, Harvest, Harvester, Piece
from prepline.sql import names

# Below this the driver has read a source before Spark has started a task.
FEWEST_BYTES = 2**20
_ROWS = """SELECT {columns}, p.file AS _file, r._row + p.shift AS _row, r._order + p.start AS _order
    FROM {rows} AS r JOIN {pieces} AS p ON r._piece = p.piece"""
_MALFORMED = """SELECT c0, CAST(c1 AS BIGINT) + p.shift AS c1, c2, c3
    FROM {rows} AS r JOIN {pieces} AS p ON r._piece = p.piece"""


def is_large(job: Job) -> bool:
    return sum(path.stat().st_size for path in job.files) >= FEWEST_BYTES


def read_on_executors(
    job: Job, spark: SparkEngine, texts: Sequence[int], parquets: Sequence[int]
) -> list[Part]:
    folder = spark.new_folder(made=True)
    cut = sorted([*text_pieces(job, texts, folder), *parquet_pieces(job, parquets)], key=lambda p: p.file)
    harvester = Harvester(job.source, job.root, folder, sensitive_columns())
    harvests, shifts = _harvested(
        [replace(piece, number=number) for number, piece in enumerate(cut)],
        lambda pieces: spark.on_executors(harvester.harvest, pieces),
    )
    layouts: dict[object, list[Harvest]] = {}
    for found, shift in zip(harvests, shifts, strict=True):
        _report(job, found, shift)
        layouts.setdefault((found.layout, *found.types.values()), []).append(found)
    # The driver has set aside what stands above each table, and the executors the rest.
    order = {label: number for number, label in enumerate(job.labels)}
    job.details.get("set_aside", []).sort(key=lambda entry: (order[entry["file"]], entry["row"]))
    pieces = spark.from_arrow(_directory(job, harvests, shifts))
    if malformed := [found.malformed for found in harvests if found.malformed]:
        lines = _table(spark, malformed, dict.fromkeys(("c0", "c1", "c2", "c3"), "VARCHAR"))
        job.malformed_on_spark = lines.query(_MALFORMED, pieces=pieces.sql)
    parts = [_part(spark, alike, pieces) for alike in layouts.values()]
    spark.discard(folder)
    return parts


def _harvested(
    pieces: list[Piece], harvest: Callable[[list[Piece]], list[Harvest]]
) -> tuple[list[Harvest], list[int]]:
    """What each piece gave, and what its line numbers lack.

    A piece is read again if it began inside a record. A file's last piece, and one with a fault, must also know
    their line, which they quote.
    """
    done: dict[int, Harvest] = {}
    waiting = [p for p in pieces if p.stop is not None or not _follows(p, pieces)]
    while True:
        done |= {found.piece.number: found for found in harvest(waiting)}
        waiting, shifts, start, line = [], [], 0, 0
        for piece in pieces:
            wanted = replace(piece, start=start, line=line) if _follows(piece, pieces) else piece
            found = done.get(piece.number)
            exact = piece.stop is None or (found and found.fault)
            if not found or found.piece.start != wanted.start or (exact and found.piece.line != wanted.line):
                waiting.append(wanted)
            shifts.append(wanted.line - found.piece.line if found else 0)
            start, line = (found.end, wanted.line + found.lines) if found else (0, 0)
        if not waiting:
            return [done[piece.number] for piece in pieces], shifts


def _follows(piece: Piece, pieces: Sequence[Piece]) -> bool:
    return bool(piece.form and piece.number and pieces[piece.number - 1].file == piece.file)


def _report(job: Job, found: Harvest, shift: int) -> None:
    if found.fault:
        with at(job.labels[found.piece.file]):
            raise DataError(found.fault)
    job.warnings += found.warnings
    for entry in found.set_aside:
        job.details.setdefault("set_aside", []).append({**entry, "row": entry["row"] + shift})


def _directory(job: Job, harvests: Sequence[Harvest], shifts: Sequence[int]) -> pa.Table:
    starts = list(accumulate((found.size for found in harvests), initial=0))[:-1]
    numbers = {"piece": range(len(harvests)), "shift": shifts, "start": starts}
    files = pa.array([job.labels[found.piece.file] for found in harvests], pa.string())
    return pa.table({"file": files, **{key: pa.array(values, pa.int64()) for key, values in numbers.items()}})


def _part(spark: SparkEngine, alike: Sequence[Harvest], pieces: Relation) -> Part:
    types, (headers, holds, delimiter) = alike[0].types, alike[0].layout
    rows = _table(
        spark, [found.rows for found in alike if found.rows], {**types, ROW: "BIGINT", ORDER: "BIGINT"}
    )
    placed = rows.query(_ROWS, columns=names(types), pieces=pieces.sql)
    spans = [Span(found.piece.file, found.piece.start, found.size) for found in alike if found.size]
    return Part(placed, list(headers), list(holds), spans, delimiter)


def _table(spark: SparkEngine, files: Sequence[Path], types: Mapping[str, str]) -> Relation:
    folder = spark.new_folder(made=True)
    for file in files:
        file.rename(folder / file.name)
    return spark.scratch_table(folder, {**types, PIECE: "BIGINT"})
