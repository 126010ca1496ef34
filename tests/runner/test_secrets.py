"""What is stored or shown holds `${NAME}`, and never the variable's value."""

import hashlib
import json
import logging
import os
import traceback
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from postgres import PASSWORD
from projects import OneTable

from prepline.errors import PreplineError
from prepline.expectations import build_data_docs
from prepline.sources import parse_source
from prepline.state.fingerprints import place_of

pytestmark = pytest.mark.slow

SALT = "tr0ub4dor-9"
HASH = {"derive": {"h": "sha256('${SALT}' || email)"}}
PLUGIN = '''
from prepline.steps import ColumnStep

class Sign(ColumnStep):
    """Sign."""

    key: str

    def rewrite(self, column, learned, scope):
        scope.warn(f"signing with {self.key}")
        raise ValueError(f"the key {self.key} is refused")
'''


@pytest.fixture(autouse=True)
def salt(monkeypatch):
    monkeypatch.setenv("SALT", SALT)


def people(folder, **table):
    project = OneTable(folder, **{"key": ["id"], "transform": [HASH], **table})
    project.write("in/1.csv", "id,email,region,v", "1,a@x.org,eu,5", "2,b@x.org,europe,", "3,c@x.org,us,55")
    return project


def everything(folder):
    """With a variable in each kind of setting."""
    checks = [
        {"check": "sha256('${SALT}' || email) = h AND id < 3", "on_fail": "quarantine"},
        {"check": {"where": "id > 0", "description": "keyed by ${SALT}"}},
        {"expect_column_values_to_not_be_in_set": {"column": "email", "value_set": ["${SALT}"]}},
        {"expect_column_values_to_match_regex": {"column": "email", "regex": "${SALT}", "on_fail": "warn"}},
        {"check": "('${SALT}' || email)::INT > 0", "on_fail": "warn"},
    ]
    clean = [
        {"replace": {"columns": ["email"], "values": {"z": "${SALT}"}}},
        {"filter": {"where": "email <> '${SALT}'"}},
    ]
    project = people(folder, load="merge", clean=clean, expect={"transform": checks})
    project.sqlite("CREATE TABLE d (id INTEGER); INSERT INTO d VALUES (1)")
    project.spec["sources"]["d"] = {
        "url": "sqlite:///db.sqlite",
        "query": "SELECT * FROM d WHERE id <> '${SALT}'",
    }
    project.spec["tables"]["u"] = {"from": "d", "load": "append"}
    measures = {"n": "count(*) FILTER (email <> '${SALT}')", "m": "sum(id) * length('${SALT}')"}
    project.spec["cubes"] = {"c": {"from": "t", "dimensions": {"r": ["region"]}, "measures": measures}}
    return project


def stored(project):
    """Every file, and what DuckDB may have compressed in the warehouse."""
    tables = project.query("SELECT schema_name, table_name FROM duckdb_tables()")
    rows = [
        project.query(f'SELECT COLUMNS(*)::VARCHAR FROM "{schema}"."{table}"') for schema, table in tables
    ]
    files = [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
    return str([rows, project.query("SELECT sql FROM duckdb_views() WHERE NOT internal"), files])


def test_the_value_is_neither_stored_nor_shown(tmp_path, caplog):
    project = everything(tmp_path)
    caplog.set_level(logging.DEBUG, "prepline")
    reports = [project.run(), project.run("unchanged")]
    assert SALT not in stored(project)
    project.write("in/2.csv", "id,email,region,v", "0,d@x.org,us,1")
    reports.append(project.run("blocked"))
    pipeline = project.pipeline()
    shown = [
        *(report.model_dump_json() for report in reports),
        json.dumps(pipeline.learned("t")),
        pipeline.sql("t", warn=print),
        str(pipeline.explain("t", 3)),
        pipeline.cube("c", where="id > 0").attrs["sql"],
        str(project.rows("_reason", "quarantine.t")),
        caplog.text,
    ]
    assert [text for text in shown if SALT in text] == []
    assert all("${SALT}" in text for text in shown[2:])
    assert SALT not in stored(project)
    assert project.rows("h")[0] in [(hashlib.sha256(f"{SALT}{n}@x.org".encode()).hexdigest(),) for n in "ab"]


@given(
    st.text("abXY019-_/+=. ", min_size=1, max_size=70).map("k{}9z".format).filter(lambda text: len(text) > 5)
)
@settings(max_examples=12)
def test_no_value_shows_in_a_result_or_in_an_error(tmp_path_factory, value):
    project = people(tmp_path_factory.mktemp("p"), expect={"transform": [{"check": "h <> '${SALT}'"}]})
    with patch.dict(os.environ, SALT=value):
        project.run()
        new = project.pipeline().apply("t", pd.DataFrame({"email": ["e"]}))
        assert new["h"][0] == hashlib.sha256(f"{value}e".encode()).hexdigest()
        project.table["transform"] = [{"derive": {"h": "('${SALT}' || email)::INT"}}]
        assert "'${SALT}a@x.org'" in project.run("failed").error
    assert value not in stored(project)


@pytest.mark.parametrize("value", [SALT, "pepper", "k7"])
@pytest.mark.parametrize(
    "text", ["'${SALT}'::INT", "no_such('${SALT}'", "sum(length('${SALT}'))", "'${SALT}'.x.y"]
)
def test_an_error_and_its_causes_hold_the_name(tmp_path, monkeypatch, value, text):
    monkeypatch.setenv("SALT", value)
    with pytest.raises(PreplineError) as raised:
        people(tmp_path, transform=[{"derive": {"h": text}}]).pipeline().run(direct=True)
    assert value not in "".join(traceback.format_exception(raised.value, limit=0)).replace(str(tmp_path), "")


def test_a_plugin_cannot_quote_the_value(tmp_path):
    project = people(tmp_path, transform=[{"sign": {"columns": ["email"], "key": "${SALT}"}}])
    project.spec["plugins"] = [project.write("sign.py", PLUGIN).name]
    report = project.run("failed")
    assert report.error == "ValueError: the key ${SALT} is refused"
    assert report.warnings == ["table t: step sign: signing with ${SALT}"]


def test_everyday_values_leave_other_text_alone(tmp_path, monkeypatch, caplog):
    for name, value in {"N": "5", "REGION": "eu", "WORD": "europe", "DIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    derive = {"big": "v > ${N} OR v = 5", "home": "region IN ('${REGION}', '${WORD}')", "twice": "NOT big"}
    checks = [
        {"check": "v <= ${N}", "on_fail": "warn"},
        {"check": "v <= 5", "on_fail": "warn"},
        {"expect_column_values_to_be_between": {"column": "v", "min_value": "${N}", "max_value": 55}},
        {"expect_column_values_to_be_in_set": {"column": "region", "value_set": ["us"], "on_fail": "warn"}},
    ]
    steps = [{"derive": derive}, {"encode": {"columns": ["region"], "method": "onehot"}}]
    project = people(tmp_path, transform=steps, expect={"clean": checks})
    project.source["path"] = "${DIR}/in/*.csv"
    project.spec["sources"]["regions"] = project.write("regions.csv", "region,size", "us,1").name
    project.table["integrate"] = [{"join": {"with": "regions", "using": ["region"]}}]
    report = project.run()
    descriptions = [check.description for _, gate, check in report.checks() if gate == "clean"]
    assert descriptions[:3] == ["v <= ${N}", "v <= 5", "v is between ${N} and 55"]
    assert "(region: 'eu', 'europe')" in report.warnings[0]
    build_data_docs([report], tmp_path / "docs")
    assert "unexpected Exception" not in caplog.text
    pipeline = project.pipeline()
    assert "europe" in json.dumps(pipeline.learned("t")["steps"][2])
    query = pipeline.sql("t")
    assert (query.count('("v" > ${N} OR "v" = 5)'), query.count("'${WORD}'"), "'eu'" in query) == (2, 1, True)
    assert str(tmp_path) in query


def test_a_changed_value_is_refused_by_name_until_a_run_has_learned_anew(tmp_path, monkeypatch):
    project = people(tmp_path, load="merge", split={"folds": 2}, clean=[{"impute": {"columns": ["v"]}}])
    project.run()
    project.write("in/2.csv", "id,email,region,v", "4,d@x.org,us,1000", "5,e@x.org,us,1000")
    assert project.way() == "difference"
    before = project.rows("v, h")
    monkeypatch.setenv("SALT", "another-1")
    pipeline, new = project.pipeline(), pd.DataFrame({"email": ["e"], "v": [1]})
    uses = [
        lambda: pipeline.apply("t", new),
        lambda: pipeline.explain("t", 1),
        lambda: pipeline.table("t", fold=1),
        lambda: pipeline.sql("t"),
    ]
    for use in uses:
        with pytest.raises(PreplineError, match=r"\$\{SALT\} has another value"):
            use()
    project.run()
    assert not set(before) & set(project.rows("v, h"))
    assert project.query("SELECT v FROM t WHERE id = 2")[0][0] > 100
    assert all(use() is not None for use in uses)


def test_the_stored_steps_are_filled_in_after_an_edit(tmp_path, monkeypatch):
    project = people(tmp_path, transform=[{"derive": {"h": "'$${SALT}' || '${SALT}'"}}])
    project.run()
    project.table["transform"] = []
    assert project.pipeline().apply("t", pd.DataFrame({"email": ["e"]}))["h"][0] == "${SALT}" + SALT
    monkeypatch.delenv("SALT")
    with pytest.raises(PreplineError, match="SALT is not set"):
        project.pipeline().apply("t", pd.DataFrame({"email": ["e"]}))


def test_apply_refuses_another_value_in_the_options_of_a_source(tmp_path, monkeypatch):
    project = people(tmp_path)
    project.source["missing"] = ["${MARKER:-none}"]
    project.run()
    monkeypatch.setenv("MARKER", "e")
    with pytest.raises(PreplineError, match=r"MARKER.* has another value"):
        project.pipeline().apply("t", pd.DataFrame({"email": ["e"]}))


def test_a_cube_needs_a_variable_only_to_compute_with_it(tmp_path, monkeypatch):
    project = everything(tmp_path)
    project.table.pop("expect")
    project.run()
    pipeline = project.pipeline()
    assert pipeline.cube("c", where="region <> 'us'").values.tolist() == [[2, 3 * len(SALT)]]
    assert pipeline.cube("c", where="id > 1").values.tolist() == [[2, 5 * len(SALT)]]
    monkeypatch.delenv("SALT")
    assert pipeline.cube("c").values.tolist() == [[3, 6 * len(SALT)]]
    assert pipeline.cube("c", where="region <> 'us'", measures="n").values.tolist() == [[2]]
    with pytest.raises(PreplineError, match=r"measure n: .*SALT is not set"):
        pipeline.cube("c", where="id > 1")


def test_two_warehouses_share_no_digest_of_the_same_value(tmp_path_factory):
    found = []
    for project in (people(tmp_path_factory.mktemp("p")) for _ in range(2)):
        project.run()
        [(memory,)] = project.query("SELECT body FROM _prepline.documents WHERE title = 'memory'")
        digest = project.pipeline().learned("t")["steps"][0]["variables"]["${SALT}"]
        digests = [digest, *(json.loads(memory)[key] for key in ("definition", "circumstances"))]
        found.append({one[-16:] for one in digests})
    assert not found[0] & found[1]


def test_credentials_are_no_part_of_a_place():
    def place(url):
        return place_of(parse_source({"url": f"postgresql://{url}", "table": "t"}))

    same = ["h/db", "a@h/db", "a:b@h/db", "c:p@s/s@h/db", "h/db?user=a&password=b", "a@h/db?password=c"]
    assert len(set(map(place, same))) == 1
    assert len({place(url) for url in ("h/db", "g/db", "h/other", "h/db?port=1")}) == 4


def test_changed_credentials_reload_nothing_and_are_stored_nowhere(tmp_path, monkeypatch, postgres):
    postgres.execute(
        "CREATE TABLE rotated AS SELECT 1 AS id",
        "CREATE USER reader PASSWORD 'n3w-Pw'",
        "GRANT SELECT ON rotated TO reader",
    )
    project = OneTable(tmp_path, {"url": "${URL}", "table": "rotated", "cursor": "id"}, load="append")
    place = f"127.0.0.1:{postgres.port}/postgres"
    for url, status in [
        (postgres.url, "published"),
        (f"postgresql://reader:n3w-Pw@{place}", "unchanged"),
        (f"postgresql://{place}?user=reader&password=n3w-Pw", "unchanged"),
        (f"postgresql://reader:wr0ng-Pw@{place}", "failed"),
    ]:
        monkeypatch.setenv("URL", url)
        project.run(status)
        assert [word for word in (PASSWORD, "n3w-Pw", "wr0ng-Pw") if word in stored(project)] == []


def test_a_changed_webhook_changes_nothing(tmp_path, monkeypatch):
    project = people(tmp_path)
    project.spec["notify"] = {"webhook": "http://127.0.0.1/${HOOK:-first}"}
    project.run()
    monkeypatch.setenv("HOOK", "second")
    assert project.run("unchanged").warnings == []
