from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from projects import OneTable
from web import S3_KEY, S3_SECRET

from prepline.errors import DataError, UsageError


def rows(*ids, v="a"):
    return pa.table({"id": list(ids), "v": [v] * len(ids)})


@pytest.mark.parametrize("configuration", [{}, {"delta.enableDeletionVectors": "true"}])
def test_the_log_decides_which_rows_there_are(tmp_path, read, configuration):
    project = OneTable(tmp_path, {"path": "lake", "format": "delta"})
    write_deltalake(tmp_path / "lake", rows(3, 1, 2), configuration=configuration)
    project.run()
    project.run("unchanged")
    DeltaTable(tmp_path / "lake").delete("id = 2")
    DeltaTable(tmp_path / "lake").update({"v": "'b'"}, predicate="id = 3")
    write_deltalake(tmp_path / "lake", rows(0), mode="append")
    project.run()
    assert project.query("SELECT id, v FROM t") == [(0, "a"), (1, "a"), (3, "b")]
    with pytest.raises(DataError, match=r"is a Delta table.*`format: delta`"):
        read(path="lake/*.parquet")
    with pytest.raises(DataError, match=r"is a Delta table.*`format: delta`"):
        read(path="lake")
    with pytest.raises(UsageError, match="would be overwritten"):
        project.pipeline().export("t", next((tmp_path / "lake").glob("*.parquet")))


def test_types_partitions_and_added_columns(tmp_path, read):
    moment = datetime(2024, 1, 2, 3, 4, 5, 6, UTC)
    first = {
        "shop": ["007"],
        "at": [moment],
        "price": [Decimal("1.10")],
        "place": [{"x": 1}],
        "tags": [["a"]],
    }
    write_deltalake(tmp_path / "lake", pa.table(first), partition_by=["shop"])
    write_deltalake(
        tmp_path / "lake", pa.table({"shop": ["a/b"], "new": [1]}), mode="append", schema_mode="merge"
    )
    assert read(path="lake", format="delta").rows == {
        "shop": ["007", "a/b"],
        "at": [moment, None],
        "price": [Decimal("1.10"), None],
        "place_x": [1, None],
        "tags": [["a"], None],
        "new": [None, 1],
    }


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3],
        [date(2024, 1, day) for day in (1, 2, 3)],
        [datetime(2024, 1, day, 5) for day in (1, 2, 3)],
        [datetime(2024, 1, day, 5, tzinfo=UTC) for day in (1, 2, 3)],
    ],
)
def test_a_cursor_skips_the_files_behind_it(tmp_path, read, values):
    write_deltalake(tmp_path / "lake", pa.table({"Changed At": values[:1]}))
    [old] = (tmp_path / "lake").glob("*.parquet")
    write_deltalake(tmp_path / "lake", pa.table({"Changed At": [*values[1:], None]}), mode="append")
    old.unlink()
    found = read(path="lake", format="delta", cursor="changed_at", since=values[1])
    assert found.rows == {"changed_at": [*values[1:], None]}
    with pytest.raises(DataError, match="cannot be read"):
        read(path="lake", format="delta")


def test_another_folder_is_refused(tmp_path, read):
    (tmp_path / "lake").mkdir()
    with pytest.raises(DataError, match="no Delta table"):
        read(path="lake", format="delta")


@pytest.mark.slow
def test_fsspec_s_options_serve_on_s3(read, bucket):
    own = {"endpoint_url": bucket.site.url, "access_key_id": S3_KEY, "secret_access_key": S3_SECRET}
    address = f"s3://{bucket.name}/lake"
    write_deltalake(address, rows(1), storage_options=own | {"allow_http": "true", "region": "us-east-1"})
    assert read(path=address, format="delta", storage_options=bucket.options).rows == {"id": [1], "v": ["a"]}
    bucket.site.fail(*[403] * 50)
    with pytest.raises(DataError, match="403") as raised:
        read(path=address, format="delta", storage_options=bucket.options)
    assert S3_SECRET not in str(raised.value)
