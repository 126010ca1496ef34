"""`vars`, `include` and `x-` keys."""

import sqlite3
from contextlib import closing

import duckdb
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from prepline import Pipeline
from prepline.errors import UsageError
from prepline.variables import fill, in_sql

texts = st.text(st.sampled_from("a'\"\\-/*$;{}\n %é"), max_size=8)


@given(texts, st.integers(-5, 5))
@example("' OR 1 = 1 --", -1)
def test_a_variable_stays_a_value_wherever_it_stands_in_sql(text, number):
    template = """SELECT ${t}, '<${t}>', 1-${n}, /* ${t} */ 2 AS "c${t}" -- ${t}"""
    result = duckdb.execute(in_sql(fill(template, {"t": text, "n": number})))
    assert (result.description[-1][0], result.fetchall()) == (
        f"c{text}",
        [(text, f"<{text}>", 1 - number, 2)],
    )


@pytest.mark.parametrize("template", ["FROM orders_${t}", "SELECT e'${t}'", "SELECT $$ ${t} $$"])
def test_a_variable_is_no_part_of_a_name_or_of_another_kind_of_quote(template):
    with pytest.raises(ValueError, match="a variable is a value"):
        in_sql(fill(template, {"t": "x"}))


def test_every_kind_of_sql_takes_it_as_a_value(shop, monkeypatch):
    monkeypatch.setenv("SALT", "pepper123")
    project = shop("""
        vars: {who: "o'hara", least: 6}
        tables:
          t:
            from: orders
            transform:
              - filter: {where: "total > ${least} AND status <> ${who}"}
              - derive: {tag: "md5('${SALT}') || ${who}"}
            expect:
              transform:
                - check: right(tag, length(${who})) = ${who}
                - expect_column_values_to_be_between: {column: total, min_value: "${least}"}
                - unexpected_rows_expectation: {unexpected_rows_query: "SELECT * FROM {batch} WHERE status = ${who}"}
          u: {from: db}
        cubes:
          c: {from: t, dimensions: {day: [day]}, measures: {n: "count(*) FILTER (status <> ${who})"}}
    """)
    project.edit(
        "crm: crm.csv", """db: {url: "sqlite:///db.sqlite", query: "SELECT ${who} AS who FROM one"}"""
    )
    with closing(sqlite3.connect(project.folder / "db.sqlite")) as database:
        database.execute("CREATE TABLE one AS SELECT 1")
    attack = "' OR ''='"
    project.pipeline.run(direct=True, vars={"who": attack, "least": "8"})
    assert project.rows("SELECT total, tag[33:] FROM t") == [(9, attack), (11, attack)]
    assert project.rows("SELECT who FROM u") == [(attack,)]
    # The stored steps have the run's values, and not the environment's.
    assert project.pipeline.apply("t", project.folder / "orders.csv")["tag"][0].endswith(attack)
    assert b"pepper123" not in project.warehouse.read_bytes()


def test_var_beats_vars_which_beats_the_environment(shop, monkeypatch):
    for name in "abc":
        monkeypatch.setenv(name, "'environment'")
    project = shop("""
        vars: {a: file, b: file, d: "${UNSET:-default}"}
        tables: {t: {sql: "SELECT ${a} AS a, ${b} AS b, ${c} AS c, ${d} AS d"}}
    """)
    assert project.command("run", "--direct", "--var", "a=given=1").returncode == 0
    assert project.rows("FROM t") == [("given=1", "file", "environment", "default")]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [({"lest": 1}, "Did you mean 'least'"), ({"least": "1; DROP"}, "it is a number"), ({}, "--var day=")],
)
def test_a_variable_that_is_unknown_mistyped_or_unset_is_refused(shop, overrides, words):
    project = shop("vars: {least: 1, day: }\ntables: {t: {sql: 'SELECT ${least} AS a, ${day} AS b'}}")
    with pytest.raises(UsageError, match=words):
        Pipeline.from_file(project.file, vars=overrides)


def test_a_pipeline_made_in_python_has_variables_too(tmp_path):
    (tmp_path / "s.csv").write_text("x\n1\n2\n")
    tables = {"t": {"sql": "FROM s WHERE x > ${least}"}}
    pipeline = Pipeline(root=tmp_path, vars={"least": 0}, sources={"s": "s.csv"}, tables=tables)
    assert pipeline.run(direct=True).tables["t"].kept == 2
    assert pipeline.run(direct=True, vars={"least": 1}).tables["t"].kept == 1


def test_included_files_add_entries_and_their_errors_name_them(shop):
    project = shop(
        "x-unused: ${UNSET}\ninclude: ['*.yaml']\nvars: {n: 2}",
        a_yaml="x-key: &key [order_id]\ntables:\n  a: {from: orders, key: *key, x-owner: sales}",
        b_yaml="sources: {more: crm.csv}\ntables:\n  b: {sql: 'FROM more LIMIT ${n}'}",
    )
    assert {name: table.kept for name, table in project.publish().tables.items()} == {"a": 4, "b": 2}
    project.write("b.yaml", "tables:\n  a: {from: crm}\n  c:\n    frm: crm\nseed: 1")
    with pytest.raises(UsageError) as raised:
        project.publish()
    for words in (
        "a.yaml:3 and ",
        "b.yaml:2. Rename",
        "b.yaml:4: tables.c.frm",
        "b.yaml:5: an included file holds",
    ):
        assert words in str(raised.value)


def test_an_include_that_matches_nothing_is_refused(shop):
    with pytest.raises(UsageError, match="matches 'model/"):
        shop("include: model/*.yaml\ntables: {t: {from: crm}}").publish()
