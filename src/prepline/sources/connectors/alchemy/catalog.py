"""The tables of a database's default schema, as SQLAlchemy reflects them."""

from typing import Any

import sqlalchemy as sa

from prepline.sources.connectors.catalog import CatalogColumn, CatalogTable, ForeignKey, TableId


def tables_of(connection: sa.Connection) -> list[CatalogTable]:
    inspector = sa.inspect(connection)
    schema = inspector.default_schema_name
    names = sorted([*inspector.get_table_names(), *inspector.get_view_names()]) if schema else []
    return [_table(connection, inspector, (schema or "", name)) for name in names]


def _table(connection: sa.Connection, inspector: sa.Inspector, table: TableId) -> CatalogTable:
    schema, name = table
    try:
        columns = inspector.get_columns(name)
    except (sa.exc.NoSuchTableError, sa.exc.UnreflectableTableError):
        return CatalogTable(
            *table, [], unreadable="this user may not read it, or it is a view of what is gone"
        )
    keys = []
    for key in inspector.get_foreign_keys(name):
        own, there = key["constrained_columns"], key["referred_columns"]
        other = key["referred_schema"] or schema, key["referred_table"]
        keys.append(ForeignKey(own, other, there, holds=_holds(connection, table, own, other, there)))
    return CatalogTable(
        *table,
        [CatalogColumn(c["name"], type(c["type"]).__name__, c.get("comment")) for c in columns],
        comment=inspector.get_table_comment(name)["text"] if connection.dialect.supports_comments else None,
        primary_key=inspector.get_pk_constraint(name)["constrained_columns"],
        foreign_keys=keys,
    )


def _holds(
    connection: sa.Connection, table: TableId, own: list[str], other: TableId, there: list[str]
) -> bool:
    """A database may have loaded rows without checking, and MySQL compares text without regard to its case."""
    if not sa.inspect(connection).has_table(other[1], other[0]):
        return False
    a = sa.table(table[1], *map(sa.column, own), schema=table[0]).alias("a")
    b = sa.table(other[1], *map(sa.column, there), schema=other[0]).alias("b")
    pairs: list[tuple[Any, Any]] = [(a.c[x], b.c[y]) for x, y in zip(own, there, strict=True)]
    if connection.dialect.name in ("mysql", "mariadb"):
        pairs += [(sa.cast(x, sa.BINARY), sa.cast(y, sa.BINARY)) for x, y in pairs]
    joined = a.outerjoin(b, sa.and_(*(x == y for x, y in pairs)))
    orphan = [*(column.is_not(None) for column in a.c), b.c[there[0]].is_(None)]
    return (
        connection.scalar(sa.select(sa.literal_column("1")).select_from(joined).where(*orphan).limit(1))
        is None
    )
