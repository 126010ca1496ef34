"""Assigns rows, or whole groups, to the parts of a split. Rows with a `_known` part keep it."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.errors import DataError
from prepline.spec.table import Split
from prepline.sql import NULL, Sql, aliased, cast, count_where, expr, joined, name, names, same, sql
from prepline.stats.random import PART, apportion, assign_parts, seeded_hash, with_random

KNOWN = "_known"
STRATUM = "_stratum_"
MOST_STRATA = 10_000


def assign_rows(
    rows: Relation, identity: Sequence[str], strata: Sequence[str], split: Split, seed: int
) -> Relation:
    """Adds `_part`, so that each stratum is within one row of its shares."""
    known = name(KNOWN) if KNOWN in rows.types else NULL
    parts = range(split.folds or 2)
    taken = {f"_in_{p}": count_where(sql("{known} = {part}", known=known, part=p)) for p in parts}
    counts = rows.query(
        "SELECT {items}, row_number() OVER ({ordered}) AS _number FROM {rows} {grouped}",
        items=[*names(strata), *aliased({"_size": sql("count(*)"), **taken})],
        ordered=_clause("ORDER BY", strata),
        grouped=_clause("GROUP BY", strata),
    ).store()
    _refuse_too_many(counts.count())
    found = counts.fetch("SELECT _size, {taken} FROM {rows} ORDER BY _number", taken=names(taken))
    if all(size == sum(had) for size, *had in found):
        return rows.with_columns({PART: cast(known, "INTEGER")})
    wanted = _wanted([size for size, *_ in found], split)
    ends = [_ends(goal, had, size - sum(had)) for goal, (size, *had) in zip(wanted, found, strict=True)]
    columns = [f"_upto_{part}" for part in parts[:-1]]
    sizes = counts.query(
        """SELECT {items} FROM {rows} AS c
        JOIN (VALUES {ends}) AS e (_number, {columns}) ON c._number = e._number""",
        items=names([*strata, *columns]),
        ends=[sql("({row})", row=[number, *row]) for number, row in enumerate(ends, 1)],
        columns=names(columns),
    )
    new = sql("{known} IS NULL", known=known) if KNOWN in rows.types else None
    assigned = assign_parts(with_random(rows, identity, f"split {seed}"), strata, sizes, among=new)
    return assigned.with_columns({PART: sql("coalesce({known}, _part)", known=known)})


def assign_groups(rows: Relation, group: Sql, strata: Sequence[str], split: Split, seed: int) -> Relation:
    """Adds `_part`, the same for all rows of a group. A group counts towards the rarest stratum in it."""
    rows = rows.with_columns(
        {"_group": group, **({} if KNOWN in rows.types else {KNOWN: cast(None, "TINYINT")})}
    )
    rarity = rows.query(
        "SELECT {items} FROM {rows} {grouped}",
        items=[
            *names(strata),
            sql("row_number() OVER (ORDER BY {by}) AS _rarity", by=[sql("count(*)"), *names(strata)]),
        ],
        grouped=_clause("GROUP BY", strata),
    ).store()
    _refuse_too_many(rarity.count())
    # max(_known): when two entities merge, the result is in the training set if either was.
    groups = rows.query(
        """SELECT *,
            sum(_size) OVER stratum AS _all,
            sum(_unplaced) OVER stratum AS _new,
            sum(sign(_unplaced)) OVER stratum AS _new_groups,
            sum(CASE WHEN _known = 0 THEN _size ELSE 0 END) OVER stratum AS _tested,
            sum(_unplaced) OVER queue AS _end,
            row_number() OVER queue AS _turn
        FROM (
            SELECT _group, {random} AS _random_key, min(_rarity) AS _rarity, max(_known) AS _known,
                count(*) AS _size, CASE WHEN max(_known) IS NULL THEN count(*) ELSE 0 END AS _unplaced
            FROM {rows} AS r JOIN {rarity} AS s ON {same} GROUP BY _group
        )
        WINDOW stratum AS (PARTITION BY _rarity),
            queue AS (PARTITION BY _rarity ORDER BY _known NULLS LAST, _random_key, _group)""",
        random=seeded_hash([name("_group")], f"split {seed}"),
        rarity=rarity.sql,
        same=same("r", "s", strata),
    )
    return rows.query(
        """SELECT r.*, g._part FROM {rows} AS r
        JOIN (SELECT _group, CAST(coalesce(_known, {part}) AS INTEGER) AS _part FROM {groups}) AS g
        ON r._group = g._group""",
        part=_group_part(split),
        groups=groups.sql,
    )


def _group_part(split: Split) -> Sql:
    """Groups are lined up in random order, and each goes to the part in which its middle row falls."""
    middle = expr("_end - _size / 2")
    if split.folds:
        # Where new groups are few, taking turns fills every fold; each stratum starts at another.
        return expr(
            """(_rarity + CASE WHEN _new_groups < 4 * {k} THEN _turn ELSE floor({middle} * {k} / _new) END)
            % {k}""",
            middle=middle,
            k=split.folds,
        )
    return sql(
        "CASE WHEN {middle} <= _all * {share} - _tested AND _tested + _end < _all THEN 0 ELSE 1 END",
        middle=middle,
        share=split.test,
    )


def _wanted(sizes: Sequence[int], split: Split) -> list[list[int]]:
    """For each stratum, the rows that each part should hold."""
    if not split.folds:
        tests = apportion(round(sum(sizes) * (split.test or 0)), sizes)
        held = [max(0, min(test, size - 1)) for test, size in zip(tests, sizes, strict=True)]
        return [[test, size - test] for test, size in zip(held, sizes, strict=True)]
    # The remainders go round-robin across strata, so that the folds' totals are even too.
    wanted, start = [], 0
    for size in sizes:
        each, extra = divmod(size, split.folds)
        wanted.append([each + ((fold - start) % split.folds < extra) for fold in range(split.folds)])
        start += extra
    return wanted


def _ends(wanted: Sequence[int], had: Sequence[int], new: int) -> list[int]:
    """The cumulative number of new rows that each part but the last takes."""
    shares = apportion(new, [max(0, goal - count) for goal, count in zip(wanted, had, strict=True)])
    return [sum(shares[: part + 1]) for part in range(len(shares) - 1)]


def _refuse_too_many(strata: int) -> None:
    if strata > MOST_STRATA:
        raise DataError(
            f"there are {strata:,} strata, and at most {MOST_STRATA:,} are supported. Stratify by a column of "
            "fewer values, or say `stratify: false`."
        )


def _clause(keyword: str, columns: Sequence[str]) -> Sql:
    return joined(" ", [Sql(keyword), names(columns)] if columns else [])
