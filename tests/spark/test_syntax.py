import pytest

from prepline.engines.spark.syntax import nested_queries


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT * FROM (SELECT a FROM (SELECT 1 AS a))", ["SELECT a FROM (SELECT 1 AS a)"]),
        (
            "select 'é' from ( select (1) ) a join (WITH w AS (SELECT 2) FROM w) b",
            [" select (1) ", "WITH w AS (SELECT 2) FROM w"],
        ),
        ("SELECT 'FROM (SELECT 1)', \"FROM (SELECT 1)\", $$FROM (SELECT 1)$$ -- FROM (SELECT 1)", []),
        ("SELECT a IS DISTINCT FROM (SELECT 1) FROM t", []),
        ("SELECT EXTRACT(YEAR FROM (SELECT max(day) FROM t)) FROM (SELECT ')')", ["SELECT ')'"]),
    ],
)
def test_only_queries_that_stand_for_a_table_are_nested_queries(text, expected):
    assert [text[start:end] for start, end in nested_queries(text)] == expected
