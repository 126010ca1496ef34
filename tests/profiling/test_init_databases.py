"""`init` on a whole database: the project runs unedited, with the database's keys and references."""

import sqlite3
from contextlib import closing, suppress

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from postgres import PASSWORD
from projects import command

from prepline import Pipeline
from prepline.errors import DataError
from prepline.runner.run import Options, Run, drive
from prepline.scaffold import write_project
from prepline.scaffold.starter import PIPELINE, starter_project


class Started:
    def __init__(self, folder, data, target=None, settings=()):
        self.warnings, self.file = [], folder / "project" / PIPELINE
        files, _ = starter_project([str(data)], settings, folder / "project", target, self.warnings.append)
        self.written = write_project(folder / "project", files)
        self.pipeline = Pipeline.from_file(self.file)
        self.keys = {name: table.key for name, table in self.pipeline.tables.items()}
        self.references = {
            (name, *check.references.column, *check.references.to): check.action
            for name, table in self.pipeline.tables.items()
            for check in table.expect.extract
            if check.references
        }

    def rows(self):
        return {name: table.kept for name, table in self.pipeline.run(direct=True).tables.items()}

    def said(self, *words):
        return any(all(word in warning for word in words) for warning in self.warnings)

    def comments(self):
        query = "SELECT comment FROM duckdb_{}s() WHERE comment IS NOT NULL AND NOT internal"
        with duckdb.connect(
            self.file.parent.parent / "warehouse/warehouse.duckdb", read_only=True
        ) as warehouse:
            return [
                row[0] for kind in ("table", "column") for row in warehouse.sql(query.format(kind)).fetchall()
            ]


def sqlite_file(folder, script):
    with closing(sqlite3.connect(folder / "db.sqlite")) as connection:
        connection.executescript(script)
    return folder / "db.sqlite"


SHOP = """
CREATE TABLE Orders (Id INTEGER PRIMARY KEY, parent REFERENCES ORDERS, updated_at DATETIME);
INSERT INTO Orders VALUES (1, NULL, '2024-01-01'), (2, 1, '2024-01-02');
CREATE TABLE lines (n, "Order Id" REFERENCES orders (ID), PRIMARY KEY ("Order Id", n));
INSERT INTO lines VALUES (1, 1), (2, 1), (1, 9);
CREATE TABLE notes (o, n, gone REFERENCES nowhere, FOREIGN KEY (o, n) REFERENCES lines);
INSERT INTO notes VALUES (1, 2, NULL), (NULL, 7, NULL);
CREATE TABLE codes (code TEXT COLLATE NOCASE PRIMARY KEY);
INSERT INTO codes VALUES ('a'), (NULL);
CREATE TABLE "_say ""hi"" $x" (code REFERENCES codes);
INSERT INTO "_say ""hi"" $x" VALUES ('A');
CREATE TABLE orders_history (id INTEGER PRIMARY KEY REFERENCES orders);
CREATE VIEW firsts AS SELECT * FROM lines WHERE n = 1;
CREATE VIEW broken AS SELECT * FROM nowhere;
"""


@pytest.mark.parametrize("prefix", ["sqlite:///", pytest.param("", marks=pytest.mark.slow)])
def test_sqlite_with_constraints_that_its_rows_break(tmp_path, prefix):
    started = Started(tmp_path, f"{prefix}{sqlite_file(tmp_path, SHOP)}")
    assert {name: key for name, key in started.keys.items() if key and name != "firsts"} == {
        "orders": ["id"],
        "lines": ["order_id", "n"],
        "orders_history_2": ["id"],
    }
    assert started.references == {
        ("orders", "parent", "orders.id"): "block",
        ("lines", "order_id", "orders.id"): "warn",
        ("notes", "o", "n", "lines.order_id", "lines.n"): "block",
        ("say_hi_x", "code", "codes.code"): "warn",
        ("orders_history_2", "id", "orders.id"): "block",
    }
    rows = {
        "orders": 2,
        "lines": 3,
        "notes": 2,
        "codes": 2,
        "say_hi_x": 1,
        "orders_history_2": 0,
        "firsts": 2,
    }
    assert started.rows() == rows
    assert started.said("broken is left out", "nowhere")
    assert started.said("codes gets no `key`")
    assert started.said("notes", "gone", "left out")
    assert "`cursor: updated_at`" in started.file.read_text()
    assert any(name.startswith("expectations/") for name in started.written) == (not prefix)


def test_a_reference_blocks_a_later_orphan(tmp_path):
    started = Started(tmp_path, f"sqlite:///{sqlite_file(tmp_path, SHOP)}")
    sqlite_file(tmp_path, "INSERT INTO orders VALUES (3, 77, NULL)")
    with pytest.raises(DataError, match="parent"):
        started.rows()


def test_only_the_table_with_the_target_is_profiled(tmp_path):
    script = """CREATE TABLE shops (id INTEGER PRIMARY KEY); INSERT INTO shops VALUES (0), (1);
        CREATE TABLE sales (id INTEGER PRIMARY KEY, shop_id REFERENCES shops, size, won);
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60)
        INSERT INTO sales SELECT i, i % 2, i % 7 + 0.5, i % 3 = 0 FROM n"""
    started = Started(tmp_path, f"sqlite:///{sqlite_file(tmp_path, script)}", target="won")
    assert [name for name in started.written if name.startswith("exp")] == ["expectations/sales.extract.json"]
    assert started.references == {("sales", "shop_id", "shops.id"): "block"}
    assert list(started.keys) == ["sales", "shops", "sales_training"]


@pytest.mark.slow
@settings(max_examples=8, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(
            st.sampled_from(["a", "A", "_", ".", '"', " ", "main", "_history", "${x}", "1"]),
            min_size=1,
            max_size=3,
        ).map("".join),
        min_size=2,
        max_size=4,
        unique_by=str.lower,
    )
)
def test_tables_of_any_names_stay_apart(tmp_path_factory, names):
    folder, quoted = tmp_path_factory.mktemp("names"), [name.replace('"', '""') for name in names]
    script = [
        f'CREATE TABLE "{name}" (n); INSERT INTO "{name}" VALUES ({n});' for n, name in enumerate(quoted)
    ]
    started = Started(folder, f"sqlite:///{sqlite_file(folder, ''.join(script))}")
    assert sorted(started.pipeline.table(name).n[0] for name in started.rows()) == list(range(len(names)))


def test_duckdb_with_schemas_comments_and_views(tmp_path):
    with duckdb.connect(tmp_path / "db.duckdb") as connection:
        connection.execute(
            """CREATE SCHEMA eu;
            CREATE TABLE "Items" (a INT, "B b" INT, PRIMARY KEY ("B b", a)); INSERT INTO items VALUES (1, 2);
            CREATE TABLE uses (x INT, y INT, FOREIGN KEY (x, y) REFERENCES ITEMS ("b B", A));
            INSERT INTO uses VALUES (2, 1);
            CREATE TABLE eu.items (id INT PRIMARY KEY, up INT REFERENCES eu.items (id));
            CREATE TABLE "eu.items" AS FROM range(3);
            CREATE VIEW twice AS FROM items UNION ALL FROM items;
            CREATE TABLE gone (x INT); CREATE VIEW broken AS FROM gone; DROP TABLE gone;
            COMMENT ON TABLE items IS 'Costs ${price}: # net'; COMMENT ON COLUMN items."B b" IS 'The second'"""
        )
    started = Started(tmp_path, f"duckdb:///{tmp_path}/db.duckdb")
    assert started.rows() == {"items": 1, "uses": 1, "eu_items": 3, "eu_items_2": 0, "twice": 2}
    assert (started.keys["items"], started.keys["eu_items_2"]) == (["b_b", "a"], ["id"])
    assert started.references == {
        ("uses", "x", "y", "items.b_b", "items.a"): "block",
        ("eu_items_2", "up", "eu_items_2.id"): "block",
    }
    assert started.comments() == ["Costs ${price}: # net", "The second"]
    assert started.said("broken is left out")


SERVER = """
CREATE SCHEMA "EU"; CREATE SCHEMA closed; CREATE EXTENSION citext;
CREATE TABLE teams (id int PRIMARY KEY, lead int);
CREATE TABLE staff (id int PRIMARY KEY, team int REFERENCES teams);
INSERT INTO teams VALUES (1, 5);
INSERT INTO staff VALUES (5, 1);
ALTER TABLE teams ADD FOREIGN KEY (lead) REFERENCES staff;
COMMENT ON TABLE staff IS E'Two\\nlines'; COMMENT ON COLUMN staff.team IS 'Their team';
CREATE TABLE "EU".staff ("Id" uuid PRIMARY KEY, "id" int, team int);
INSERT INTO "EU".staff VALUES (gen_random_uuid(), 1, 9);
ALTER TABLE "EU".staff ADD FOREIGN KEY (team) REFERENCES teams NOT VALID;
ALTER TABLE "EU".staff ADD FOREIGN KEY ("id") REFERENCES teams NOT VALID;
CREATE TABLE events (id int, day date, team int REFERENCES teams, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
CREATE TABLE events_new PARTITION OF events DEFAULT;
INSERT INTO events VALUES (1, '2020-01-01', 1), (1, '2025-01-01', 1);
CREATE TABLE _tags (id int, day date, FOREIGN KEY (day, id) REFERENCES events);
CREATE TABLE cities (id int PRIMARY KEY); CREATE TABLE capitals () INHERITS (cities);
INSERT INTO cities VALUES (1); INSERT INTO capitals VALUES (1);
CREATE TABLE logins (email citext PRIMARY KEY); CREATE TABLE visits (email citext REFERENCES logins);
INSERT INTO logins VALUES ('a@example.org'); INSERT INTO visits VALUES ('A@example.org');
CREATE TABLE tenants (id int PRIMARY KEY);
INSERT INTO tenants VALUES (1);
ALTER TABLE tenants ENABLE ROW LEVEL SECURITY;
CREATE VIEW leads AS SELECT lead FROM teams; CREATE MATERIALIZED VIEW unfilled AS SELECT 1 AS n WITH NO DATA;
CREATE TABLE nothing (); CREATE TABLE closed.vault (id int PRIMARY KEY); INSERT INTO closed.vault VALUES (1);
CREATE TABLE rents (tenant int REFERENCES tenants, vault int REFERENCES closed.vault);
INSERT INTO rents VALUES (1, 1);
CREATE ROLE {user} LOGIN PASSWORD '{password}'; GRANT USAGE ON SCHEMA "EU" TO {user};
GRANT SELECT ON ALL TABLES IN SCHEMA public, "EU", closed TO {user};
CREATE TABLE secrets (id int); CREATE TABLE pay (id int PRIMARY KEY, salary int); INSERT INTO pay VALUES (5, 100);
GRANT SELECT (id) ON pay TO {user}
"""


@pytest.mark.slow
def test_postgres_for_a_user_who_may_read_only_some(tmp_path, new_database, monkeypatch):
    server = new_database()
    server.psql(SERVER.format(user=server.database, password=PASSWORD))
    monkeypatch.setenv("PREPLINE_SOURCE_URL", url := server.url_of(server.database))
    started = Started(tmp_path, url)
    assert started.rows() == {
        **dict.fromkeys(
            ["teams", "staff", "eu_staff", "capitals", "logins", "visits", "leads", "rents", "pay"], 1
        ),
        **{"events": 2, "cities": 2, "tags": 0, "tenants": 0},
    }
    assert {name: key for name, key in started.keys.items() if key} == {
        **{name: ["id"] for name in ("teams", "staff", "eu_staff", "tenants", "pay")},
        **{"events": ["day", "id"], "logins": ["email"]},
    }
    assert started.references == {
        ("teams", "lead", "staff.id"): "block",
        ("staff", "team", "teams.id"): "block",
        ("eu_staff", "id_2", "teams.id"): "block",
        ("eu_staff", "team", "teams.id"): "warn",
        ("events", "team", "teams.id"): "block",
        ("tags", "day", "id", "events.day", "events.id"): "block",
        ("visits", "email", "logins.email"): "warn",
        ("rents", "tenant", "tenants.id"): "warn",
    }
    assert started.comments() == ["Two\nlines", "Their team"]
    for left_out in ("public.secrets", "closed.vault", "public.unfilled", "public.nothing"):
        assert started.said(f"{left_out} is left out")
    assert started.said("pay", "salary")
    texts = [(tmp_path / "project" / name).read_text() for name in started.written]
    assert PASSWORD not in "".join([*texts, *started.warnings])
    assert list(Started(tmp_path / "one", url, settings=["table=teams"]).keys) == ["teams"]


@pytest.mark.slow
def test_errors_name_their_cause_without_the_password(tmp_path, new_database):
    url = new_database().url
    for wrong, cause in [
        (url, "has no table"),
        (url.replace(PASSWORD, f"{PASSWORD}x"), "authentication failed"),
        (f"sqlite://me:{PASSWORD}@/db", "no user or password"),
    ]:
        result = command("init", wrong, cwd=tmp_path)
        assert result.returncode and cause in result.stderr
        assert PASSWORD not in result.stdout + result.stderr
    assert not list(tmp_path.iterdir())


def test_a_reference_to_a_table_does_not_keep_the_database_locked(tmp_path):
    started, writable = Started(tmp_path, f"sqlite:///{sqlite_file(tmp_path, SHOP)}"), {}
    started.file.write_text(started.file.read_text().replace("table: Orders}", "table: Orders, cursor: id}"))

    def try_writing(task):
        with (
            closing(sqlite3.connect(tmp_path / "db.sqlite", timeout=0)) as other,
            suppress(sqlite3.OperationalError),
        ):
            writable[task] = False
            other.execute("BEGIN EXCLUSIVE")
            writable[task] = True

    assert drive(Run(Pipeline.from_file(started.file), Options(progress=try_writing))).ok
    assert writable["publish"] and not all(writable.values())
