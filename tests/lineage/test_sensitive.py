"""A sensitive value stays hidden wherever the lineage leads, and in whatever shape a source has it."""

import json

import pytest
from projects import OneTable

from prepline.spec.run_lineage import RunLineage

# They import Prefect for the artifacts, and start a server for the notices.
pytestmark = pytest.mark.slow

EMAILS = [f"zqsecret{n % 7}@x.org" for n in range(30)]


def unique(column, on_fail="warn"):
    return {"expect_column_values_to_be_unique": {"column": column, "on_fail": on_fail}}


def never(column):
    return {"check": f"{column} IS NULL"}


def people(folder, listed="email", **table):
    project = OneTable(folder, **table)
    project.spec["sensitive"] = [listed]
    project.spec["sources"]["o"] = "o.csv"
    project.write("in/a.csv", "id,email,city", *(f"{n},{email},Lyon" for n, email in enumerate(EMAILS)))
    project.write("o.csv", "id,mail,city", *(f"{n},{email},Lyon" for n, email in enumerate(EMAILS)))
    return project


@pytest.mark.parametrize(
    "text",
    [
        "email.upper()",
        "(SELECT upper(email))",
        "COLUMNS('em.*')",
        "#2",
        "[c FOR c IN [email]][1]",
        "list_transform([1], lambda x: email)[1]",
        "(SELECT max(p.email) FROM s AS p)",
        "(SELECT max(s::VARCHAR) FROM s)",
        "(SELECT max(email) FROM 'in/a.csv')",
    ],
)
def test_what_is_derived_from_it_is_hidden(tmp_path, run_and_search, text):
    project = people(tmp_path, transform=[{"derive": {"z": text}}], expect={"transform": [never("z")]})
    report, leaks = run_and_search(project)
    assert (report.status, leaks) == ("blocked", {})


@pytest.mark.parametrize(
    ("listed", "table"),
    [
        (
            "email",
            {
                "integrate": [
                    {
                        "join": {
                            "with": "o",
                            "many": True,
                            "columns": "id",
                            "prefix": "o_",
                            "on": {"email": "mail"},
                        }
                    }
                ]
            },
        ),
        (
            "c_mail",
            {
                "integrate": [
                    {"join": {"with": "o", "using": "id", "prefix": "c_"}},
                    {"drop": {"columns": "email"}},
                ]
            },
        ),
        ("email", {"from": ["s", "o"], "integrate": ["align"]}),
        ("email", {"from": ["o"], "clean": [{"derive": {"email": "lower(trim(mail))"}}]}),
    ],
    ids=["join key", "prefix", "align", "derive"],
)
@pytest.mark.parametrize("on_fail", ["warn", "block"])
def test_an_earlier_table_hides_what_a_later_one_ties_to_it(tmp_path, run_and_search, listed, table, on_fail):
    project = people(tmp_path, listed, **table)
    project.spec["tables"]["o"] = {"from": "o", "expect": {"extract": [unique("mail", on_fail)]}}
    if listed == "c_mail":
        project.write("in/a.csv", "id,email", "1,public", "2,public")
    report, leaks = run_and_search(project)
    assert (report.status, leaks) == ("published" if on_fail == "warn" else "blocked", {})
    assert "city" not in report.sensitive


def test_values_are_shown_again_once_align_has_run_or_is_unchanged(tmp_path):
    project = people(tmp_path, **{"from": ["s", "o"], "integrate": ["align"]})
    project.run()
    project.spec["tables"]["later"] = {"from": "t", "expect": {"extract": [never("city")]}}
    report = project.run("blocked")
    assert "'Lyon'" in report.error
    assert {"email", "mail"} <= set(report.sensitive)


@pytest.mark.parametrize(
    ("record", "column"),
    [
        (lambda email: {"email": {"work": email}}, "email_work"),
        (lambda email: {"user": {"email": email}}, "user_email"),
        (lambda email: {"contacts": [{"email": email}]}, "contacts"),
        (lambda email: {"email": {email: True}}, "email"),
        (lambda email: {"email": [{email: True}]}, "email"),
    ],
    ids=["object", "field", "list", "keys", "keys in a list"],
)
def test_nested_values_and_keys_are_hidden(tmp_path, run_and_search, record, column):
    project = people(
        tmp_path, source="*.jsonl", load="append", clean=[{"derive": {"z": f"{column}::VARCHAR"}}]
    )
    project.write("a.jsonl", *(json.dumps({"id": n, **record(email)}) for n, email in enumerate(EMAILS)))
    report, leaks = run_and_search(project)
    assert (report.status, report.warnings, leaks) == ("published", [], {})
    assert project.query("SELECT count(*) FROM t WHERE z LIKE '%zqsecret%'") == [(30,)]

    # The kept rows are transformed again, and no file is read.
    project.table["expect"] = {"clean": [never("z")]}
    report, leaks = run_and_search(project)
    assert (report.status, leaks) == ("blocked", {})


def test_a_repeated_header_is_hidden(tmp_path, run_and_search):
    project = people(tmp_path)
    project.write("in/a.csv", "id,email,Email", *(f"{n},{email},{email}" for n, email in enumerate(EMAILS)))
    report, leaks = run_and_search(project)
    assert (report.status, leaks) == ("published", {})


def test_a_file_without_its_header_does_not_name_columns_after_values(tmp_path, run_and_search):
    project = people(tmp_path)
    project.write("in/a.csv", "name,email,city", *(f"Ann{c},zqsecret{c}@x.org,Bonn" for c in "abcdefgh"))
    project.write("in/b.csv", *(f"Bob{c},zqsecret{c}@y.org,Ulm" for c in "abcdefgh"))
    report, leaks = run_and_search(project)
    assert leaks == {}
    assert "b.csv shares no column name" in report.error


PLUGINS = {
    "row": (
        "class Copy(RowStep):",
        "    def change(self, scope, learned):",
        "        return Change({'z': sql('upper({x})', x=scope.column('email').sql)})",
    ),
    "column": (
        "class Copy(ColumnStep):",
        "    columns: list[str] = ['email']",
        "    def rewrite(self, column, learned, scope):",
        "        return Change({'z': column.sql})",
    ),
    "table": (
        "class Copy(TableStep):",
        "    def run(self, rows, scope, learned):",
        "        return Outcome(rows.with_columns(dict.fromkeys(['z', 'id'], rows.column('email').sql)))",
    ),
    "declaring": (
        "class Copy(TableStep):",
        "    def column_lineage(self):",
        "        return [Writes('z', reads=['email'])]",
        "    def run(self, rows, scope, learned):",
        "        return Outcome(rows.with_columns({'z': rows.column('email').sql}))",
    ),
}


@pytest.mark.parametrize("plugin", PLUGINS)
def test_what_a_plugin_makes_from_it_is_hidden(tmp_path, run_and_search, plugin):
    steps = [
        "copy",
        {"derive": {"later": "z || '!'"}},
        {"encode": {"columns": ["city", "z"], "suffix": "_is"}},
    ]
    project = people(tmp_path, clean=steps)
    project.spec["plugins"] = ["plugin.py"]
    imports = [
        "from prepline.sql import sql",
        "from prepline.steps import Change, ColumnStep, Outcome, RowStep, TableStep",
    ]
    project.write("plugin.py", *imports, "from prepline.steps.effects import Writes", *PLUGINS[plugin])
    report, leaks = run_and_search(project)
    assert (report.status, leaks) == ("published", {})
    assert project.rows("DISTINCT city_is_lyon") == [(1,)]


def test_the_other_inputs_of_a_derived_column_stay_visible(tmp_path):
    steps = [
        {"derive": {"line": "city || email"}},
        {"scale": {"columns": "id"}},
        {"rename": {"line": "text"}},
    ]
    assert RunLineage(people(tmp_path, clean=steps).pipeline()).sensitive == {"email", "line", "text"}
