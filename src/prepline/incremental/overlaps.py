"""Under `append`: rows that a file repeats from an earlier one, as when two exports cover the same days.

Two files overlap if one starts or ends with all the other's rows, or if an end of each has the same three rows
or more. Files are compared by their rows as read, so another delimiter or line end hides nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.execution.matching import among
from prepline.incremental.increment import in_partitions
from prepline.names import ORDER, PARTITION, ROW
from prepline.sql import names
from prepline.stats.random import seeded_hash
from prepline.stats.repeats import suspects

if TYPE_CHECKING:
    import pyarrow as pa

FEWEST_SHARED_ROWS = 3
# The base of a polynomial hash modulo 2**64. It is odd, so it has an inverse.
_BASE = 0x9E3779B97F4A7C15
# A file has two ends, so another file is among the first three that have the same rows.
_LONGEST_OVERLAPS = """
    SELECT b.file, b.at_end, a.file, a.at_end, b.size FROM {rows} AS b JOIN (
        SELECT * FROM {rows} WHERE signature IN (SELECT signature FROM {rows} GROUP BY 1 HAVING count(*) > 1)
        QUALIFY row_number() OVER (PARTITION BY signature, whole ORDER BY arrived) <= 3
    ) AS a ON a.signature = b.signature AND a.size = b.size AND a.file <> b.file AND a.arrived < b.arrived
    WHERE b.arrived >= {first_new} AND a.arrived < {before}
        AND (b.size >= {fewest} OR a.whole OR b.whole)
    QUALIFY row_number() OVER (PARTITION BY b.file, b.at_end ORDER BY b.size DESC, a.arrived, a.at_end) = 1
    ORDER BY b.file, b.size DESC, b.at_end"""


class Overlap(NamedTuple):
    partition: int
    at_end: bool
    other: int
    other_at_end: bool
    size: int


class _File(NamedTuple):
    """Arrays with one item for each row, as they stand in the file."""

    digests: Any
    orders: Any

    def end(self, at_end: bool, size: int) -> Any:
        return self.orders[-size:] if at_end else self.orders[:size]


class Overlaps:
    """The longest overlap at each end of the files that have rows from `first_new` on."""

    def __init__(
        self, rows: Relation, columns: Sequence[str], first_new: int, before: int, engine: DuckEngine
    ) -> None:
        """They are compared with the rows whose `_order` is below `before`."""
        self.found: list[Overlap] = []
        self._engine = rows.engine
        if partitions := _sharing_an_end(rows, columns, first_new):
            self._files = _files(rows.where(in_partitions(partitions)), columns)
            found = engine.from_arrow(_ends(self._files)).store()
            limits = {"first_new": first_new, "before": before, "fewest": FEWEST_SHARED_ROWS}
            self.found = [Overlap(*row) for row in found.fetch(_LONGEST_OVERLAPS, **limits)]

    def repeats(self) -> Relation:
        """The `_order` of each row in an overlap whose equal came earlier."""
        import numpy as np
        import pyarrow as pa

        repeats = []
        compared: dict[int, Any] = {}
        for overlap in self.found:
            own = self._files[overlap.partition].end(overlap.at_end, overlap.size)
            other = self._files[overlap.other].end(overlap.other_at_end, overlap.size)
            # A row that stands at both ends of a file has not been loaded twice by the other.
            unused = ~np.isin(other, compared.get(overlap.partition, []))
            compared[overlap.partition] = other
            repeats.append(np.maximum(own, other)[unused])
        return self._engine.from_arrow(pa.table({ORDER: np.concatenate(repeats)})).store()


def identical_rows(
    rows: Relation, key: Sequence[str], columns: Sequence[str], first_new: int, before: int
) -> Relation:
    """The `_order` of each new row that equals one of another file, from before it and below `before`."""
    template = """SELECT _order FROM (
        SELECT _order, _unit, first_value(_unit) OVER (PARTITION BY {columns} ORDER BY _order) AS _first,
            min(_order) OVER (PARTITION BY {columns}) AS _earliest
        FROM {rows}
    ) WHERE _unit <> _first AND _order >= {first_new} AND _earliest < {before}"""
    contested = suspects(rows, [rows.column(column) for column in key])
    return contested.query(template, columns=names(columns), first_new=first_new, before=before).store()


def _sharing_an_end(rows: Relation, columns: Sequence[str], first_new: int) -> list[int]:
    """Every overlap includes the first or the last row of the changed file. That rules most files out."""
    template = """SELECT _unit, min(_row) AS _first, max(_row) AS _last FROM {rows}
        GROUP BY _unit HAVING max(_order) >= {first_new}"""
    bounds = rows.query(template, first_new=first_new).store()
    places = bounds.query("SELECT _unit, _first AS _row FROM {rows} UNION SELECT _unit, _last FROM {rows}")
    ends = among(
        rows.where(in_partitions(partition for partition, *_ in bounds.fetch())), places, [PARTITION, ROW]
    ).store()
    template = """SELECT DISTINCT _unit FROM (
        SELECT _unit, count(*) OVER (PARTITION BY {columns}) AS _files
        FROM (SELECT DISTINCT _unit, {columns} FROM {rows})
    ) WHERE _files > 1"""
    return [partition for (partition,) in among(rows, ends, columns).fetch(template, columns=names(columns))]


def _files(rows: Relation, columns: Sequence[str]) -> dict[int, _File]:
    import numpy as np

    template = "SELECT _unit, {digest} AS _digest, _order FROM {rows} ORDER BY _unit, _row"
    table = rows.arrow(template, digest=seeded_hash(names(columns), "overlap"))
    partitions, digests, orders = (column.to_numpy() for column in table.columns)
    starts = np.flatnonzero(np.diff(partitions)) + 1
    parts = zip(np.split(digests.view(np.uint64), starts), np.split(orders, starts), strict=True)
    return {
        int(partition): _File(*part) for partition, part in zip(partitions[[0, *starts]], parts, strict=True)
    }


def _ends(files: Mapping[int, _File]) -> "pa.RecordBatchReader":
    """A signature of each file's first and last rows, for every number of them: equal rows have equal ones."""
    import numpy as np
    import pyarrow as pa

    longest = max(len(file.digests) for file in files.values())
    powers, inverses = (
        np.cumprod(np.r_[np.uint64(1), np.full(longest - 1, base, np.uint64)])
        for base in (_BASE, pow(_BASE, -1, 2**64))
    )
    kinds = {"file": pa.int64(), "at_end": pa.bool_(), "size": pa.int64(), "whole": pa.bool_()}
    schema = pa.schema({**kinds, "signature": pa.uint64(), "arrived": pa.int64()})

    def batches() -> Iterator["pa.RecordBatch"]:
        for partition, (digests, orders) in files.items():
            count = len(digests)
            terms, sizes = digests * powers[:count], np.arange(1, count + 1)
            last = np.cumsum(terms[::-1]) * inverses[:count][::-1]
            for at_end, signatures, inwards in (
                (False, np.cumsum(terms), orders),
                (True, last, orders[::-1]),
            ):
                about = [np.full(count, partition), np.full(count, at_end), sizes, sizes == count]
                yield pa.record_batch([*about, signatures, np.maximum.accumulate(inwards)], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())
