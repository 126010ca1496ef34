"""The command imports Great Expectations only when a gate needs it."""

import os
import subprocess

import pytest
from projects import PREPLINE, OneTable, command

from prepline.report import RunReport
from prepline.spec.document import SpecError

NUMBER, TEXT, RANGE = {"column": "v"}, {"column": "name"}, {"min_value": 0, "max_value": 2}
COMPILED = {
    "column_values_to_not_be_null": TEXT,
    "column_values_to_be_unique": NUMBER,
    "column_values_to_be_between": {**NUMBER, **RANGE, "row_condition": "id > 1"},
    "column_values_to_be_in_set": {**TEXT, "value_set": ["a"]},
    "column_values_to_match_like_pattern": {**TEXT, "like_pattern": "a%"},
    "column_values_to_be_of_type": {**NUMBER, "type_": "BIGINT"},
    "column_values_to_be_in_type_list": {**NUMBER, "type_list": ["VARCHAR"]},
    "column_mean_to_be_between": {**NUMBER, **RANGE},
    "column_distinct_values_to_equal_set": {**TEXT, "value_set": ["a"]},
    "column_quantile_values_to_be_between": {
        **NUMBER,
        "quantile_ranges": {"quantiles": [0.5], "value_ranges": [[0, 1]]},
    },
    "table_columns_to_match_set": {"column_set": ["id"]},
}
IN_PANDAS = {
    "column_values_to_match_json_schema": {**TEXT, "json_schema": {"type": "number"}},
    "column_kl_divergence_to_be_less_than": {
        **NUMBER,
        "partition_object": {"values": [1, 3], "weights": [0.5, 0.5]},
        "threshold": 0.01,
    },
}


def project_with(folder, checks):
    gate = [{f"expect_{kind}": {**given, "on_fail": "warn"}} for kind, given in checks.items()]
    project = OneTable(folder, expect={"extract": gate})
    project.write("in/1.csv", "id,v,name", "1,1,a", "2,3,7", "3,3,")
    project.pipeline()
    return project


def by_command(project, *options):
    """The report, and the modules that were imported."""
    done = subprocess.run(
        [PREPLINE, "run", project.file, "--direct", "--json", *options],
        env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return RunReport.model_validate_json(done.stdout), modules


def results(report):
    return [(check.verdict, check.observed, check.result) for _, _, check in report.checks()]


@pytest.mark.slow
def test_the_command_judges_as_the_library_does(tmp_path):
    project = project_with(tmp_path, COMPILED | IN_PANDAS)
    report, _ = by_command(project, "--dry-run")
    assert results(report) == results(project.run())
    assert not any("cannot be checked" in observed for _, observed, _ in results(report) if observed)


@pytest.mark.slow
def test_an_increment_is_judged(tmp_path):
    project = project_with(tmp_path, {"column_values_to_not_be_null": TEXT})
    project.table["load"] = "append"
    project.run()
    project.write("in/2.csv", "id,v,name", "4,1,", "5,1,", "6,1,b")
    report, _ = by_command(project)
    assert ("warn", "2 of 3 rows fail (66.7%)") in [found[:2] for found in results(report)]


def test_checks_are_judged_again_only_once_they_are_edited(tmp_path):
    project = project_with(tmp_path, {"column_values_to_not_be_null": TEXT})
    project.run()
    report, modules = by_command(project)
    assert report.status == "unchanged"
    assert not [module for module in modules if module.startswith(("great_expectations", "pandas"))]

    project.table["expect"]["extract"].append({"expect_column_values_to_be_uniqe": TEXT})
    with pytest.raises(SpecError, match="expect_column_values_to_be_unique"):
        project.pipeline()


@pytest.mark.slow
def test_a_near_name_is_offered_from_among_all_expectations(tmp_path):
    project = project_with(tmp_path, {"column_values_to_not_be_null": TEXT})
    project.file.write_text(
        project.file.read_text().replace("column_values_to_not_be_null", "multicolumn_values_to_be_unique")
    )
    assert "mean 'expect_column_values_to_be_unique'" in command("check", project.file).stderr
