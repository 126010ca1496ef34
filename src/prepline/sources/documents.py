"""JSON and JSON Lines: finding the records."""

import re
from collections.abc import Sequence
from itertools import islice

from prepline.errors import DataError, at, listing
from prepline.sources.encoding import TextFile, first_bytes, text_file
from prepline.sources.json_table import RecordTable
from prepline.sources.json_text import (
    Document,
    decoded_lines,
    is_one_record_a_line,
    line_batches,
    pick,
    too_deep,
)
from prepline.sources.parts import Job, Part


def read_json(job: Job, files: Sequence[int]) -> list[Part]:
    table = RecordTable(job)
    for file in files:
        with at(job.labels[file]):
            try:
                _read(job, file, table)
            except RecursionError:
                raise too_deep() from None
    return table.parts()


def _read(job: Job, file: int, table: RecordTable) -> None:
    text, records = text_file(job, job.files[file], whole=True), job.source.records
    path = None if records is None else [key for key in re.split(r"[./]|\[\*?\]", records.lstrip("$")) if key]
    named_so = bool(re.search(r"\.(jsonl|ndjson)(\.gz)?$", job.files[file].name.lower()))
    one_a_line = is_one_record_a_line(text, named_so=named_so)
    is_bare = one_a_line or first_bytes(text.path, 100).lstrip().startswith(b"[")
    if is_bare and not path and table.add_in_place(file, text, lines=one_a_line):
        return
    if not one_a_line:
        found = Document(text).records(_only_array(job, file, text) if path is None else path)
        for position, record in enumerate(islice(found, job.head), 1):
            table.add(file, position, record)
        return
    for first, lines in line_batches(text):
        if job.head and first > job.head:
            break
        if not path:
            table.add_lines(file, first, lines)
            continue
        for number, value in decoded_lines(first, lines):
            for record in pick(value, path):
                table.add(file, number, record)


def _only_array(job: Job, file: int, text: TextFile) -> list[str]:
    """Where a document that is one object keeps its records."""
    arrays = [".".join(path) for path in Document(text).find_arrays()]
    if not arrays:
        if len(job.files) == 1 and Document(text).is_one_object():
            job.warnings.append(
                f"{job.labels[file]} has no array of records, so the whole document is one row. If that is "
                'right, set `records: "$"`.'
            )
        return []
    if len(arrays) > 1:
        raise DataError(
            f"the document has several arrays of records: {listing(arrays)}. Choose one with `records`."
        )
    job.details["records"] = arrays[0]
    job.warnings.append(
        f"{job.labels[file]}: the rows are those of `records: {arrays[0]}`, and the rest of the document is "
        "left out. Set `records` to settle it; `$` is the document itself."
    )
    return arrays[0].split(".")
