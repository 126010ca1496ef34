import gc
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mariadb import PASSWORD
from projects import OneTable, command
from web import assert_nowhere

from prepline.errors import DataError, PassingFault, UsageError
from prepline.sources import Snapshots, connect, parse_source

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_retries")]
FLOAT = struct.unpack("f", struct.pack("f", 123456.789))[0]
# The type in MariaDB, a value as it is written there, and the type and the value that it must get.
VALUES = [
    ("TINYINT(1)", "2", "BIGINT", 2),
    ("TINYINT UNSIGNED", "255", "BIGINT", 255),
    ("INT(6) UNSIGNED ZEROFILL", "42", "BIGINT", 42),
    ("BIGINT", str(-(2**63)), "BIGINT", -(2**63)),
    ("BIGINT UNSIGNED", str(2**64 - 1), "UBIGINT", 2**64 - 1),
    ("BIT(1)", "1", "BOOLEAN", True),
    ("BIT(64)", str(2**64 - 1), "UBIGINT", 2**64 - 1),
    ("YEAR", "2024", "BIGINT", 2024),
    ("DECIMAL(10,2)", "-12345678.10", "DECIMAL(10,2)", Decimal("-12345678.10")),
    ("DECIMAL(10,2) UNSIGNED", "12345678.10", "DECIMAL(10,2)", Decimal("12345678.10")),
    ("DECIMAL(38,0)", "9" * 38, "DECIMAL(38,0)", Decimal("9" * 38)),
    ("DECIMAL(65,30)", "0.123456789012345678", "DECIMAL(38,18)", Decimal("0.123456789012345678")),
    ("DECIMAL(65,30)", "0." + "1" * 30, "VARCHAR", "0." + "1" * 30),
    ("FLOAT", "123456.789", "FLOAT", FLOAT),
    ("FLOAT(10,2)", "1.5", "FLOAT", 1.5),
    ("DOUBLE", "0.1e0 + 0.2e0", "DOUBLE", 0.1 + 0.2),
    ("DATE", "'0001-01-01'", "DATE", date.min),
    ("DATE", "'2024-00-10'", "VARCHAR", "2024-00-10"),
    ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", "TIMESTAMP", datetime.max),
    (
        "TIMESTAMP(6)",
        "'2024-01-01 05:30:00.000001'",
        "TIMESTAMP WITH TIME ZONE",
        datetime(2024, 1, 1, 0, 0, 0, 1, UTC),
    ),
    ("TIME(3)", "'09:30:00.5'", "TIME", time(9, 30, 0, 500_000)),
    ("TIME", "'-838:59:59'", "VARCHAR", "-838:59:59"),
    ("VARCHAR(9)", "' 007 '", "VARCHAR", " 007 "),
    ("VARCHAR(9)", "''", "VARCHAR", ""),
    ("TEXT CHARACTER SET latin1", "'é€'", "VARCHAR", "é€"),
    ("TEXT CHARACTER SET utf16", "'😀'", "VARCHAR", "😀"),
    ("VARCHAR(9) COLLATE utf8mb4_bin", "'a'", "VARCHAR", "a"),
    ("ENUM('b','a')", "'a'", "VARCHAR", "a"),
    ("SET('a','b')", "'a,b'", "VARCHAR", "a,b"),
    ("JSON", """'{"a": [1, "x"]}'""", "VARCHAR", '{"a": [1, "x"]}'),
    ("UUID", "'123e4567-e89b-12d3-a456-426614174000'", "VARCHAR", "123e4567-e89b-12d3-a456-426614174000"),
    ("INET6", "'::1'", "VARCHAR", "::1"),
    ("BLOB", "x'00ff22'", "BLOB", b'\0\xff"'),
    ("VARBINARY(3)", "''", "BLOB", b""),
    ("POINT", "POINT(1, 2)", "VARCHAR", "POINT(1 2)"),
]


@pytest.mark.parametrize(
    "rows", [{"table": "Every"}, {"query": "SELECT * FROM every -- all of it\n; -- really"}]
)
def test_each_value_comes_exactly(shop, read, rows):
    shop.execute(
        f"CREATE TABLE every ({', '.join(f'c{n} {each[0]} NULL' for n, each in enumerate(VALUES))})",
        f"INSERT INTO every VALUES ({', '.join(each[1] for each in VALUES)}), ({', '.join(['NULL'] * len(VALUES))})",
    )
    found = read(url=shop.url, **rows)
    assert [(VALUES[n][0], found.types[c], found.rows[c]) for n, c in enumerate(found.rows)] == [
        (declared, kind, [value, None]) for declared, _, kind, value in VALUES
    ]


def test_zero_dates_are_null(shop, read):
    shop.execute(
        "CREATE TABLE t (a DATE, b DATETIME(3), c TIMESTAMP NULL)",
        "INSERT INTO t VALUES (0, 0, 0), ('2024-01-02', '2024-01-02', '2024-01-02 05:30')",
    )
    found = read(url=shop.url, table="t")
    day = datetime(2024, 1, 2)
    assert found.rows == {"a": [None, day.date()], "b": [None, day], "c": [None, day.replace(tzinfo=UTC)]}
    assert found.warnings.count("1 zero date, read as null") == 3
    for cursor in "abc":
        assert len(read(url=shop.url, table="t", cursor=cursor, since=found.rows[cursor][1]).lines) == 2


@given(st.lists(st.none() | st.text(st.sampled_from('a,"\\\n\r\0.é😀 ')), min_size=1, max_size=6))
def test_any_text_comes_as_it_is(shop, read, texts):
    shop.execute("CREATE OR REPLACE TABLE t (`a %s :b``` TEXT)")
    with shop.connect() as connection, connection.cursor() as cursor:
        cursor.executemany("INSERT INTO t VALUES (%s)", [[text] for text in texts])
    assert read(url=shop.url, table="t").rows == {"a_s_b": texts}


def test_a_query_is_run_as_it_is_written(shop, read):
    query = "SELECT seq, '10:30 :x 5%' AS `a`, TIME('10:30') AS b FROM seq_1_to_3 WHERE 1 LIKE '%' ORDER BY seq DESC"
    assert read(url=shop.url, query=query).rows == {
        "seq": [3, 2, 1],
        "a": ["10:30 :x 5%"] * 3,
        "b": [time(10, 30)] * 3,
    }


def test_a_variable_cannot_end_its_quotes(tmp_path, shop):
    project = OneTable(tmp_path, {"url": shop.url, "query": "SELECT ${x} AS v"})
    project.spec["vars"] = {"x": "it's"}
    project.run()
    assert project.rows("v") == [("it's",)]
    project.spec["vars"] = {"x": "\\' OR 1 -- "}
    with pytest.raises(UsageError, match="backslash"):
        project.pipeline()


def test_a_cursor_fetches_only_what_is_new(tmp_path, shop):
    shop.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, at TIMESTAMP NULL, KEY (at))",
        "INSERT INTO t SELECT seq, 'a', '2020-01-01' + INTERVAL seq DAY FROM seq_1_to_1000",
    )
    project = OneTable(tmp_path, {"url": shop.url, "table": "t", "cursor": "at"}, load="merge", key=["id"])
    project.run()
    shop.execute(
        "UPDATE t SET v = 'b', at = '2024-01-01' WHERE id = 1", "INSERT INTO t VALUES (0, 'c', NULL)"
    )
    sent = "SHOW GLOBAL STATUS LIKE 'Rows_sent'"
    before = int(shop.execute(sent)[0][1])
    project.run()
    assert int(shop.execute(sent)[0][1]) - before < 100
    assert project.rows() == shop.execute("SELECT id, v FROM t ORDER BY id")
    assert_nowhere(PASSWORD, tmp_path, project.pipeline(), project.pipeline().model_dump())


def test_sources_share_a_snapshot_and_do_not_outlive_it(tmp_path, shop, shared_engine):
    shop.execute("CREATE TABLE a (n INT)", "CREATE TABLE b (n INT)", "INSERT INTO b VALUES (1)")
    snapshots = Snapshots()

    def count(table):
        connector = connect(parse_source({"url": shop.url, "table": table}), tmp_path, snapshots)
        return connector.read(shared_engine, name="s", warn=print).rows.count()

    assert count("a") == 0
    shop.execute("INSERT INTO b VALUES (2)")
    assert count("b") == 1
    shop.execute("KILL USER loader")
    with pytest.raises(DataError, match="lost its snapshot"):
        count("b")
    snapshots.release()


# PyMySQL tries to read on as it collects a cursor whose connection is closed.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_connection_that_breaks_among_the_rows_is_a_transient_error(shop, read, monkeypatch):
    from prepline.sources.parts import Spool

    add_lines = Spool.add_lines

    def killing(self, file, row, *rest):
        if row == 1:
            shop.execute("KILL USER loader")
        add_lines(self, file, row, *rest)

    monkeypatch.setattr(Spool, "add_lines", killing)
    with pytest.raises(PassingFault, match="does not answer"):
        read(url=shop.url, query="SELECT seq, repeat('x', 100) AS text FROM seq_1_to_9000000")
    gc.collect()


def test_errors_name_their_cause_and_no_password(shop, read):
    shop.execute("CREATE TABLE orders (n INT)")
    for options, kind, message in [
        (
            {"url": shop.url.replace(PASSWORD, "wr0ng-pw"), "table": "orders"},
            DataError,
            "Access denied.*Check `url`",
        ),
        ({"url": shop.url + "x", "table": "orders"}, DataError, "Unknown database"),
        ({"url": shop.url, "table": "order"}, DataError, "Did you mean 'orders'"),
        ({"url": shop.url, "query": "SELECT m FROM orders"}, DataError, "Unknown column 'm'"),
        ({"url": shop.url.replace(str(shop.port), "1"), "table": "orders"}, PassingFault, "does not answer"),
        (
            {"url": shop.url.replace("mysql", "mysql+mysqlconnector"), "table": "orders"},
            UsageError,
            "not installed",
        ),
    ]:
        with pytest.raises(kind, match=message) as raised:
            read(**options)
        assert PASSWORD not in str(raised.value)
        assert "wr0ng" not in str(raised.value)


def test_init_takes_a_whole_database(tmp_path, shop, monkeypatch):
    shop.execute(
        "CREATE TABLE customers (id INT PRIMARY KEY, name TEXT COMMENT 'As signed') COMMENT 'Who buys'",
        "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, FOREIGN KEY (customer) REFERENCES customers (id))",
        "INSERT INTO customers VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO orders VALUES (7, 1), (8, NULL)",
    )
    made = command("init", shop.url, "--dir", tmp_path / "p")
    assert made.returncode == 0, made.stderr
    assert_nowhere(PASSWORD, tmp_path, made.stdout, made.stderr, but=())
    assert "customers.id" in "".join(path.read_text() for path in tmp_path.rglob("*.yaml"))
    monkeypatch.setenv("PREPLINE_SOURCE_URL", shop.url)
    assert command("run", tmp_path / "p/flows/pipeline.yaml", "--direct").returncode == 0


@pytest.fixture
def other_dialect(server, monkeypatch):
    """PostgreSQL under a name that no connector of its own takes."""
    from sqlalchemy.dialects import registry

    registry.register("other", "sqlalchemy.dialects.postgresql.psycopg", "PGDialect_psycopg")
    monkeypatch.setattr("prepline.sources.connectors.alchemy.rows._BATCH_CELLS", 1)
    return server.url.replace("postgresql", "other") + "?options=-cTimeZone%3DAsia/Tokyo"


def test_another_dialect_keeps_its_driver_s_values(server, other_dialect, read):
    server.execute(
        'CREATE TABLE "My t" (id int, price numeric, at timestamptz, code text, doc jsonb, raw bytea, huge numeric)',
        """INSERT INTO "My t" VALUES (1, NULL, NULL, NULL, NULL, NULL, 1),
            (2, 1.5, '2024-01-01 00:00+00', '007', '{"a": 1}', 'ab', 1e40),
            (3, 12345678901234567890.125, '2024-06-01 00:00+00', '', '[]', '', NULL)""",
    )
    times = [None, datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 6, 1, tzinfo=UTC)]
    assert read(url=other_dialect, table="my t").rows == {
        "id": [1, 2, 3],
        "price": [None, Decimal("1.5"), Decimal("12345678901234567890.125")],
        "at": times,
        "code": [None, "007", ""],
        "doc": [None, '{"a": 1}', "[]"],
        "raw": [None, b"ab", b""],
        "huge": ["1", str(10**40), None],
    }
    assert read(url=other_dialect, table="My t", cursor="at", since=times[2]).rows["id"] == [1, 3]
    assert read(url=other_dialect, query='SELECT id::text FROM "My t" WHERE id > 5').rows == {"id": []}
