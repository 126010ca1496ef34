"""Parquet files. Those with one schema are read together."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from prepline.errors import DataError, QueryError
from prepline.sources.files import partition_folders
from prepline.sources.parts import FileJob, Holds, Part, Span, exact_path, typed_part
from prepline.sql import TRUE, Sql, sql


def read_parquet(job: FileJob, files: Sequence[int]) -> list[Part]:
    try:
        return [_part(job, spans) for spans in _by_schema(job, files)]
    except QueryError as error:
        raise DataError(f"a Parquet file is cut off or damaged; fetch it again. {error.message}") from None


def _by_schema(job: FileJob, files: Sequence[int]) -> list[list[Span]]:
    paths = [exact_path(job.files[file]) for file in files]
    sizes = dict(
        job.engine.fetch(sql("SELECT file_name, num_rows FROM parquet_file_metadata([{all}])", all=paths))
    )
    template = (
        "SELECT file_name, md5(string_agg(concat_ws(' ', column_id, name, type, converted_type, "
        "logical_type, scale, precision), ',' ORDER BY column_id)) "
        "FROM parquet_schema([{all}]) GROUP BY file_name"
    )
    schemas = dict(job.engine.fetch(sql(template, all=paths)))
    groups: dict[object, list[Span]] = {}
    for file in files:
        path = str(job.files[file].absolute())
        groups.setdefault((schemas[path], *_partition_keys(job, file)), []).append(Span(file, 1, sizes[path]))
    return list(groups.values())


def _partition_keys(job: FileJob, file: int) -> list[str]:
    return [folder.partition("=")[0] for folder in partition_folders(PurePosixPath(job.labels[file]))]


def read_stretch(job: FileJob, span: Span) -> Part:
    """Some rows of one file. The engine skips the row groups around them."""
    return _part(
        job, [span], sql("file_row_number BETWEEN {a} AND {b}", a=span.row - 1, b=span.row + span.size - 2)
    )


def _part(job: FileJob, spans: list[Span], wanted: Sql = TRUE) -> Part:
    paths = [exact_path(job.files[span.file]) for span in spans]
    rows = job.engine.query(
        "SELECT * FROM read_parquet([{paths}], hive_partitioning = false) WHERE {wanted}",
        paths=paths,
        wanted=wanted,
    )
    keys = [key for key in _partition_keys(job, spans[0].file) if key not in rows.types]
    if keys:
        reader = (
            "SELECT * FROM read_parquet([{paths}], hive_partitioning = true, hive_types_autocast = false) "
            "WHERE {wanted}"
        )
        rows = job.engine.query(reader, paths=paths, wanted=wanted).select([*rows.columns, *keys])
    holds = [Holds.WRITTEN if column in keys else Holds.TYPED for column in rows.columns]
    return typed_part(rows, rows.columns, spans, holds)
