"""What a database declares about its tables, and whether their rows keep to it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prepline.sql import Sql, all_of, any_of, name, sql

TableId = tuple[str, str]
"""A table's schema and name."""
Fetch = Callable[[Sql], Sequence[object]]


@dataclass(frozen=True)
class CatalogColumn:
    name: str
    type: str
    """In the database's own words."""
    comment: str | None = None

    @property
    def is_time(self) -> bool:
        return self.type.lower().startswith(("date", "timestamp")) and not self.type.endswith(("]", "range"))


@dataclass(frozen=True)
class ForeignKey:
    columns: Sequence[str]
    table: TableId
    columns_there: Sequence[str]
    holds: bool = True


@dataclass(frozen=True)
class CatalogTable:
    schema: str
    name: str
    columns: Sequence[CatalogColumn]
    """Those that the user may read."""
    is_on_path: bool = True
    """Whether its schema is one in which the database looks for a name that has none."""
    comment: str | None = None
    primary_key: Sequence[str] = ()
    key_holds: bool = True
    foreign_keys: Sequence[ForeignKey] = ()
    denied_columns: Sequence[str] = ()
    unreadable: str | None = None
    """Why it cannot be read."""

    @property
    def id(self) -> TableId:
        return self.schema, self.name


def labels(tables: Sequence[CatalogTable], *, qualified: bool) -> dict[TableId, str]:
    """For each table, a value of a source's `table` that can mean no other."""
    meanings = Counter(label for table in tables for label in (table.name, ".".join(table.id)))
    found = {}
    for table in tables:
        plain = table.name if table.is_on_path and not qualified else ".".join(table.id)
        is_ambiguous = '"' in plain or ("." in plain and meanings[plain] > 1)
        found[table.id] = name(*table.id).text if is_ambiguous else plain
    return found


def key_holds(fetch: Fetch, table: TableId, key: Sequence[str], collation: str) -> bool:
    """Values are compared as text, which is how a column of mixed types is read, in this binary `collation`."""
    query = sql(
        "SELECT 1 FROM {table} GROUP BY {texts} HAVING count(*) > 1 OR count(CASE WHEN {null} THEN 1 END) > 0 LIMIT 1",
        table=name(*table),
        texts=[sql("CAST({x} AS text) COLLATE {c}", x=name(column), c=name(collation)) for column in key],
        null=any_of(sql("{x} IS NULL", x=name(column)) for column in key),
    )
    return not fetch(query)


def foreign_key_holds(fetch: Fetch, table: TableId, key: ForeignKey, equal: Sequence[str]) -> bool:
    """`equal` has a template for each column, which compares `{a}` and `{b}` without regard to a collation."""
    pairs = zip(equal, key.columns, key.columns_there, strict=True)
    query = sql(
        "SELECT 1 FROM {table} AS a LEFT JOIN {other} AS b ON {same} WHERE {present} AND {partner} IS NULL LIMIT 1",
        partner=name("b", key.columns_there[0]),
        table=name(*table),
        other=name(*key.table),
        present=all_of(sql("{x} IS NOT NULL", x=name("a", column)) for column in key.columns),
        same=all_of(sql(template, a=name("a", a), b=name("b", b)) for template, a, b in pairs),
    )
    return not fetch(query)
