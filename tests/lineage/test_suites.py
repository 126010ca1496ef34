"""A check that quarantines by the label is a filter, however the gate declares it."""

import json

import great_expectations as gx
import pytest
from great_expectations.expectations import registry
from projects import OneTable

from prepline import Pipeline
from prepline.expectations.gx import schema
from prepline.spec.check_lineage import is_about_all_rows
from prepline.spec.document import SpecError

QUARANTINE = {"meta": {"on_fail": "quarantine"}}


def entry(kind, **arguments):
    return {"type": f"expect_column_{kind}", "kwargs": arguments}


def small_x(condition):
    return entry("values_to_be_between", column="x", max_value=1, row_condition=condition)


def query(condition):
    text = f"SELECT * FROM {{batch}} WHERE {condition}"
    return {"type": "unexpected_rows_expectation", "kwargs": {"unexpected_rows_query": text}}


POSITIVE = entry("values_to_be_in_set", column="y", value_set=[1])


def counting(folder, item):
    """The feature `n` counts the rows of each zip that the gate lets through."""
    join = {"join": {"with": "counts", "using": "zip", "unmatched": "ignore"}}
    project = OneTable(folder, key="id", target="y", split={"test_where": "id >= 4"}, integrate=[join])
    project.write("in/a.csv", "id,zip,x,y", *(f"{n},{'ab'[n % 2]},{n % 3},{int(n != 5)}" for n in range(8)))
    project.spec["tables"]["counts"] = {
        "from": "s",
        "max_quarantined": 1,
        "expect": {"extract": [item]},
        "integrate": [{"aggregate": {"by": "zip", "measures": {"n": "count(*)"}}}],
    }
    return project


def with_suite_file(folder, expectation, on_fail):
    project = counting(folder, {"suite": "suite.json", "on_fail": on_fail})
    project.write("suite.json", json.dumps({"expectations": [expectation], "suite_parameters": {"c": "y"}}))
    return project


@pytest.mark.parametrize(
    ("expectation", "on_fail"),
    [
        (POSITIVE, "quarantine"),
        (POSITIVE | QUARANTINE, None),
        (POSITIVE | QUARANTINE | {"severity": "warning"}, "block"),
        ({"expectation_type": POSITIVE["type"], "kwargs": POSITIVE["kwargs"]}, "quarantine"),
        (entry("values_to_be_in_set", column={"$PARAMETER": "c"}, value_set=[1]), "quarantine"),
        (entry("pair_values_to_be_equal", column_A="x", column_B="Y"), "quarantine"),
        (small_x("`y` == 0 & x > 0"), "quarantine"),
        (small_x('col("y") == 0'), "quarantine"),
        (small_x("y = 0"), "quarantine"),
        (
            small_x({"type": "comparison", "column": {"name": "y"}, "operator": "==", "parameter": 0}),
            "quarantine",
        ),
        (entry("values_to_not_be_null", column="x", row_condition="y == 0"), "quarantine"),
        (query("y = 0"), "quarantine"),
    ],
)
def test_a_count_of_the_rows_that_a_suite_keeps_by_their_label_is_refused(tmp_path, expectation, on_fail):
    with pytest.raises(SpecError, match="would leak into 'n'"):
        with_suite_file(tmp_path, expectation, on_fail).run()


@pytest.mark.parametrize(
    ("expectation", "on_fail"),
    [
        (POSITIVE, "warn"),
        (POSITIVE | {"meta": {"on_fail": "warn"}}, "quarantine"),
        (POSITIVE | {"severity": "warning"}, "quarantine"),
        (entry("values_to_not_be_null", column="y"), "quarantine"),
        (entry("mean_to_be_between", column="y", min_value=0), "quarantine"),
        (small_x('zip == "y"'), "quarantine"),
        (small_x("y.notnull()"), "quarantine"),
        (small_x({"type": "nullity", "column": {"name": "y"}, "is_null": False}), "quarantine"),
        (query("x = 0 OR y IS NULL"), "quarantine"),
    ],
)
def test_a_suite_that_removes_no_row_for_its_label_is_accepted(tmp_path, expectation, on_fail):
    with_suite_file(tmp_path, expectation, on_fail).pipeline()


@pytest.mark.parametrize("as_suite", [True, False])
def test_the_objects_of_great_expectations_are_traced(tmp_path, as_suite):
    positive = gx.expectations.ExpectColumnValuesToBeInSet(**POSITIVE["kwargs"], **QUARANTINE)
    item = gx.ExpectationSuite("positive", [positive]) if as_suite else positive
    with pytest.raises(SpecError, match="would leak into 'n'"):
        Pipeline(root=tmp_path, **counting(tmp_path, item).spec).run(direct=True)


def test_the_expectations_that_cannot_quarantine_are_known_by_their_names():
    for kind in registry.list_registered_expectation_implementations():
        model = registry.get_expectation_impl(kind)
        if kind.startswith("expect_") and model.__module__.startswith("great_expectations"):
            has_rows = getattr(model, "map_metric", None) and not schema.is_about_types(model.construct())
            assert is_about_all_rows(kind) != bool(has_rows), kind
