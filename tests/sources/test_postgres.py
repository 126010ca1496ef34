"""Sessions, names, privileges and errors on a real PostgreSQL server."""

import re
from datetime import UTC, date, datetime

import pytest
from adbc_driver_postgresql import dbapi
from postgres import PASSWORD
from projects import OneTable

from prepline.errors import DataError, PassingFault
from prepline.sources import parse_source

pytestmark = pytest.mark.slow


def test_views_and_queries_are_evaluated_in_the_time_zone_of_the_session(read, new_database):
    server = new_database()
    server.execute(
        f"ALTER DATABASE {server.database} SET timezone = 'America/New_York'",
        "CREATE TABLE o AS SELECT '2024-04-01 02:00+00'::timestamptz AS at",
        "CREATE VIEW daily AS SELECT at::date AS day FROM o",
    )
    for url, day in [
        (server.url, date(2024, 3, 31)),
        (f"{server.url}?options=-ctimezone%3DUTC", date(2024, 4, 1)),
    ]:
        assert server.psql("TABLE daily", url) == [[str(day)]]
        assert read(url=url, table="daily").rows == {"day": [day]}
    instant = datetime(2024, 4, 1, 2, tzinfo=UTC)
    assert read(url=server.url, query="SELECT * FROM o WHERE at < '2024-04-01'").rows == {"at": [instant]}
    assert read(url=server.url, table="o", cursor="at", since=instant).rows == {"at": [instant]}


def test_a_name_without_a_schema_follows_the_search_path(read, server):
    server.execute(
        "CREATE SCHEMA archive",
        "CREATE TABLE archive.orders AS SELECT 'archived' AS v",
        "CREATE TABLE orders AS SELECT 'live' AS v",
    )
    archive_first = f"{server.url}?options=-csearch_path%3Darchive,public"
    for url, table in [(server.url, "orders"), (server.url, "archive.orders"), (archive_first, "orders")]:
        assert [read(url=url, table=table).rows["v"]] == server.psql(f"TABLE {table}", url)
    server.execute("ALTER TABLE orders RENAME TO orders_v2")
    with pytest.raises(DataError, match=r"no table 'orders' on the search path. To read archive\.orders"):
        read(url=server.url, table="orders")


@pytest.mark.parametrize(("encoding", "text"), [("LATIN1", "Müller Ã©"), ("EUC_JP", "東京")])
def test_text_is_right_in_any_encoding(read, new_database, encoding, text):
    server = new_database(f"ENCODING '{encoding}' TEMPLATE template0")
    server.psql(f"""CREATE TABLE "{text}" AS SELECT '{text}' AS "{text}" """)
    for url in (server.url, f"{server.url}?client_encoding={encoding}"):
        assert read(url=url, table=text, rename={text: "x"}).rows == {"x": [text]}


def test_bytes_of_no_known_encoding_are_an_error_that_is_not_retried(read, new_database):
    server = new_database("ENCODING 'SQL_ASCII' TEMPLATE template0")
    server.execute(r"CREATE TABLE a AS SELECT E'M\xfcller' AS x")
    with pytest.raises(DataError, match="invalid byte sequence"):
        read(url=server.url, table="a")


def test_a_privilege_on_the_chosen_columns_is_enough(read, server):
    server.execute(
        f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'",
        "CREATE TABLE a AS SELECT 'x' AS ssn, 1 AS id",
        "CREATE VIEW b AS TABLE a",
        "GRANT SELECT (id) ON a, b TO clerk",
    )
    for table in "ab":
        assert read(url=server.url_of("clerk"), table=table, columns=["id"], cursor="id", since=1).rows == {
            "id": [1]
        }
        with pytest.raises(DataError, match="permission denied"):
            read(url=server.url_of("clerk"), table=table)


def test_an_at_sign_may_be_in_the_user_the_password_or_a_parameter(read, postgres):
    postgres.execute("""CREATE ROLE "etl@corp" LOGIN PASSWORD 'hun@ter/2?'""")
    host = f"127.0.0.1:{postgres.port}"
    for url in (
        f"postgresql://{host}/postgres?user=etl@corp&password=hun@ter/2?",
        f"postgresql://{host}?dbname=postgres&user=etl@corp&password=hun%40ter/2?",
        f"postgresql://etl@corp:hun@ter/2?@{host}/postgres?application_name=a@b",
        f"postgresql://:hun@ter/2?@{host}/postgres?user=etl@corp",
    ):
        assert read(url=url, query="SELECT current_user AS u").rows == {"u": ["etl@corp"]}
        place = parse_source({"url": url, "table": "t"}).place
        assert host in place and "hun" not in place and "ter/2" not in place


@pytest.mark.parametrize("password", ["hun&ter", "hun%ter", "hun=ter", "hun&ter=x", 'hun"%ter', "hun@ter"])
def test_a_password_that_breaks_the_url_is_not_quoted(read, postgres, password):
    with pytest.raises(DataError) as caught:
        read(
            url=f"postgresql://127.0.0.1:{postgres.port}/postgres?user=postgres&password={password}",
            table="t",
        )
    assert not {"hun", "ter"} & set(re.findall(r"[a-z]+", str(caught.value)))


@pytest.mark.parametrize("row", [1, 5000])
@pytest.mark.parametrize(
    ("state", "message", "error"),
    [
        *((state, "Verklemmung", PassingFault) for state in ("40001", "40P01", "53300", "55P03", "08006")),
        ("22012", "connection refused: timed out", DataError),
        ("42501", "deadlock detected", DataError),
    ],
)
def test_the_sqlstate_decides_on_a_retry(read, postgres, row, state, message, error):
    postgres.execute(
        f"""CREATE OR REPLACE FUNCTION failing(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
        IF n = {row} THEN RAISE '{message}' USING ERRCODE = '{state}'; END IF; RETURN n; END $$"""
    )
    with pytest.raises(error, match=message):
        read(url=postgres.url, query="SELECT failing(n) FROM generate_series(1, 6000) AS n")


def test_an_error_that_does_not_come_again_is_transient(read, server):
    """A session's lock outlasts the error, so only the first try divides by zero."""
    query = "SELECT CASE WHEN NOT pg_advisory_unlock(1) THEN 1 / (NOT pg_try_advisory_lock(1))::int END AS x"
    with pytest.raises(PassingFault, match="division by zero"):
        read(url=server.url, query=query)


def test_a_full_server_and_a_lock_timeout_are_transient(read, server):
    server.execute(
        f"CREATE ROLE crowded LOGIN CONNECTION LIMIT 0 PASSWORD '{PASSWORD}'", "CREATE TABLE a (x int)"
    )
    with pytest.raises(PassingFault, match="too many connections"):
        read(url=server.url_of("crowded"), table="a")
    with dbapi.connect(server.url) as other, other.cursor() as cursor:
        cursor.execute("LOCK a")
        with pytest.raises(PassingFault, match="55P03"):
            read(url=f"{server.url}?options=-clock_timeout%3D20", table="a")


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("_absent", "does not exist"),
        ("?sslmode=require", "SSL"),
        ("?options=-cstatement_timeout%3D300", "timeout"),
    ],
)
def test_what_would_fail_again_is_not_retried(read, postgres, suffix, message):
    with pytest.raises(DataError, match=message):
        read(url=postgres.url + suffix, query="SELECT pg_sleep(30)::text AS x")


def test_an_error_quotes_no_value_of_a_table_with_sensitive_columns(tmp_path, postgres):
    query = "SELECT x::int AS ssn FROM unnest(ARRAY['1', '078' || '-05-1120']) AS x"
    project = OneTable(tmp_path, {"url": postgres.url, "query": query}, sensitive=["ssn"])
    error = project.run("failed").error
    assert "invalid input syntax" in error and "078-05" not in error
