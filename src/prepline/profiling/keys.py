"""Duplicate rows, and the columns that tell rows apart."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.profiling.findings import ColumnProfile
from prepline.profiling.sampling import trials
from prepline.sql import names, sql

_MOST_PARTS = 3
_MOST_COLUMNS = 12
_MOST_TRIED = 60
_MOST_COMPOSITE = 3
_LONGEST_PART = 100
_LEAST_SERIAL = 30
_IDENTIFIER = re.compile(
    r"(.*_)?(id|uuid|guid|key|pk|no|nr|code|index|idx|sku|isbn|zip|zipcode|postcode|phone)(_\d+)?"
    r"|id_.*|.*number|.*postalcode|.*id"
)
_WORD_IN_ID = re.compile(
    r"(.*_)?(\w*(paid|valid|acid|oid|fluid|liquid|solid|lipid|humid|hybrid)|aid|bid|grid|mid)"
)


def is_named_as_id(column: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(column)) and not _WORD_IN_ID.fullmatch(column)


def is_numbering(column: ColumnProfile) -> bool:
    """Whether it holds whole numbers that name things and measure nothing."""
    if not (column.column.is_whole and column.present):
        return False
    is_serial = column.distinct == column.present == column.max - column.min + 1 >= _LEAST_SERIAL
    return is_serial or (is_named_as_id(column.name) and column.distinct >= _LEAST_SERIAL)


def is_label(column: ColumnProfile) -> bool:
    """Whether its values could name something. Fractions and long text differ from row to row by chance."""
    if column.kind is Kind.NUMBER:
        return column.column.is_whole
    return column.lengths is None or column.lengths.greatest <= _LONGEST_PART


def count_duplicates(rows: Relation, columns: Sequence[ColumnProfile], count: int) -> int:
    if any(one.distinct + (one.missing > 0) == count for one in columns) or not count:
        return 0
    # Only rows that share a nearly unique value, or else a hash of all their values, need comparing.
    finest, values = max(columns, key=lambda one: one.distinct), [one.column.value for one in columns]
    narrows = finest.distinct > 0.9 * count and not finest.missing
    [(duplicates,)] = rows.fetch(
        """SELECT coalesce(sum(n - 1), 0) FROM (
            SELECT count(*) AS n FROM {rows}
            WHERE {digest} IN (SELECT {digest} FROM {rows} GROUP BY 1 HAVING count(*) > 1) GROUP BY {values}
        )""",
        digest=finest.column.value if narrows else sql("hash({values})", values=values),
        values=values,
    )
    return duplicates


def find_keys(
    rows: Relation, sample: Relation, columns: Sequence[ColumnProfile], count: int, duplicates: int
) -> list[list[str]]:
    """The least sets of columns without gaps that tell apart all rows but the duplicates."""
    different = count - duplicates
    whole = [one for one in columns if not one.missing and is_label(one) and one.distinct > 1]
    keys = [[one.name] for one in whole if one.distinct == different]
    if any(is_named_as_id(column) or column == columns[0].name for [column] in keys):
        return keys
    parts = sorted(
        (one for one in whole if one.distinct < different), key=lambda c: not is_named_as_id(c.name)
    )
    composite: list[list[str]] = []
    for candidate in islice(_combinations(parts[:_MOST_COLUMNS], different), _MOST_TRIED):
        key = [one.name for one in columns if one in candidate]
        if len(composite) == _MOST_COMPOSITE or (composite and len(key) > len(composite[0])):
            break
        finest = max(candidate, key=lambda one: one.distinct).column.sql
        *tries, _ = trials(rows, count, finest)
        if sample is not rows and not all(_tells_apart(some, key, duplicates) for some in [sample, *tries]):
            continue
        if _groups(rows, key) == different:
            composite.append(key)
    return keys + composite


def _combinations(parts: Sequence[ColumnProfile], rows: int) -> Iterator[tuple[ColumnProfile, ...]]:
    for size in range(2, _MOST_PARTS + 1):
        yield from (some for some in combinations(parts, size) if math.prod(c.distinct for c in some) >= rows)


def _groups(rows: Relation, key: Sequence[str]) -> int:
    return rows.fetch("SELECT count(*) FROM (SELECT DISTINCT {key} FROM {rows})", key=names(key))[0][0]


def _tells_apart(rows: Relation, key: Sequence[str], duplicates: int) -> bool:
    return not rows.fetch(
        "SELECT 1 FROM {rows} GROUP BY {key} HAVING min(hash({x})) <> max(hash({x})) LIMIT 1",
        key=names(key),
        x=[rows.column(column).value for column in (rows.data_columns if duplicates else ["_order"])],
    )
