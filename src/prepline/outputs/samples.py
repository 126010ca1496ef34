"""Samples that are exact in size, and depend only on the rows and the seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from heapq import nsmallest
from random import Random
from typing import Any

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.errors import DataError, counted
from prepline.outputs import Output
from prepline.spec.summary import Sample
from prepline.sql import Sql, case, name, names, same, sql
from prepline.stats.distributions import sample_distance
from prepline.stats.random import PART, RANDOM, apportion, assign_parts, seeded_hash, with_random
from prepline.stats.sampling import blended
from prepline.steps.reduction import size_and_error
from prepline.steps.scope import Scope

MOST_DRAWS = 1_000_000_000
_WIDE, _COLUMNS_AT_ONCE = 100, 25

_HASH, _COPY, _BLEND = "_sample_hash", "_copy", "_blend"
_LEADING_COLUMNS, _MOST_BLENDED = 4, 6
_MOST_ROWS_PER_HASH = 4


@dataclass(frozen=True)
class SamplingFrame:
    """A narrow list of the table's rows, from which to draw without sorting the wide ones.

    Rows have no order and may have no key, so each gets a seeded hash of some of its values. Rows that share a
    hash are numbered as copies, and each copy gets its own random number: identical rows are drawn independently.
    """

    rows: Relation
    """The table's rows, with their hashes."""
    units: Relation
    """One for each row: its strata, hash, copy number and random number."""
    strata: Sequence[str]
    count: int
    seed: str
    has_copies: bool

    @classmethod
    def of(cls, rows: Relation, key: Sequence[str], seed: str, strata: Sequence[str] = ()) -> "SamplingFrame":
        count = rows.count()
        hashed, distinct = _with_hashes(rows, key, count, seed)
        hashed = hashed.with_columns({_HASH: sql("coalesce({c}, 0)", c=name(RANDOM))}).select(
            [*rows.columns, _HASH]
        )
        units = hashed.select([*strata, _HASH])
        if distinct == count:
            units = units.with_columns({_COPY: Sql("1"), RANDOM: name(_HASH)})
        else:
            random = case([(Sql("_copy = 1"), name(_HASH))], seeded_hash(names([_HASH, _COPY]), seed))
            units = _numbered(units, strata, [_HASH]).with_columns({RANDOM: random}).store()
        return cls(hashed, units, strata, count, seed, distinct != count)

    def without_replacement(self, sizes: Relation) -> Relation:
        """`sizes` has the strata, and in `_upto_0` how many rows to draw from each."""
        drawn = sql("{part} = 0", part=name(PART))
        if self.has_copies:
            return self._rows_for(assign_parts(self.units, self.strata, sizes).where(drawn))
        assigned = assign_parts(self.rows.with_columns({RANDOM: name(_HASH)}), self.strata, sizes)
        return assigned.where(drawn).drop([_HASH, RANDOM, PART])

    def with_replacement(self, size: int) -> Relation:
        drawn = self.units.query(
            """SELECT _sample_hash, _copy
            FROM (
                SELECT _sample_hash, _copy, row_number() OVER (ORDER BY _sample_hash, _copy) - 1 AS place
                FROM {rows}
            ) AS t
            JOIN (SELECT ({random} >> 3) % {count} AS place FROM range({size}) AS draws(draw)) AS d
            ON t.place = d.place""",
            random=seeded_hash([name("draw")], f"{self.seed}/draws"),
            count=self.count,
            size=size,
        )
        return self._rows_for(drawn)

    def _rows_for(self, units: Relation) -> Relation:
        keys = [*self.strata, _HASH]
        drawn = units.select([*keys, _COPY]).store()
        columns = [column for column in self.rows.columns if column != _HASH]
        candidates = self.rows.query(
            "SELECT * FROM {rows} WHERE _sample_hash IN (SELECT _sample_hash FROM {drawn})", drawn=drawn.sql
        )
        return _numbered(candidates, self.strata, columns).query(
            "SELECT {columns} FROM {rows} AS r JOIN {drawn} AS d ON {same}",
            columns=[name("r", column) for column in columns],
            drawn=drawn.sql,
            same=same("r", "d", [*keys, _COPY]),
        )


def draw_sample(name: str, sample: Sample, rows: Relation, scope: Scope) -> Output:
    by = list(dict.fromkeys(rows.column(column).name for column in sample.by))
    rows = rows.store() if rows.costly else rows
    count = rows.count()
    # With the name in the seed, two samples of one table are independent.
    seed = f"{scope.seed}/sample/{name}"
    details: dict[str, Any] = {}
    if not count:
        scope.warn(f"{sample.from_!r} has no rows, so the sample is empty.")
        drawn = rows
    elif sample.method == "cluster":
        drawn, details = _clusters(sample, rows, by, seed)
    elif sample.method == "stratified":
        drawn, details = _stratified(sample, rows, by, scope.key, seed)
    else:
        size = _size(sample, count, "row")
        frame = SamplingFrame.of(rows, scope.key, seed)
        drawn = frame.with_replacement(size) if sample.method == "srswr" else _simple(frame, size)
    # Sorted, so that even a reader who gives no order sees the same sample each time.
    order = [column for column in scope.key if column in rows.types] or rows.columns
    drawn = drawn.query("SELECT * FROM {rows} ORDER BY {order}", order=names(order)).store()
    distances = dict(_distances(drawn, rows))
    measured = {column: distance for column, distance in distances.items() if distance is not None}
    greatest = max(measured.values(), default=None)
    details |= size_and_error("rows", count, drawn.count(), "greatest distance of a column", greatest)
    return Output({name: drawn}, details={"method": sample.method, **details, "distances": measured})


def _distances(drawn: Relation, rows: Relation) -> Iterator[tuple[str, float | None]]:
    """Each column takes a few queries, and planning one takes as long as its table is wide."""
    columns = rows.data_columns
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        part, both = columns[start : start + _COLUMNS_AT_ONCE], [drawn, rows]
        if len(columns) > _WIDE:
            both = [one.select(part).store() for one in both]
        yield from ((column, sample_distance(both[0], both[1], column)) for column in part)


def _size(sample: Sample, available: int, unit: str) -> int:
    size = sample.size or max(
        1, int((Decimal(repr(sample.fraction)) * available).to_integral_value(ROUND_HALF_UP))
    )
    if sample.method == "srswr":
        if size > MOST_DRAWS:
            raise DataError(f"a sample can have at most {MOST_DRAWS:,} rows. Lower `size` or `fraction`.")
    elif size > available:
        replacing = ", or draw with replacement by `method: srswr`" if sample.method == "srswor" else ""
        raise DataError(
            f"the sample asks for {counted(size, unit)}, but {sample.from_!r} has only {available:,}. "
            f"Lower `size`, give a `fraction`{replacing}."
        )
    return size


def _simple(frame: SamplingFrame, size: int) -> Relation:
    return frame.without_replacement(frame.rows.engine.query("SELECT {size} AS _upto_0", size=size))


def _stratified(
    sample: Sample, rows: Relation, by: Sequence[str], key: Sequence[str], seed: str
) -> tuple[Relation, dict[str, Any]]:
    import pyarrow as pa

    size = _size(sample, rows.count(), "row")
    strata = rows.query(
        """SELECT {by}, count(*) AS _count, row_number() OVER (ORDER BY {by}) AS _stratum
        FROM {rows} GROUP BY {by}""",
        by=names(by),
    ).store()
    if (found := strata.count()) > size:
        raise DataError(
            f"{counted(size, 'row')} cannot cover the {found:,} strata of {', '.join(by)}: each gets at "
            f"least one row. Ask for {found:,} rows or more, or stratify by a coarser column."
        )
    counts = strata.arrow("SELECT _count FROM {rows} ORDER BY _stratum").column(0).to_pylist()
    shares = pa.table({"_stratum": range(1, found + 1), "_upto_0": stratum_shares(size, counts)})
    sizes = strata.query(
        "SELECT {by}, _upto_0 FROM {rows} AS s JOIN {shares} AS n ON s._stratum = n._stratum",
        by=names(by),
        shares=rows.engine.from_arrow(shares).sql,
    ).store()
    return SamplingFrame.of(rows, key, seed, by).without_replacement(sizes), {"strata": found}


def _clusters(
    sample: Sample, rows: Relation, by: Sequence[str], seed: str
) -> tuple[Relation, dict[str, Any]]:
    clusters = rows.query("SELECT DISTINCT {by} FROM {rows}", by=names(by)).store()
    found = clusters.count()
    size = _size(sample, found, "cluster")
    drawn = rows.query(
        "SELECT {columns} FROM {rows} AS r JOIN {chosen} AS c ON {same}",
        columns=[name("r", column) for column in rows.columns],
        chosen=_simple(SamplingFrame.of(clusters, by, seed), size).store().sql,
        same=same("r", "c", by),
    )
    return drawn, {"clusters": found, "clusters_drawn": size}


def _with_hashes(rows: Relation, key: Sequence[str], count: int, seed: str) -> tuple[Relation, int | None]:
    """Adds `_random_key` from columns that tell most rows apart. Also returns their distinct count, if known.

    The draw is unbiased with any columns, but rows that share a hash have to be sorted.
    """
    for hashed, identity in _identities(rows, key, seed):
        distinct = hashed.query("SELECT DISTINCT {columns} FROM {rows}", columns=names(identity)).count()
        if distinct * _MOST_ROWS_PER_HASH >= count:
            return with_random(hashed, identity, seed), distinct
    return with_random(rows, rows.columns, seed), None


def _identities(rows: Relation, key: Sequence[str], seed: str) -> Iterator[tuple[Relation, Sequence[str]]]:
    """The cheapest first: turning values into text is the slowest part of a draw."""
    if key and set(key) <= rows.types.keys():
        yield rows, key
    yield rows, rows.columns[:1]
    columns = [rows.column(column) for column in rows.columns]
    if numbers := [column.finite for column in columns if column.kind is Kind.NUMBER][:_MOST_BLENDED]:
        magnitudes = rows.aggregate([sql("max(abs({x}))", x=x) for x in numbers])
        yield (
            rows.with_columns({_BLEND: blended(dict(zip(numbers, magnitudes, strict=True)), Random(seed))}),
            [_BLEND],
        )
    if len(columns) > _LEADING_COLUMNS:
        yield rows, rows.columns[:_LEADING_COLUMNS]


def _numbered(rows: Relation, strata: Sequence[str], order: Sequence[str]) -> Relation:
    return rows.query(
        "SELECT *, row_number() OVER (PARTITION BY {keys} ORDER BY {order}) AS _copy FROM {rows}",
        keys=names([*strata, _HASH]),
        order=names(order),
    )


def stratum_shares(size: int, counts: Sequence[int]) -> list[int]:
    """In proportion to the counts and at least 1 each, for a size between their number and their sum."""
    whole = sum(counts)
    shares = [max(1, size * count // whole) for count in counts]
    if (spare := size - sum(shares)) < 0:
        return _shares_after_minimum(size, counts)
    for index in nsmallest(spare, range(len(counts)), key=lambda i: shares[i] * whole - size * counts[i]):
        shares[index] += 1
    return shares


def _shares_after_minimum(size: int, counts: Sequence[int]) -> list[int]:
    """Small strata get their one row, and the others share what is left."""
    weights, whole = list(counts), sum(counts)
    for index in sorted(range(len(counts)), key=counts.__getitem__):
        if size * counts[index] >= whole:
            break
        size, whole, weights[index] = size - 1, whole - counts[index], 0
    return [share if weight else 1 for share, weight in zip(apportion(size, weights), weights, strict=True)]
