"""The type names, parameters and documented examples of suites get Great Expectations' own verdict."""

import ast
import re
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import new_engine, relation

from prepline.expectations import errors_in, run_gate, warm_up
from prepline.spec.gate import Check

warm_up()

import great_expectations as gx  # noqa: E402
from great_expectations.core.profiler_types_mapping import ProfilerTypeMapping  # noqa: E402
from great_expectations.expectations import registry  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

OF_TYPE, TYPE_LIST = "expect_column_values_to_be_of_type", "expect_column_values_to_be_in_type_list"
MAX = "expect_column_max_to_be_between"


@pytest.fixture(scope="module")
def engine():
    return new_engine()


@pytest.fixture(scope="module")
def on_pandas():
    source = gx.get_context(mode="ephemeral").data_sources.add_pandas("frames")
    whole = source.add_dataframe_asset("frame").add_batch_definition_whole_dataframe("whole")

    def validate(frame, kind, arguments, parameters=None):
        expectation = registry.get_expectation_impl(kind)(**arguments)
        return whole.get_batch({"dataframe": frame}).validate(expectation, expectation_parameters=parameters)

    return validate


def report(rows, kind, arguments, parameters=None):
    suite = {"expectations": [{"type": kind, "kwargs": arguments}], "suite_parameters": parameters}
    (only,) = run_gate(rows, [Check(suite=suite)], root=Path()).reports
    return only


TYPED = pa.table(
    {
        "whole": [1],
        "small": pa.array([1], pa.int8()),
        "unsigned": pa.array([1], pa.uint16()),
        "double": [1.5],
        "single": pa.array([1.5], pa.float32()),
        "text": ["a"],
        "flag": [True],
        "time": [datetime(2024, 1, 1)],
        "day": [date(2024, 1, 1)],
        "span": [timedelta(1)],
        "amount": pa.array([Decimal("1.50")], pa.decimal128(10, 2)),
        "bytes": [b"a"],
    }
)


@pytest.fixture(scope="module")
def typed(engine):
    return relation(TYPED, engine)


def columns_of_type(rows, kind, **arguments):
    checks = [Check.model_validate({kind: {"column": c, **arguments}}) for c in TYPED.column_names]
    reports = run_gate(rows, checks, root=Path()).reports
    return {found.columns[0] for found in reports if found.verdict == "pass"}


@pytest.mark.parametrize(
    "spelling",
    ["int64", "int8", "i8", "<u2", "float64", "f4", "double", "bool", "bool_", "timedelta64", "bytes"],
)
def test_a_numpy_type_matches_the_same_columns_as_on_pandas(spelling, typed, on_pandas):
    frame = TYPED.to_pandas()
    theirs = {c for c in frame if on_pandas(frame, OF_TYPE, {"column": c, "type_": spelling}).success}
    assert columns_of_type(typed, OF_TYPE, type_=spelling) == theirs != set()


@pytest.mark.parametrize(
    ("family", "columns"),
    [("INT", {"whole", "small", "unsigned"}), ("STRING", {"text", "day", "amount", "bytes"})],
)
def test_a_profilers_type_list_matches_the_same_columns_as_on_pandas(family, columns, typed, on_pandas):
    frame, names = (
        TYPED.to_pandas().astype({"text": object}),
        getattr(ProfilerTypeMapping, f"{family}_TYPE_NAMES"),
    )
    assert columns_of_type(typed, TYPE_LIST, type_list=names) == columns
    for column in columns:
        arguments = {"column": column, "type_": str(frame[column].dtype)}
        assert arguments["type_"] in names
        assert on_pandas(frame, OF_TYPE, arguments).success


@pytest.mark.parametrize(
    ("column", "spellings"),
    [
        (
            "whole",
            "Int64|Int64Dtype|int64[pyarrow]|numpy.int64|LongType()|INT8|DECIMAL(38, 0)|Nullable(Int64)",
        ),
        ("small", "Int8|ByteType|TINYINT"),
        ("double", "DOUBLE_PRECISION|double precision|FLOAT64|Float64Dtype()|DoubleType()|BINARY_DOUBLE"),
        ("text", "dtype('O')|string[pyarrow]|category|VARCHAR(16777216)|NTEXT|VARCHAR2|CharType(3)"),
        ("flag", "boolean|BooleanDtype|BooleanType()|BIT"),
        ("time", "<M8[ns]|timestamp[us][pyarrow]|TIMESTAMP_NTZ|TimestampNTZType|DATETIME2|TIMESTAMP(3)"),
        ("day", "DateType()|Date32|datetime.date|object"),
        ("amount", "DecimalType(10,2)|NUMBER(10, 2)|MONEY"),
        ("bytes", "BinaryType()|BYTEA|VARBINARY"),
    ],
)
def test_the_type_names_of_other_systems(column, spellings, typed):
    other = "time" if column == "flag" else "flag"
    for spelling in spellings.split("|"):
        verdicts = [report(typed, OF_TYPE, {"column": c, "type_": spelling}).verdict for c in (column, other)]
        assert verdicts == ["pass", "fail"], spelling


def test_an_unknown_name_in_a_type_list_matches_nothing(typed):
    assert columns_of_type(typed, TYPE_LIST, type_list=["GEOGRAPHY_POINT", "bool"]) == {"flag"}


ARITHMETIC = st.recursive(
    st.sampled_from(["rows", "share", "2", "0.5", "PI"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("{}({})".format, st.sampled_from(["trunc", "round", "abs", "-"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=25)
@given(text=ARITHMETIC.map("{} + 1".format))
def test_arithmetic_on_parameters(text, engine, on_pandas):
    rows, parameters = {"x": [1, 4]}, {"rows": 7, "share": 0.9}
    arguments = {"column": "x", "max_value": {"$PARAMETER": text}}
    theirs = on_pandas(pd.DataFrame(rows), MAX, arguments, parameters)
    ours = report(relation(rows, engine), MAX, arguments, parameters).result
    assert ours["success"] == theirs.success
    assert ours["expectation_config"]["kwargs"]["max_value"] == theirs.expectation_config.kwargs["max_value"]


@pytest.mark.parametrize(
    ("reference", "success"),
    [
        ({"$PARAMETER": "now() - timedelta(weeks=1)"}, True),
        ({"$PARAMETER": "now() - timedelta(days=n, hours=2)"}, False),
        ({"$PARAMETER": "now()"}, False),
        ({"$PARAMETER": "datetime(2020, 1, 31)"}, True),
        ({"$PARAMETER": "start + timedelta(days=n)"}, True),
        ({"$PARAMETER": "start", "$PARAMETER.start": "2999-01-01T00:00:00"}, False),
    ],
)
def test_times_in_parameters(reference, success, engine, on_pandas):
    rows, parameters = {"at": [datetime.now() - timedelta(days=3)]}, {"n": 1, "start": "2020-01-01"}
    arguments = {"column": "at", "min_value": reference}
    ours = report(relation(rows, engine), MAX, arguments, parameters)
    assert (
        ours.result["success"] == on_pandas(pd.DataFrame(rows), MAX, arguments, parameters).success == success
    )


@pytest.fixture(params=["EAST-9", "WEST+9"])
def local_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def test_now_is_the_same_instant_in_any_zone_and_stays_in_the_description(local_zone, engine):
    rows = relation({"at": [datetime.now(UTC) - timedelta(hours=1)]}, engine)
    bounds = {"min_value": {"$PARAMETER": "now() - timedelta(hours=2)"}, "max_value": {"$PARAMETER": "now()"}}
    found = report(rows, MAX, {"column": "at", **bounds})
    assert found.verdict == "pass"
    assert found.description == "the maximum of at is between now() - timedelta(hours=2) and now()"


def examples():
    """Each example in the installed docstrings: its expectation, data, call and stated verdict."""
    for kind in sorted(registry.list_registered_expectation_implementations()):
        model = registry.get_expectation_impl(kind)
        text = (model.__doc__ or "").replace("{{", "{").replace("}}", "}")
        if model.__module__.startswith("great_expectations.") and "Example Data:" in text:
            data = text.partition("Example Data:")[2].partition("Code Examples:")[0]
            cases = re.findall(r"(Passing|Failing) Case:\s*Input:(.*?)Output:", text, re.DOTALL)
            for case, call in cases:
                yield pytest.param(kind, data, call.strip(), case == "Passing", id=f"{kind}-{case}")


def example_table(data):
    lines = [line.split() for line in data.strip().splitlines()]
    first = next(number for number, line in enumerate(lines) if line[:1] == ["0"])
    rows = [[cell(text) for text in line[1:]] for line in lines[first:] if line and line[0].isdigit()]
    # One header names only the first of its two columns.
    names = [*lines[first - 1], "test2"][: len(rows[0])]
    return pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


def cell(text):
    try:
        return None if text in ("NaN", "null") else ast.literal_eval(text)
    except ValueError:
        return text


def example_arguments(call):
    # One list of pairs lacks a comma.
    keywords = ast.parse(call.replace(") (", "), ("), mode="eval").body.keywords
    return {
        k.arg: k.value.id if isinstance(k.value, ast.Name) else ast.literal_eval(k.value) for k in keywords
    }


EXAMPLES = list(examples())
REFUSED = {"like_pattern": "a character class in SQL Server", "other_table": "needs a second table"}


def test_the_docstrings_still_have_their_examples():
    assert len(EXAMPLES) >= 90


@pytest.mark.parametrize(("kind", "data", "call", "passes"), EXAMPLES)
def test_an_example_in_the_docstrings_agrees_or_is_refused(kind, data, call, passes, engine):
    check = Check.model_validate({kind: example_arguments(call)})
    if reason := next((reason for word, reason in REFUSED.items() if word in kind), None):
        ((_, message),) = errors_in(check, Path())
        assert reason in message
    else:
        (found,) = run_gate(relation(example_table(data), engine), [check], root=Path()).reports
        assert found.verdict == ("pass" if passes else "fail"), found.observed


def test_an_escaped_bracket_in_a_like_pattern_is_text(engine):
    arguments = {"column": "line", "like_pattern": "![ERROR]%", "escape": "!"}
    found = report(
        relation({"line": ["[ERROR] a", "E"]}, engine),
        "expect_column_values_to_match_like_pattern",
        arguments,
    )
    assert [row["line"] for row in found.sample] == ["E"]
