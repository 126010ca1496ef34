"""Rows prepared for linkage: each with a stable name, a number and normalised values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

from prepline.columns import Column
from prepline.engines import Relation
from prepline.linkage.comparisons import Comparison, Field, comparisons_of, unless_placeholder
from prepline.names import ORDER, SOURCE
from prepline.sql import Sql, aliased, all_of, any_of, case, cast, expr, joined, literal, name, names, sql
from prepline.stats.random import key_text, with_random
from prepline.stats.sampling import bernoulli_sample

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
    order = [*names([SOURCE] if SOURCE in rows.types else []), *(names(key) or [name("_member")])]
    member = name("_member")
    if named.aggregate([sql("count(*) > count(DISTINCT _member)")])[0]:
        # Rows with the same name are ordered by their values. Identical rows are interchangeable.
        order += [sql("md5({text})", text=key_text(names(rows.data_columns))), name(ORDER)]
        nth = sql("row_number() OVER (PARTITION BY _member ORDER BY {order})", order=order)
        member = sql("_member || coalesce('#' || CAST(nullif({nth}, 1) AS VARCHAR), '')", nth=nth)
    return named.query(
        """SELECT row_number() OVER (ORDER BY {order}) AS id, {member} AS member, {source} AS origin, _order,
            {values}
        FROM {rows}""",
        order=order,
        member=member,
        source=source,
        values=aliased({f"v{index}": value for index, value in enumerate(values)}),
    ).store()


def _key_label(parts: Sequence[Sql]) -> Sql:
    """Readable, and different for any two keys."""
    labels = []
    for part in parts:
        text = cast(part, "VARCHAR")
        for special in "\\/#":
            text = sql("replace({x}, {special}, {escaped})", x=text, special=special, escaped="\\" + special)
        labels.append(sql("coalesce({x}, {null})", x=text, null="\\N"))
    return expr("{parts}", parts=joined(" || '/' || ", labels))


def sample_of(rows: Relation, count: int, seed: int, size: int = _SAMPLED_RECORDS) -> Relation:
    """The rows, or about `size` of them, numbered from 0 in `place` in random order."""
    drawn = with_random(bernoulli_sample(rows, size, count, seed, by="id"), ["id"], seed)
    return drawn.query(
        "SELECT *, row_number() OVER (ORDER BY _random_key, id) - 1 AS place FROM {rows}"
    ).store()


@dataclass(frozen=True)
class Records:
    """What is compared: `id`, `source` (a number), and each field's value and commonness."""

    rows: Relation
    fields: Sequence[Field]
    sizes: Sequence[int]
    """The number of records from each source."""
    copies: Relation
    """Rows left out as further copies: `id`, and the `first` and `second` records that they equal."""
    random_agreement: Sequence[float]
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
        """Whether coming from the same source is evidence about a pair."""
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

    def with_values(self, pairs: Relation, columns: Sequence[str]) -> Relation:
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
    comparable = {f.slot: f.comparable(members.column(f"v{index}")) for index, f in enumerate(fields)}
    rows = members.project({"id": name("id"), "source": source, **comparable})
    rows = rows.with_columns(
        {f.slot: unless_placeholder(f.sql) for f in fields if f.form != "amount"}
    ).store()
    filled, counts = _counted(rows, fields)
    # A row can have many copies only if each of its values is frequent, and few rows are like that.
    suspects = filled.where(all_of([literal(not link_only), *(count.is_frequent for count in counts)]))
    copies = _further_copies(suspects, fields, judged)
    if copies.count():
        rows = rows.where(sql("id NOT IN (SELECT id FROM {copies})", copies=copies.sql)).store()
        filled, counts = _counted(rows, fields)
    found = dict(filled.fetch("SELECT source, count(*) FROM {rows} GROUP BY source"))
    sizes = [found.get(index, 0) for index in range(len(origins))]
    return Records(
        filled, fields, sizes, copies, [count.random_agreement for count in counts], link_only, seed
    )


@dataclass(frozen=True)
class _Counts:
    field: Field
    repeated: Relation
    """`x` and `n`, for the values that several rows hold."""
    present: int
    agreeing: int
    """Ordered pairs of rows with one value."""

    @classmethod
    def of(cls, rows: Relation, field: Field) -> Self:
        repeated = rows.query(
            "SELECT {x} AS x, count(*) AS n FROM {rows} WHERE {x} IS NOT NULL GROUP BY {x} HAVING count(*) > 1",
            x=field.sql,
        ).store()
        (present,) = rows.aggregate([sql("count({x})", x=field.sql)])
        return cls(field, repeated, present, repeated.aggregate([sql("coalesce(sum(n * (n - 1)), 0)")])[0])

    @property
    def mean_frequency(self) -> float:
        """The number of rows that share a row's value, averaged over the rows."""
        return 1 + self.agreeing / max(self.present, 1)

    @property
    def random_agreement(self) -> float:
        return self.agreeing / (self.present * (self.present - 1)) if self.present > 1 else 1.0

    @property
    def is_frequent(self) -> Sql:
        least = _MOST_COPIES / self.mean_frequency
        return expr(
            "{x} IS NULL OR {c} >= {least}", x=self.field.sql, c=name(self.field.commonness), least=least
        )


def _counted(rows: Relation, fields: Sequence[Field]) -> tuple[Relation, list[_Counts]]:
    """The rows that have a value, with the commonness of each."""
    counts = [_Counts.of(rows, field) for field in fields]
    for count in counts:
        rows = rows.query(
            "SELECT r.*, coalesce(n, 1) / {mean_frequency} AS {c} FROM {rows} AS r LEFT JOIN {repeated} ON x = r.{x}",
            mean_frequency=count.mean_frequency,
            c=name(count.field.commonness),
            repeated=count.repeated.sql,
            x=count.field.sql,
        )
    return rows.where(any_of(sql("{x} IS NOT NULL", x=field.sql) for field in fields)).store(), counts


def _further_copies(rows: Relation, fields: Sequence[Field], judged: Relation | None) -> Relation:
    free = rows.where(sql("id NOT IN (SELECT id FROM {judged})", judged=judged.sql)) if judged else rows
    return free.query(
        """SELECT id, first, second FROM (
            SELECT id, row_number() OVER w AS nth, first_value(id) OVER w AS first,
                nth_value(id, 2) OVER w AS second
            FROM {rows} WINDOW w AS (PARTITION BY {values} ORDER BY id)
        ) WHERE nth > {most}""",
        values=[field.sql for field in fields],
        most=_MOST_COPIES,
    ).store()


def with_swaps(records: Records) -> Records:
    """Marks fields whose values get swapped: first and last name, or any two that the sample shows swapped."""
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
