"""The benchmark job: its data at any size, and the statistics by which all versions of it are compared."""

import math
import shutil
from pathlib import Path

import duckdb
from harness import best_of

CUSTOMERS = 200_000
PIPELINE = Path(__file__).with_name("job.yaml")

# Hashed twice, as the hashes of (n, 'a') and (n, 'b') share their low bits.
_DRAW = "CREATE MACRO draw(n, purpose) AS hash(hash(n, purpose))"
# 2% of the lines repeat an earlier order. Every value is a function of the order's number.
_ORDERS = """
    WITH lines AS (SELECT CASE WHEN draw(i, 'again') % 50 = 0 THEN draw(i, 'which') % (i + 1) ELSE i END AS n
                   FROM range($first, $first + $rows) AS r (i)),
    draws AS (SELECT n::BIGINT AS n, (draw(n, 'category') % 8)::INTEGER AS kind, draw(n, 'gap') % 100 AS gap FROM lines)
    SELECT 1000000 + n AS order_id,
        1 + draw(n, 'customer') % $customers AS customer_id,
        DATE '2022-01-01' + (draw(n, 'day') % 1096)::INTEGER AS order_date,
        ['books', 'games', 'toys', 'food', 'home', 'tools', 'sport', 'music'][kind + 1] AS category,
        CASE WHEN gap >= 3 THEN
            ['web', 'Web', 'WEB', 'web', 'app', 'App', 'store', 'STORE', 'phone'][1 + (draw(n, 'via') % 9)::INTEGER]
        END AS channel,
        CASE WHEN gap NOT BETWEEN 10 AND 14 THEN
            round((5 + 4 * kind + draw(n, 'price') % 4000 / 100) * if(draw(n, 'odd') % 200 = 0, 40, 1), 2)
        END AS price,
        CASE WHEN gap NOT BETWEEN 20 AND 21 THEN 1 + draw(n, 'quantity') % 9 END AS quantity,
        draw(n, 'discount') % 7 * 5 / 100 AS discount,
        (draw(n, 'returned') % 10 = 0)::INTEGER AS returned
    FROM draws"""
_CUSTOMERS = """
    SELECT i AS customer_id,
        ['DE', 'FR', 'GB', 'US', 'ES', 'IT', 'NL', 'SE', 'PL', 'CA'][1 + (draw(i, 'land') % 10)::INTEGER] AS country,
        ['consumer', 'business', 'public'][1 + (draw(i, 'segment') % 3)::INTEGER] AS segment,
        (18 + draw(i, 'age') % 60)::BIGINT AS age
    FROM range(1, $customers + 1) AS r (i)"""

# Each version draws its own split, so what is learned from training rows agrees only up to chance.
_EXACT = ["count(*)", "count(DISTINCT channel)", "sum(age)", "sum(returned)", "count(price)"]
_NEAR = [
    "count(*) FILTER (_split = 'test')",
    "avg(price)",
    "max(price)",
    "avg(quantity)",
    "sum(amount)",
    "stddev_pop(price_z)",
    "stddev_pop(amount_z)",
    "avg(age_scaled)",
    "avg(amount_bin)",
    "avg(channel_is_web)",
]


def write_orders(path, rows, first=0):
    with duckdb.connect() as connection:
        connection.execute(_DRAW)
        connection.execute("SET enable_progress_bar = false")
        values = {"first": first, "rows": rows, "customers": CUSTOMERS}
        connection.sql(_ORDERS, params=values).write_csv(str(path))


def generate(folder, rows):
    """Writes orders.csv, customers.parquet and the pipeline file, whose path it gives."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_orders(folder / "orders.csv", rows)
    with duckdb.connect() as connection:
        connection.execute(_DRAW)
        connection.sql(_CUSTOMERS, params={"customers": CUSTOMERS}).write_parquet(
            str(folder / "customers.parquet")
        )
    return Path(shutil.copy(PIPELINE, folder))


def statistics(warehouse):
    with duckdb.connect(warehouse, read_only=True) as connection:
        values = connection.sql(f"SELECT {', '.join([*_EXACT, *_NEAR])} FROM sales").fetchall()[0]
    return dict(zip([*_EXACT, *_NEAR], map(float, values), strict=True))


def seconds_to_read(warehouse):
    """Every value of the table."""
    with duckdb.connect(warehouse, read_only=True) as connection:
        return best_of(2, lambda: connection.sql("SELECT max(hash(COLUMNS(*))) FROM sales").fetchall())


def disagreements(ours, theirs):
    chance = 5 / math.sqrt(ours["count(*)"])
    return {
        name: (value, theirs[name])
        for name, value in ours.items()
        if not math.isclose(value, theirs[name], rel_tol=0 if name in _EXACT else chance)
    }
