import json
import shutil
from datetime import timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import OneTable, command
from web import S3_SECRET, assert_nowhere

from prepline.errors import PreplineError, UsageError

pytestmark = pytest.mark.slow


@pytest.fixture
def lake(project):
    project.spec["deliver"] = {"lake": {"path": "lake"}}
    return project.folder / "lake"


def manifest(lake):
    return json.loads((lake / "_manifest.json").read_text())


def delivered(lake, table="t", columns="id, v"):
    files = [str(lake / file) for file in manifest(lake)["tables"][table]["files"]]
    return duckdb.sql(f"SELECT {columns} FROM read_parquet($1) ORDER BY ALL", params=[files]).fetchall()


def test_only_changed_tables_are_sent_and_no_file_changes(project, lake):
    project.table["description"] = "Orders"
    report = project.run()
    assert report.deliveries["lake"].sent == {"dim_u": 1, "t": 2}
    assert (manifest(lake)["release"], manifest(lake)["tables"]["t"]["description"]) == (
        report.run_id,
        "Orders",
    )
    first = {path: path.read_bytes() for path in lake.rglob("*.parquet")}
    assert project.run("unchanged").deliveries["lake"].status == "unchanged"
    project.add("t.csv", "3,c,2024")
    second = project.run().deliveries["lake"]
    assert (second.sent, second.unchanged) == ({"t": 3}, ["dim_u"])
    assert delivered(lake) == project.rows()
    assert {path: path.read_bytes() for path in first} == first


def test_old_files_go_after_one_more_delivery_and_other_people_s_stay(project, lake):
    (lake / "t").mkdir(parents=True)
    (lake / "t" / "mine.parquet").write_text("mine")
    listed = []
    for number in range(3, 7):
        project.add("t.csv", f"{number},c,2024")
        project.run()
        listed.append(manifest(lake)["tables"]["t"]["files"][0])
    assert {f"t/{path.name}" for path in (lake / "t").iterdir()} == {*listed[-2:], "t/mine.parquet"}


def test_a_file_that_was_removed_is_sent_again(project, lake):
    project.run()
    next((lake / "t").iterdir()).unlink()
    assert project.run("unchanged").deliveries["lake"].sent == {"t": 2}
    assert delivered(lake) == project.rows()


@pytest.mark.parametrize(
    "content", ['{"tables": {}}', "[]", "not JSON", '{"prepline_format": 1, "pipeline": "name:b"}']
)
def test_another_s_manifest_is_left_alone(project, lake, content):
    project.write("lake/_manifest.json", content)
    assert "is left as it is. Choose another `path`" in project.run().deliveries["lake"].error
    assert [path.read_text() for path in lake.iterdir()] == [content + "\n"]


def test_a_pipeline_that_gets_a_name_keeps_its_delivery(project, lake):
    project.run()
    project.spec["name"] = "shop"
    assert project.run(None).ok
    assert manifest(lake)["pipeline"] == "name:shop"


def test_a_project_of_the_same_layout_is_another_but_one_that_moved_is_not(project, lake, tmp_path_factory):
    project.spec["deliver"]["lake"]["path"] = str(shared := tmp_path_factory.mktemp("shared"))
    project.run()
    moved = OneTable(shutil.copytree(project.folder, tmp_path_factory.mktemp("moved"), dirs_exist_ok=True))
    moved.spec = project.spec
    moved.add("t.csv", "3,c,2024")
    assert moved.run().ok
    project.warehouse.unlink()
    assert "of another warehouse, and is left as it is" in project.run().error
    assert len(delivered(shared)) == 3


def test_a_name_keeps_a_delivery_when_the_warehouse_is_built_anew(project, lake):
    project.spec["name"] = "shop"
    project.run()
    project.warehouse.unlink()
    assert project.run().ok


def test_no_source_may_load_the_delivered_files(project, lake):
    project.source["path"] = "**/*.parquet"
    with pytest.raises(UsageError, match="'s' would load the delivered files again"):
        project.pipeline()


def test_partitions_read_back_with_other_tools(project, lake):
    project.spec["deliver"]["lake"]["partition_by"] = ["Year"]
    project.run()
    files = manifest(lake)["tables"]["t"]["files"]
    assert [file.rpartition("/")[0] for file in files] == ["t/year=2023", "t/year=2024"]
    assert manifest(lake)["tables"]["dim_u"]["partition_by"] == []
    assert delivered(lake, columns="id, year") == [(1, 2023), (2, 2024)]
    assert list(pd.read_parquet(lake / "t")["year"]) == [2023, 2024]
    project.spec["deliver"]["lake"]["partition_by"] = ["day"]
    assert "none of its tables has all the columns" in project.run("unchanged").error


def test_a_partition_s_value_is_no_path(project, lake):
    project.write("t.csv", "id,v", "1,../../up", "2,", "3,a=b c*", "4,NULL")
    project.spec["deliver"]["lake"]["partition_by"] = ["v"]
    project.run()
    assert {path.parent.parent for path in lake.glob("t/**/*.parquet")} == {lake / "t"}
    assert delivered(lake) == project.rows()
    assert project.run("unchanged").deliveries["lake"].status == "unchanged"


@pytest.mark.parametrize("partition_by", [[], ["year"]])
def test_an_empty_table_has_a_file_with_its_columns(project, lake, partition_by):
    project.table |= {"integrate": [{"filter": {"where": "id > 5"}}], "allow_empty": True}
    project.spec["deliver"]["lake"] |= {"tables": ["t"], "partition_by": partition_by}
    project.run()
    assert delivered(lake, columns="id, v, year") == []


def test_what_parquet_would_round_is_kept_whole(project, lake):
    columns = "sum(id) + 9007199254740992 AS total, [170141183460469231731687303715884105727] AS wide"
    project.spec["tables"]["w"] = {"sql": f"SELECT {columns}, INTERVAL '-1 microsecond' AS span FROM t"}
    project.run()
    [row] = pq.read_table(lake / manifest(lake)["tables"]["w"]["files"][0]).to_pylist()
    assert (row["total"], row["wide"]) == (Decimal(2**53 + 3), [str(2**127 - 1)])
    assert delivered(lake, "w", "CAST(span AS INTERVAL)") == [(timedelta(microseconds=-1),)]


def test_a_table_with_sensitive_columns_goes_only_by_name(project, lake):
    project.spec["tables"] |= {
        "domains": {"sql": "SELECT split_part(email, '@', 2) AS domain FROM dim_u"},
        "ids": {"sql": "SELECT id FROM dim_u"},
    }
    project.spec["tables"]["dim_u"] |= {"load": "history", "key": ["id"]}
    project.spec["summaries"] = {
        "common": {"from": "dim_u", "histogram": {"column": "email", "method": "singleton"}}
    }
    project.spec["sensitive"] = ["email"]
    report = project.run()
    assert set(manifest(lake)["tables"]) == {"t", "ids"}
    assert "list its name in `tables`" in " ".join(report.warnings)
    project.spec["deliver"]["lake"]["tables"] = ["d*", "DIM_U"]
    project.run("unchanged")
    assert set(manifest(lake)["tables"]) == {"dim_u"}
    project.spec["deliver"]["lake"]["partition_by"] = ["email"]
    assert "would put its values in paths" in project.run("unchanged").error


def test_a_rollback_does_not_send_what_has_become_sensitive(project, lake):
    project.spec["tables"]["domains"] = {"sql": "SELECT split_part(email, '@', 2) AS domain FROM dim_u"}
    project.run()
    project.spec["sensitive"] = ["email"]
    project.run()
    assert command("rollback", project.file).returncode == 0
    assert set(manifest(lake)["tables"]) == {"t"}
    assert command("deliver", project.file).returncode == 0
    assert {path.parent.name for path in lake.rglob("*.parquet")} == {"t"}


def test_a_failed_delivery_fails_the_run_but_not_the_release_or_other_deliveries(project, lake, site):
    site.files["hook"] = ""
    notices = []
    site.answer = lambda method, path, headers, body: (notices.append(json.loads(body)), (200, {}, b""))[1]
    project.spec["notify"] = {"webhook": f"{site.url}/hook"}
    project.spec["deliver"]["other"] = {"path": "other"}
    project.write("lake", "a file")
    project.pipeline()
    result = command("run", project.file, "--direct", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["status"]) == (1, "published")
    assert [each["status"] for each in report["deliveries"].values()] == ["failed", "delivered"]
    assert report["deliveries"]["lake"]["error"] in result.stderr
    assert project.rows() == delivered(project.folder / "other") == [(1, "a"), (2, "b")]
    with pytest.raises(PreplineError, match="delivery lake"):
        project.pipeline().run(direct=True)
    lake.unlink()
    assert project.run("unchanged").ok
    assert delivered(lake) == project.rows()
    assert [(notice["event"], notice["status"]) for notice in notices] == [
        ("failed", "published"),
        ("failed", "unchanged"),
        ("recovered", "unchanged"),
    ]


def test_a_dry_or_blocked_run_sends_nothing_and_a_partial_one_its_release(project, lake):
    assert project.run("passed", dry_run=True).deliveries == {}
    project.table["expect"] = {"extract": [{"check": "id > 1"}]}
    assert project.run("blocked").deliveries == {}
    assert not lake.exists()
    assert project.run("partial", keep_going=True).deliveries["lake"].sent == {"dim_u": 1}


def test_a_rollback_is_delivered_or_stays_pending(project, lake, monkeypatch):
    monkeypatch.setenv("LAKE", "lake")
    project.spec["deliver"]["lake"]["path"] = "${LAKE}"
    project.run()
    project.add("t.csv", "3,c,2024")
    project.run()
    project.pipeline().rollback()
    assert delivered(lake) == project.rows() == [(1, "a"), (2, "b")]
    monkeypatch.delenv("LAKE")
    undone = command("rollback", project.file, "--undo")
    assert (undone.returncode, len(project.rows()), len(delivered(lake))) == (0, 3, 2)
    assert "LAKE" in undone.stderr
    assert "stays pending" in undone.stderr
    assert command("deliver", project.file).returncode == 1
    monkeypatch.setenv("LAKE", "lake")
    assert "sent 1 table, 3 rows" in command("deliver", project.file).stdout
    assert delivered(lake) == project.rows()


@pytest.mark.parametrize(
    ("deliver", "message"),
    [
        ({"a": {"path": "x", "tables": ["dim_v"]}}, "Did you mean 'dim_u'"),
        ({"a": {"path": "x"}, "b": {"path": "./x/"}}, "the same `path`"),
        ({"a": {"tables": "t"}}, "either a `url` or a `path`"),
        ({"a": {"url": "mysql://me:s3cret@host/db"}}, "starts with `postgresql://`"),
        ({"a": {"path": "https://host/x"}}, "over HTTP"),
        ({"a": {"url": "postgresql://host/db", "partition_by": "x"}}, "belong to a delivery with a `path`"),
    ],
)
def test_a_wrong_delivery_is_refused_before_the_run(project, deliver, message):
    project.spec["deliver"] = deliver
    with pytest.raises(UsageError, match=message) as raised:
        project.pipeline()
    assert "s3cret" not in str(raised.value)


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(["row", "edit", "rollback", "undo", "nothing", "store"]), min_size=3, max_size=7)
)
def test_after_any_nights_the_delivery_equals_the_release(tmp_path_factory, nights):
    project = OneTable(tmp_path_factory.mktemp("p"), load="history", key=["id"])
    project.spec |= {"deliver": {"lake": {"path": "lake"}}, "samples": {"few": {"from": "t", "size": 1}}}
    project.write("in/a.csv", "id,v", "0,a")
    project.run()
    for number, night in enumerate(nights, 1):
        if night in ("rollback", "undo"):
            try:
                project.pipeline().rollback(undo=night == "undo")
            except PreplineError as error:
                assert (
                    "no release before" in str(error)
                    or "nothing to undo" in str(error)
                    or "not kept" in str(error)
                )
        else:
            if night == "row":
                project.write("in/a.csv", "id,v", f"0,a{number}", f"{number},b")
            elif night == "edit":
                project.table["transform"] = [{"derive": {"w": f"id + {number}"}}]
            elif night == "store":
                project.spec["storage"] = None if project.spec.get("storage") else "tables"
            assert project.run(None).ok
        for table in ("t", "t_history", "few"):
            columns = "CAST(COLUMNS(lambda c: c NOT LIKE '%valid%') AS VARCHAR)"
            assert delivered(project.folder / "lake", table, columns) == project.rows(columns, table)


def test_on_s3_a_failure_at_any_request_leaves_a_whole_delivery(project, bucket, tmp_path):
    project.spec["deliver"] = {"lake": {"path": f"s3://{bucket.name}/m", "storage_options": bucket.options}}

    def counts():
        tables = json.loads(bucket.get("m/_manifest.json"))["tables"]
        assert {f"m/{file}" for entry in tables.values() for file in entry["files"]} <= set(bucket.listed())
        return tables["t"]["rows"] - 1, tables["dim_u"]["rows"]

    project.run()
    for allowed in range(4):
        project.add("t.csv", "3,c,2024")
        project.add("u.csv", "2,y")
        bucket.site.fail(*[None] * allowed, *[403] * 9, method="PUT")
        assert "access is refused" in project.run().error
        assert counts() == (1, 1)
    bucket.site.fail(503, method="PUT")
    assert project.run("unchanged").ok
    assert counts() == (5, 5)
    assert len([key for key in bucket.listed() if key.endswith(".parquet")]) == 4
    project.spec["deliver"]["lake"]["path"] = "s3://no-such-bucket/m"
    assert "is not there" in project.run("unchanged").error
    assert_nowhere(S3_SECRET, tmp_path)
