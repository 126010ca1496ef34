"""The four sampling methods, and the report on a sample."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from prepline.engines import Relation
from prepline.engines.output import Output
from prepline.errors import DataError, counted
from prepline.sampling.shares import stratum_shares
from prepline.sampling.urn import Urn
from prepline.spec.sample import Sample
from prepline.sql import name, names, same
from prepline.stats.distance import sample_distance
from prepline.stats.savings import savings
from prepline.steps.scope import Scope

MOST_DRAWS = 1_000_000_000
_WIDE, _COLUMNS_AT_ONCE = 100, 25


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
        urn = Urn.of(rows, scope.key, seed)
        drawn = urn.with_replacement(size) if sample.method == "srswr" else _simple(urn, size)
    # Sorted, so that even a reader who gives no order sees the same sample each time.
    order = [column for column in scope.key if column in rows.types] or rows.columns
    drawn = drawn.query("SELECT * FROM {rows} ORDER BY {order}", order=names(order)).store()
    distances = dict(_distances(drawn, rows))
    measured = {column: distance for column, distance in distances.items() if distance is not None}
    greatest = max(measured.values(), default=None)
    details |= savings("rows", count, drawn.count(), "greatest distance of a column", greatest)
    return Output({name: drawn}, details={"method": sample.method, **details, "distances": measured})


def _distances(drawn: Relation, rows: Relation) -> Iterator[tuple[str, float | None]]:
    """Each column takes a few queries, and planning one takes as long as its table is wide."""
    columns = rows.data_columns
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        part, sides = columns[start : start + _COLUMNS_AT_ONCE], [drawn, rows]
        if len(columns) > _WIDE:
            sides = [side.select(part).store() for side in sides]
        yield from ((column, sample_distance(sides[0], sides[1], column)) for column in part)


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


def _simple(urn: Urn, size: int) -> Relation:
    return urn.without_replacement(urn.rows.engine.query("SELECT {size} AS _upto_0", size=size))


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
    return Urn.of(rows, key, seed, by).without_replacement(sizes), {"strata": found}


def _clusters(
    sample: Sample, rows: Relation, by: Sequence[str], seed: str
) -> tuple[Relation, dict[str, Any]]:
    clusters = rows.query("SELECT DISTINCT {by} FROM {rows}", by=names(by)).store()
    found = clusters.count()
    size = _size(sample, found, "cluster")
    drawn = rows.query(
        "SELECT {columns} FROM {rows} AS r JOIN {chosen} AS c ON {same}",
        columns=[name("r", column) for column in rows.columns],
        chosen=_simple(Urn.of(clusters, by, seed), size).store().sql,
        same=same("r", "c", by),
    )
    return drawn, {"clusters": found, "clusters_drawn": size}
