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


def test_tracked_versions_and_a_join_as_of(tmp_path):
    running_spark()
    p = OneTable(tmp_path, {"path": "in/*.csv", "cursor": "day"}, load="history", key="id", track=["v"])
    join = {"with": "t_history", "using": ["id"], "as_of": "sold", "columns": ["v", "_version_id"]}
    p.spec["sources"]["lines"] = "lines.csv"
    p.spec["tables"]["sales"] = {"from": "lines", "integrate": [{"join": join}]}
    p.write("lines.csv", "id,sold", "1,2023-01-01", "1,2024-01-02", "1,2024-01-03", "1,")
    p.write("in/1.csv", "id,v,day", "1,a,2024-01-01", "1,a,2024-01-02", "1,b,2024-01-03")
    p.run()
    p.write("in/2.csv", "id,v,day", "1,c,2024-01-03")
    p.run(engine="spark")
    assert p.rows("v, _version_id", "sales") == [("a", 1), ("a", 1), ("c", 2), (None, None)]
