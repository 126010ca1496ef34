"""No value of a sensitive column gets out: not in the page, the report, a message or a record."""

import re

import pytest
from dashboard_support import prepline

pytestmark = pytest.mark.slow

ROWS = range(60)
# Every secret word holds the marker, and every secret number lies just above 7,719,000.
MARKER = re.compile(r"(?i)zqx|(?<![\d.])7,?719,?\d{3}(?!\d)|7\.719\d*e")
WORDS = ["Zqxanna", "Zqxberta", "Zqxcarla"]
PUBLIC = "Lyon"


def people(shop, sensitive=("who", "pay"), table=(), tail="", source=(), **fields):
    shop.rows(
        "orders.csv",
        {
            "id": list(ROWS),
            "who": ["" if n == 7 else "Zqxbreta" if n == 4 else WORDS[n % 3] for n in ROWS],
            "pay": ["" if n == 9 else 7_719_900 if n == 11 else 7_719_000 + n % 20 for n in ROWS],
            "city": ["Paris" if n == 3 else [PUBLIC, "Nice", "Metz"][n % 3] for n in ROWS],
            "age": ["" if n == 5 else 20 + n % 17 for n in ROWS],
        },
        tail,
    )
    shop.rows("other.csv", {"id": [100, 101, 102], "who_name": WORDS, "city": [PUBLIC, "Nice", "Metz"]})
    shop.rows("staff.csv", {"city": [PUBLIC, "Nice", "Metz"], "who": WORDS, "desk": [1, 2, 3]})
    sources = {"web": {"path": "orders.csv", **dict(source)}, "other": "other.csv", "staff": "staff.csv"}
    shop.declare(table, sensitive=list(sensitive), sources=sources, **fields)


def leaks(**texts):
    found = {place: MARKER.search(text) for place, text in texts.items()}
    return {
        place: hit.string[max(0, hit.start() - 150) : hit.end() + 40] for place, hit in found.items() if hit
    }


def shown(shop):
    return re.search(r'id="data">(.*?)</script>', shop.page().read_text(encoding="utf-8"), re.S)[1]


def assert_tight(shop, ends="published"):
    called = shop.run(ends=ends)
    records = "".join(path.read_text() for path in shop.records.iterdir())
    runs = prepline("runs", shop.file, "--format", "json").out
    assert not leaks(report=called.out, messages=called.err, records=records, runs=runs, page=shown(shop))


def sifting(**check):
    [(name, arguments)] = check.items()
    return {name: {**arguments, "on_fail": "quarantine"}}


def warning(**check):
    [(name, arguments)] = check.items()
    return {name: {**arguments, "on_fail": "warn"}}


YOUNG = sifting(check={"where": "age > 21"})
TABLES = {
    "learned values": {
        "clean": [
            {"fix_spelling": {"columns": ["who"]}},
            {"impute": {"columns": ["who", "pay"]}},
            {"repair": {"determinant": ["who"], "dependent": ["city"]}},
            {"outliers": {"columns": ["pay"], "action": "quarantine"}},
            {"smooth": {"columns": ["pay"], "bins": 3, "suffix": "_smooth"}},
        ],
        "transform": [
            {"scale": {"columns": ["pay", "age"], "suffix": "_z"}},
            {"discretize": {"columns": ["pay"], "bins": 3, "suffix": "_band"}},
            {"generalize": {"columns": ["who"], "groups": {"early": WORDS[:2]}, "suffix": "_group"}},
        ],
    },
    "groups": {"clean": [{"impute": {"columns": ["age"], "method": "mean", "by": ["who"]}}]},
    "neighbours": {"clean": [{"impute": {"columns": ["age"], "method": "nearest"}}]},
    "tree": {"clean": [{"impute": {"columns": ["age"], "method": "tree"}}]},
    "clusters": {"clean": [{"outliers": {"columns": ["age", "pay"], "method": "cluster"}}]},
    "one-hot names": {"transform": [{"encode": {"columns": ["who"]}}]},
    "projection": {
        "clean": [{"drop_missing": {"columns": ["age", "pay"]}}],
        "reduce": [{"pca": {"columns": ["age", "pay"], "components": 1}}],
    },
    "derived": {
        "transform": [
            {"derive": {"greeting": "'Dear ' || who", "twice": "greeting || greeting", "city": "city || who"}}
        ],
        "expect": {"transform": [YOUNG, warning(check={"where": "twice = 'x'"})]},
    },
    "renamed from": {"transform": [{"rename": {"who": "person"}}], "expect": {"transform": [YOUNG]}},
    "aggregated": {
        "transform": [{"aggregate": {"by": {"person": "lower(who)"}, "measures": {"top": "max(pay)"}}}]
    },
    "unpivoted": {
        "transform": [{"unpivot": {"columns": ["pay", "age"], "names_to": "what", "values_to": "amount"}}]
    },
    "unnested": {"transform": [{"derive": {"both": "[who, city]"}}, {"unnest": {"column": "both"}}]},
    "joined": {"integrate": [{"join": {"with": "staff", "using": ["city"], "prefix": "staff_"}}]},
    "joined on": {"integrate": [{"join": {"with": "staff", "using": ["who"], "columns": ["desk"]}}]},
    "joined on another name": {
        "integrate": [{"join": {"with": "other", "on": {"who": "who_name"}, "prefix": "other_"}}]
    },
    "aligned": {"from": ["web", "other"], "integrate": [{"align": {}}], "expect": {"integrate": [YOUNG]}},
    "entities": {"key": ["id"], "integrate": [{"match": {"columns": ["who", "city", "pay"]}}, {"fuse": {}}]},
    "fused by": {"integrate": [{"fuse": {"by": ["who"]}}]},
    "classes": {
        "target": "who",
        "clean": [{"impute": {"columns": ["age"], "by": ["who"]}}],
        "split": {"test": 0.3},
    },
    "features": {
        "target": "city",
        "reduce": [{"drop_redundant": {}}, {"select_features": {"method": "tree"}}],
    },
    "cast": {"clean": [{"cast": {"pay": "SMALLINT"}}], "max_quarantined": 1, "allow_empty": True},
    "gates": {
        "expect": {
            "extract": [
                sifting(expect_column_values_to_be_in_set={"column": "who", "value_set": WORDS}),
                warning(expect_column_values_to_be_unique={"column": "who"}),
                warning(expect_column_max_to_be_between={"column": "pay", "max_value": 5}),
                warning(expect_column_most_common_value_to_be_in_set={"column": "who", "value_set": ["x"]}),
                warning(expect_column_distinct_values_to_equal_set={"column": "who", "value_set": ["x"]}),
                warning(expect_column_pair_values_to_be_equal={"column_A": "city", "column_B": "who"}),
                sifting(check={"where": "who <> 'Zqxcarla'"}),
                warning(check={"where": "CAST(who AS INTEGER) > 0"}),
            ]
        }
    },
}


@pytest.mark.parametrize("table", TABLES)
def test_steps_and_gates_show_no_value(shop, table):
    people(shop, table=TABLES[table])
    assert_tight(shop)


@pytest.mark.parametrize(
    ("table", "ends"),
    [
        ({"key": ["who"]}, "blocked"),
        ({"expect": {"extract": [sifting(check={"where": "pay < 5"})]}}, "blocked"),
        ({"integrate": [{"join": {"with": "web", "using": ["who"], "prefix": "again_"}}]}, "blocked"),
        (
            {
                "integrate": [
                    {"join": {"with": "staff", "using": ["who"], "columns": ["desk"], "unmatched": "block"}}
                ]
            },
            "blocked",
        ),
        ({"transform": [{"scale": {"columns": ["who"]}}]}, "failed"),
        ({"transform": [{"derive": {"n": "CAST(who AS INTEGER)"}}]}, "failed"),
        ({"transform": [{"encode": {"columns": ["who"], "method": "ordinal", "order": ["x"]}}]}, None),
    ],
)
def test_faults_show_no_value(shop, table, ends):
    people(shop, table=table)
    called = prepline("run", shop.file, "--direct", "--json")
    assert ends is None or f'"{ends}"' in called.out
    assert not leaks(report=called.out, messages=called.err, page=shown(shop))


def test_a_column_is_sensitive_also_under_the_name_that_it_had(shop):
    table = {
        "expect": {"extract": [YOUNG, warning(check={"where": "who = 'x'"})]},
        "clean": [{"rename": {"who": "person"}}],
    }
    people(shop, ["person", "pay"], table)
    assert_tight(shop)


def test_unreadable_rows_show_no_value(shop):
    tail = "61,Zqxanna,7719001,Lyon,30,one too many\r\n62,Zqxanna,Zqxmuch,Lyon,30\r\n63,Zqxanna,7719002,Lyon,30\r\n"
    people(shop, tail=tail, source={"types": {"pay": "bigint"}})
    assert_tight(shop)
    [held] = shop.data()["release"]["quarantine"]
    assert held["count"] == 2 and PUBLIC in str(held["rows"])


def test_outputs_show_no_value(shop):
    cube = {
        "from": "orders",
        "joins": [{"with": "staff", "using": ["city"], "prefix": "staff_"}],
        "dimensions": {"person": ["who"], "place": ["city"], "seller": ["staff_who"]},
        "measures": {
            "top": "max(pay)",
            "first": "min(who)",
            "total": "sum(pay)",
            "people": "count(DISTINCT who)",
            "years": "sum(age)",
        },
    }
    people(
        shop,
        cubes={"cube": cube},
        samples={"some": {"from": "orders", "method": "stratified", "by": ["who"], "size": 10}},
        summaries={"pays": {"from": "orders", "histogram": {"column": "pay", "buckets": 3}}},
    )
    assert_tight(shop)
    shown_cube = shop.data()["release"]["outputs"][0]["cube"]
    assert shown_cube["measures"] == ["people", "years"]
    assert [answer["levels"] for answer in shown_cube["answers"]] == [[], ["city"]]


def test_a_table_built_from_an_unchanged_one_knows_its_derived_columns(shop):
    table = {"transform": [{"derive": {"greeting": "'Dear ' || who"}}]}
    people(shop, table=table)
    shop.run()
    people(
        shop,
        table=table,
        tables={"later": {"from": ["orders"], "max_quarantined": 1, "expect": {"extract": [YOUNG]}}},
    )
    assert_tight(shop)


def test_a_column_listed_after_the_run_is_withheld_with_all_that_was_made_from_it(shop):
    table = {**TABLES["derived"], "expect": TABLES["gates"]["expect"], "target": "who", "split": {"folds": 2}}
    # `city` mixes the target with a feature, so it may not reach a table with a split.
    table["transform"] = [*table["transform"], {"derive": {"_city": "city", "city": "who"}}]
    table["reduce"] = [{"encode": {"columns": ["who"], "suffix": "_is"}}]
    cubes = {"cube": {"from": "orders", "dimensions": {"text": ["greeting"]}, "measures": {"n": "count(*)"}}}
    people(shop, [], {"key": ["who"]})
    shop.run(ends="blocked")
    people(shop, [], table, cubes=cubes)
    shop.run()
    assert leaks(page=shown(shop))

    people(shop, [], {**table, "sensitive": ["Who", "pay"]}, cubes=cubes)
    assert not leaks(page=shown(shop))
    assert shop.data()["release"]["withheld"]

    shop.run()
    assert not leaks(page=shown(shop))
    assert not shop.data()["release"]["withheld"] and "range" in shop.columns()["age"]["after"]

    assert prepline("rollback", shop.file).status == 0
    assert not leaks(page=shown(shop))


def test_other_columns_are_shown(shop):
    people(shop, table={"clean": [{"impute": {"columns": ["age", "pay"], "method": "min"}}]})
    assert_tight(shop)
    columns = shop.columns()
    assert PUBLIC in columns["city"]["after"]["bins"]["values"]
    assert (columns["pay"]["before"]["gaps"], columns["pay"]["after"]["gaps"]) == (1, 0)
    [learned] = shop.data()["release"]["tables"][0]["learned"]
    assert list(learned["columns"]) == ["age"] and learned["columns"]["age"]["value"] == 20


def test_data_docs_show_no_value(shop):
    people(shop, [], TABLES["gates"])
    shop.run()
    people(shop, table=TABLES["gates"])
    shop.run()
    called = prepline(
        "dashboard", shop.file, "--out", shop.folder / "page.html", "--data-docs", shop.folder / "docs"
    )
    assert called.status == 0, called.err
    pages = {str(page): page.read_text() for page in (shop.folder / "docs").rglob("*.html")}
    assert any("who" in text for text in pages.values()) and not leaks(**pages)
