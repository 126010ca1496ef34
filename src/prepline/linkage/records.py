"""Rows as linkage sees them: each with a lasting name and a number, and its values made comparable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from prepline.columns import Column
from prepline.engines import Relation
from prepline.linkage.comparisons import Comparison, comparisons_of
from prepline.linkage.fields import Field, unless_stand_in
from prepline.names import ORDER, SOURCE
from prepline.sql import FALSE, Sql, aliased, any_of, case, cast, expr, joined, name, names, sql
from prepline.stats.chance import key_text, with_chance

_SAMPLED_RECORDS = 20_000
# Enough to show the model that a record repeats. Further copies would only multiply the pairs.
_MOST_COPIES = 6


def members_of(rows: Relation, columns: Sequence[Column], key: Sequence[str]) -> Relation:
    """`id` (from 1), `member` (a name that lasts from run to run), `origin`, `_order`, and `v0`, `v1`, …

    All but `_order` depend on the rows' values alone.
    """
    source = sql("coalesce({x}, '')", x=name(SOURCE)) if SOURCE in rows.types else sql("''")
    values = [column.sql for column in columns]
    known_by = _key_label(names(key)) if key else sql("substr(md5({x}), 1, 20)", x=key_text(values))
    named = rows.with_columns({"_member": sql("{source} || ':' || {key}", source=source, key=known_by)})
    return named.query(
        """SELECT id, _order, origin, {slots},
            CASE WHEN nth > 1 THEN member || '#' || CAST(nth AS VARCHAR) ELSE member END AS member
        FROM (
            SELECT *, id + 1 - max(CASE WHEN member IS DISTINCT FROM previous THEN id END)
                OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS nth
            FROM (
                SELECT row_number() OVER by_value AS id, lag(_member) OVER by_value AS previous,
                    _member AS member, {source} AS origin, _order, {values}
                FROM {rows} WINDOW by_value AS (ORDER BY {order})
            )
        )""",
        source=source,
        slots=[name(f"v{index}") for index in range(len(values))],
        values=aliased({f"v{index}": value for index, value in enumerate(values)}),
        order=_by_value(named, key),
    ).store()


def _key_label(parts: Sequence[Sql]) -> Sql:
    """Readable, and different for any two keys."""
    escaped = sql(
        "regexp_replace({x}, {special}, {escape}, 'g')", x=Sql("{x}"), special=r"[\\/#]", escape=r"\\\0"
    )
    texts = [sql(escaped.text, x=cast(part, "VARCHAR")) for part in parts]
    return expr("{parts}", parts=joined(" || '/' || ", [sql("coalesce({x}, '\\N')", x=x) for x in texts]))


def _by_value(named: Relation, key: Sequence[str]) -> list[Sql]:
    order = [*names([SOURCE] if SOURCE in named.types else []), *names(key), name("_member")]
    rest = [column for column in named.data_columns if column not in (*key, "_member")]
    (repeats,) = named.aggregate([sql("count(*) - count(DISTINCT _member)")])
    if repeats and rest:
        order.append(sql("md5({text})", text=key_text(names(rest))))
    return [*order, name(ORDER)]


def sample_of(rows: Relation, count: int, seed: int) -> Relation:
    """Up to 20,000 of the rows, numbered from 0 in `place` in random order."""
    return (
        with_chance(rows, ["id"], seed)
        .query("SELECT * FROM {rows} ORDER BY _chance, id LIMIT {most}", most=min(count, _SAMPLED_RECORDS))
        .query("SELECT *, row_number() OVER (ORDER BY _chance, id) - 1 AS place FROM {rows}")
        .store()
    )


@dataclass(frozen=True)
class Records:
    """What is compared: `id`, `source` (a number), and each field's value and commonness."""

    rows: Relation
    fields: Sequence[Field]
    sizes: Sequence[int]
    """The number of records from each source."""
    copies: Relation
    """Rows left out as further copies: `id`, and the `first` and `second` records that they equal."""
    chance_agreement: Sequence[float]
    """For each field, how likely two rows are to hold the same value."""
    link_only: bool
    seed: int

    @property
    def count(self) -> int:
        return sum(self.sizes)

    @property
    def pair_count(self) -> int:
        within = sum(math.comb(size, 2) for size in self.sizes) if self.link_only else 0
        return math.comb(self.count, 2) - within

    @property
    def by_source(self) -> bool:
        """Whether it may say something about a pair that both its records are from one source."""
        return len(self.sizes) > 1 and not self.link_only

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return comparisons_of(self.fields, self.by_source)

    @cached_property
    def sample(self) -> Relation:
        return sample_of(self.rows, self.count, self.seed)

    def may_pair(self, left: str = "a", right: str = "b") -> Sql:
        column = "source" if self.link_only else "id"
        return expr("{a} <> {b}", a=name(left, column), b=name(right, column))

    def sides(self, pairs: Relation, columns: Sequence[str]) -> Relation:
        """The pairs `l`, `r` with these columns of both records, as `<column>_l` and `<column>_r`."""
        both = {f"{column}_{side}": name(alias, column) for column in columns for alias, side in ("al", "br")}
        return pairs.query(
            "SELECT {items} FROM {rows} AS p JOIN {records} AS a ON a.id = p.l JOIN {records} AS b ON b.id = p.r",
            items=[sql("p.*"), *aliased(both)],
            records=self.rows.sql,
        )


def records_of(
    members: Relation, fields: Sequence[Field], *, link_only: bool, seed: int, judged: Relation | None
) -> Records:
    """`judged` has the `id` of each row that a verdict names: those are never left out as copies."""
    origins = [origin for (origin,) in members.fetch("SELECT DISTINCT origin FROM {rows} ORDER BY origin")]
    source = case([(sql("origin = {x}", x=origin), index) for index, origin in enumerate(origins)], 0)
    comparable = {field.slot: field.comparable(members.column(f"v{field.slot[1:]}")) for field in fields}
    rows = members.project({"id": name("id"), "source": source, **comparable}).store()
    rows = rows.with_columns({f.slot: unless_stand_in(f.sql) for f in fields if f.form != "amount"})
    rows = rows.where(any_of(sql("{x} IS NOT NULL", x=field.sql) for field in fields))
    copies = _further_copies(rows.where(FALSE) if link_only else rows, fields, judged)
    counts = [rows.query(_VALUE_COUNTS, x=field.sql).store() for field in fields]
    moments = [_moments(rows, field, repeated) for field, repeated in zip(fields, counts, strict=True)]
    kept = rows.query(
        "SELECT r.*, {commonness} FROM {rows} AS r {joins} WHERE r.id NOT IN (SELECT id FROM {copies})",
        commonness=aliased(
            {
                field.commonness: sql(
                    "coalesce({n}, 1) / {typical}", n=name(f"n{field.slot}", "n"), typical=m[0]
                )
                for field, m in zip(fields, moments, strict=True)
            }
        ),
        joins=joined(
            " ",
            [
                sql(
                    "LEFT JOIN {t} AS {n} ON {n}.x = r.{x}",
                    t=table.sql,
                    n=name(f"n{field.slot}"),
                    x=field.sql,
                )
                for field, table in zip(fields, counts, strict=True)
            ],
        ),
        copies=copies.sql,
    ).store()
    sizes = dict(kept.fetch("SELECT source, count(*) FROM {rows} GROUP BY source"))
    chances = [chance for _, chance in moments]
    return Records(
        kept, fields, [sizes.get(i, 0) for i in range(len(origins))], copies, chances, link_only, seed
    )


_VALUE_COUNTS = (
    "SELECT {x} AS x, count(*) AS n FROM {rows} WHERE {x} IS NOT NULL GROUP BY {x} HAVING count(*) > 1"
)


def _moments(rows: Relation, field: Field, repeated: Relation) -> tuple[float, float]:
    """How many rows hold the typical row's value, and the chance that two values agree."""
    (present,) = rows.aggregate([sql("count({x})", x=field.sql)])
    (agreeing,) = repeated.aggregate([sql("coalesce(sum(n * (n - 1)), 0)")])
    if present < 2:
        return 1.0, 1.0
    return 1 + agreeing / present, agreeing / (present * (present - 1))


def _further_copies(rows: Relation, fields: Sequence[Field], judged: Relation | None) -> Relation:
    values = [field.sql for field in fields]
    free = rows.where(sql("id NOT IN (SELECT id FROM {judged})", judged=judged.sql)) if judged else rows
    crowds = free.query(
        "SELECT {x} FROM {rows} GROUP BY {x} HAVING count(*) > {most}", x=values, most=_MOST_COPIES
    )
    crowds = crowds.store()
    return (
        (free if crowds.count() else free.where(FALSE))
        .query(
            """SELECT id, first, second FROM (
                SELECT id, row_number() OVER w AS nth, first_value(id) OVER w AS first,
                    nth_value(id, 2) OVER w AS second
                FROM {rows} WINDOW w AS (PARTITION BY {x} ORDER BY id)
            ) WHERE nth > {most}""",
            x=values,
            most=_MOST_COPIES,
        )
        .store()
    )


def with_swaps(records: Records) -> Records:
    """Notes the fields whose values change places: a first and a last name, or any two seen to do so."""
    wordy = [field for field in records.fields if field.form in ("word", "words")][:12]
    ranked = []
    for a, b in combinations(wordy, 2):
        ((seen,),) = records.sample.fetch(
            """SELECT count(*) FROM (SELECT DISTINCT {a} AS x, {b} AS y FROM {rows} WHERE {a} < {b}) AS p
            JOIN (SELECT DISTINCT {b} AS x, {a} AS y FROM {rows}) AS q USING (x, y)""",
            a=a.sql,
            b=b.sql,
        )
        named = {a.role, b.role} == {"name", "family"}
        if named or seen >= 2:
            ranked.append((not named, -seen, a.slot, b.slot))
    partners: dict[str, str] = {}
    for *_, first, second in sorted(ranked):
        if first not in partners and second not in partners:
            partners |= {first: second, second: first}
    return replace(records, fields=[replace(f, swaps_with=partners.get(f.slot)) for f in records.fields])
