"""Parquet files. Those with one schema are read together."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from prepline.engines import Relation
from prepline.errors import DataError, QueryError
from prepline.sources.parts import (
    FileJob,
    Holds,
    Part,
    Span,
    exact_path,
    leaf_types,
    partition_folders,
    typed_part,
)
from prepline.sql import TRUE, Sql, name, sql

if TYPE_CHECKING:
    import pyarrow as pa


def read_parquet(job: FileJob, files: Sequence[int]) -> list[Part]:
    groups: dict[object, tuple[pa.Schema, list[Span]]] = {}
    for file in files:
        schema, physical, size = _footer(job, file)
        key = (schema.serialize().to_pybytes(), physical, *_partition_keys(job, file))
        groups.setdefault(key, (schema, []))[1].append(Span(file, 1, size))
    try:
        return [_part(job, schema, spans) for schema, spans in groups.values()]
    except QueryError as error:
        raise _damaged("a Parquet file", error.message) from None


def read_row_groups(job: FileJob, span: Span) -> Part:
    """Some row groups of one file. The engine skips the others."""
    wanted = sql("file_row_number BETWEEN {a} AND {b}", a=span.row - 1, b=span.row + span.size - 2)
    return _part(job, _footer(job, span.file)[0], [span], wanted)


def _footer(job: FileJob, file: int) -> tuple["pa.Schema", str, int]:
    """The Arrow schema, which alone tells a duration from a number; the Parquet schema; the number of rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with job.files[file].open("rb") as stream:
        try:
            footer = pq.read_metadata(stream)
            schema = footer.schema.to_arrow_schema().remove_metadata()
        except (pa.ArrowException, OSError) as error:
            raise _damaged(job.labels[file], str(error)) from None
    # The first line is the object's address.
    return schema, str(footer.schema).partition("\n")[2], footer.num_rows


def _damaged(what: str, cause: str) -> DataError:
    return DataError(f"{what} is cut off or damaged; fetch it again. {cause}")


def _partition_keys(job: FileJob, file: int) -> list[str]:
    return [folder.partition("=")[0] for folder in partition_folders(PurePosixPath(job.labels[file]))]


def _part(job: FileJob, schema: "pa.Schema", spans: list[Span], wanted: Sql = TRUE) -> Part:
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
    return typed_part(_with_arrow_types(job, rows, schema, spans), rows.columns, spans, holds)


def _with_arrow_types(job: FileJob, rows: Relation, schema: "pa.Schema", spans: Sequence[Span]) -> Relation:
    """PyArrow reads the columns that the engine would alter."""
    import pyarrow as pa

    from prepline.sources.formats.arrow import columns_to_convert, converter

    columns, values = rows.columns, {}
    joined = rows.project({f"c{position}": name(column) for position, column in enumerate(columns)})
    for position in columns_to_convert(job, list(schema), lambda at: leaf_types(rows, columns[at])):
        field, column = schema.field(position), columns[position]
        # The engine reads these two exactly from Parquet.
        if rows.types[column] in ("FLOAT", "TIMESTAMPTZ_NS"):
            continue
        convert = converter(job, field, _arrays(job, field, spans))
        converted = pa.schema({f"a{position}": convert(pa.nulls(0, field.type)).type})
        batches = (pa.record_batch([convert(each)], schema=converted) for each in _arrays(job, field, spans))
        stored = job.engine.from_arrow(pa.RecordBatchReader.from_batches(converted, batches)).store()
        joined = joined.query("SELECT * FROM {rows} POSITIONAL JOIN {stored}", stored=stored.sql)
        values[column] = name(f"a{position}")
    if not values:
        return rows
    return joined.project({c: values.get(c, name(f"c{position}")) for position, c in enumerate(columns)})


def _arrays(job: FileJob, field: "pa.Field", spans: Sequence[Span]) -> Iterator["pa.Array"]:
    import pyarrow.parquet as pq

    for span in spans:
        with pq.ParquetFile(job.files[span.file]) as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            starts = enumerate(accumulate(sizes, initial=1))
            groups = [group for group, start in starts if span.row <= start < span.row + span.size]
            for batch in file.iter_batches(row_groups=groups, columns=[field.name]):
                yield batch.column(field.name)
