"""The projections, filters and lookups that a relation's SQL ends in, kept apart so that they can be rearranged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from prepline.sql import Sql, aliased, columns_read, name, sql


@dataclass(frozen=True, eq=False)
class Projected:
    below: "Layer | Sql"
    columns: Mapping[str, Sql]

    def over(self, source: Sql) -> Sql:
        return sql("({query})", query=selecting(self.columns, source))


@dataclass(frozen=True, eq=False)
class Filtered:
    below: "Layer | Sql"
    condition: Sql

    def over(self, source: Sql) -> Sql:
        return sql("(SELECT * FROM {source} WHERE {condition})", source=source, condition=self.condition)


@dataclass(frozen=True, eq=False)
class LookedUp:
    """A join that gives each row exactly once, so that it can be left out where its columns are not read."""

    below: "Layer | Sql"
    condition: Sql
    """It calls the other side `r`."""
    other: Sql
    brought: Sequence[str]
    all_found: bool
    cost: int
    """How many rows of the other side each scan reads, however few it looks up."""

    def over(self, source: Sql) -> Sql:
        return sql(
            "(SELECT {columns} FROM {source} AS l {how} JOIN {other} AS r ON {condition})",
            columns=[sql("l.*"), *(name("r", column) for column in self.brought)],
            source=source,
            # If every row has a partner, an inner join gives the same rows much faster.
            how=Sql("INNER" if self.all_found else "LEFT"),
            other=self.other,
            condition=self.condition,
        )


Layer: TypeAlias = Projected | Filtered | LookedUp


def selecting(columns: Mapping[str, Sql], source: Sql) -> Sql:
    items = [value if value == name(key) else aliased({key: value})[0] for key, value in columns.items()]
    return sql("SELECT {items} FROM {source}", items=items, source=source)


def narrowed(top: Layer | Sql, wanted: set[str] | None) -> Sql:
    """The layers' SQL without the columns that are not `wanted`, and without lookups that bring only such.

    Engines skip unused columns, but only after planning them, so a query for each of a thousand columns would
    take quadratic time. An unused join they run in any case. `wanted` is in lower case; None keeps all.
    """
    if isinstance(top, Sql):
        return top
    if isinstance(top, Projected):
        kept = {key: value for key, value in top.columns.items() if wanted is None or key.lower() in wanted}
        kept = kept or {"_one": Sql("1")}
        return replace(top, columns=kept).over(narrowed(top.below, columns_read(kept.values())))
    if isinstance(top, LookedUp) and wanted is not None and wanted.isdisjoint(map(str.lower, top.brought)):
        return narrowed(top.below, wanted)
    more = columns_read([top.condition])
    return top.over(narrowed(top.below, None if wanted is None or more is None else wanted | more))


def downwards(top: Layer | Sql | None) -> Iterator[Layer]:
    while top is not None and not isinstance(top, Sql):
        yield top
        top = top.below
