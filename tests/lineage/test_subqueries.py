"""A name that a subquery's tables lack is the outer row's. Only the data shows what a source lacks."""

import pytest
from projects import OneTable, command

from prepline.errors import DataError
from prepline.spec.document import SpecError

BY_SIZE = "(SELECT count(*) FROM zips WHERE size > x + y)"


def with_zips(folder, header="zip,size,other", **table):
    project = OneTable(folder, key="id", target="y", split={"test_where": "id >= 4"}, **table)
    project.write("in/a.csv", "id,zip,x,y", *(f"{n},{'ab'[n % 2]},{n % 3},{n // 2 % 2}" for n in range(8)))
    write_zips(project, header)
    project.spec["sources"]["zips"] = "zips.csv"
    return project


def write_zips(project, header):
    project.write("zips.csv", header, "a,1,0", "b,2,1", "c,3,1")


def deriving(folder, text, header="zip,size,other"):
    return with_zips(folder, header, clean=[{"derive": {"f": text}}])


def querying(folder, query, header="zip,size,other"):
    project = with_zips(folder, header, sql=query)
    del project.table["from"]
    return project


def refusal(project, **options):
    try:
        return project.run("failed", **options).error
    except SpecError as error:
        return str(error)


SUBQUERIES = [
    BY_SIZE,
    "(SELECT count(*) FROM 'zips.csv' WHERE size > y)",
    "(SELECT count(*) FROM (FROM zips) WHERE size > y)",
    "(SELECT sum((SELECT y * size)) FROM zips)",
    "lead((SELECT max(size) FILTER (size > 9 * y) FROM zips)) OVER (ORDER BY id)",
]
QUERIES = [
    f"SELECT *, {BY_SIZE} AS f FROM s",
    "WITH z AS (FROM zips) SELECT *, (SELECT count(*) FROM z WHERE size > y) AS f FROM s",
    "SELECT * FROM s, (SELECT count(*) AS f FROM zips WHERE size > y)",
]


@pytest.mark.parametrize(
    ("build", "text"), [*((deriving, text) for text in SUBQUERIES), *((querying, text) for text in QUERIES)]
)
def test_the_label_is_read_only_if_the_source_has_no_column_of_that_name(tmp_path, build, text):
    project = build(tmp_path, text, "zip,size,y")
    project.run()
    write_zips(project, "zip,size,other")
    assert "would leak into" in refusal(project)


@pytest.mark.parametrize(
    "text",
    [
        "(SELECT count(*) FROM (SELECT size FROM zips) WHERE size > y)",
        "(SELECT count(*) FROM (SELECT * EXCLUDE (y) FROM zips) WHERE size > y)",
        "(SELECT max(size) + (SELECT count(*) FROM zips) FROM (VALUES (1), (2)) v(size) WHERE size > 2 * y)",
    ],
)
def test_a_column_that_is_out_of_reach_does_not_hide_the_label(tmp_path, text):
    assert "would leak into" in refusal(deriving(tmp_path, text, "zip,size,y"))


@pytest.mark.parametrize(
    "text",
    [
        "(SELECT count(*) FROM zips WHERE size > x)",
        "(SELECT max(y) + x FROM (SELECT size AS y FROM zips))",
        "(WITH c(y) AS (SELECT size FROM zips) SELECT max(y) + x FROM c)",
        "(SELECT size + x AS y FROM zips ORDER BY y LIMIT 1)",
        "(SELECT max(y.size) + x FROM zips AS y)",
        "x IN (SELECT * EXCLUDE (zip, other, _source) FROM zips)",
        f"CASE WHEN _split = 'train' THEN {BY_SIZE} END",
    ],
)
def test_a_subquery_that_reads_no_test_label_is_accepted(tmp_path, text):
    deriving(tmp_path, text).run()


def test_a_subquery_may_use_an_alias_of_the_outer_query_for_its_own_table(tmp_path):
    query = "SELECT s.*, (SELECT max(s.y) FROM s WHERE s.id {}) AS f FROM s JOIN zips USING (zip)"
    assert "would leak into" in refusal(querying(tmp_path, query.format("> 0")))
    querying(tmp_path, query.format("< 4")).run()


@pytest.mark.parametrize(
    "table",
    [
        "SELECT zip, y AS f FROM 'zips.csv'",
        "SELECT zip, size AS y FROM zips UNION SELECT zip, 0 FROM zips WHERE false ORDER BY y",
        "SELECT a.zip, b.y AS f FROM (zips a JOIN zips b ON b.y = a.y AND b.zip = a.zip)",
        "FROM zips PIVOT (max(y) FOR size IN (1 AS one, 2 AS two) GROUP BY zip) WHERE zip <> ''",
    ],
)
def test_a_joined_subquery_may_have_a_column_named_as_the_label(tmp_path, table):
    project = querying(tmp_path, f"SELECT s.*, z.f FROM s JOIN ({table}) z(zip, f) USING (zip)", "zip,size,y")
    if "zips.csv" in table:
        del project.spec["sources"]["zips"]
    project.run()


def test_a_table_has_only_the_columns_of_its_source(tmp_path):
    project = deriving(tmp_path, BY_SIZE.replace("zips", "sizes"))
    project.spec["tables"]["sizes"] = {"from": "zips"}
    assert "would leak into" in refusal(project)


@pytest.mark.parametrize("select", [[], ["t"]])
def test_a_table_that_is_not_built_again_still_holds_the_label(tmp_path, select):
    project = with_zips(tmp_path, **{"from": "a"})
    project.spec["tables"] = {"a": {"from": "s", "clean": [{"derive": {"f": BY_SIZE}}]}}
    project.run()
    project.spec["tables"]["t"] = project.table
    assert "would leak into" in refusal(project, select=select)


def test_check_and_apply_see_that_the_source_has_lost_the_column(tmp_path):
    project = deriving(tmp_path, BY_SIZE, "zip,size,y")
    project.run()
    assert list(project.pipeline().apply("t", tmp_path / "in/a.csv")["f"]) == [3, 1, 0, 3, 1, 0, 3, 1]
    write_zips(project, "zip,size,other")
    with pytest.raises(DataError, match="would leak into"):
        project.pipeline().apply("t", tmp_path / "in/a.csv")
    result = command("check", project.file)
    assert result.returncode == 1
    assert "would leak into" in result.stderr


@pytest.mark.parametrize("listed", ["email", "contact"])
def test_sensitive_values_of_the_outer_row_are_hidden(tmp_path, run_and_search, listed):
    project = OneTable(tmp_path, clean=[{"derive": {"contact": "(SELECT upper(email) FROM zips LIMIT 1)"}}])
    project.write("in/a.csv", "id,email", "1,zqsecret@x.org", "2,zqsecret@y.org")
    write_zips(project, "zip,size,other")
    project.spec["sources"]["zips"] = "zips.csv"
    project.spec["sensitive"] = listed
    report, shown = run_and_search(project)
    assert report.ok
    assert shown == {}


def test_a_condition_on_the_outer_row_does_not_keep_test_rows_out_of_a_subquery(tmp_path):
    query = "SELECT *, (SELECT avg(o.y) FROM s AS o WHERE {}.id < 4) AS f FROM s"
    querying(tmp_path, query.format("o")).run()
    assert "would leak into" in refusal(querying(tmp_path, query.format("s")))
