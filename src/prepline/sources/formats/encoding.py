"""From the bytes of a text file, perhaps compressed, to a file in UTF-8."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from prepline.charsets import Encoding, encoding_of
from prepline.errors import DataError
from prepline.sources.archives import codec_of, decompressed
from prepline.sources.parts import FileJob

CHUNK = 2**20
_MOST_FILES_LISTED = 100
_REMEDY = "Name its `encoding`, or save it as UTF-8."
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive. Name its files with `member` or, if it is a workbook, set `format: xlsx`",
    b"\xd0\xcf\x11\xe0": "an Office document. If it is a workbook, set `format: xls`",
    b"SQLite format 3": "a SQLite database. Name it by a `url`, as in sqlite:///file, and give a `table`",
    b"%PDF": "a PDF document, not a table",
}


@dataclass(frozen=True)
class TextFile:
    path: Path
    """In UTF-8, but for stray bytes."""
    start: int
    """Where the text begins, after a byte-order mark."""
    encoding: str
    whole: bool
    """False if only the first rows are wanted, and the file is long."""


def text_file(job: FileJob, path: Path, *, whole: bool = False) -> TextFile:
    most = None if job.head is None or whole else max(4 * CHUNK, job.head * 1024)
    label = job.label_of(path)
    if codec := codec_of(first_bytes(path, 7)):
        path = _written(job, decompressed(path, codec, most))
    start = first_bytes(path, 4096)
    for signature, kind in _NOT_TEXT.items():
        if start.startswith(signature):
            raise DataError(f"this is {kind}.")
    encoding = job.source.encoding or _announced(job, label, _encoding_of(path, start, most))
    complete = most is None or path.stat().st_size < most
    if encoding not in ("utf-8", "utf-8-sig"):
        path = _written(job, _recoded(path, encoding, None if complete else most))
    return TextFile(path, 3 if first_bytes(path, 3) == codecs.BOM_UTF8 else 0, encoding, complete)


def first_bytes(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def chunks(path: Path, most: int | None = None) -> Iterator[bytes]:
    with path.open("rb") as file:
        while (most is None or file.tell() < most) and (chunk := file.read(CHUNK)):
            yield chunk


def _announced(job: FileJob, label: str, encoding: Encoding) -> str:
    """One warning for each encoding that was guessed. The report lists the files."""
    if encoding.warning:
        guessed = job.details.get("guessed_encodings", {})
        if encoding.name not in guessed:
            job.warn(f"{label} {encoding.warning}")
        files = [*guessed.get(encoding.name, []), label][:_MOST_FILES_LISTED]
        job.report(guessed_encodings=guessed | {encoding.name: files})
    return encoding.name


def _encoding_of(path: Path, start: bytes, most: int | None) -> Encoding:
    if start.count(0) > len(start) // 8:
        return encoding_of(start, _REMEDY)
    lines = _beyond_ascii(path, most)
    text = lines.decode(errors="replace")
    # In UTF-8, a few stray bytes spoil their own lines, which go to quarantine, and not the whole file.
    if text.count("\ufffd") <= len(re.findall(r"[^\x00-\x7f\ufffd]", text)):
        return Encoding("utf-8")
    return encoding_of(start[:200].rpartition(b"\n")[0] + b"\n" + lines, _REMEDY)


def _beyond_ascii(path: Path, most: int | None) -> bytes:
    """The first lines that tell encodings apart."""
    sample = b""
    with path.open("rb") as file:
        while len(sample) < 20_000 and (chunk := file.read(CHUNK)):
            if not chunk.isascii():
                chunk += file.readline(CHUNK)
                sample += b"\n".join(line for line in chunk.splitlines() if not line.isascii()) + b"\n"
            if most and file.tell() >= most:
                break
    return sample[:100_000]


def _recoded(path: Path, encoding: str, most: int | None) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for chunk in chunks(path, most):
            text = decoder.decode(chunk)
            line += text.count("\n")
            yield text.encode()
        yield decoder.decode(b"", final=most is None).encode()
    except UnicodeError as error:
        line += error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
        raise DataError(f"line {line:,} is not valid {encoding}. Name the file's `encoding`.") from None


def _written(job: FileJob, content: Iterator[bytes]) -> Path:
    path = job.scratch_file()
    with path.open("wb") as out:
        out.writelines(content)
    return path
