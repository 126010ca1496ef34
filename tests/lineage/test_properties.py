"""Two properties of generated pipelines. A failure names its seed, and `PREPLINE_PIPELINES` asks for more."""

import os
from random import Random

import pytest
from projects import OneTable

from prepline.errors import DataError
from prepline.spec.document import SpecError

SEEDS = range(int(os.environ.get("PREPLINE_PIPELINES", "25")))
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", SEEDS)]

DERIVATIONS = [
    "upper({x})",
    "{x}.lower()",
    "city || {x}",
    "(SELECT trim({x}))",
    "(SELECT {x} || town FROM towns LIMIT 1)",
    "COLUMNS('^{x}$')",
    "CASE WHEN id > 2 THEN {x} ELSE city END",
    "lag({x}) OVER (ORDER BY id)",
    "{{'inner': {x}}}.inner",
]


def passing_on(random, old, new):
    """Steps that put the values of one column into another."""
    derived = [{"derive": {new: random.choice(DERIVATIONS).format(x=old)}}]
    return random.choice(
        [
            derived,
            derived,
            [{"rename": {old: new}}],
            [{"tidy_text": {"columns": old, "suffix": "_t"}}, {"rename": {f"{old}_t": new}}],
            [{"derive": {"l": f"[{{'v': {old}}}]"}}, {"unnest": {"column": "l"}}, {"rename": {"l_v": new}}],
            [{"aggregate": {"by": ["id", "city"], "measures": {new: f"max({old})"}}}],
            [{"unpivot": {"columns": [old], "names_to": f"name_of_{new}", "values_to": new}}],
        ]
    )


QUERIES = [
    "SELECT id, city, {value} AS {new} FROM {table}",
    "SELECT * EXCLUDE ({x}), {value} AS {new} FROM {table}",
    "SELECT * RENAME ({x} AS {new}) FROM {table}",
    "WITH c(id, city, {new}) AS (SELECT id, city, {x} FROM {table}) FROM c",
    "SELECT id, city, 'none' AS {new} FROM {table} UNION ALL SELECT id, city, {x} FROM {table}",
    "SELECT id, city, max({x}) AS {new} FROM {table} GROUP BY ALL",
    "SELECT a.id, a.city, b.{x} AS {new} FROM {table} AS a JOIN {table} AS b ON a.id = b.id + 1",
    "SELECT id, city, (SELECT max(b.{x}) FROM {table} AS b WHERE b.id <= a.id) AS {new} FROM {table} AS a",
    "SELECT id, city, v AS {new} FROM {table}, unnest([{x}]) AS u(v)",
    "SELECT id, city, to_json(a)::VARCHAR AS {new} FROM {table} AS a",
    "SELECT id, city, {x} AS {new} FROM {table} WHERE {x} <> 'zqsecret1@x.org' -- not zqsecret1",
]


def table_passing_on(random, table, old, new):
    """By steps or by a query."""
    if random.random() < 0.5:
        return {"from": table, "integrate": passing_on(random, old, new)}
    value = random.choice(DERIVATIONS).format(x=old)
    query = random.choice(QUERIES).format(table=table, x=old, new=new, value=value)
    return {"sql": query, "publish": random.random() < 0.8}


def checks_on(random, column):
    on_fail = random.choice(["warn", "warn", "warn", "quarantine", "block"])
    rule = {"check": f"{column} IS NULL OR id % 5 > 0", "on_fail": on_fail}
    unique = {"expect_column_values_to_be_unique": {"column": column, "on_fail": "warn"}}
    return [rule, *random.choice([[], [unique]])]


def test_no_planted_value_is_shown(tmp_path, run_and_search, seed):
    random, project = Random(seed), OneTable(tmp_path)
    for file, column in (("in/a.csv", "email"), ("o.csv", "mail")):
        project.write(file, f"id,{column},city", *(f"{n},zqsecret{n % 7}@x.org,Lyon" for n in range(30)))
    project.write("towns.csv", "town", "Lyon")
    tie, column = random.choice(
        [
            ({"from": ["s", "early"], "integrate": ["align"]}, "email"),
            (
                {
                    "integrate": [
                        {"join": {"with": "early", "on": {"id": "id", "email": "mail"}, "prefix": "o_"}}
                    ]
                },
                "email",
            ),
            ({"clean": [{"derive": {"other": "(SELECT max(mail) FROM early)"}}]}, "other"),
        ]
    )
    early = {"from": "o", "max_quarantined": 1, "expect": {"extract": checks_on(random, "mail")}}
    project.table |= tie
    tables, last = {"early": early, "t": project.table}, "t"
    for number in range(random.randint(1, 3)):
        new = f"made{number}"
        tables[new] = {
            "max_quarantined": 1,
            "allow_empty": True,
            **table_passing_on(random, last, column, new),
        }
        tables[new]["expect"] = {"integrate": checks_on(random, new)}
        column, last = new, new
    endings = [
        [],
        [{"encode": {"columns": column}}],
        [{"impute": {"columns": column}}],
        [{"scale": {"columns": column}}],
    ]
    tables[last]["transform"] = random.choice(endings)
    project.spec["sources"] |= {"o": "o.csv", "towns": "towns.csv"}
    project.spec |= {
        "tables": tables,
        "sensitive": ["email", "mail"] if "clean" in tie else random.choice(["email", "mail"]),
    }
    report, leaks = run_and_search(project, keep_going=random.random() < 0.5)
    assert leaks == {}
    assert report.status != "failed" or "step scale" in report.error


FIRST_TEST_DAY, DAYS = 16, 24
PAST = "PARTITION BY zip ORDER BY day"
# Each feature with the splits under which it does not leak. `{y}` is the label, or a column made from it.
WINDOWS = {
    "avg({y}) FILTER (WHERE _split = 'train') OVER (PARTITION BY zip)": "time random",
    "sum(CASE WHEN _split = 'test' THEN 0 ELSE {y} END) OVER (PARTITION BY zip)": "time random",
    "avg(x) OVER (PARTITION BY _split)": "time random",
    "x * 2": "time random",
    f"lag({{y}}) OVER ({PAST})": "time",
    f"avg({{y}}) OVER ({PAST} ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)": "time",
    "sum({y}) OVER (ORDER BY day RANGE BETWEEN 5 PRECEDING AND 1 PRECEDING)": "time",
    f"(SELECT avg(y) FROM s WHERE day < {FIRST_TEST_DAY})": "time",
    "avg({y}) OVER (PARTITION BY zip, _split)": "",
    "sum({y}) OVER (ORDER BY day GROUPS 1 PRECEDING)": "",
    f"avg({{y}}) OVER ({PAST})": "",
    f"lead({{y}}) OVER ({PAST})": "",
    "x + {y}": "",
    "(SELECT sum(y) FROM s WHERE x >= 0)": "",
    # `sizes` has the column `size` alone, and `last_year` also has a `y` of its own.
    "(SELECT count(*) FROM sizes WHERE size > x)": "time random",
    "(SELECT count(*) FROM last_year WHERE size > x + y)": "time random",
    "(SELECT max(y) + x FROM (SELECT size AS y FROM sizes))": "time random",
    f"lag((SELECT count(*) FROM sizes WHERE size > {{y}})) OVER ({PAST})": "time",
    "(SELECT count(*) FROM sizes WHERE size > x + {y})": "",
    "(SELECT sum(size) * {y} FROM 'sizes.csv')": "",
    "(SELECT count(*) FROM (SELECT size FROM last_year) WHERE size > {y})": "",
}
FILTERS = {f"day < {FIRST_TEST_DAY}": "time", "day <= 9 AND x >= 0": "time", "day <= 20": "", "x >= 0": ""}
RATES = [
    "SELECT zip, avg(y) AS rate FROM s WHERE {where} GROUP BY zip",
    "SELECT zip, count(*) AS rate FROM s WHERE y = 1 AND {where} GROUP BY ALL",
    "WITH part AS (SELECT zip, y + 1 AS bad FROM s WHERE {where}) SELECT zip, sum(bad) AS rate FROM part GROUP BY 1",
    "SELECT DISTINCT zip, avg(y) OVER (PARTITION BY zip) AS rate FROM (FROM s WHERE {where})",
]


def quarantining(random, column):
    """A gate item that lets only the rows stay in which the column is 1."""
    kind, arguments = "expect_column_values_to_be_in_set", {"column": column, "value_set": [1]}
    if random.random() < 0.3:
        arguments = {"column": "id", "value_set": [-1], "row_condition": f"{column} != 1"}
    meta = {"meta": {"on_fail": "quarantine"}}
    return random.choice(
        [
            {kind: arguments, "on_fail": "quarantine"},
            {"suite": {"expectations": [{"type": kind, "kwargs": arguments}]}, "on_fail": "quarantine"},
            {"suite": {"expectations": [{"type": kind, "kwargs": arguments, **meta}]}},
        ]
    )


def generated_features(random, project, split):
    """Adds features to the table, and tells whether all of them are free of leaks."""
    label = random.choice(["y", "_twice"])
    features = random.choices(list(WINDOWS), [5 if split in safe else 1 for safe in WINDOWS.values()], k=2)
    derived = {f"f{n}": text.format(y=label) for n, text in enumerate(features)}
    project.table["clean"] = [{"derive": {"_twice": "y * 2"}}, {"derive": derived}]
    project.table["transform"] = random.sample(
        [
            {"impute": {"columns": "holes", "by": "y"}},
            {"scale": {"columns": "x"}},
            {"discretize": {"columns": "x", "method": "entropy", "suffix": "_bin"}},
            {"encode": {"columns": "zip", "suffix": "_is"}},
        ],
        2,
    )
    safe = [WINDOWS[text] for text in features]
    if random.random() < 0.6:
        where = random.choice(list(FILTERS))
        steps = random.choice(
            [
                [{"aggregate": {"by": "zip", "measures": {"rate": "avg(y)"}}}],
                [
                    {"derive": {"bad": "y + 1"}},
                    {"aggregate": {"by": "zip", "measures": {"rate": "sum(bad)"}}},
                ],
                [
                    {"filter": {"where": "y = 1"}},
                    {"aggregate": {"by": "zip", "measures": {"rate": "count(*)"}}},
                ],
            ]
        )
        project.spec["tables"]["rates"] = {"from": "s", "integrate": [{"filter": {"where": where}}, *steps]}
        if random.random() < 0.6:
            project.spec["tables"]["rates"] = {"sql": random.choice(RATES).format(where=where)}
        project.table["integrate"] = [{"join": {"with": "rates", "using": "zip"}}]
        safe.append(FILTERS[where])
        if random.random() < 0.3:
            column = random.choice(["x", "y"])
            project.spec["tables"]["rates"] = {
                "from": "s",
                "max_quarantined": 1,
                "allow_empty": True,
                "expect": {"extract": [quarantining(random, column)]},
                "integrate": [
                    {"filter": {"where": where}},
                    {"aggregate": {"by": "zip", "measures": {"rate": "count(*)"}}},
                ],
            }
            project.table["integrate"][0]["join"]["unmatched"] = "ignore"
            safe[-1] = FILTERS[where] if column == "y" else "time random"
    return all(split in splits for splits in safe)


def test_test_labels_change_no_feature(tmp_path, seed):
    random = Random(seed)
    split = random.choice(["time", "time", "random"])
    # Without strata, the split does not depend on the labels.
    declared = (
        {"test_where": f"day >= {FIRST_TEST_DAY}"} if split == "time" else {"test": 0.3, "stratify": False}
    )
    project = OneTable(tmp_path, key="id", target="y", split=declared)
    project.write("sizes.csv", "size", *range(9))
    project.write("last_year.csv", "size,y", "3,0", "7,1")
    project.spec["sources"] |= {"sizes": "sizes.csv", "last_year": "last_year.csv"}
    is_safe = generated_features(random, project, split)
    rows = [(n, "abc"[n % 3], n // 3, random.randint(0, 9), random.randint(0, 1)) for n in range(3 * DAYS)]

    def features(flipped, until):
        lines = (
            f"{n},{zip_},{day},{x},{x if n % 4 else ''},{y ^ (n in flipped)}" for n, zip_, day, x, y in rows
        )
        project.write("in/a.csv", "id,zip,day,x,holes,y", *lines)
        project.pipeline().run(direct=True)
        return project.query(f"SELECT * EXCLUDE (y, _twice) FROM t WHERE day <= {until} ORDER BY id")

    if not is_safe:
        with pytest.raises((SpecError, DataError), match="would leak"):
            features((), DAYS)
        return

    # Under a split by time, the rows after this day may see its labels.
    day = random.randrange(FIRST_TEST_DAY, DAYS) if split == "time" else DAYS
    before = features((), day)
    since = day if split == "time" else 0
    flipped = {n for (n,) in project.query(f"SELECT id FROM t WHERE _split = 'test' AND day >= {since}")}
    assert flipped
    assert features(flipped, day) == before
