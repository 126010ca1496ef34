"""The tables of a PostgreSQL database, from `pg_catalog`, which also shows those that the user may not read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prepline.sources.connectors import catalog
from prepline.sources.connectors.catalog import CatalogColumn, CatalogTable, ForeignKey, TableId
from prepline.sources.connectors.postgres.session import server_message
from prepline.sql import Sql, name, names, sql

# A partition's rows are read through its parent. Constraints cover neither the rows that a table inherits
# nor the absence of those that a policy hides. An extension's tables are not the user's data.
_TABLES = """
SELECT nspname::text, relname::text, nspname = ANY (current_schemas(false)), obj_description(c.oid, 'pg_class'),
    relkind IN ('v', 'm', 'f'), relkind = 'r' AND relhassubclass, row_security_active(c.oid)
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND NOT relispartition
    AND nspname !~ '^pg_' AND nspname <> 'information_schema'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY array_position(current_schemas(false), nspname), 1, 2
"""
# The last value says whether the column's `=` can be true for two different texts, as that of `citext` can.
_COLUMNS = """
SELECT nspname::text, relname::text, attname::text, format_type(atttypid, NULL), col_description(c.oid, attnum),
    has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, attnum, 'SELECT'),
    typcategory = 'S' AND (typname NOT IN ('text', 'varchar') OR NOT coalesce(collisdeterministic, true))
FROM pg_attribute JOIN pg_class AS c ON c.oid = attrelid JOIN pg_namespace AS n ON n.oid = relnamespace
JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_collation ON pg_collation.oid = attcollation
WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
    AND nspname !~ '^pg_' AND nspname <> 'information_schema'
ORDER BY attrelid, attnum
"""
_NAMES = """ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS key (number, place)
    JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place)"""
# A foreign key to a partitioned table has a child constraint for each partition.
_CONSTRAINTS = f"""
SELECT n.nspname::text, c.relname::text, {_NAMES.format(numbers="conkey", table="conrelid")},
    fn.nspname::text, f.relname::text, {_NAMES.format(numbers="confkey", table="confrelid")},
    convalidated AND k.oid NOT IN (SELECT tgconstraint FROM pg_trigger WHERE tgenabled = 'D')
FROM pg_constraint AS k JOIN pg_class AS c ON c.oid = conrelid JOIN pg_namespace AS n ON n.oid = c.relnamespace
LEFT JOIN pg_class AS f ON f.oid = confrelid LEFT JOIN pg_namespace AS fn ON fn.oid = f.relnamespace
WHERE contype IN ('p', 'f') AND conparentid = 0
ORDER BY conkey, conname
"""
_SAME_TEXT = '{a}::text COLLATE "C" = {b}::text COLLATE "C"'


class CatalogReader:
    """Rows are scanned only for a constraint that the server does not vouch for."""

    def __init__(self, cursor: Any, url: str) -> None:
        self._cursor, self._url = cursor, url
        self._columns: dict[TableId, list[CatalogColumn]] = defaultdict(list)
        self._denied: dict[TableId, list[str]] = defaultdict(list)
        self._compared_loosely: set[tuple[TableId, str]] = set()

    def tables(self) -> list[CatalogTable]:
        self._read_columns()
        tables: dict[TableId, CatalogTable] = {}
        inheriting, filtered = set(), set()
        for schema, relation, is_on_path, comment, is_view, has_children, has_policy in self._fetch(
            Sql(_TABLES)
        ):
            table = schema, relation
            tables[table] = CatalogTable(
                *table,
                self._columns[table],
                is_on_path,
                comment,
                denied_columns=self._denied[table],
                unreadable=self._why_unreadable(table, is_view=is_view),
            )
            inheriting |= {table} if has_children else set()
            filtered |= {table} if has_policy else set()
        for schema, relation, columns, *other, columns_there, is_enforced in self._fetch(Sql(_CONSTRAINTS)):
            if (table := (schema, relation)) not in tables:
                continue
            if not columns_there:
                in_doubt = table in inheriting and self._may_read(table, columns)
                holds = not in_doubt or catalog.key_holds(self._fetch, table, columns, "C")
                tables[table] = replace(tables[table], primary_key=columns, key_holds=holds)
                continue
            key = ForeignKey(columns, (other[0], other[1]), columns_there)
            is_sure = is_enforced and table not in inheriting and key.table not in filtered
            key = replace(key, holds=self._holds(table, key, is_sure=is_sure))
            tables[table] = replace(tables[table], foreign_keys=[*tables[table].foreign_keys, key])
        return list(tables.values())

    def _fetch(self, query: Sql) -> list[Any]:
        rows = list(self._cursor.execute(query.text).fetchall())
        # This frees the locks, of which a server has only so many.
        self._cursor.execute("ROLLBACK TO reading")
        return rows

    def _read_columns(self) -> None:
        for schema, relation, column, type_name, comment, is_allowed, is_loose in self._fetch(Sql(_COLUMNS)):
            if is_allowed:
                self._columns[schema, relation].append(CatalogColumn(column, type_name, comment))
            else:
                self._denied[schema, relation].append(column)
            if is_loose:
                self._compared_loosely.add(((schema, relation), column))

    def _why_unreadable(self, table: TableId, *, is_view: bool) -> str | None:
        from adbc_driver_postgresql import dbapi

        if not self._columns[table]:
            return "the user may not read it" if self._denied[table] else "it has no column"
        try:
            if is_view:
                # This fails for a view that is broken or not populated, and computes no row.
                columns = names(column.name for column in self._columns[table])
                self._fetch(sql("SELECT {x} FROM {view} LIMIT 0", x=columns, view=name(*table)))
        except dbapi.Error as error:
            self._cursor.execute("ROLLBACK TO reading")
            return f"PostgreSQL says: {server_message(error, self._url)}"
        return None

    def _may_read(self, table: TableId, columns: Sequence[str]) -> bool:
        return {column.name for column in self._columns[table]}.issuperset(columns)

    def _holds(self, table: TableId, key: ForeignKey, *, is_sure: bool) -> bool:
        loose = [
            not self._compared_loosely.isdisjoint([(table, a), (key.table, b)])
            for a, b in zip(key.columns, key.columns_there, strict=True)
        ]
        may_read = self._may_read(table, key.columns) and self._may_read(key.table, key.columns_there)
        if not may_read or (is_sure and not any(loose)):
            return True
        equal = [_SAME_TEXT if is_loose else "{a} = {b}" for is_loose in loose]
        return catalog.foreign_key_holds(self._fetch, table, key, equal)
