"""`${NAME}` and `${NAME:-default}` in a pipeline file."""

import os
import subprocess
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import Project

from prepline.spec.document import Document, SpecError, warehouse_of
from prepline.spec.pipeline import claim_in
from prepline.variables import as_written, fill

BASE = "sources: {a: a.csv}\ntables: {t: {from: a}}\n"
TEXTS = st.text("ab :-/{", max_size=4)
PARTS = TEXTS | st.builds("${{{}{}}}".format, st.sampled_from("AB"), st.just("") | TEXTS.map(":-".__add__))
UNSET = st.builds("${{NOT_SET:-{}}}".format, TEXTS)


@settings(max_examples=60)
@given(
    st.lists(PARTS | UNSET, max_size=5).map("".join), st.text("x$ {}", max_size=4), st.text("y", max_size=1)
)
def test_a_value_is_filled_in_as_the_shell_does_and_remembers_its_template(template, a, b):
    with patch.dict(os.environ, A=a, B=b):
        shell = subprocess.run(
            ["sh", "-c", f'printf %s "{template}"'], capture_output=True, text=True, check=True
        )
        assert fill(template) == shell.stdout
        assert as_written(fill(template)) == template


@given(st.text("${}A:-", max_size=8))
def test_any_text_can_be_escaped(text):
    assert fill(as_written(text)) == text


@pytest.mark.parametrize(("value", "name"), [(None, "dev"), ("", "dev"), ("prod", "prod")])
def test_a_default_holds_where_only_a_few_settings_are_read(tmp_path, monkeypatch, value, name):
    monkeypatch.delenv("WH", raising=False) if value is None else monkeypatch.setenv("WH", value)
    text = (
        "warehouse: ${WH:-dev}.duckdb\nroot: ${NOT_SET:-in}\nname: ${WH:-dev}\nkeep:\n  runs: ${NOT_SET:-7}\n"
    )
    project = Project(tmp_path, BASE + text)
    wanted = tmp_path / "in" / f"{name}.duckdb"
    assert warehouse_of(project.file) == claim_in(Document.read(project.file)).warehouse == wanted
    assert (project.pipeline.name, project.pipeline.keep.runs) == (name, 7)


@pytest.mark.parametrize(
    "text", ["${A-b}", "${A:?x}", "${ A }", "${}", "${A", "${A:-${B}}", "${1}", "${A:=b}"]
)
def test_what_is_not_understood_is_an_error(tmp_path, monkeypatch, text):
    monkeypatch.setenv("A", "a")
    project = Project(tmp_path, f"{BASE}warehouse: '{text}'")
    for read in (lambda: project.pipeline, lambda: warehouse_of(project.file)):
        with pytest.raises(SpecError, match=r"pipeline.yaml:3: warehouse: .*Write `\$\{NAME\}`"):
            read()


def test_a_key_takes_the_escape_but_no_variable(tmp_path):
    project = Project(tmp_path, "tables: {t: {from: a}}\nsources:\n  a: {path: a.csv, rename: {'$${X}': x}}")
    assert project.pipeline.sources["a"].rename == {"${X}": "x"}
    project.edit("$$", "$")
    with pytest.raises(SpecError, match=r":3: .*a key cannot hold a variable"):
        assert project.pipeline


def test_every_unset_variable_is_named(tmp_path):
    with pytest.raises(SpecError, match=r"(?s)NOT_SET_1 is not set.*NOT_SET_2 is not set"):
        assert Project(tmp_path, BASE + "name: ${NOT_SET_1}${NOT_SET_2}").pipeline


def test_a_variable_may_give_a_choice_or_a_number(tmp_path):
    text = "sources: {a: {path: a.csv, header: '${NOT_SET:-2}'}}\ntables: {t: {from: a, load: '${NOT_SET:-append}'}}"
    pipeline = Project(tmp_path, text).pipeline
    assert (pipeline.sources["a"].header, pipeline.tables["t"].load) == (2, "append")
