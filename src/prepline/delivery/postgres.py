"""Replaces the rows of a delivery's tables in PostgreSQL, in one transaction.

The tables themselves stay, and with them their grants, views and indexes. Rows are deleted, because TRUNCATE would
make readers wait, and would show an empty table to one whose snapshot is older.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
import pyarrow as pa
import pyarrow.csv
from psycopg.sql import SQL, Composable, Identifier, Literal

from prepline.delivery.postgres_types import PostgresColumn, columns_of
from prepline.delivery.tables import DeliveredTable, Shipment
from prepline.errors import DataError, PassingFault, at, listing
from prepline.privacy import HIDDEN, sensitive_columns
from prepline.sources.connectors.postgres.session import driver_url, is_transient_state, login_error
from prepline.sql import aliased, sql

RECORD = "_prepline_deliveries"
"""In the delivery's schema. It lists the tables that prepline made there, and the version that each holds."""
_LONGEST_NAME = 63
_BATCH_CELLS = 80_000
_SETTINGS = """SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '10min';
    SET LOCAL lock_timeout = '30s'; SET LOCAL IntervalStyle = postgres; SET LOCAL row_security = off"""
# A `regclass` follows its table through a dump and a restore, and does not pass to another table of that name.
_CREATE_RECORD = """CREATE TABLE {record} (name text PRIMARY KEY, relation regclass NOT NULL, pipeline text NOT NULL,
    warehouse text NOT NULL, delivery text NOT NULL, version text NOT NULL, layout text NOT NULL,
    columns jsonb NOT NULL, comments jsonb NOT NULL, release text NOT NULL, delivered_at timestamptz NOT NULL)"""
# It changes if someone truncates the table or alters its columns, and the table is then sent again.
_LAYOUT = """md5(concat(relfilenode, (SELECT array_agg((attname, atttypid, atttypmod) ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = pg_class.oid)))"""
_READ_RECORD = """SELECT relname, pipeline, warehouse, delivery, CASE WHEN layout = {layout} THEN version END,
    columns, comments FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    LEFT JOIN {record} ON relation = pg_class.oid AND name = relname WHERE nspname = {schema}"""
_WRITE_RECORD = """DELETE FROM {record} WHERE name = {name}; INSERT INTO {record}
    SELECT {name}, oid, {pipeline}, {warehouse}, {delivery}, {version}, {layout}, {columns}, {comments}, {release},
    now() FROM pg_class WHERE oid = {relation}::regclass"""
_COLUMNS = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = {relation}::regclass AND attnum > 0 AND NOT attisdropped"""
_REMEDIES = {
    "2BP01": "Drop or change that view; the next run then delivers.",
    "0A000": "Drop that view; the next run then delivers, and the view can be made again.",
    "42501": "Let this user own the tables, and create in their schema.",
    "22P02": "JSON has no NaN and no infinity. Replace them in a step, or take the column apart.",
    "22021": "PostgreSQL's text cannot hold a NUL character. Remove it in a step.",
}


class _Present(NamedTuple):
    """A relation in the schema. All but its name is None unless prepline made it."""

    name: str
    pipeline: str | None
    warehouse: str | None
    delivery: str | None
    version: str | None
    columns: list[str]
    comments: dict[str, str]
    """By column. The table's own is under the empty name."""


def send_to_postgres(shipment: Shipment) -> dict[str, int]:
    """The number of rows of each table that was sent."""
    url = shipment.delivery.url or ""
    with at(shipment.delivery.place):
        try:
            connection = psycopg.connect(driver_url(url), application_name="prepline")
        except psycopg.Error as error:
            raise login_error(str(error), url) from None
        with _reporting_errors(), connection, connection.cursor() as cursor:
            return _Schema(shipment, cursor).update()


class _Schema:
    def __init__(self, shipment: Shipment, cursor: "psycopg.Cursor[Any]") -> None:
        self._shipment, self._cursor, self._name = shipment, cursor, shipment.delivery.schema_ or "public"
        self._record = Identifier(self._name, RECORD)

    def update(self) -> dict[str, int]:
        shipment, owner, sent = self._shipment, self._shipment.owner, {}
        _check_names(
            [self._name, *(name for table in shipment.tables for name in (table.name, *table.rows.types))]
        )
        present = self._open()
        for table in shipment.tables:
            if found := present.get(table.name):
                remedy = "Choose another `schema`, leave the table out of `tables`, or drop it there."
                owner.check(f"{self._name}.{table.name}", found.pipeline, found.warehouse, remedy)
        for table in shipment.tables:
            before, comments = present.get(table.name), {"": table.comment or "", **table.comments}
            with at(f"table {table.name}"), _reporting_errors():
                if before is None or before.version != table.version:
                    sent[table.name] = self._replace(table, before)
                elif (before.pipeline, before.warehouse, before.comments) == (
                    owner.pipeline,
                    owner.warehouse,
                    comments,
                ):
                    continue
                self._comment(table, comments, before.comments if before else {})
                self._note(table, comments)
        wanted = {table.name for table in shipment.tables}
        own = (
            p for p in present.values() if owner.owns(p.pipeline, p.warehouse) and p.delivery == shipment.name
        )
        if stale := sorted(each.name for each in own if each.name not in wanted):
            shipment.warn(
                f"no longer delivered, and out of date until dropped in PostgreSQL: {listing(stale, 25)}."
            )
        return sent

    def _open(self) -> dict[str, _Present]:
        self._execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self._execute(_SETTINGS)
        # Another pipeline may be delivering to this schema, or the server may still be ending a run that was killed.
        self._execute("SELECT pg_advisory_xact_lock(hashtext({key}))", key=f"prepline {self._name}")
        # IF NOT EXISTS would ask for the right to create, even where nothing is missing.
        if not self._execute(
            "SELECT 1 FROM pg_namespace WHERE nspname = {schema}", schema=self._name
        ).fetchall():
            self._execute("CREATE SCHEMA {schema}", schema=Identifier(self._name))
        if self._execute("SELECT to_regclass({name})", name=self._record.as_string()).fetchall() == [(None,)]:
            self._execute(_CREATE_RECORD, record=self._record)
        found = self._execute(
            _READ_RECORD, record=self._record, schema=self._name, layout=SQL(_LAYOUT)
        ).fetchall()
        return {row[0]: _Present(*row) for row in found}

    def _replace(self, table: DeliveredTable, before: _Present | None) -> int:
        target = Identifier(self._name, table.name)
        columns = columns_of(table.rows, lambda text: self._shipment.warn(f"in {table.name}, {text}"))
        if before is None:
            declared = (
                _statement("{x} {type}", x=Identifier(c), type=SQL(t.type)) for c, t in columns.items()
            )
            self._execute("CREATE TABLE {table} ({columns})", table=target, columns=SQL(", ").join(declared))
        else:
            self._execute("DELETE FROM {table}", table=target)
            self._alter(target, columns, before.columns)
        names = SQL(", ").join(map(Identifier, columns))
        texts = aliased({f"c{index}": column.text for index, column in enumerate(columns.values())})
        query, count = sql("SELECT {texts} FROM {rows}", texts=texts, rows=table.rows.sql), 0
        with self._cursor.copy(
            _statement("COPY {table} ({names}) FROM STDIN (FORMAT csv)", table=target, names=names)
        ) as copy:
            # Small batches, so that the server works on one while the next is made.
            for batch in self._shipment.engine.arrow_batches(query, max(100, _BATCH_CELLS // len(columns))):
                lines = pa.BufferOutputStream()
                pyarrow.csv.write_csv(batch, lines, pyarrow.csv.WriteOptions(include_header=False))
                copy.write(memoryview(lines.getvalue()))
                count += batch.num_rows
        return count

    def _alter(self, target: Identifier, columns: Mapping[str, PostgresColumn], delivered: list[str]) -> None:
        """A column that someone else added, such as a generated one, stays."""
        types = dict(self._execute(_COLUMNS, relation=target.as_string()).fetchall())
        changes = [
            _statement("DROP {x}", x=Identifier(c)) for c in delivered if c in types and c not in columns
        ]
        for column, wanted in columns.items():
            if types.get(column) != wanted.type:
                template = "ALTER {x} TYPE {type} USING NULL" if column in types else "ADD {x} {type}"
                changes.append(_statement(template, x=Identifier(column), type=SQL(wanted.type)))
        if changes:
            self._execute("ALTER TABLE {table} {changes}", table=target, changes=SQL(", ").join(changes))

    def _comment(self, table: DeliveredTable, comments: Mapping[str, str], before: Mapping[str, str]) -> None:
        """One that the pipeline never gave may be someone else's."""
        for column in ("", *table.rows.types):
            if (text := comments.get(column) or None) or before.get(column):
                target = Identifier(self._name, table.name, *filter(None, [column]))
                self._execute(
                    f"COMMENT ON {'COLUMN' if column else 'TABLE'} {{x}} IS {{text}}", x=target, text=text
                )

    def _note(self, table: DeliveredTable, comments: Mapping[str, str]) -> None:
        self._execute(
            _WRITE_RECORD,
            record=self._record,
            name=table.name,
            relation=Identifier(self._name, table.name).as_string(),
            pipeline=self._shipment.owner.pipeline,
            warehouse=self._shipment.owner.warehouse,
            layout=SQL(_LAYOUT),
            delivery=self._shipment.name,
            version=table.version,
            columns=json.dumps(table.rows.columns),
            comments=json.dumps(comments),
            release=self._shipment.release,
        )

    def _execute(self, template: str, /, **parts: object) -> "psycopg.Cursor[Any]":
        return self._cursor.execute(_statement(template, **parts))


def _statement(template: str, /, **parts: object) -> Any:
    return SQL(template).format(
        **{k: v if isinstance(v, Composable) else Literal(v) for k, v in parts.items()}
    )


def _check_names(names: list[str]) -> None:
    for name in names:
        if len(name.encode()) > _LONGEST_NAME:
            raise DataError(
                f"PostgreSQL would cut the name {name!r} after {_LONGEST_NAME} bytes. Give a shorter one."
            )


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        state, found = error.sqlstate or "", error.diag
        # The context of an error in COPY quotes the row, and the detail of most others quotes a value.
        column = re.search(r", (column .*?): ", found.context or "")
        details = [column and column[1], found.message_detail if state in ("2BP01", "0A000") else None]
        text = "; ".join(filter(None, [found.message_primary or str(error).splitlines()[0], *details]))
        if sensitive_columns() and state.startswith(("22", "P0")):
            text = f"error {state}{f' in {column[1]}' if column else ''} {HIDDEN}"
        if is_transient_state(state) or (not state and isinstance(error, psycopg.OperationalError)):
            raise PassingFault(f"PostgreSQL says: {text.rstrip('.')}.") from None
        raise DataError(f"PostgreSQL says: {text.rstrip('.')}. {_REMEDIES.get(state, '')}".strip()) from None
