import sys

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from postgres import PASSWORD
from projects import command
from web import assert_nowhere

from prepline import Pipeline

pytestmark = pytest.mark.slow
# An expression of DuckDB's, the type that it must get, and its value in PostgreSQL's own words.
VALUES = [
    ("true", "boolean", "true"),
    ("255::UTINYINT", "smallint", "255"),
    ("4294967295::UINTEGER", "bigint", "4294967295"),
    ("18446744073709551615::UBIGINT", "numeric(20,0)", "18446744073709551615"),
    ("170141183460469231731687303715884105727", "numeric(39,0)", "170141183460469231731687303715884105727"),
    ("-0.10::DECIMAL(38,20)", "numeric(38,20)", "-0.1"),
    ("0.1::DOUBLE + 0.2::DOUBLE", "double precision", "0.30000000000000004"),
    ("'-inf'::DOUBLE", "double precision", "-Infinity"),
    ("'-nan'::DOUBLE", "double precision", "NaN"),
    ("123456.789::FLOAT", "real", "123456.79"),
    ("''", "text", ""),
    (r"'\.'", "text", "\\."),
    (r"'\x00\xFF'::BLOB", "bytea", r"\x00ff"),
    ("DATE '0044-03-15 (BC)'", "date", "0044-03-15 BC"),
    ("DATE 'infinity'", "date", "infinity"),
    ("TIME '23:59:59.999999'", "time without time zone", "23:59:59.999999"),
    ("TIMESTAMP '2024-01-02 03:04:05.000006'", "timestamp without time zone", "2024-01-02 03:04:05.000006"),
    (
        "TIMESTAMP_NS '2024-01-02 03:04:05.000006'",
        "timestamp without time zone",
        "2024-01-02 03:04:05.000006",
    ),
    ("TIMESTAMP_NS '2024-01-02 03:04:05.000000006'", "text", "2024-01-02 03:04:05.000000006"),
    ("TIMESTAMPTZ '2024-01-02 03:00+01'", "timestamp with time zone", "2024-01-02 02:00+00"),
    ("INTERVAL '-13 months 2 days -0.000001 seconds'", "interval", "-13 mons +2 days -00:00:00.000001"),
    ("'123e4567-e89b-12d3-a456-426614174000'::UUID", "uuid", "123e4567-e89b-12d3-a456-426614174000"),
    (r"""['a"b', NULL, 'NULL', '\', '']""", "text[]", r'{"a\"b",NULL,"NULL","\\",""}'),
    ("[]::INTEGER[]", "integer[]", "{}"),
    ("[1.5]::DECIMAL(4,2)[]", "numeric(4,2)[]", "{1.50}"),
    ("[[1], [2, 3]]", "jsonb", "[[1], [2, 3]]"),
    ("[{'a': 1}]", "jsonb", '[{"a": 1}]'),
    ("""'{"a": null}'::JSON""", "jsonb", '{"a": null}'),
]


@pytest.fixture
def bi(project, new_database):
    database = new_database()
    project.spec["deliver"] = {"bi": {"url": database.url, "schema": "marts"}}
    return database


def delivered(bi, query="SELECT id, v FROM marts.t ORDER BY id"):
    with psycopg.connect(bi.url) as connection:
        return connection.execute(query).fetchall()


def test_each_value_arrives_in_an_exact_type(project, bi):
    bi.execute(f"ALTER DATABASE {bi.database} SET timezone = 'Asia/Tokyo'")
    bi.execute(f"ALTER DATABASE {bi.database} SET DateStyle = 'SQL, DMY'")
    columns = ", ".join(
        f"CASE WHEN id = 1 THEN {value} END AS c{n}" for n, (value, _, _) in enumerate(VALUES)
    )
    project.spec["tables"]["every"] = {"sql": f"SELECT id, {columns} FROM t"}
    report = project.run()
    assert report.ok, report.error
    assert "no nanoseconds" in " ".join(report.warnings)
    query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
    types = dict(delivered(bi, f"{query} WHERE attrelid = 'marts.every'::regclass"))
    for n, (value, kind, text) in enumerate(VALUES):
        same = delivered(bi, f"SELECT c{n} = $${text}$$::{kind} FROM marts.every ORDER BY id")
        assert (types[f"c{n}"], same) == (kind, [(True,), (None,)]), value


@settings(max_examples=5)
@given(st.lists(st.none() | st.text(st.sampled_from('a,"\\\n\r.é😀 {}')), min_size=1, max_size=20))
def test_any_text_and_any_name_stay_text(tmp_path, bi, texts):
    import pyarrow as pa

    name = 'a"; DROP {x} %s'
    frame = pa.table(
        {
            "n": range(len(texts)),
            "x": pa.array(texts, pa.string()),
            "xs": pa.array([[t] for t in texts], pa.list_(pa.string())),
        }
    )
    Pipeline(
        warehouse=tmp_path / "any.duckdb",
        sources={"s": frame},
        tables={name: {"from": "s", "description": f"it's {name}"}},
        deliver={"bi": {"url": bi.url}},
    ).run(direct=True)
    assert delivered(bi, 'SELECT x, xs FROM "a""; DROP {x} %s" ORDER BY n') == [
        (text, [text]) for text in texts
    ]


def test_grants_views_indexes_and_comments_survive(project, bi):
    project.table |= {"description": "Orders", "columns": {"V": "It's the value"}}
    project.run()
    bi.execute(
        "CREATE VIEW marts.latest AS SELECT max(id) FROM marts.t",
        "GRANT SELECT ON marts.t TO pg_monitor",
        "CREATE UNIQUE INDEX by_id ON marts.t (id)",
        "COMMENT ON COLUMN marts.t.id IS 'Mine'",
    )
    project.write("t.csv", "id,v,year,more", "1,a,2023,x", "3,c,2024,y")
    assert project.run().deliveries["bi"].sent == {"t": 2}
    assert delivered(bi, "SELECT id, more FROM marts.t ORDER BY 1") == [(1, "x"), (3, "y")]
    assert delivered(
        bi, "SELECT *, has_table_privilege('pg_monitor', 'marts.t', 'SELECT') FROM marts.latest"
    ) == [(3, True)]
    comments = "SELECT description FROM pg_description WHERE objoid = 'marts.t'::regclass ORDER BY objsubid"
    assert delivered(bi, comments) == [("Orders",), ("Mine",), ("It's the value",)]
    project.table |= {"description": "All orders", "columns": {}}
    assert project.run().deliveries["bi"].sent == {}
    assert delivered(bi, comments) == [("All orders",), ("Mine",)]


def test_all_tables_change_together_or_not_at_all(project, bi):
    project.run()
    bi.execute("CREATE VIEW marts.years AS SELECT year FROM marts.t")
    project.add("u.csv", "2,y")
    project.table["transform"] = [{"drop": {"columns": ["year"]}}]
    report = project.run()
    assert "table t" in report.error
    assert "view marts.years depends on column year" in report.error
    assert delivered(bi, "SELECT count(*) FROM marts.dim_u") == [(1,)]
    bi.execute("DROP VIEW marts.years")
    assert project.run("unchanged").deliveries["bi"].sent == {"dim_u": 2, "t": 2}
    assert delivered(bi, "SELECT * FROM marts.t ORDER BY 1") == [(1, "a", "s"), (2, "b", "s")]


def test_a_type_that_widens_follows(project, bi):
    project.run()
    project.add("t.csv", "2.5,c,2024")
    project.run()
    assert delivered(bi) == [(1, "a"), (2, "b"), (2.5, "c")]


def test_a_reader_is_neither_blocked_nor_shown_an_empty_table(project, bi):
    project.run()
    with psycopg.connect(bi.url) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT * FROM marts.dim_u")
        project.add("t.csv", "3,c,2024")
        project.add("u.csv", "2,y")
        assert project.run().ok
        assert reader.execute("SELECT count(*) FROM marts.t").fetchall() == [(2,)]
    assert delivered(bi) == project.rows()


def test_a_table_that_prepline_did_not_make_is_left_alone(project, bi):
    project.run()
    bi.execute("DROP TABLE marts.t", "CREATE TABLE marts.t AS SELECT 9 AS id, 'mine' AS v")
    assert "marts.t was not made by prepline, and is left as it is" in project.run("unchanged").error
    assert delivered(bi) == [(9, "mine")]
    bi.execute("DROP TABLE marts.t")
    assert project.run("unchanged").deliveries["bi"].sent == {"t": 2}
    project.spec["warehouse"] = "another.duckdb"
    project.add("t.csv", "3,c,2024")
    assert "delivered by the pipeline p.yaml of another warehouse" in project.run().error
    assert len(delivered(bi)) == 2
    assert command("deliver", project.file, "--take-over").returncode == 0
    assert (len(delivered(bi)), project.run("unchanged").ok) == (3, True)


@pytest.mark.parametrize("damage", ["TRUNCATE marts.t", "ALTER TABLE marts.t DROP v"])
def test_a_table_that_was_damaged_is_sent_again(project, bi, damage):
    project.run()
    bi.execute(damage)
    assert project.run("unchanged").deliveries["bi"].sent == {"t": 2}
    assert delivered(bi) == project.rows()
    assert project.run("unchanged").deliveries["bi"].sent == {}


def test_a_rollback_is_delivered_and_a_dropped_table_is_pointed_out(project, bi):
    project.run()
    project.add("t.csv", "3,c,2024")
    project.spec["tables"]["more"] = {"from": "u"}
    project.run()
    result = command("rollback", project.file)
    assert delivered(bi) == project.rows() == [(1, "a"), (2, "b")]
    assert "out of date until dropped in PostgreSQL: more" in result.stderr


def test_a_user_who_only_may_create_in_the_schema_can_deliver(project, bi):
    user = f"user_{bi.database}"
    bi.execute(f"CREATE USER {user} PASSWORD '{PASSWORD}'", "CREATE SCHEMA marts")
    project.spec["deliver"]["bi"]["url"] = bi.url_of(user)
    assert "permission denied for schema marts" in project.run().error
    bi.execute(f"GRANT ALL ON SCHEMA marts TO {user}")
    assert project.run("unchanged").ok


def test_failures_name_their_cause_and_no_secret(project, bi, tmp_path, monkeypatch):
    project.spec["deliver"]["bi"]["url"] = bi.url.replace(PASSWORD, "wr0ng@pw")
    assert "password authentication failed" in project.run().error
    project.spec["deliver"]["bi"]["url"] = bi.url.replace(str(bi.port), "1")
    assert "does not answer" in project.run("unchanged").error
    project.spec["deliver"]["bi"]["url"] = bi.url
    project.table["transform"] = [{"derive": {"x" * 64: "1"}}]
    assert "would cut the name" in project.run().error
    project.table["transform"] = [{"derive": {"x": "v || chr(0)"}}]
    assert "cannot hold a NUL" in project.run().error
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "pip install 'prepline[postgresql]'" in project.run("unchanged").error
    assert_nowhere("wr0ng", tmp_path)
    assert_nowhere(PASSWORD, tmp_path, project.pipeline(), project.pipeline().model_dump())
