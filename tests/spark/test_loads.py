"""Overlaps, half-written lines and versions that start together, on Spark."""

import pytest
from projects import OneTable
from spark_support import running_spark

pytestmark = pytest.mark.spark


def test_overlapping_and_half_written_files(tmp_path):
    running_spark()
    p = OneTable(tmp_path, {"path": "in/*.csv", "overlap": "skip"}, load="append")
    p.spec["tables"]["h"] = {"from": "s", "load": "history", "key": "id"}
    p.write("in/1.csv", "id,v", "1,10", "1,12")
    (tmp_path / "in/2.csv").write_text("id,v\n1,10\n1,12\n2,5")
    p.run(engine="spark")
    p.add("in/2.csv", "0")
    p.run(engine="spark")
    assert p.rows() == [(1, 10), (1, 12), (2, 50)]
    assert p.query("SELECT v FROM h_history ORDER BY id, _valid_from") == [(10,), (12,), (10,), (12,), (50,)]
