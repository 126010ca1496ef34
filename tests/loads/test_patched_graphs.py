"""A warehouse that is patched through joins and down the graph equals one that is rebuilt every night.

PREPLINE_SEQUENCES and PREPLINE_SEED work as in `test_stateful.py`.
"""

import json
import os
import random
import shutil
from collections import Counter
from datetime import date
from itertools import count

import duckdb
import pytest
from projects import OneTable, entries

from prepline import Pipeline

MORE = int(os.environ.get("PREPLINE_SEQUENCES", 0))
FIRST_SEED = int(os.environ.get("PREPLINE_SEED", date.today().toordinal() * 10_000 if MORE else 0))
NIGHTS = 8 if MORE else 4
HEADERS = {
    "regions": "code,region",
    "shops": "shop,city,note",
    "customers": "customer,tier,shop,note,since",
    "orders": "order_id,customer,day,note",
    "lines": "line,order_id,code,amount",
}
TEXTS = ("region", "city", "note")
SNAPSHOTS = ("regions", "shops", "orders")
CHILDREN = [
    {"load": "merge", "key": ["line"]},
    {"load": "merge", "key": ["customer"]},
    {"load": "merge", "key": ["line"], "deletes": True},
    {"load": "history", "key": ["line"]},
    {"load": "history", "key": ["order_id"], "deletes": True},
    {"load": "append", "key": ["line"]},
    {"load": "append"},
    {"key": ["line"]},
    {"key": ["line"], "clean": [{"filter": {"where": "amount <> 3"}}]},
    {},
]


def join(other, key, columns, **options):
    keys = {"on": key} if isinstance(key, dict) else {"using": [key]}
    return {"join": {"with": other, **keys, "columns": columns, **options}}


def random_tables(chance):
    def options():
        return chance.choice([{}, {}, {"how": "inner"}, {"unmatched": "quarantine"}])

    customers = chance.choice(
        [
            [join("customers", "customer", ["tier", "shop"], **options())],
            [join("customers_history", "customer", ["tier", "shop"], as_of="day", **options())],
            [
                {"derive": {"buyer": "CAST(customer AS VARCHAR)"}},
                join("customers", {"buyer": "customer"}, ["tier", "shop"], **options()),
            ],
        ]
    )
    shops = [{"rename": {"shop": "store"}}, join("shops", {"store": "shop"}, ["city"], **options())]
    regions = [join("regions", "code", ["region"], **options())]
    steps = [join("orders", "order_id", ["customer", "day"], **options()), *customers]
    steps += chance.choice([shops, regions, shops + regions])
    load = chance.choice(["merge", "merge", "history", "append", "append"])
    key = {"key": ["line"]}
    if load == "append" and chance.random() < 0.25:
        key = {}
    elif load == "append":
        steps.insert(chance.choice([0, len(steps)]), {"dedupe": {"by": ["line"], "keep": "last"}})
    checks = [
        {"references": {"column": "amount", "to": "shops.shop"}, "on_fail": "quarantine"},
        {"references": {"column": "tier", "to": "regions.code"}, "on_fail": "quarantine"},
        {"check": {"where": "tier <> 3"}, "on_fail": "quarantine"},
        {"check": {"where": "sum(tier) % 7 <> 0"}},
        {"check": {"where": "amount < 3 + (SELECT count(*) FROM shops)"}},
    ]
    cleaning = [
        {"filter": {"where": "tier IS DISTINCT FROM 2"}},
        {"impute": {"columns": ["tier"], "method": "mode"}},
        join("shops", {"tier": "shop"}, ["note"], prefix="late_", **options()),
    ]
    cleaning = [step for step in cleaning if chance.random() < 0.3]
    tables = {
        "shops": {"from": "shops"},
        "customers": {
            "from": "customers",
            "key": ["customer"],
            "load": "history",
            **chance.choice([{}, {"integrate": [join("shops", "shop", ["city"], **options())]}]),
            **chance.choice([{}, {"track": ["tier", "shop"]}]),
        },
        "orders": {"from": "orders", "key": ["order_id"], "load": "merge", "deletes": chance.random() < 0.5},
        "lines": {
            "from": "lines",
            "load": load,
            **key,
            "integrate": steps,
            "clean": cleaning,
            **chance.choice([{}, {}, {}, {"split": {"test": 0.3}}]),
            "expect": {"clean": chance.sample(checks, chance.randint(0, 2))},
        },
    }
    # A child can have `line` for its key only if that is unique in its parent.
    for name, parent in [("child", "lines"), ("grandchild", "child")][: chance.randint(1, 2)]:
        child = chance.choice([c for c in CHILDREN if key or ("load" in c and c.get("key") != ["line"])])
        tables[name] = {"from": parent, **child}
        if child.get("load") == "append" and "key" in child:
            tables[name]["integrate"] = [{"dedupe": {"by": ["line"], "keep": "last"}}]
        elif chance.random() < 0.3:
            tables[name]["integrate"] = [join("orders", "order_id", ["note"], prefix=f"{name}_")]
        if child.get("load") == "merge" and name == "grandchild" and chance.random() < 0.3:
            tables[name]["from"] = ["lines", "child"]
        key = key if child.get("key") == ["line"] or "load" not in child else {}
    return {name: table | {"max_quarantined": 1, "allow_empty": True} for name, table in tables.items()}


class Sources:
    """The snapshots are files that are rewritten. The others get a new file for each change."""

    def __init__(self, folder, chance):
        self.folder, self.chance, self.serial = folder, chance, count(1)
        self.rows = {name: {} for name in HEADERS}
        for name, size in zip(HEADERS, (4, 5, 5, 7, 16), strict=True):
            (folder / name).mkdir()
            self.put(name, range(1, size + 1))

    def declaration(self):
        sources = {}
        for name, header in HEADERS.items():
            kinds = dict.fromkeys(TEXTS, "VARCHAR") | dict.fromkeys(["since", "day"], "TIMESTAMP")
            types = {column: kinds.get(column, "BIGINT") for column in header.split(",")}
            sources[name] = {"path": f"{name}/*.csv", "types": types}
        sources["customers"]["cursor"] = "since"
        return sources

    def put(self, name, keys):
        number, text = self.chance.randint, lambda: self.chance.choice("abc")
        rows = {}
        for key in keys:
            time = f"2024-01-{number(1, 28):02} 00:00:00"
            fresh = {
                "regions": [text()],
                "shops": [text(), text()],
                "customers": [number(1, 4), number(1, 6), text(), time],
                "orders": [self.chance.choice(["", *range(1, 7), *range(1, 5)]), time, text()],
                "lines": [number(1, 9), number(1, 5), number(1, 6)],
            }[name]
            before = self.rows[name].get(key, fresh)
            rows[key] = [self.chance.choice(pair) for pair in zip(before, fresh, strict=True)]
        self.rows[name] |= rows
        unreadable = name == "lines" and self.chance.random() < 0.3
        self.write(name, rows, [("no number", [1, 1, 1])] * unreadable)

    def write(self, name, rows, extra=()):
        file, rows = ("all", self.rows[name]) if name in SNAPSHOTS else (f"{next(self.serial):03}", rows)
        lines = [HEADERS[name], *(",".join(map(str, [key, *row])) for key, row in [*rows.items(), *extra])]
        (self.folder / name / f"{file}.csv").write_text("\n".join(lines) + "\n")

    def change(self):
        chance, name = self.chance, self.chance.choice([*HEADERS, "lines", "orders"])
        rows, kind = self.rows[name], chance.random()
        if name in SNAPSHOTS and kind < 0.25 and len(rows) > 2:
            del rows[chance.choice(list(rows))]
            self.write(name, {})
        elif name == "shops" and kind < 0.35:
            self.write(name, {}, [(chance.choice(list(rows)), ["twice", "a"])])
        elif kind < 0.6:
            self.put(name, [max(rows) + 1, max(rows) + 2])
        else:
            self.put(name, chance.sample(range(1, max(rows) + 2), 2))
        print(f"  {name} changes")


class Twin:
    """One that `rebuilds` has a plugin file that is edited before each run, so that no table is patched."""

    def __init__(self, folder, spec, *, rebuilds):
        name = "rebuilt" if rebuilds else "patched"
        self.file, self.warehouse = folder / f"{name}.yaml", folder / f"{name}.duckdb"
        self.plugin, self.rebuilds = folder / f"{name}_plugin.py", rebuilds
        self.plugin.write_text("")
        self.file.write_text(
            json.dumps(spec | {"warehouse": self.warehouse.name, "plugins": [self.plugin.name]})
        )

    def run(self, **options):
        if self.rebuilds:
            self.plugin.write_text(self.plugin.read_text() + "\n")
        return Pipeline.from_file(self.file).run(direct=True, raise_on_failure=False, **options)

    def contents(self):
        if not self.warehouse.exists():
            return {}
        with duckdb.connect(self.warehouse, read_only=True) as connection:
            listed = connection.execute(
                "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema <> '_prepline'"
            )
            return {place: _rows(connection, *place) for place in listed.fetchall()}


def _rows(connection, schema, table):
    query = f'SELECT COLUMNS(*)::VARCHAR FROM {schema}."{table}"'
    if table.endswith("_history") and table != "customers_history":
        # Without a cursor a version starts with its run, so only the order of the times is the same.
        query = f"""SELECT COLUMNS(*)::VARCHAR FROM (SELECT * REPLACE (_valid_to IS NULL AS _valid_to,
            dense_rank() OVER (ORDER BY _valid_from) AS _valid_from) FROM {schema}."{table}")"""
    cursor = connection.execute(query)
    columns = [column for column, *_ in cursor.description]
    # A quarantine keeps the columns of rows that have left it, and a child numbers its rows by what it read.
    return Counter(
        frozenset(
            cell for cell in zip(columns, row, strict=True) if cell[1] is not None and cell[0] != "_order"
        )
        for row in cursor.fetchall()
    )


def outcome(report):
    counts = {"read", "added", "kept", "quarantined", "merged", "filtered"}
    held = {*report.failed, *report.skipped}
    ledgers = {name: t.model_dump(include=counts) for name, t in report.tables.items() if name not in held}
    blocks = {
        (name, check.description)
        for name, table in report.tables.items()
        for stage in table.stages
        for check in stage.checks
        if check.blocks
    }
    return ledgers, sorted(report.failed), sorted(report.skipped), blocks


def transformed(table):
    """The rows that entered the steps."""
    return table.stages[0].rows


def cube(table, *dimensions):
    measures = {"n": "count(*)", "total": "sum(amount)"}
    return {"from": table, "dimensions": {name: [name] for name in dimensions}, "measures": measures}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + (MORE or 1)))
def test_a_patched_warehouse_equals_a_rebuilt_one(tmp_path, seed):
    chance = random.Random(seed)
    sources, tables = Sources(tmp_path, chance), random_tables(chance)
    cubes = {"totals": cube(chance.choice(list(tables)[3:]), "tier")}
    spec = {"sources": sources.declaration(), "tables": tables, "cubes": cubes}
    in_parquet = chance.random() < 0.5
    print(
        f"{in_parquet=}", *(f"{name}: {json.dumps(table)}" for name, table in tables.items()), cubes, sep="\n"
    )
    patched = Twin(tmp_path, spec | ({"storage": "parquet"} if in_parquet else {}), rebuilds=False)
    rebuilt = Twin(tmp_path, spec, rebuilds=True)
    complete, patches = False, Counter()
    for night in range(NIGHTS + 1):
        if night == 1:
            for name in HEADERS:
                sources.put(name, [1, len(sources.rows[name]) + 1])
        for _ in range(chance.randint(1, 3) if night > 1 else 0):
            sources.change()
        options = {"keep_going": True}
        if complete and chance.random() < 0.15:
            options["select"] = chance.sample(list(tables), 2)
        report, expected = patched.run(**options), rebuilt.run(**options)
        ways = {name: table.details.get("way") for name, table in report.tables.items()}
        print(f"run {options}: {report.status} {ways} {report.error}")
        assert "difference" not in [table.details.get("way") for table in expected.tables.values()]
        assert outcome(report) == outcome(expected), expected.error
        assert patched.contents() == rebuilt.contents()
        patches.update(name for name, way in ways.items() if way == "difference")
        if complete and report.status == expected.status == "published" and chance.random() < 0.15:
            print("rollback")
            for twin in (patched, rebuilt):
                Pipeline.from_file(twin.file).rollback()
        complete = complete or report.ok
    assert MORE or patches.keys() >= {"customers", "orders", "lines", "child"}
    shutil.rmtree(tmp_path)


@pytest.fixture
def sales(tmp_path):
    """Twelve lines in six orders of three customers. The last line's order has not come yet."""
    p = OneTable(
        tmp_path,
        load="merge",
        key=["id"],
        integrate=[
            join("orders", "order_id", ["customer"], unmatched="quarantine"),
            join("customers", "customer", ["city"]),
        ],
    )
    p.spec["sources"] |= {"orders": "orders/*.csv", "customers": "customers.csv"}
    p.spec["tables"]["orders"] = {"from": "orders", "key": ["order_id"], "load": "merge"}
    p.write("customers.csv", "customer,city,note", "0,Ulm,a", "1,Bern,a", "2,Graz,a")
    p.write("orders/1.csv", "order_id,customer,note", *(f"{n},{n % 3},a" for n in range(6)))
    p.write("in/1.csv", "id,order_id,amount", *(f"{n},{n // 2},1" for n in range(13)))
    return p


def patched_rows(report, table="t"):
    assert report.tables[table].details["way"] == "difference"
    return transformed(report.tables[table])


def test_only_the_rows_that_a_joined_change_affects_are_transformed(sales):
    sales.run()
    sales.write("orders/2.csv", "order_id,customer,note", "6,1,a", "7,1,a", "0,0,not brought")
    sales.write("in/2.csv", "id,order_id,amount", "13,7,1")
    report = sales.run()
    assert (patched_rows(report), entries(report)) == (2, {"read": 14, "kept": 14})

    sales.write("customers.csv", "customer,city,note", "0,Linz,a", "1,Bern,not brought", "2,Graz,a")
    assert patched_rows(sales.run()) == 4
    assert sales.rows("id", "t WHERE city = 'Linz'") == [(0,), (1,), (6,), (7,)]

    sales.add("customers.csv", "3,Wien,a")
    assert patched_rows(sales.run()) == 0
    sales.run("unchanged")

    sales.add("customers.csv", "2,Wien,a")
    assert "several rows for the same key" in sales.run("blocked").error


def test_a_table_that_missed_a_version_of_a_joined_one_is_rebuilt(sales):
    sales.run()
    sales.write("orders/2.csv", "order_id,customer,note", "0,1,a")
    sales.run(select=["orders"])
    sales.write("orders/3.csv", "order_id,customer,note", "2,1,a")
    assert sales.way() == "rebuild"
    assert sales.rows("DISTINCT order_id", "t WHERE city = 'Bern'") == [(0,), (1,), (2,), (4,)]


def test_a_query_still_reads_the_rows_in_their_order(sales):
    sales.spec["tables"]["narrow"] = {"sql": "SELECT id, city FROM t"}
    sales.spec["tables"]["first"] = {
        "sql": "SELECT * FROM narrow",
        "integrate": [{"dedupe": {"by": "city"}}],
    }
    sales.run()
    sales.write("orders/2.csv", "order_id,customer,note", "0,1,a")
    sales.run()
    assert sales.rows("id, city", "first") == [(0, "Bern"), (4, "Graz"), (6, "Ulm")]


def test_children_histories_and_cubes_take_the_difference(sales):
    sales.table["load"] = "history"
    sales.spec["tables"] |= {
        "merged": {"from": "t", "key": ["id"], "load": "merge"},
        "latest": {"from": "merged", "key": ["order_id"], "load": "merge", "deletes": True},
        "replaced": {"from": "t", "key": ["id"], "transform": [{"derive": {"twice": "2 * amount"}}]},
        "appended": {"from": "orders", "load": "append"},
    }
    sales.spec["cubes"] = {"c": cube("replaced", "city")}
    sales.run()
    sales.write("orders/2.csv", "order_id,customer,note", "6,1,a")
    sales.write("customers.csv", "customer,city,note", "0,Ulm,a", "1,Bern,a", "2,Wien,a")
    report = sales.run()
    stepped = {name: patched_rows(report, name) for name in sales.spec["tables"]}
    assert stepped == {"t": 5, "orders": 1, "merged": 5, "latest": 3, "replaced": 5, "appended": 1}
    assert [report.tables[name].sources for name in ("merged", "appended")] == [{"t": 5}, {"orders": 1}]
    assert report.outputs["cube:c"].details["updated"]
    assert sales.rows("city, n", "c.by_city") == [("Bern", 5), ("Ulm", 4), ("Wien", 4)]
    # A patch puts its rows last, and a history that is written whole has them in the order of the log.
    assert sales.rows("id", "(FROM t_history OFFSET 8)") == [(4,), (5,), (10,), (11,), (12,)]
    assert sales.rows("id, city", "t_history") == sales.rows("id, city")


def test_a_replaced_child_warns_of_its_old_rows_in_every_run(sales):
    checks = {"clean": [{"check": {"where": "id > 0"}, "on_fail": "warn"}]}
    sales.spec["tables"]["child"] = {"from": "t", "key": ["id"], "expect": checks}
    sales.run()
    sales.write("in/2.csv", "id,order_id,amount", "13,1,1")
    assert any("id > 0" in warning for warning in sales.run().warnings)
