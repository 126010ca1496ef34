"""Files that the executors read in pieces give what one machine reads from them."""

import gzip
from datetime import date, time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from spark_support import differences

from prepline.errors import DataError
from prepline.sources import connect, parse_source

pytestmark = pytest.mark.spark


@pytest.fixture
def read(tmp_path, monkeypatch, spark):
    monkeypatch.setattr("prepline.sources.distributed.FEWEST_BYTES", 0)
    monkeypatch.setattr("prepline.sources.distributed.PIECE_BYTES", 6000)

    def read(engine, on_spark, **options):
        warnings = []
        reading = connect(parse_source(options), tmp_path).read(
            engine,
            name="s",
            warn=warnings.append,
            spark=spark if on_spark else None,
        )
        assert (reading.rows.engine is spark) == on_spark
        return {
            "types": dict(reading.rows.types),
            "rows": reading.rows.fetch("SELECT * FROM {rows} ORDER BY _order"),
            "rejected": reading.rejected
            and reading.rejected.fetch("SELECT * FROM {rows} ORDER BY _file, _row"),
            "said": [warnings, reading.details, reading.schema],
        }

    return read


def dirty_text(count):
    header = "id;price;day;note\r\n"
    lines = ["Sales report\r\n", "\r\n", header]
    for n in range(count):
        # Long enough for pieces to begin inside it, at lines that look like records.
        note = '"see\r\n' + "1;2,5;01.01.2020;x\r\n" * 30 + 'below"' if n % 25 == 7 else f" Köln {n} "
        line = f"{n};{'oops' if n == 123 else f'1.{n:03},5'};{n % 28 + 1:02}.03.2024;{note}\r\n"
        lines.append({50: "only;two\r\n", 200: header, 260: "\r\n", 333: '333;1;"open\r\n'}.get(n, line))
    return "".join([*lines, "\r\n", "Exported by the shop\r\n"])


def test_dirty_text_in_pieces(read, tmp_path, engine):
    (tmp_path / "a [1].csv").write_bytes(dirty_text(500).encode())
    (tmp_path / "b.csv").write_bytes(gzip.compress(dirty_text(40).encode("cp1252")))
    (tmp_path / "c.csv").write_text("")
    (tmp_path / "d.csv").write_text("ID,Extra\n007,NA\n")
    options = {"path": "*.csv", "types": {"price": "DOUBLE"}}
    ours, theirs = read(engine, True, **options), read(engine, False, **options)
    assert len(theirs["rejected"]) == 3
    assert not differences(ours, theirs)


def test_the_first_of_two_tables_ends_within_a_piece(read, tmp_path, engine):
    rows = "".join(f"shop {n},{n},2\n" for n in range(1_500))
    (tmp_path / "a.csv").write_text(f"shop,cost,tax\n{rows}\nshop,tax,cost\n{rows}")
    with pytest.raises(DataError, match="`header: 1` or `header: 1503`"):
        read(engine, True, path="a.csv")
    ours, theirs = (read(engine, on_spark, path="a.csv", header=1) for on_spark in (True, False))
    assert len(theirs["rows"]) == 1_500
    assert not differences(ours, theirs)


def test_parquet_in_pieces(read, tmp_path, engine):
    count = 900
    table = pa.table(
        {
            "n": pa.array(range(count), pa.uint32()),
            "at": pa.array(range(count), pa.timestamp("ns")),
            "wait": pa.array(range(count), pa.duration("s")),
            "seen": pa.array(range(0, count * 1000, 1000), pa.timestamp("ns", "UTC")),
            "fine": pa.array(range(count), pa.timestamp("ns", "UTC")),
            "Clock": [time(1, 2, 3)] * count,
            "who": [{"name": f"p{n}", "born": date(1500, 1, 1)} for n in range(count)],
        }
    )
    for folder, rows in (
        ("year=2023", table),
        ("year=2024", table[:5].drop_columns("Clock")),
        ("year=5", table[:0]),
    ):
        (tmp_path / folder).mkdir()
        pq.write_table(rows, tmp_path / folder / "part.parquet", row_group_size=200)
    assert not differences(*(read(engine, on_spark, path="*/*.parquet") for on_spark in (True, False)))


def test_an_ambiguous_column_is_refused_alike(read, tmp_path, engine):
    (tmp_path / "a.csv").write_text("id,day\n" + "1,03/04/2024\n" * 20)
    messages = []
    for on_spark in (True, False):
        with pytest.raises(DataError, match="date_format") as raised:
            read(engine, on_spark, path="a.csv")
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_late_dotted_codes_are_found_alike(read, tmp_path, engine, monkeypatch):
    monkeypatch.setattr("prepline.sources.inference.conversion._SAMPLE_CELLS", 1)
    (tmp_path / "a.csv").write_text("version,price\n" + "1.1,2.50\n" * 100 + "1.10,3.10\n")
    assert not differences(*(read(engine, on_spark, path="a.csv") for on_spark in (True, False)))
