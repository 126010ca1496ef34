import json

import pytest
from pydantic import ValidationError
from support import relation

from prepline.expectations import columns_of, errors_in, run_gate
from prepline.expectations.items import evaluators_of
from prepline.spec.gate import Check

BETWEEN, MEAN = "expect_column_values_to_be_between", "expect_column_mean_to_be_between"


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ({}, "needs the name of an expectation"),
        ({BETWEEN: None, "column": "x"}, "indented under its name"),
        ({BETWEEN: "x"}, "takes its arguments by name"),
        ({"suit": "a.json"}, "Did you mean 'suite'"),
        ({BETWEEN: {}, MEAN: {}}, "a dash of its own"),
        ({BETWEEN: {"on_fail": "warn"}, "on_fail": "block"}, "both warn and block"),
        ({"check": {"where": "x >"}}, "not a valid SQL expression"),
    ],
)
def test_a_misshapen_item_is_refused(item, words):
    with pytest.raises(ValidationError, match=words):
        Check.model_validate(item)


def test_an_item_is_dumped_as_the_file_gave_it():
    item = {BETWEEN: {"column": "x", "min_value": 0}, "on_fail": "warn"}
    assert Check.model_validate(item).model_dump(exclude_defaults=True) == item


@pytest.mark.parametrize(
    ("kind", "arguments", "key", "words"),
    [
        ("expect_column_values_to_be_betwen", {}, None, f"Did you mean '{BETWEEN}'"),
        (BETWEEN, {"min_valu": 0}, "min_valu", "Did you mean 'min_value'"),
        (BETWEEN, {}, None, "cannot both be None"),
        (BETWEEN, {"min_value": "low"}, "min_value", "a number, or a date"),
        (BETWEEN, {"min_value": {"a": 1}}, "min_value", "cannot be"),
        (BETWEEN, {"min_value": 3, "max_value": 1}, "max_value", "nothing could pass"),
        (BETWEEN, {"min_value": 3, "max_value": "2024-01-01"}, "max_value", "one bound is a date"),
        (BETWEEN, {"min_value": 0, "mostly": 95}, "mostly", "less than or equal to 1"),
        (BETWEEN, {"min_value": 0, "on_fail": "quarantin"}, "on_fail", "Did you mean 'quarantine'"),
        (BETWEEN, {"min_value": {"$PARAMETER": "low"}}, "min_value", "'low' has no value"),
        (
            BETWEEN,
            {"min_value": {"$PARAMETER": "low * 2"}},
            "min_value",
            "cannot be evaluated: Unknown string format: low",
        ),
        (BETWEEN, {"min_value": {"$PARAMETER": "1 / 0"}}, "min_value", "division by zero"),
        (BETWEEN, {"min_value": {"$PARAMETER": "round(2"}}, "min_value", "cannot be evaluated"),
        (
            "expect_column_values_to_be_in_type_list",
            {"type_list": ["intger", "flot"]},
            "type_list",
            "is not a type",
        ),
        (BETWEEN, {"min_value": 0, "row_condition": "x >"}, "row_condition", "not a valid"),
        (BETWEEN, {"min_value": 0, "row_condition": 'col("x") ~ 1'}, "row_condition", "parse"),
        (
            BETWEEN,
            {"min_value": 0, "row_condition": {"type": "nullity"}},
            "row_condition",
            "not a row condition",
        ),
        (MEAN, {"min_value": 0, "on_fail": "quarantine"}, "on_fail", "Use block or warn"),
        ("expect_column_values_to_be_in_set", {}, None, "`value_set` is missing"),
        ("expect_column_values_to_be_in_set", {"value_set": [[1]]}, "value_set", "single values"),
        ("expect_column_values_to_match_regex", {"regex": "(a"}, "regex", "not a regular expression"),
        ("expect_column_values_to_be_of_type", {"type_": "intger"}, "type_", "is not a type"),
        (
            "expect_column_quantile_values_to_be_between",
            {"quantile_ranges": [1]},
            "quantile_ranges",
            "write it",
        ),
        ("expect_table_row_count_to_equal_other_table", {}, None, "needs a second table"),
    ],
)
def test_a_fault_has_its_path_and_a_remedy(kind, arguments, key, words, tmp_path):
    ((path, message),) = errors_in(Check.model_validate({kind: {"column": "x", **arguments}}), tmp_path)
    assert path == ((kind, key) if key else (kind,))
    assert words in message


def test_all_faults_come_at_once(tmp_path):
    check = Check.model_validate(
        {BETWEEN: {"colum": "x", "min_value": "low", "mostly": 2, "on_fail": "stop"}}
    )
    assert {path[1] for path, _ in errors_in(check, tmp_path)} == {"colum", "min_value", "mostly", "on_fail"}


@pytest.mark.parametrize(
    ("where", "path"), [("sum(x) > 0", ("on_fail",)), ("COLUMNS(*) > 0", ("check", "where"))]
)
def test_a_rule_that_cannot_name_its_failing_rows(where, path, tmp_path):
    assert [fault[0] for fault in errors_in(Check(check=where, on_fail="quarantine"), tmp_path)] == [path]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "does not exist"),
        ("{\n,", "not valid JSON"),
        ("[]", "no list of `expectations`"),
        ('{"expectations": []}', "would check nothing"),
        ('{"expectations": [3]}', "expectation 1: it needs a `type`"),
        ('{"expectations": [{"type": "expect_column_to_exist", "on_fail": "warn"}]}', "belongs under `meta`"),
        ('{"expectations": [{"type": "expect_column_to_exists"}]}', "Did you mean 'expect_column_to_exist'"),
    ],
)
def test_a_faulty_suite_file(content, words, tmp_path):
    if content:
        (tmp_path / "suite.json").write_text(content)
    ((path, message),) = errors_in(Check(suite="suite.json"), tmp_path)
    assert path == ("suite",)
    assert words in message


def test_a_suite_as_great_expectations_saves_it(tmp_path):
    import great_expectations as gx

    low = {"column": "Unit Price", "min_value": {"$PARAMETER": "low"}}
    between, mean = gx.expectations.ExpectColumnValuesToBeBetween, gx.expectations.ExpectColumnMeanToBeBetween
    expectations = [
        between(**low, row_condition=gx.expectations.row_conditions.Column("n").is_in([1, 2])),
        between(**low, severity="info"),
        between(**low, severity="warning", meta={"on_fail": "block"}, mostly=0.9),
        mean(**low),
        gx.expectations.ExpectColumnToExist(column="absent"),
    ]
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    context.suites.add(gx.ExpectationSuite("sales", expectations, suite_parameters={"low": 2}))
    check = Check(suite="gx/expectations/sales.json", on_fail="quarantine")

    result = run_gate(relation({"unit_price": [1, 1, 5], "n": [1, 3, 2]}), [check], root=tmp_path)

    assert columns_of(check, tmp_path) == ["Unit Price", "n"]
    assert [(found.on_fail, found.verdict) for found in result.reports] == [
        ("quarantine", "fail"),
        ("warn", "warn"),
        ("block", "fail"),
        ("block", "pass"),
        ("block", "fail"),
    ]
    assert json.loads(result.reports[0].model_dump_json())["result"]["result"]["element_count"] == 2


@pytest.mark.parametrize(
    ("kind", "arguments", "alone"),
    [
        (BETWEEN, {"min_value": 0, "row_condition": "y.notna() and (y > 1)"}, True),
        (BETWEEN, {"min_value": 0, "row_condition": "y > y.mean()"}, False),
        ("expect_column_values_to_not_be_outliers", {}, False),
    ],
)
def test_which_checks_need_no_other_rows(kind, arguments, alone, tmp_path):
    check = Check.model_validate({kind: {"column": "x", **arguments}})
    [evaluator] = evaluators_of(check, tmp_path, relation({"x": [1], "y": [1]}), unique=())
    assert evaluator.is_row_wise is alone
