import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import duckdb
import pytest
from postgres import PASSWORD, free_port
from pydantic import ValidationError

from prepline import Pipeline
from prepline.errors import DataError, PassingFault, PreplineError
from prepline.sources import parse_source

ORDERS = [
    'DROP TABLE IF EXISTS "Orders"',
    'CREATE TABLE "Orders" ("Order Id" integer, zip text, seen timestamp)',
    """INSERT INTO "Orders" VALUES (1, '123', '2024-01-01 10:00:00'),
    (2, '', '2024-01-02T10:00:00'), (3, NULL, NULL)""",
]


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, tmp_path):
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        server.execute(*ORDERS)
        return server.url
    with closing(
        {"sqlite": sqlite3, "duckdb": duckdb}[request.param].connect(tmp_path / "a b.db")
    ) as connection:
        for statement in ORDERS:
            connection.execute(statement)
        connection.commit()
    return f"{request.param}:///a b.db"


def test_tables_and_queries(read, url):
    seen = [datetime(2024, 1, 1, 10), datetime(2024, 1, 2, 10), None]
    assert read(url=url, table="orders").rows == {
        "order_id": [1, 2, 3],
        "zip": ["123", "", None],
        "seen": seen,
    }
    assert read(url=url, query='SELECT count(*) AS n FROM "Orders"; ').rows == {"n": [3]}
    assert read(url=url, table="orders", columns=["order_id"], head=2).rows == {"order_id": [1, 2]}
    assert read(url=url, query='SELECT zip FROM "Orders" WHERE 1 = 0').rows == {"zip": []}


@pytest.mark.parametrize(
    ("cursor", "since"),
    [("seen", datetime(2024, 1, 2, 10)), ("Seen", "2024-01-02T10:00:00"), ("order_id", 2)],
)
def test_a_cursor_takes_its_own_value_and_nulls(read, url, cursor, since):
    assert read(url=url, table="Orders", cursor=cursor, since=since).rows["order_id"] == [2, 3]


def test_errors_name_the_place_and_are_not_retried(read, url):
    with pytest.raises(DataError, match="Did you mean 'Orders'"):
        read(url=url, table="order")
    for query in ("SELECT nothing_such FROM nowhere", 'DELETE FROM "Orders" RETURNING *'):
        with pytest.raises(PreplineError) as caught:
            read(url=url, query=query)
        assert not isinstance(caught.value, PassingFault) and PASSWORD not in str(caught.value)
    assert len(read(url=url, table="Orders").lines) == 3


def test_sqlite_columns_of_mixed_types(read, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute("CREATE TABLE t (a, b, c, d)")
        connection.executemany(
            "INSERT INTO t VALUES (?, ?, ?, ?)", [(1, 1, b"\0a", 0.1 + 0.2), (2.5, "x", b"", 1e300)]
        )
    expected = {"a": [1, 2.5], "b": ["1", "x"], "c": [b"\0a", b""], "d": [0.1 + 0.2, 1e300]}
    assert read(url="sqlite:///a.db", table="t").rows == expected
    with pytest.raises(DataError, match="no file"):
        read(url="sqlite:///b.db", table="t")


@pytest.mark.slow
def test_postgres_infinite_times_stay_apart_from_the_last_day(tmp_path, postgres):
    query = """SELECT x::date AS d, x::timestamp AS t, x::timestamptz AS z
        FROM unnest(ARRAY['-infinity', '9999-12-31', 'infinity', NULL]) AS x"""
    sources = {"s": {"url": postgres.url, "query": query}}
    pipeline = Pipeline(warehouse=tmp_path / "w.duckdb", sources=sources, tables={"a": {"from": "s"}})
    pipeline.run(direct=True)
    days = pipeline.query("SELECT concat_ws(' ', d, t::DATE, z::DATE) AS days FROM a")["days"]
    assert list(days) == [*(" ".join([day] * 3) for day in ("-infinity", "9999-12-31", "infinity")), ""]


def test_a_table_of_another_schema_needs_its_schema(read, tmp_path):
    with duckdb.connect(tmp_path / "a.db") as connection:
        connection.execute("CREATE SCHEMA archive; CREATE TABLE archive.orders AS SELECT 1 AS id")
    with pytest.raises(DataError, match=r"To read archive\.orders"):
        read(url="duckdb:///a.db", table="orders")
    assert read(url="duckdb:///a.db", table="archive.orders").rows == {"id": [1]}


@pytest.mark.slow
def test_only_an_unreachable_server_is_worth_a_retry(read, postgres):
    with pytest.raises(DataError, match="authentication failed") as wrong:
        read(url=postgres.url.replace(PASSWORD, "wr@ng/pass%word"), table="t")
    with pytest.raises(PassingFault, match="does not answer") as closed:
        read(url=postgres.url.replace(str(postgres.port), str(free_port())), table="t")
    assert "pass%word" not in str(wrong.value) and PASSWORD not in str(closed.value)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://u:hun@ter/2@127.0.0.1/d",
        "postgresql://u:hun?a=ter/2@127.0.0.1/d?application_name=a@b",
        "postgresql://127.0.0.1/d?password=hun@ter/2",
        "postgresql://127.0.0.1:1/d?unknown=1&password=hun@ter/2",
        "postgresql://127.0.0.1:1/d?user=a@b&password=hun&ter/2",
    ],
)
def test_a_source_never_shows_its_password(address):
    source = parse_source({"url": address, "table": "t"})
    with pytest.raises(ValidationError) as caught:
        parse_source(address)
    shown = (
        f"{source!r} {source} {source.model_dump()} {source.model_dump_json()} {source.place} {caught.value}"
    )
    assert "hun" not in shown and "ter/2" not in shown


@pytest.mark.parametrize(
    ("text", "hours"), [("2h", 2), ("3 days", 72), ("PT2H", 2), ("1h30m", 1.5), ("1 week", 168)]
)
def test_lengths_of_time(text, hours):
    assert parse_source({"path": "a", "freshness": text}).freshness == timedelta(hours=hours)
