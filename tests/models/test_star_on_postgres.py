"""From `init URL` to five nights of a star schema, against SQL in PostgreSQL over nightly snapshots."""

import chinook
import duckdb
import pytest
from projects import command
from ruamel.yaml import YAML

STAR = """
tables:
  dim_track:
    sql: |
      select t.track_id, t.name as track, coalesce(g.name, 'None') as genre
      from track t left join genre g using (genre_id)
    key: [track_id]
  dim_customer:
    sql: |
      select _version_id as customer_key, customer_id, city, country, email, _valid_to is null as is_current
      from customer_history
    key: [customer_key]
  stg_sales:
    sql: |
      select l.invoice_line_id, l.track_id, i.customer_id, i.invoice_date, i.billing_country,
        l.unit_price * l.quantity as amount
      from invoice_line l join invoice i using (invoice_id)
    publish: false
  fct_sales:
    from: stg_sales
    key: [invoice_line_id]
    integrate:
      - join:
          with: customer_history
          using: [customer_id]
          as_of: invoice_date
          columns: [_version_id]
          prefix: customer_
          unmatched: block
    expect:
      integrate:
        - references: {column: customer_version_id, to: dim_customer.customer_key}
        - references: {column: track_id, to: dim_track.track_id}
  revenue:
    sql: |
      select year(f.invoice_date) as year, c.city, t.genre, sum(f.amount) as amount
      from fct_sales f
      join dim_customer c on c.customer_key = f.customer_version_id
      join dim_track t using (track_id)
      group by all
"""
SNAPSHOTS = """
CREATE SCHEMA snapshots;
CREATE TABLE snapshots.customer (taken timestamp, customer_id int, city text, country text, email text);
CREATE TABLE snapshots.invoice AS SELECT localtimestamp AS taken, * FROM invoice WITH NO DATA;
CREATE TABLE snapshots.line AS SELECT localtimestamp AS taken, * FROM invoice_line WITH NO DATA;
CREATE FUNCTION snapshots.utc() RETURNS timestamp LANGUAGE sql AS $$ SELECT now() AT TIME ZONE 'UTC' $$;

CREATE VIEW snapshots.versions AS
SELECT customer_id, city, country, (array_agg(email ORDER BY taken DESC))[1] AS email, min(taken) AS since,
    max(taken) = (SELECT max(taken) FROM snapshots.customer) AS is_current
FROM (
    SELECT *, rank() OVER (PARTITION BY customer_id ORDER BY taken)
        - rank() OVER (PARTITION BY customer_id, city, country ORDER BY taken) AS island
    FROM snapshots.customer
) AS ranked GROUP BY customer_id, city, country, island;

CREATE VIEW snapshots.sales AS
SELECT invoice_line_id, invoice_date, billing_country, l.unit_price * quantity AS amount, customer_id, city,
    coalesce(genre.name, 'None') AS genre
FROM (SELECT DISTINCT ON (invoice_line_id) * FROM snapshots.line ORDER BY invoice_line_id, taken DESC) AS l
JOIN (SELECT DISTINCT ON (invoice_id) * FROM snapshots.invoice ORDER BY invoice_id, taken DESC) AS i USING (invoice_id)
JOIN track USING (track_id) LEFT JOIN genre USING (genre_id)
CROSS JOIN LATERAL (
    SELECT city FROM snapshots.customer AS c WHERE c.customer_id = i.customer_id
    ORDER BY CASE WHEN c.taken <= invoice_date THEN c.taken END DESC NULLS LAST, c.taken LIMIT 1
) AS then_known
"""
SNAPSHOT = """
INSERT INTO snapshots.customer SELECT snapshots.utc(), customer_id, {city}, country, email FROM customer;
INSERT INTO snapshots.invoice SELECT snapshots.utc(), * FROM invoice;
INSERT INTO snapshots.line SELECT snapshots.utc(), * FROM invoice_line
"""
# Each is a query of the warehouse, and one of the snapshots that must give the same rows.
COMPARISONS = [
    (
        "SELECT customer_id, city, country, email, is_current FROM dim_customer",
        "SELECT customer_id, city, country, email, is_current FROM snapshots.versions",
    ),
    (
        """SELECT invoice_line_id, invoice_date, billing_country, amount, c.customer_id, city, genre FROM fct_sales
        JOIN dim_customer AS c ON customer_key = customer_version_id JOIN dim_track USING (track_id)""",
        "SELECT * FROM snapshots.sales",
    ),
    (
        "SELECT year, city, genre, amount FROM revenue",
        "SELECT date_part('year', invoice_date)::int, city, genre, sum(amount) FROM snapshots.sales GROUP BY 1, 2, 3",
    ),
]


class Shop:
    def __init__(self, server, folder):
        self.server, self.folder, self.file = server, folder, folder / "flows" / "pipeline.yaml"
        self.city, self.next_id, self.versions = "city", 10_000, set()

    def run(self, *options, fails_with=None):
        result = command("run", self.file, "--direct", *options)
        assert result.returncode == (1 if fails_with else 0), result.stderr
        assert all(word in result.stderr for word in fails_with or ()), result.stderr

    def rows(self, query):
        with duckdb.connect(self.folder / "warehouse" / "warehouse.duckdb", read_only=True) as warehouse:
            return warehouse.sql(query).fetchall()

    def edit(self, **sections):
        document = YAML().load(self.file)
        for section, entries in sections.items():
            for name, options in entries.items():
                document[section][name].update(options)
        YAML().dump({"include": ["star.yaml"], **document}, self.file)

    def sell(self, customer, when="snapshots.utc()"):
        self.next_id += 1
        self.server.execute(
            "INSERT INTO invoice (invoice_id, customer_id, invoice_date, billing_country, total) "
            f"VALUES ({self.next_id}, {customer}, {when}, 'Chile', 2.5)",
            f"INSERT INTO invoice_line VALUES ({self.next_id}, {self.next_id}, 1, 1.25, 2)",
        )
        return self.next_id

    def city_of(self, line):
        query = "SELECT city FROM fct_sales JOIN dim_customer ON customer_key = customer_version_id"
        return self.rows(f"{query} WHERE invoice_line_id = {line}")[0][0]

    def night(self, *options):
        self.server.psql(SNAPSHOT.format(city=self.city))
        self.run(*options)
        self.agrees()
        versions = set(self.rows("SELECT customer_key, customer_id, city FROM dim_customer"))
        assert versions >= self.versions
        self.versions = versions

    def agrees(self):
        for ours, independent in COMPARISONS:
            printed = [[_as_psql(cell) for cell in row] for row in self.rows(ours)]
            assert sorted(printed, key=str) == sorted(self.server.psql(independent), key=str)


def _as_psql(cell):
    if isinstance(cell, bool):
        return "t" if cell else "f"
    return str(cell).rstrip("0") if getattr(cell, "microsecond", 0) else None if cell is None else str(cell)


@pytest.mark.slow
@pytest.mark.parametrize(
    "database", [chinook.generated, pytest.param(chinook.published, marks=pytest.mark.long)]
)
def test_five_nights(database, new_database, tmp_path, monkeypatch):
    server = new_database()
    keys, references = chinook.copy(database(), server)
    monkeypatch.setenv("PREPLINE_SOURCE_URL", server.url)
    assert command("init", server.url, "--dir", tmp_path).returncode == 0
    shop = Shop(server, tmp_path)
    tables = YAML(typ="safe").load(shop.file)["tables"]
    assert {name: table["key"] for name, table in tables.items()} == keys
    assert references == {
        (name, *check["references"].values())
        for name, table in tables.items()
        for check in table.get("expect", {}).get("extract", [])
    }
    shop.run()
    counts = "SELECT " + ", ".join(f"(SELECT count(*)::text FROM {table})" for table in keys)
    assert list(shop.rows(counts)[0]) == server.psql(counts)[0]

    server.psql(SNAPSHOTS)
    (tmp_path / "star.yaml").write_text(STAR)
    # Invoices outlive their customer here, so they refer to its history.
    to_any_version = {"references": {"column": "customer_id", "to": "customer_history.customer_id"}}
    shop.edit(
        sources={"invoice": {"cursor": "invoice_date"}, "invoice_line": {"cursor": "invoice_line_id"}},
        tables={
            "customer": {"load": "history", "deletes": True, "track": ["city", "country"]},
            "invoice": {"load": "merge", "expect": {"extract": [to_any_version]}},
            "invoice_line": {"load": "merge"},
        },
    )
    shop.night()

    # One customer moves, and another changes a column that is not tracked.
    [[first_city, before_the_move]] = server.psql(
        "SELECT city, snapshots.utc() FROM customer WHERE customer_id = 1"
    )
    server.execute(
        "UPDATE customer SET city = 'Tromsø', country = 'Norway' WHERE customer_id = 1",
        "UPDATE customer SET email = 'new@example.org' WHERE customer_id = 2",
    )
    of_the_deleted = shop.sell(3)
    shop.night()

    # A sale from before the move arrives late, and a customer is deleted with all invoices.
    late, punctual = shop.sell(1, f"'{before_the_move}'"), shop.sell(1)
    last_city = shop.city_of(of_the_deleted)
    server.execute("DELETE FROM customer WHERE customer_id = 3")
    shop.night()
    assert list(map(shop.city_of, (late, punctual, of_the_deleted))) == [first_city, "Tromsø", last_city]

    # A tracked column is renamed. The last release stands until the source says so.
    server.execute(
        "ALTER TABLE customer RENAME city TO town",
        "UPDATE customer SET town = 'Bergen' WHERE customer_id = 1",
    )
    shop.sell(2)
    shop.run(fails_with=["town", "rename"])
    shop.agrees()
    shop.city = "town"
    shop.edit(sources={"customer": {"rename": {"town": "city"}}})
    shop.night()

    # Far behind the cursor, invoices are corrected and one is added, whose line then lacks its invoice.
    backfilled = shop.sell(1, "'2022-06-30 18:00'")
    server.execute(
        "UPDATE invoice SET billing_country = 'Fiji' WHERE invoice_date BETWEEN '2022-01-01' AND '2022-06-30'"
    )
    shop.run(fails_with=["invoice_line", "invoice.invoice_id"])
    shop.night("--reload", "invoice", "--from", "2022-01-01", "--to", "2022-06-30")
    assert shop.city_of(backfilled) == first_city
