"""The guards and `sensitive` see through a table's `sql`."""

import pytest
from projects import OneTable

from prepline import Pipeline
from prepline.privacy import matches
from prepline.spec.graph import Graph
from prepline.spec.references import reference_errors
from prepline.spec.run_lineage import RunLineage

SOURCES = {"s": "s.csv", "labels": "labels.csv", "zips": "zips.csv"}
RATES = "SELECT zip, avg(y) AS rate FROM s {} GROUP BY {}"
EARLIER = "WHERE day < '2024-02-01'"
PAST = "PARTITION BY zip ORDER BY day"


def errors(query, **tables):
    split = {"sql": query, "key": "id", "target": "y", "split": {"test_where": "day >= '2024-02-01'"}}
    return [m for _, m in reference_errors(Graph.of({"sources": SOURCES, "tables": {**tables, "t": split}}))]


@pytest.mark.parametrize(
    "query",
    [
        f"WITH r AS ({RATES.format('', 'zip')}) SELECT * FROM s JOIN r USING (zip)",
        f"SELECT s.*, r.rate FROM s LEFT JOIN ({RATES.format('', '1')}) r ON r.zip = s.zip",
        f"SELECT id, day, y, rate FROM s, ({RATES.format('WHERE x > 0', 'ALL')}) r WHERE r.zip = s.zip",
        "SELECT id, day, y, n FROM s JOIN (SELECT zip, count(*) AS n FROM s WHERE y = 1 GROUP BY zip) USING (zip)",
        "SELECT a.id, a.day, a.y, b.y AS neighbour FROM s a JOIN s b ON b.id = a.id + 1",
        "SELECT a.id, a.day, a.y, avg(b.y) AS rate FROM s a JOIN s b USING (zip) "
        "WHERE a.day < '2025-01-01' GROUP BY ALL",
        "SELECT *, lead(y) OVER w AS f FROM s WINDOW w AS (ORDER BY day)",
        "SELECT *, x * y AS f FROM s",
        "SELECT id, day, y, y + 0 AS z, z * x AS f FROM s",
        "SELECT id, day, y, (SELECT max(y) FROM s o WHERE o.zip = s.zip) AS f FROM s",
        "WITH c AS (FROM s) SELECT id, day, y, (SELECT max(y) FROM c WHERE x > 0) AS f FROM s",
        "SELECT id, day, y, p.* FROM s JOIN (PIVOT s ON kind USING avg(y) GROUP BY zip) p USING (zip)",
        "SELECT *, x - avg(x) OVER () AS f FROM s",
        "WITH m AS (SELECT avg(x) AS mean FROM s) SELECT s.*, x - mean AS f FROM s, m",
        "SELECT *, s.y.add(x) AS f FROM s",
        "SELECT *, (SELECT count(*) FROM zips z WHERE z.zip = s.zip AND s.y = 1) AS f FROM s",
        "SELECT s.*, n FROM s JOIN (SELECT zip, y, count(*) AS n FROM s GROUP BY ALL) g USING (zip, y)",
        "SELECT s.*, n FROM s JOIN (SELECT zip, y AS k, count(*) AS n FROM s GROUP BY ALL) USING (zip) WHERE k = 1",
        "SELECT id, day, y, sum(x * y) AS f FROM s GROUP BY ALL",
        "(SELECT s.* FROM s ORDER BY 1 LIMIT 5) UNION ALL BY NAME (SELECT *, x * y AS f FROM s)",
    ],
)
def test_a_query_that_leaks_is_refused(query):
    assert "leak" in "".join(errors(query))


@pytest.mark.parametrize(
    "query",
    [
        "FROM s",
        "SELECT * FROM s JOIN zips USING (zip)",
        "SELECT s.id, s.day, x, l.y, z.size FROM s JOIN labels l USING (id) LEFT JOIN zips z ON z.zip = s.zip",
        f"WITH r AS ({RATES.format(EARLIER, 'zip')}) SELECT * FROM s JOIN r USING (zip)",
        "SELECT s.*, m.mean_x FROM s JOIN (SELECT zip, avg(x) AS mean_x FROM s GROUP BY zip) m USING (zip)",
        f"SELECT *, lag(y) OVER ({PAST}) AS f FROM s",
        "SELECT s.id, s.day, s.zip, s.y, lag(s.y) OVER (PARTITION BY s.zip ORDER BY s.day) AS f "
        "FROM s JOIN zips USING (zip)",
        "SELECT id, day, x / 2 AS half, amount > 0 AS y FROM s WHERE amount IS NOT NULL",
        "SELECT id, min(day) AS day, sum(x) AS x, max(churned) AS y FROM s GROUP BY id",
        "SELECT id, day, x, y FROM s UNION ALL SELECT id, day, x, y FROM labels",
        "FROM s UNION ALL BY NAME FROM labels",
        "SELECT s.id, s.day, s.y, count(e.id) AS n FROM s LEFT JOIN zips e ON e.id = s.id GROUP BY ALL",
        "SELECT id, day, status = 'left' AS y, sum(x) AS total FROM s GROUP BY 1, 2, 3",
        f"WITH m AS (SELECT avg(x) AS mean FROM s {EARLIER}) SELECT s.*, x - mean AS f FROM s, m",
        "SELECT *, (SELECT count(*) FROM zips z WHERE z.zip = s.zip AND z.day < s.day) AS f FROM s",
        "SELECT s.*, x - mean AS f FROM s, (SELECT avg(x) AS mean FROM zips)",
    ],
)
def test_a_query_without_a_leak_is_accepted(query):
    assert errors(query) == []


def test_a_leak_is_followed_through_several_tables():
    tables = {"a": {"sql": RATES.format("", "zip")}, "b": {"sql": "SELECT zip, rate AS r FROM a"}}
    assert "leak into 'r'" in errors("SELECT s.*, r FROM s JOIN b USING (zip)", **tables)[0]


def test_values_that_were_learned_under_another_split_cannot_be_split_again():
    scaled = {"from": "s", "split": {"test": 0.2}, "transform": [{"scale": {"columns": ["x"]}}]}
    assert "learns from the data before" in errors("SELECT id, day, x, y FROM a", a=scaled)[0]
    assert "inherits the split" in errors("FROM a", a=scaled)[0]


@pytest.mark.parametrize(
    ("query", "hidden", "shown"),
    [
        ("SELECT upper(email) AS loud, city FROM s", "loud", "city"),
        ("WITH c(a, b) AS (SELECT email, city FROM s) SELECT a AS x, b AS town FROM c", "x", "town"),
        ("SELECT z.email AS contact, s.city FROM s JOIN zips z USING (zip)", "contact", "city"),
        ("SELECT * RENAME (email AS contact) FROM s", "contact", "city"),
        ("SELECT * REPLACE (email AS city) FROM s", "city", "zip"),
        ("SELECT * FROM s JOIN zips USING (zip)", "email_1", "zip"),
        ("SELECT city, list(email) AS everyone, count(*) AS n FROM s GROUP BY city", "everyone", "n"),
        ("SELECT name, zip FROM s UNION SELECT email, zip FROM zips", "name", "zip"),
        ("SELECT z.mail, city FROM s JOIN zips z ON z.mail = s.email", "mail", "city"),
        ("SELECT part, city FROM s, unnest(string_split(email, '@')) t(part)", "part", "city"),
        ("SELECT city FROM s WHERE email LIKE '%.org'", "email", "city"),
        ("SELECT c.email.upper().trim() AS loud, c.city.upper() AS town FROM s c", "loud", "town"),
        ("SELECT (SELECT max(z.email.upper()) FROM zips z) AS loud, city FROM s", "loud", "city"),
        ("SELECT upper(email -> 'to' ->> 0) AS loud, city FROM s", "loud", "city"),
        ("SELECT e.value AS part, s.city FROM s, json_each(email -> 'to') e", "part", None),
        ("SELECT list_transform(tags, lambda email: email + 1) AS city FROM s", "email", "city"),
        ("SELECT s AS whole FROM s", "whole", None),
        ("SELECT to_json(p) AS whole FROM s p", "whole", None),
        ("SELECT upper(email) FROM s", "upper(email)", None),
        ("UNPIVOT s ON email, city INTO NAME k VALUE v", "v", None),
        ("FROM zips UNION ALL FROM s", "anything", None),
        ("SELECT x FROM s AS r(w, x)", "x", None),
    ],
)
def test_sensitive_values_are_followed(query, hidden, shown):
    names = RunLineage(Pipeline(sources=SOURCES, sensitive=["email"], tables={"t": {"sql": query}})).sensitive
    assert matches(hidden, names)
    assert shown is None or not matches(shown, names)


@pytest.mark.parametrize(
    ("item", "column"), [("COLUMNS('^email$') AS made", "made"), ("upper(email)", "upper(email)")]
)
def test_a_column_that_only_the_run_names_is_not_encoded_by_its_values(tmp_path, item, column):
    project = OneTable(tmp_path)
    project.write("in/a.csv", "city,email", "Lyon,zqsecret", "Bonn,other")
    encoded = {"from": "t", "transform": [{"encode": {"columns": [column]}}]}
    project.spec |= {
        "sensitive": "email",
        "tables": {"t": {"sql": f"SELECT city, {item} FROM s"}, "u": encoded},
    }
    project.run()
    names = [name.lower() for name, *_ in project.query("DESCRIBE u")]
    assert names == ["city", f"{column}_1", f"{column}_2"]


def test_a_whole_row_holds_its_label():
    assert "leak" in errors("SELECT id, day, x, y, to_json(p) AS f FROM s p")[0]
    assert "leak" in errors("SELECT id, day, x, y, to_json(s) AS f FROM s")[0]
    assert errors("SELECT id, day, y, s + x AS f FROM s") == []


def test_a_name_that_a_subquerys_table_lacks_is_the_current_rows():
    query = "SELECT id, day, y, (SELECT count(*) FROM sizes WHERE size > y) AS f FROM s"
    assert "leak" in errors(query, sizes={"sql": "SELECT size FROM zips"})[0]
    assert errors(query, sizes={"sql": "SELECT size, y FROM zips"}) == []


def test_a_constant_in_a_union_tells_what_its_branch_filters_by():
    union = "SELECT id, day, y, 1 AS f FROM s WHERE {0} UNION ALL SELECT id, day, y, 0 FROM s WHERE NOT {0}"
    assert "leak" in errors(union.format("y > x"))[0]
    assert errors(union.format("x > 0")) == []
