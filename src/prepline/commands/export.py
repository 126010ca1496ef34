"""Writes rows to a file that other tools read, but never over one that the pipeline needs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prepline.commands.published import Published
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, UsageError, counted, suggest
from prepline.sources import connect
from prepline.spec.document import local_path
from prepline.spec.pipeline import PipelineSpec
from prepline.sql import cast, name, sql
from prepline.warehouse.folder import Warehouse

_CODECS = {
    "parquet": ("zstd", "snappy", "gzip", "brotli", "lz4", "none"),
    "csv": ("none", "gzip", "zstd"),
    "xlsx": ("zip",),
}
_CODEC_OF_SUFFIX = {".gz": "gzip", ".zst": "zstd"}


@dataclass(frozen=True)
class Exported:
    path: Path
    rows: int
    compression: str
    size: int
    plain_size: int
    """Of the same values as plain delimited text, quotes aside."""

    @property
    def ratio(self) -> float:
        return self.plain_size / self.size

    def __str__(self) -> str:
        return (
            f"Wrote {counted(self.rows, 'row')} to {self.path}: {self.size:,} bytes, against {self.plain_size:,} "
            f"as plain text (compression {self.compression}, ratio {self.ratio:.2f})."
        )


def write_for(
    release: Published, rows: Relation, path: Path, compression: str | None = None, data: Path | None = None
) -> Exported:
    """Write a file, unless the pipeline depends on it or it is the `data` that the rows came from."""
    refuse_overwriting(release.spec, path, data)
    exported = write_file(rows, path, compression)
    for warning in readers_of(release.spec, path):
        release.warn(warning)
    return exported


def write_file(rows: Relation, path: Path, compression: str | None = None) -> Exported:
    """The format follows from the name. An existing file is replaced only once the new one is complete."""
    form, codec = _format_and_codec(local_path(path), compression)
    engine = rows.engine
    assert isinstance(engine, DuckEngine)
    rows = rows.store() if rows.costly else rows
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        if form == "xlsx":
            from prepline.commands.workbook import write_workbook

            write_workbook(rows, engine, aside)
        else:
            template = "COPY (SELECT * FROM {rows}) TO {file} (FORMAT {form}, COMPRESSION {codec})"
            stated = "uncompressed" if codec == "none" else codec
            engine.execute(sql(template, rows=rows.sql, file=str(aside), form=form, codec=stated))
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
    lengths = [sql("sum(strlen({text}))", text=cast(name(column), "VARCHAR")) for column in rows.types]
    count, *sizes = rows.aggregate([sql("count(*)"), *lengths])
    header, separators = len("".join(rows.types).encode()), (count + 1) * len(sizes)
    return Exported(path, count, codec, path.stat().st_size, header + sum(filter(None, sizes)) + separators)


def _format_and_codec(path: Path, compression: str | None) -> tuple[str, str]:
    implied = _CODEC_OF_SUFFIX.get(path.suffix.lower())
    form = (path.with_suffix("") if implied else path).suffix.lower().removeprefix(".")
    if form not in _CODECS or (implied and form != "csv"):
        raise UsageError(
            f"{path.name} names no format. End it in .parquet, .csv, .csv.gz, .csv.zst or .xlsx."
        )
    codec = (compression or implied or _CODECS[form][0]).lower().replace("uncompressed", "none")
    if codec not in _CODECS[form]:
        raise UsageError(f"{form} has no compression {codec!r}. {suggest(codec, _CODECS[form])}")
    if implied and codec != implied:
        raise UsageError(f"{path.name} names {implied} compression, not {codec}. Change one of the two.")
    return form, codec


def refuse_overwriting(spec: PipelineSpec, out: Path, data: Path | None = None) -> None:
    """`data` is a further file that the command reads."""
    if out.is_dir():
        raise UsageError(f"{out} is a folder. Name a file in it.")
    if out.resolve().is_relative_to(Warehouse(spec.warehouse_path).folder):
        raise UsageError(f"{out} is in the warehouse's own folder. Name another file.")
    if not out.exists():
        return
    for path, role in (*_needed(spec), (data, "the file that is read")):
        if path and path.exists() and path.samefile(out):
            raise UsageError(f"{out} is {role}, and would be overwritten. Name another file.")


def readers_of(spec: PipelineSpec, out: Path) -> Iterator[str]:
    """A warning for each glob that matches a file just written."""
    for path, role in _needed(spec):
        if path and path.name == out.name and path.exists() and path.samefile(out):
            yield f"{out} is now {role}, so the next run would load it. Move it elsewhere."


def _needed(spec: PipelineSpec) -> Iterator[tuple[Path | None, str]]:
    yield spec.warehouse_path, "the warehouse"
    yield spec.file, "the pipeline file"
    for title, source in spec.sources.items():
        role = f"a file of the source {title!r}"
        # A release can be exported although a source is gone.
        with suppress(DataError):
            yield from ((path, role) for path in connect(source, spec.folder).local_files())
    for table in spec.tables.values():
        for step in table.steps():
            yield from ((spec.folder / file, f"read by the step {step.step_name()}") for file in step.files())
