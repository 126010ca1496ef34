"""Which part of a query that is written the executors' DuckDB computes, in place of Spark."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from prepline.engines.duck import parquet_files
from prepline.engines.parquet import POSITION, exact, scan
from prepline.engines.spark.scope import Catalog, Known
from prepline.engines.spark.shapes import row_wise_layers, sorted_source, source_column
from prepline.engines.spark.syntax import parse
from prepline.engines.spark.types import carried, restored
from prepline.sql import Sql, name, sql

Layers = Sequence[tuple[str, Known]]
# An executor sorts a range in memory.
RANGE_BYTES = 128 * 2**20


def divided(top: Known, catalog: Catalog) -> tuple[Known, str | None]:
    """What Spark computes, and DuckDB's query that finishes each batch of that.

    Each expression that needs DuckDB sends its inputs to Python and waits for the result. Rows that are
    written go there anyway, so the projections and filters that hold several such expressions run there.
    """
    layers = row_wise_layers(top.source, catalog)
    above = [top, *(layer for _, layer in layers)][: len(layers)]
    while above and not above[-1].embedded:
        above.pop()
    if sum(layer.embedded for layer in above) < 2:
        return top, None
    layers = layers[: len(above)]
    query = _over(Sql("batch"), layers, top)
    return layers[-1][1], sql("SELECT {x} FROM ({query})", x=carried(top.types), query=query).text


def sorted_ranges(top: Known, catalog: Catalog, folders: Mapping[str, Path], cores: int) -> list[str]:
    """DuckDB's queries whose results, one after the other, are the query's. Empty if Spark has to sort.

    A stored table is usually close to the order in which its rows were read. Each executor can then read
    one range of the sort key from the files, and nothing is shuffled.
    """
    if not (found := sorted_source(parse(top.query), catalog)):
        return []
    source, column = found
    *between, (table, stored) = layers = row_wise_layers(source, catalog)
    key: str | None = column
    for _, layer in between:
        key = key and source_column(parse(layer.query), key, catalog)
    if not key or table not in folders or POSITION in stored.types or stored.types[key] != "BIGINT":
        return []
    template = "(SELECT * FROM {files} WHERE {key} BETWEEN {low} AND {high})"
    return [
        _over(
            sql(template, files=scan(list(map(exact, files))), key=name(key), low=low, high=high), layers, top
        ).text
        for low, high, files in _ranges(_row_groups(folders[table], key, len(top.types)), cores)
    ]


def _over(rows: Sql, layers: Layers, top: Known) -> Sql:
    """The query, with `rows` in place of the lowest of the layers."""
    *between, (table, lowest) = layers
    named = [
        sql("{table} AS (SELECT {x} FROM {rows})", table=name(table), x=restored(lowest.types), rows=rows),
        *(sql("{table} AS ({q})", table=name(table), q=Sql(layer.query)) for table, layer in between[::-1]),
    ]
    return sql("WITH {named} {query}", named=named, query=Sql(top.query))


@dataclass(frozen=True, order=True)
class _RowGroup:
    low: int
    high: int
    size: int
    """About how many bytes its rows take while they are sorted."""
    file: Path


def _row_groups(folder: Path, key: str, width: int) -> list[_RowGroup]:
    """Empty, unless each tells the range of its keys and that none of them is null."""
    groups = []
    for file in parquet_files(folder):
        metadata = pq.read_metadata(file)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunks = [x for x in map(group.column, range(group.num_columns)) if x.path_in_schema == key]
            known = chunks[0].statistics if len(chunks) == 1 else None
            if not (known and known.has_min_max and known.null_count == 0):
                return []
            size = max(group.total_byte_size, 8 * group.num_rows * width)
            groups.append(_RowGroup(known.min, known.max, size, file))
    return sorted(groups)


def _ranges(groups: Sequence[_RowGroup], cores: int) -> list[tuple[int, int, list[Path]]]:
    """The first and the last key of each, and its files. Empty if the row groups overlap too much."""
    if not groups:
        return []
    total = sum(group.size for group in groups)
    share = total / (cores * math.ceil(total / RANGE_BYTES / cores))
    starts, before = [groups[0].low], 0
    for group in groups:
        if before + group.size / 2 > share * len(starts) and group.low > starts[-1]:
            starts.append(group.low)
        before += group.size
    read: list[list[_RowGroup]] = [[] for _ in starts]
    for group in groups:
        for own in read[bisect_right(starts, group.low) - 1 : bisect_right(starts, group.high)]:
            own.append(group)
    if any(len(own) > 1 and sum(group.size for group in own) > 2 * RANGE_BYTES for own in read):
        return []
    ends = [*(start - 1 for start in starts[1:]), max(group.high for group in groups)]
    files = (sorted({group.file for group in own}) for own in read)
    return list(zip(starts, ends, files, strict=True))
