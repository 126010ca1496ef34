"""What is refused before any data is read. The manual's table of it is written from these runs."""

import os
import re

import pytest
from projects import Project
from support import ROOT

from prepline.errors import PreplineError, UsageError

PIPELINE = """
    sources: {rows: rows.csv}
    tables:
      kept: {from: [rows]}
"""
IN_EXPRESSIONS = [
    "sum(n) OVER (ORDER BY n GROUPS 1 PRECEDING)",
    "sum(n) OVER (ORDER BY n ROWS 1 PRECEDING EXCLUDE TIES)",
    "fill(n) OVER (ORDER BY n)",
]
IN_GATES = [
    "SELECT DISTINCT ON (n) n FROM {batch}",
    "SELECT * REPLACE (n + 1 AS n) FROM {batch}",
    "SELECT max(COLUMNS(*)) FROM {batch}",
    "SELECT n FROM {batch} GROUP BY ROLLUP (n)",
    "SELECT a.n FROM {batch} a ASOF JOIN {batch} b ON a.n > b.n",
    "SELECT m FROM {batch}, unnest([n]) AS t (m)",
    "SELECT n FROM {batch} UNION BY NAME SELECT 1 AS m",
    "SELECT * FROM {batch} PIVOT (count(*) FOR n IN (1))",
]


def project_with(folder, text):
    folder.mkdir()
    gate = f'unexpected_rows_expectation: {{unexpected_rows_query: "{text}"}}, on_fail: warn'
    use = f"expect: {{clean: [{{{gate}}}]}}" if text in IN_GATES else f'clean: [derive: {{m: "{text}"}}]'
    return Project(folder, PIPELINE.replace("[rows]", f"[rows], {use}"))


@pytest.mark.spark
def test_the_manual_lists_the_sql_that_is_refused(tmp_path):
    """With PREPLINE_WRITE_DOCS=1, writes the list."""
    pytest.importorskip("pyspark")
    lines = ["| Where | Refused | Such as |", "|---|---|---|"]
    for number, text in enumerate([*IN_EXPRESSIONS, *IN_GATES]):
        # The source is not there yet, so nothing can have been read.
        project = project_with(tmp_path / str(number), text)
        with pytest.raises(UsageError, match="table kept: Spark cannot run") as raised:
            project.run(engine="spark")
        project.write("rows.csv", "n\n1\n2\n")
        assert "cannot be checked" not in " ".join(project.publish().warnings)
        what = re.search(r"cannot run (.*?)\. Write", str(raised.value))[1].replace("*", r"\*")
        lines.append(
            f"| {'A query in a gate' if text in IN_GATES else 'Any expression'} | {what} | `{text}` |"
        )
    page = ROOT / "docs" / "spark.md"
    written = re.sub(r"(?m)^\| Where \|.*\n(\|.*\n)*", lambda _: "\n".join(lines) + "\n", page.read_text())
    if os.environ.get("PREPLINE_WRITE_DOCS"):
        page.write_text(written)
    assert lines[-1] in written
    assert page.read_text() == written


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ("sprak", "Did you mean 'spark'"),
        ("{spark: {master: lokal}}", "expected local"),
        ("{spark: {master: yarn}}", "a cluster needs `storage`"),
        ("{spark: {storage: 's3://bucket/tables'}}", "Mount the bucket"),
        ("{spark: {config: {spark.sql.ansi.enabled: false}}}", "must stay true"),
        ("{spark: {config: {memory: 4g}}}", "not a property of Spark"),
    ],
)
def test_a_faulty_engine_is_named_with_its_line(engine, words, tmp_path):
    with pytest.raises(UsageError, match=f"pipeline.yaml:1: engine.*{re.escape(words)}"):
        Project(tmp_path, f"    engine: {engine}{PIPELINE}").run()


def test_without_the_extra_the_message_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("prepline.engines.spark.session.find_spec", lambda module: None)
    project = Project(tmp_path, f"    engine: spark{PIPELINE}", rows_csv="n\n1\n")
    with pytest.raises(PreplineError, match=re.escape("pip install 'prepline[spark]'")):
        project.run()
    assert project.run(engine="duckdb").status == "published"


def test_without_java_the_message_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("prepline.engines.spark.session.find_spec", lambda module: module)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(PreplineError, match="apt-get install openjdk"):
        Project(tmp_path, PIPELINE).run(engine="spark")


def test_settings_are_kept_secret(tmp_path):
    project = Project(tmp_path, "    engine: {spark: {config: {spark.secret: hunter22}}}" + PIPELINE)
    assert "hunter22" not in repr(project.pipeline) + project.pipeline.model_dump_json()
