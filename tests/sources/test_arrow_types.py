"""Each Arrow type, from Parquet and from Python, against what PyArrow reads."""

import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from prepline.errors import DataError
from prepline.sources import connect, parse_source

UNITS = ("s", "ms", "us", "ns")
WAIT = timedelta(days=-2, seconds=5)
AMOUNT = Decimal("12345678901234567890.12")
INSTANT = datetime.fromisoformat("2024-03-31 01:30:00+00:00")
VALUES = [
    (pa.null(), None),
    (pa.bool_(), True),
    *((pa.type_for_alias(f"int{bits}"), -(2 ** (bits - 1))) for bits in (8, 16, 32, 64)),
    *((pa.type_for_alias(f"uint{bits}"), 2**bits - 1) for bits in (8, 16, 32, 64)),
    *((pa.type_for_alias(f"float{bits}"), 0.1) for bits in (16, 32, 64)),
    (pa.decimal32(5, 2), Decimal("-1.50")),
    (pa.decimal64(15, 2), Decimal("1.50")),
    *((kind, AMOUNT) for kind in (pa.decimal128(38, 9), pa.decimal256(30, 2), pa.decimal256(76, 38))),
    *((kind, date(1066, 10, 14)) for kind in (pa.date32(), pa.date64())),
    *((kind, time(1, 2, 3)) for kind in (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"))),
    *((pa.timestamp(unit), INSTANT.replace(tzinfo=None)) for unit in UNITS),
    *((pa.timestamp(unit, "Europe/Paris"), INSTANT) for unit in UNITS),
    (pa.timestamp("ns"), 1_700_000_000_000_000_001),
    *((pa.duration(unit), WAIT) for unit in UNITS),
    *((kind, " 007 ") for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, b"\xff\0") for kind in (pa.binary(), pa.binary(2), pa.large_binary(), pa.binary_view())),
    (pa.dictionary(pa.int8(), pa.string()), "a"),
    (pa.uuid(), uuid.UUID(int=5).bytes),
    (pa.json_(), '{"a": 1}'),
    (pa.bool8(), 1),
    *((kind(pa.int8()), [1, None]) for kind in (pa.list_, pa.large_list, pa.list_view)),
    *((kind(pa.duration("s")), [WAIT, None]) for kind in (pa.list_, pa.large_list, pa.list_view)),
    (pa.list_(pa.timestamp("ns", "UTC")), [INSTANT]),
    (pa.list_(pa.struct({"amount": pa.decimal256(76, 38)})), [{"amount": AMOUNT}, None]),
    (pa.map_(pa.string(), pa.int8()), [("a", 1)]),
    (pa.map_(pa.string(), pa.duration("ms")), [("a", WAIT)]),
    (pa.struct({"wait": pa.duration("ms")}), {"wait": WAIT}),
]


@pytest.fixture(params=["parquet", "frame"])
def given(request, tmp_path, shared_engine):
    """The relation that a source makes of an Arrow table or a pandas frame, and its warnings."""

    def given(data, schema=None):
        options = {"frame": data}
        if request.param == "parquet":
            options = {"path": "a.parquet"}
            pq.write_table(pa.table(data), tmp_path / "a.parquet", row_group_size=2)
        warnings = []
        reading = connect(parse_source(options), tmp_path).read(
            shared_engine, name="s", warn=warnings.append, schema=schema
        )
        return reading, " ".join(warnings)

    return given


def python_value(value):
    """One form for values that PyArrow gives in several."""
    if isinstance(value, pa.MonthDayNano):
        return timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    if isinstance(value, list | tuple):
        return [python_value(each) for each in value]
    if isinstance(value, dict):
        return {key: python_value(each) for key, each in value.items()}
    return str(value) if isinstance(value, uuid.UUID) else value


def texts(reading, column="x"):
    return [
        row[0]
        for row in reading.rows.fetch(f"SELECT CAST({column} AS VARCHAR) FROM {{rows}} ORDER BY _order")
    ]


def test_each_type_gives_the_values_that_pyarrow_does(given):
    table = pa.table(
        {f"x{n}": pa.array([value, None, value], kind) for n, (kind, value) in enumerate(VALUES)}
    )
    reading, warnings = given(table)
    found = reading.rows.select(reading.rows.data_columns).arrow()
    for expected, column in zip(table.flatten().columns, found.columns, strict=True):
        assert python_value(column.to_pylist()) == python_value(expected.to_pylist()), expected.type
    assert warnings == ""
    # DuckDB 1.5 cannot open a file that holds this type.
    assert not any("TIMESTAMPTZ_NS" in each for each in reading.rows.types.values())


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (pa.decimal256(76, 38), [Decimal(0), Decimal(0), Decimal("1e-30")], ["0", "0", f"0.{'0' * 29}1"]),
        (pa.decimal256(60, 0), [Decimal(10**50)], [str(10**50)]),
        (pa.duration("ns"), [3600 * 10**9, -1], ["01:00:00", "-00:00:00.000000001"]),
    ],
)
def test_what_no_type_holds_is_exact_text(given, kind, values, expected):
    reading, warnings = given(pa.table({"x": pa.array(values, kind)}))
    assert (texts(reading), "read as text" in warnings) == (expected, True)


def test_zoned_nanoseconds_are_exact_text(given):
    times = pa.array([1_700_000_000_000_000_001], pa.timestamp("ns", "Asia/Tokyo"))
    reading, _ = given(pa.table({"x": times}))
    assert list(map(pd.Timestamp, texts(reading))) == times.to_pylist()


@pytest.mark.parametrize("kind", [pa.duration("ns"), pa.timestamp("ns", "UTC")])
def test_later_nanoseconds_quarantine_only_their_rows(given, kind):
    first, _ = given(pa.table({"x": pa.array([5000], kind)}))
    later, _ = given(pa.table({"x": pa.array([5000, 5001], kind)}), first.schema)
    assert (texts(later), later.rejected.count()) == (texts(first), 1)


@pytest.mark.parametrize("frequency", ["M", "Q", "W", "D"])
def test_periods_read_as_pandas_prints_them(given, frequency):
    periods = pd.period_range("2023-12-31", periods=3, freq=frequency)
    assert texts(given(pd.DataFrame({"x": periods}))[0]) == list(map(str, periods))


def test_files_whose_durations_differ_only_in_their_unit(read, tmp_path):
    for unit in ("ms", "s"):
        pq.write_table(pa.table({"x": pa.array([60], pa.duration(unit))}), tmp_path / f"{unit}.parquet")
    assert list(map(python_value, read(path="*.parquet").rows["x"])) == [
        timedelta(milliseconds=60),
        timedelta(minutes=1),
    ]


def test_an_interval_with_nanoseconds_is_refused_by_name(read):
    with pytest.raises(DataError, match="column 'x' has the type month_day_nano_interval"):
        read(frame=pa.table({"x": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}))


def test_a_writers_own_folders_are_left_out_as_by_pyarrow(read, tmp_path):
    for number, file in enumerate(["y=1/a", "y=1/_b", "_temporary/0/y=1/a", "_old/a"]):
        (tmp_path / "_data" / file).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [number]}), tmp_path / "_data" / f"{file}.parquet")
    result = read(path="_data/**/*.parquet")
    assert result.rows["x"] == ds.dataset(tmp_path / "_data").to_table()["x"].to_pylist() == [0]
    assert ("_old" in result.warnings, "_temporary" in result.warnings) == (True, False)
    assert read(path=f"{tmp_path}/_data/_o*/*.parquet").rows["x"] == [3]
