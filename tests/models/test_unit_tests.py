"""`prepline test`."""

import json

import pytest
from projects import Project

from prepline import Pipeline
from prepline.errors import UsageError

REVENUE = """
    sources: {shop: {url: "${NO_SUCH_URL}", table: orders}}
    notify: {webhook: "${NO_SUCH_HOOK}"}
    vars: {rate: }
    tables:
      paid: {sql: SELECT * FROM shop WHERE status = 'paid', publish: false}
      revenue:
        sql: SELECT day, sum(total) * ${rate}::INT AS amount FROM paid GROUP BY day
        tests:
          - description: adds up a day
            given: {paid: [{day: 2024-01-01, total: 5}, {day: 2024-01-01, total: 7}]}
            gives: [{day: 2024-01-01, amount: 12}]
"""


def outcome(tmp_path, table, given, gives, a="a.csv"):
    tests = f"tests: [{{given: {given}, gives: {gives}}}]"
    body = table if table.startswith("from") else f"sql: {json.dumps(table)}"
    text = f"sources: {{a: {a}, b: b.csv}}\ntables: {{t: {{{body}, {tests}}}}}"
    [result] = Project(tmp_path, text).pipeline.test().tests
    return result


@pytest.mark.slow
def test_the_command_needs_no_secret_and_writes_nothing(tmp_path):
    project = Project(tmp_path, REVENUE)
    passed, failed = (project.command("test", "--var", f"rate={rate}") for rate in (1, 2))
    assert (passed.returncode, passed.stdout) == (0, "1 test passed.\n"), passed.stderr
    assert failed.returncode == 1
    assert "pipeline.yaml:9: tables.revenue.tests[1] failed: adds up a day" in failed.stdout
    assert [line.split() for line in failed.stdout.splitlines()[3:5]] == [
        ["missing", "2024-01-01", "12"],
        ["unexpected", "2024-01-01", "24"],
    ]
    assert "There are no tests" in project.command("test", "--var", "rate=1", "-s", "paid").stdout
    assert list(tmp_path.iterdir()) == [project.file]


@pytest.mark.parametrize(
    ("table", "given", "gives"),
    [
        (
            "SELECT d + 1 AS d FROM a",
            "{a: [{d: '2024-01-31'}, {d: 2024-02-01}]}",
            "[{d: 2024-02-02}, {d: '2024-02-01'}]",
        ),
        (
            "SELECT hour(t) AS h, t FROM a",
            "{a: [{t: 2024-01-01T10:00:00+02:00}]}",
            "[{h: 8, t: '2024-01-01 08:00:00Z'}]",
        ),
        ("SELECT date_trunc('month', d) AS m FROM a", "{a: [{d: 2024-01-31}]}", "[{m: 2024-01-01}]"),
        ("SELECT x::DECIMAL(9,2) AS d, x / 36 AS f FROM a", "{a: [{x: 12}]}", "[{d: 12, f: 0.3333333}]"),
        ("SELECT zip || 'x' AS z, ok FROM a", "{a: [{zip: 007, ok: true}, {}]}", "[{z: 007x, ok: true}, {}]"),
        ("SELECT len(l) AS n, l, s.k FROM a", "{a: [{l: [1, 2], s: {k: v}}]}", "[{n: 2, l: [1, 2.0], k: v}]"),
        ("SELECT sum(x) AS x FROM a", "{a: []}", "[{x: null}]"),
        ("from: a, integrate: [join: {with: b, using: [k], columns: [v]}]", "{a: [], b: []}", "[]"),
        ("SELECT count(*) AS n FROM a", "{a: []}", "[{n: 0}]"),
        ("SELECT year(d) AS y, sum(x) AS s FROM a WHERE lower(s) = 'x' GROUP BY 1", "{a: []}", "[]"),
        (
            "SELECT date_trunc('month', d) m, strftime(d, '%Y') y, round(x, 2) r FROM a",
            "{a: [{k: 1}]}",
            "[{m: null}]",
        ),
        (
            "SELECT k, coalesce(o.v, 0) AS v FROM a LEFT JOIN b o USING (k)",
            "{a: [{k: 1}], b: []}",
            "[{k: 1, v: 0}]",
        ),
        ("SELECT k FROM a WHERE note IS NULL", "{A: [{K: 1}]}", "[{k: 1}]"),
        ("from: [a, b]", "{a: [{Order ID: 1}], b: []}", "[{order_id: 1, _source: a}]"),
        (
            "from: a, clean: [impute: {columns: [x], method: mean}]",
            "{a: [{x: 1}, {x: 2}, {}]}",
            "[{x: 1}, {x: 2}, {x: 1.5}]",
        ),
        (
            "from: a, transform: [derive: {y: 'coalesce(x, 0) + year(d)'}]",
            "{a: [{d: 2024-01-01}]}",
            "[{y: 2024}]",
        ),
        ("from: a, key: [k], load: merge", "{a: [{k: 1, v: old}, {k: 1, v: new}]}", "[{v: new}]"),
        (
            "from: a, integrate: [join: {with: b, using: [k], columns: [v]}]",
            "{a: [{k: 1}], b: [{k: 1, v: x}]}",
            "[{v: x}]",
        ),
        (
            "from: a, split: {test_where: x > 5}, transform: [scale: {columns: [x], method: minmax}]",
            "{a: [{x: 0}, {x: 4}, {x: 8}]}",
            "[{x: 0, _split: train}, {x: 1, _split: train}, {x: 2, _split: test}]",
        ),
        (
            "from: a, expect: {clean: [check: {where: x > 0, on_fail: quarantine}, check: {where: x > 9}]}",
            "{a: [{x: 1}, {x: -1}]}",
            "[{x: 1}]",
        ),
    ],
)
def test_rows_are_typed_and_compared_as_people_write_them(tmp_path, table, given, gives):
    result = outcome(tmp_path, table, given, gives)
    assert result.ok, result


@pytest.mark.parametrize(
    ("given", "gives", "missing", "unexpected"),
    [
        ("[{x: 1}, {x: 1}]", "[{x: 1}]", 0, 1),
        ("[{x: 1}]", "[{x: 1}, {x: 1}]", 1, 0),
        ("[{x: 1}]", "[]", 0, 1),
        ("[{x: 12}]", "[{x: 12.4}]", 1, 1),
        ("[{x: 1000000.5}]", "[{x: 1000000.51}]", 1, 1),
        ("[{x: 2024-01-01}]", "[{x: '2024-01-01 10:00'}]", 1, 1),
        ("[{x: 1}, {}]", "[{x: 1}, {x: word}]", 1, 1),
        ("[{x: '007'}]", "[{x: 7}]", 1, 1),
        ("[{x: 1, y: 2}, {x: 2, y: 1}]", "[{x: 1, y: 1}, {x: 2, y: 2}]", 2, 2),
    ],
)
def test_other_rows_fail(tmp_path, given, gives, missing, unexpected):
    result = outcome(tmp_path, "from: a", f"{{a: {given}}}", gives)
    assert (len(result.missing), len(result.unexpected), result.ok) == (missing, unexpected, False)


def test_errors_name_their_cause(tmp_path):
    assert "Did you mean 'total'" in outcome(tmp_path, "from: a", "{a: [{total: 1}]}", "[{totl: 1}]").error
    misspelt = outcome(tmp_path, "SELECT total FROM a", "{a: [{totl: 1}]}", "[{total: 1}]")
    assert misspelt.notes == ["No row gives total, so that is null."]
    declared = outcome(tmp_path, "from: a", "{a: [{x: 1.5}]}", "[]", a="{path: a.csv, types: {x: INTEGER}}")
    assert "'1.5' is not" in declared.error
    with pytest.raises(UsageError, match=r"pipeline.yaml:2: .*does not read 'bb'. Did you mean 'b'"):
        outcome(tmp_path, "FROM a, b", "{a: [], bb: []}", "[]")
    with pytest.raises(UsageError, match=r"pipeline.yaml:2: .*also reads b\."):
        outcome(tmp_path, "FROM a, b", "{a: []}", "[]")


def test_the_release_gives_types_and_columns(shop):
    project = shop("""
        tables:
          exact: {sql: "SELECT total::DECIMAL(9,2) AS total, '2024-01-01' AS label, day FROM orders"}
          t:
            sql: SELECT *, typeof(total) AS kind, length(label) AS n FROM exact
            tests:
              - given: {exact: [{total: 1.5, label: 2024-01-01}]}
                gives: [{kind: "DECIMAL(9,2)", n: 10, day: null}]
              - given: {exact: [{total: 1.125}]}
                gives: [{total: 1.125}]
    """)
    project.publish()
    (project.folder / "orders.csv").unlink()
    assert [test.ok for test in project.pipeline.test().tests] == [True, True]


def test_a_pipeline_made_in_python(tmp_path):
    table = {
        "sql": "SELECT x * ${n} AS x FROM a",
        "tests": [{"given": {"a": [{"x": 2}]}, "gives": [{"x": 6}]}],
    }
    pipeline = Pipeline(root=tmp_path, vars={"n": 3}, sources={"a": "a.csv"}, tables={"t": table})
    assert pipeline.test()
    assert pipeline.test(vars={"n": 4}).tests[0].unexpected == [{"x": 8}]
