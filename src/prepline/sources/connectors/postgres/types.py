"""How the values of each PostgreSQL type are fetched, and which type they get."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from prepline.engines import Relation
from prepline.errors import DataError
from prepline.sources.connectors import database
from prepline.sources.connectors.database import DatabaseJob
from prepline.sources.connectors.postgres.session import fetch
from prepline.sources.naming import first_release_types
from prepline.sources.parts import Part, Span, typed_part
from prepline.sql import TRUE, Sql, aliased, all_of, case, cast, expr, name, names, sql

_TABLES = """
SELECT nspname::text, relname::text, array_position(current_schemas(false), nspname) IS NOT NULL
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY array_position(current_schemas(false), nspname), 1, 2
"""
# The outer join gives one row of typed nulls. A built-in type is named as in pg_type, where `_` starts an array.
_TYPES = """
SELECT CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END,
    right(format_type(pg_type.oid, NULL), 2) = '[]', typdelim::text
FROM (SELECT 1) AS one LEFT JOIN (SELECT {columns} FROM {rows} LIMIT 0) AS none ON TRUE
CROSS JOIN unnest(ARRAY[{types}]) WITH ORDINALITY AS found (id, place)
JOIN pg_type ON pg_type.oid = found.id ORDER BY place
"""
# Arrow has these, and arrays of them, exactly.
_NATIVE = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea"}
_TIMES = {"date", "timestamp", "timestamptz"}
# Which values Arrow can hold, for the types of which it cannot hold all.
_FITS_ARROW = {
    "date": "isfinite({x})",
    "timestamp": "{x} > '-infinity' AND {x} < '294247-01-10'",
    "timestamptz": "{x} > '-infinity' AND {x} < '294247-01-10 00:00+00'",
    "interval": "abs(date_part('hour', {x})) < 2562047",
}
_FITS_LIST = "array_ndims({x}) = 1 AND array_lower({x}, 1) = 1"


class _Column(NamedTuple):
    key: str
    """Its name in our queries, since a query's own names may repeat."""
    header: str
    type: str
    """Empty if it is not built in. A domain has its base type."""
    is_array: bool
    delimiter: str
    """Between the elements of an array."""
    wanted: str | None
    """Our type for it, if that is declared or was inferred before."""
    from_first_release: bool
    """0.1.0 made the column. It cast values to text, which adds `/32` to an `inet`, and flattened arrays."""

    @property
    def is_list(self) -> bool:
        return self.is_array and (self.from_first_release or self.wanted != "VARCHAR")

    @property
    def overflow(self) -> str:
        """The name of a second column, with the text of the values that Arrow cannot hold."""
        return f"{self.key}_overflow"

    def fits(self) -> Sql | None:
        """None if every value does."""
        template = _FITS_LIST if self.is_list else _FITS_ARROW.get(self.type)
        return sql(template, x=name(self.key)) if template else None


class TableReader:
    """Reads a source's table or query: by type where Arrow has the type, and else as `psql` prints it."""

    def __init__(self, job: DatabaseJob, cursor: Any) -> None:
        self.job, self.cursor = job, cursor
        rows = database.selection(job, cursor.execute(_TABLES).fetchall())
        # Describing a query needs no privilege on the columns that are not read.
        headers = cursor.adbc_execute_schema(sql("SELECT * FROM {rows} AS t", rows=rows).text).names
        if not headers:
            raise DataError("there is no column to read.")
        keys = [f"c{index}" for index in range(len(headers))]
        self.rows = sql("{rows} AS t ({keys})", rows=rows, keys=names(keys))
        positions, watermark = database.wanted_positions(job, headers), database.cursor_position(job, headers)
        used = [n for n in range(len(headers)) if n == watermark or n in positions]
        wanted, types = database.wanted_types(job, headers), self._types([keys[n] for n in used])
        stored = first_release_types(job, headers)
        columns = {
            n: _Column(keys[n], headers[n], *found, wanted[n], bool(stored[n]))
            for n, found in zip(used, types, strict=True)
        }
        self.columns = [columns[n] for n in positions]
        self.new = TRUE if watermark is None else _new(job, columns[watermark])

    def _types(self, keys: Sequence[str]) -> list[tuple[str, bool, str]]:
        # `coalesce` with an untyped null turns a domain into its base type.
        types = [sql("pg_typeof(coalesce({x}, NULL))::oid", x=name(key)) for key in keys]
        query = sql(_TYPES, columns=names(keys), rows=self.rows, types=types)
        return list(self.cursor.execute(query.text).fetchall())

    def read(self) -> tuple[Part, Sql, Relation]:
        """The rows, with the query that gave them and its raw result."""
        query = self._query()
        stored = fetch(self.job, self.cursor, query)
        if nested := [c for c in self.columns if c.is_list and not c.wanted and _overflows(stored, c)]:
            self.columns = [c._replace(wanted="VARCHAR") if c in nested else c for c in self.columns]
            query = self._query()
            stored = fetch(self.job, self.cursor, query)
        rows = stored.project({column.key: self._exact(stored, column) for column in self.columns})
        part = typed_part(rows, [column.header for column in self.columns], [Span(0, 1, stored.count())])
        return part, query, stored

    def _query(self) -> Sql:
        values = {}
        for column in self.columns:
            values[column.key] = self._fetched(column)
            if fits := column.fits():
                values[column.overflow] = case([(sql("NOT ({fits})", fits=fits), _printed(name(column.key)))])
                if not column.is_list:
                    values[column.key] = case([(fits, values[column.key])])
        query = sql("SELECT {x} FROM {rows} WHERE {new}", x=aliased(values), rows=self.rows, new=self.new)
        return database.limited(self.job, query)

    def _fetched(self, column: _Column) -> Sql:
        x, element = name(column.key), column.type.removeprefix("_")
        if column.is_array and not column.is_list:
            return _printed(x)
        if element in _NATIVE or column.type in (*_FITS_ARROW, "time"):
            return x
        # The cast drops the padding of `char(n)`, which PostgreSQL ignores too. For the others it is only quicker.
        same = element in ("bpchar", "numeric", "uuid", "json", "jsonb")
        if same or column.delimiter != "," or column.from_first_release:
            return cast(x, "text[]" if column.is_list else "text")
        return cast(_printed(x), "text[]") if column.is_list else _printed(x)

    def _exact(self, stored: Relation, column: _Column) -> Sql:
        """The column with the values that came as text. It becomes text if its type cannot hold them."""
        x, overflow, type_name = name(column.key), name(column.overflow), stored.types[column.key]
        if column.type == "numeric":
            return _decimal(stored, x)
        if column.from_first_release and column.type in ("inet", "_inet"):
            self.job.keep_first_reading(column.header, "the address of a host has a netmask, such as /32")
        if not (column.fits() and _overflows(stored, column)):
            return x
        if column.is_list and column.from_first_release:
            self.job.keep_first_reading(column.header, "an array of several dimensions becomes one list")
            return x
        if column.type in _TIMES:
            [infinite] = stored.aggregate([sql("bool_and({x} LIKE '%infinity')", x=overflow)])
            if infinite:
                return sql("coalesce({x}, {other})", x=x, other=cast(overflow, type_name))
        return sql("coalesce({other}, {x})", x=cast(x, "VARCHAR"), other=overflow)


def _printed(x: Sql) -> Sql:
    """`concat` uses the type's output function. `IS NULL` would also be true for a row of nulls."""
    return sql("CASE WHEN num_nulls({x}) = 0 THEN concat({x}) END", x=x)


def _overflows(stored: Relation, column: _Column) -> bool:
    return bool(stored.aggregate([sql("count({x})", x=name(column.overflow))])[0])


def _new(job: DatabaseJob, cursor: _Column) -> Sql:
    return all_of(_within(cursor, *bound) for bound in database.cursor_bounds(job))


def _within(cursor: _Column, operator: Sql, end: object) -> Sql:
    if cursor.type in _TIMES and isinstance(end, datetime):
        # The session is in the database's time zone. Types without a zone ignore the offset.
        end = f"{end.isoformat()}+00"
    elif cursor.type not in ("int2", "int4", "int8", "numeric", "float8"):
        return TRUE
    return expr("{x} IS NULL OR {x} {op} {end}", x=name(cursor.key), op=operator, end=end)


def _decimal(rows: Relation, x: Sql) -> Sql:
    """NUMERIC comes as text. It stays so only if it has more digits than a decimal holds."""
    point = sql("coalesce(NULLIF(strpos({x}, '.'), 0), strlen({x}) + 1)", x=x)
    whole, scale, infinite = rows.aggregate(
        [
            sql("coalesce(max({point} - 1 - starts_with({x}, '-')::INTEGER), 0)", point=point, x=x),
            sql("greatest(max(strlen({x}) - {point}), 0)", point=point, x=x),
            sql("bool_or(ends_with({x}, 'Infinity'))", x=x),
        ]
    )
    number = sql("NULLIF({x}, 'NaN')", x=x)
    return x if infinite or whole + scale > 38 else cast(number, f"DECIMAL(38,{scale})")
