"""`Pipeline.cube` keeps cuboids in memory, and nobody can tell but by the time."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from pandas.testing import assert_frame_equal

from prepline import Pipeline
from prepline.errors import PreplineError
from prepline.outputs.cubes import routing


def published(folder, amount=1):
    (folder / "sales.csv").write_text(f"day,kind,v\n2024-01-05,a,{amount}\n2025-02-01,b,2\n2025-02-03,,2\n")
    cube = {
        "from": "sales",
        "dimensions": {"kind": "kind", "time": {"date": "day", "levels": ["day", "year"]}},
        "measures": {"total": "sum(v)", "spread": "stddev(v)", "middle": "median(v)"},
    }
    pipeline = Pipeline(
        root=folder, sources={"sold": "sales.csv"}, tables={"sales": {"from": "sold"}}, cubes={"c": cube}
    )
    pipeline.run(direct=True)
    return pipeline


def total(pipeline):
    return pipeline.cube("c")["total"].item()


def test_copies_answer_as_the_file_does_without_opening_it(tmp_path, monkeypatch):
    pipeline = published(tmp_path)
    questions = [((), None, ()), ("day", None, ()), ("kind", "year = 2025", ["total", "spread"])]
    with pipeline.open() as release:
        expected = [release.cube("c", *question) for question in questions]
    for question in questions:
        pipeline.cube("c", *question)
    assert pipeline.cube("c", where="v > 1")["total"].item() == 4
    with pytest.raises(PreplineError, match="no level 'knid'"):
        pipeline.cube("c", "knid")
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(total, [pipeline] * 6)) == {5}
    for question in questions:
        pipeline.cube("c", *question)
    monkeypatch.delattr(routing, "open_release")
    for question, frame in zip(questions, expected, strict=True):
        assert_frame_equal(found := pipeline.cube("c", *question), frame)
        assert found.attrs == frame.attrs


def test_copies_follow_loads_rollbacks_and_writers(tmp_path):
    pipeline = published(tmp_path)
    assert total(pipeline) == total(pipeline) == 5
    published(tmp_path, amount=3)
    assert total(pipeline) == total(pipeline) == 7
    pipeline.rollback()
    assert total(pipeline) == total(pipeline) == 5
    with duckdb.connect(pipeline.warehouse_path) as writer:
        writer.execute("UPDATE c.total SET total = 9; CREATE MACRO late(y) AS y > 2024")
    assert total(pipeline) == 9
    assert [len(pipeline.cube("c", "year", "late(year)", "total")) for _ in range(2)] == [1, 1]
    pipeline.warehouse_path.unlink()
    with pytest.raises(PreplineError, match="nothing has been published"):
        total(pipeline)


def test_sums_of_whole_numbers_are_whole_numbers_in_a_frame(tmp_path):
    pipeline = published(tmp_path)
    assert pipeline.cube("c", "kind", measures=None)["total"].dtype == "int64"
    huge = pipeline.query("SELECT sum(v) * 10000000000000000000 + 1 AS x FROM sales")
    assert huge["x"].item() == 5 * 10**19 + 1
