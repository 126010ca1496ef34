"""Seeded random numbers, and random assignment of rows. They depend on no engine, version or scan order."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from prepline.columns import Column
from prepline.engines import Relation
from prepline.sql import Sql, aliased, case, cast, expr, joined, name, names, same, sql, total

RANDOM = "_random_key"
PART = "_part"
RANDOM_BITS = 63

_LOW_32 = 2**32 - 1
_BUCKET_BITS = 10


def key_text(values: Sequence[Sql]) -> Sql:
    """Text that is unique for each tuple: each part carries its length, and a null is not ''."""
    template = "coalesce(CAST(length({text}) AS VARCHAR) || ':' || {text}, '-')"
    return sql("concat({parts})", parts=[sql(template, text=cast(value, "VARCHAR")) for value in values])


def seeded_hash(values: Sequence[Sql], seed: object) -> Sql:
    """A whole number, uniform below 2**63, that is a function of the values and the seed alone."""
    digits = sql("substr(md5({seed} || {text}), 1, 15)", seed=f"{seed}/", text=key_text(values))
    return expr("CAST('0x' || {digits} AS BIGINT) * 8", digits=digits)


def with_random(rows: Relation, identity: Sequence[str], seed: object) -> Relation:
    """Adds `_random_key`, which orders rows at random. The `identity` columns must tell all rows apart."""
    first = Column(identity[0], rows.types[identity[0]])
    if len(identity) > 1 or first.type not in ("BIGINT", "INTEGER", "SMALLINT", "TINYINT"):
        return rows.with_columns({RANDOM: seeded_hash(names(identity), seed)}).store()
    # Ten times as fast as md5: a 32-bit mixer (Wellons's constants) whose products stay inside a BIGINT.
    digest = sha256(str(seed).encode()).digest()
    parts = {
        "x": cast(first.sql, "BIGINT"),
        "h": name(RANDOM),
        "low": _LOW_32,
        "a": int.from_bytes(digest[:4]),
        "b": int.from_bytes(digest[4:8]),
    }
    for template in (
        "(({x} & {low}) + (({x} >> 32) & {low}) * 625341585 + {a}) & {low}",
        "(xor({h}, {h} >> 16) * 569420461 + {b}) & {low}",
        "(xor({h}, {h} >> 15) * 1935289751) & {low}",
        "xor({h}, {h} >> 15) * 2147483648 + abs({x} % 2147483647)",
    ):
        rows = rows.with_columns({RANDOM: expr(template, **parts)}, {RANDOM: "BIGINT"})
    return rows


def apportion(amount: int, weights: Sequence[float]) -> list[int]:
    """Whole shares of `amount` in proportion to the weights, by largest remainder; ties go to the first."""
    whole = sum(weights)
    exact = [amount * weight / whole if whole else 0 for weight in weights]
    shares = [int(share) for share in exact]
    by_remainder = sorted(range(len(shares)), key=lambda index: shares[index] - exact[index])
    for index in by_remainder[: amount - sum(shares) if whole else 0]:
        shares[index] += 1
    return shares


def assign_parts(
    rows: Relation, strata: Sequence[str], sizes: Relation, among: Sql | None = None
) -> Relation:
    """Adds `_part`: in order of `_random_key`, each stratum's rows fill part 0, then part 1, and so on.

    `sizes` has the `strata` columns and `_upto_0`, `_upto_1`, …: how many rows the parts up to that one
    hold together. Rows beyond the last go to one more part. With `among`, only those rows count.

    Only the few rows near a boundary are sorted: the rest are counted in buckets.
    """
    ends = [column for column in sizes.columns if column not in strata]
    counted = (rows.where(among) if among else rows).project(
        {
            **{column: name(column) for column in (*strata, RANDOM)},
            "_bucket": expr("{random} >> {shift}", random=name(RANDOM), shift=RANDOM_BITS - _BUCKET_BITS),
        }
    )
    keys: Mapping[str, object] = {"keys": [*names(strata), name("_bucket")]}
    within = joined(" ", [sql("PARTITION BY {strata}", strata=names(strata))] if strata else [])
    boundary = counted.query(
        """SELECT b.*, {ends} FROM (
            SELECT {keys}, count(*) AS _size, sum(count(*)) OVER ({within} ORDER BY _bucket) AS _end
            FROM {rows} GROUP BY {keys}
        ) AS b JOIN {sizes} AS s ON {same}
        WHERE {holds_an_end}""",
        ends=[name("s", end) for end in ends],
        within=within,
        sizes=sizes.sql,
        same=same("b", "s", strata),
        holds_an_end=joined(" OR ", [sql("{e} BETWEEN _end - _size + 1 AND _end", e=name(e)) for e in ends]),
        **keys,
    ).store()
    last_numbers = {
        end: sql("max(CASE WHEN _rank = {end} THEN _random_key END)", end=name(end)) for end in ends
    }
    limits = counted.query(
        """SELECT {items} FROM (
            SELECT b.*, r._random_key,
                _end - _size + row_number() OVER (PARTITION BY {bucket} ORDER BY r._random_key) AS _rank
            FROM {rows} AS r JOIN {boundary} AS b ON {same} AND r._bucket = b._bucket
        ) {grouped}""",
        items=[*names(strata), *aliased(last_numbers)],
        bucket=[name("b", column) for column in (*strata, "_bucket")],
        boundary=boundary.sql,
        same=same("r", "b", strata),
        grouped=joined(" ", [sql("GROUP BY {strata}", strata=names(strata))] if strata else []),
    ).store()
    part = total(case([(sql("r._random_key <= {limit}", limit=name("l", end)), 0)], 1) for end in ends)
    return rows.query(
        "SELECT r.*, {part} AS _part FROM {rows} AS r LEFT JOIN {limits} AS l ON {same}",
        part=part,
        limits=limits.sql,
        same=same("r", "l", strata),
    )
