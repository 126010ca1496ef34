"""The projections, filters and lookups that a relation's SQL ends in, kept apart so that they can be rearranged."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from prepline.sql import Sql, aliased, name, sql

_QUOTED = re.compile(r"""'[^']*'|("(?:[^"]|"")*")""")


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

    def over(self, source: Sql) -> Sql:
        return sql(
            "(SELECT {columns} FROM {source} AS l {how} JOIN {other} AS r ON {condition})",
            columns=[sql("l.*"), *(name("r", column) for column in self.brought)],
            source=source,
            # The same rows in a fraction of the time.
            how=Sql("INNER" if self.all_found else "LEFT"),
            other=self.other,
            condition=self.condition,
        )


Layer: TypeAlias = Projected | Filtered | LookedUp


def selecting(columns: Mapping[str, Sql], source: Sql) -> Sql:
    items = [value if value == name(key) else aliased({key: value})[0] for key, value in columns.items()]
    return sql("SELECT {items} FROM {source}", items=items, source=source)


def names_in(expression: Sql) -> list[str]:
    """Each quoted name, as often as it stands there. The text must hold no comment."""
    return [_unquoted(quoted) for quoted in _QUOTED.findall(expression.text) if quoted]


def substituted(expression: Sql, values: Mapping[str, Sql]) -> Sql:
    """With its value in place of each of the `names_in` it."""
    return Sql(_QUOTED.sub(lambda at: values[_unquoted(at[1])].text if at[1] else at[0], expression.text))


def _unquoted(quoted: str) -> str:
    return quoted[1:-1].replace('""', '"')


def downwards(top: Layer | Sql | None) -> Iterator[Layer]:
    while top is not None and not isinstance(top, Sql):
        yield top
        top = top.below
