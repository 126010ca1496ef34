import gzip
import io
import shutil
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import OneTable, command
from web import S3_SECRET, assert_nowhere

from prepline.errors import DataError, UsageError
from prepline.remote.credentials import displayed, scrubbed, unsigned

pytestmark = pytest.mark.usefixtures("quick_retries")
SIGNATURE = "c2lnbmF0dXJl"


def on_s3(folder, bucket, pattern="in/*.csv", **table):
    return OneTable(
        folder, {"path": f"s3://{bucket.name}/{pattern}", "storage_options": bucket.options}, **table
    )


def test_a_remote_file_reads_as_a_local_one(read, site):
    site.files["my orders.csv"] = text = "Report\n\nid;price\n007;1,50\n008\n009;3,00\n010;2,25\n"
    local, remote = read(text), read(path=f"{site.url}/my orders.csv")
    assert (remote.rows, remote.types, remote.rejected_lines) == (local.rows, local.types, [5])
    assert remote.places[0] == (f"{site.url}/my orders.csv", 4)


def test_an_unchanged_file_is_not_downloaded_again(tmp_path, site):
    site.files["a.csv"] = "id,v\n1,a\n"
    project = OneTable(tmp_path, f"{site.url}/a.csv")
    project.run()
    assert site.downloads() == ["/a.csv"]
    project.run("unchanged")
    project.table["transform"] = [{"derive": {"w": "id * 2"}}]
    project.run()
    assert project.rows("w") == [(2,)]
    assert site.downloads() == []
    site.files["a.csv"] = "id,v\n2,a\n"
    project.run()
    assert (project.rows("w"), site.downloads()) == ([(4,)], ["/a.csv"])


def test_without_a_version_the_content_decides(tmp_path, site):
    site.has_etags, site.files["a.csv"] = False, "id,v\n1,a\n"
    project = OneTable(tmp_path, f"{site.url}/a.csv", load="append")
    project.run()
    project.run("unchanged")
    site.files["a.csv"] += "2,b\n"
    project.run()
    assert project.rows() == [(1, "a"), (2, "b")]


def test_a_url_that_is_signed_again_is_the_same_file(tmp_path, site):
    site.files["a.csv"] = lambda path: "id,v\n1,a\n" if "year=1" in path else "id,v\n2,b\n"
    project = OneTable(tmp_path, f"{site.url}/a.csv?year=1&X-Amz-Date=1&X-Amz-Signature={SIGNATURE}%2F")
    first = project.run()
    assert any(path.endswith("%2F") for _, path in site.requests)
    site.downloads()
    project.source["path"] = f"{site.url}/a.csv?year=1&X-Amz-Date=2&X-Amz-Signature={SIGNATURE}2"
    project.run("unchanged")
    assert site.downloads() == []
    project.source["path"] = project.source["path"].replace("year=1", "year=2")
    project.run()
    assert project.rows() == [(2, "b")]
    assert command("dashboard", project.file, "--out", tmp_path / "page.html").returncode == 0
    assert_nowhere(SIGNATURE, tmp_path, first, project.pipeline(), project.pipeline().model_dump())


@pytest.mark.parametrize("name", ["a.csv", "*.csv"])
def test_a_token_in_the_path_is_shown_nowhere_and_may_change(tmp_path, site, monkeypatch, name):
    project = OneTable(tmp_path, f"{site.url}/${{FEED_TOKEN}}/{name}", load="append", max_quarantined=0.5)
    text, reports = "id,v\n1,a\n2,b\n3,c,d,e\n4,f\n", []
    for token, more in ((SIGNATURE, ""), (f"{SIGNATURE}2", "5,g\n")):
        site.files = {f"{token}/a.csv": text + more}
        monkeypatch.setenv("FEED_TOKEN", token)
        reports.append(project.run())
    assert project.rows() == [(1, "a"), (2, "b"), (4, "f"), (5, "g")]
    site.fail(*[403] * 20)
    reports.append(project.run("failed"))
    assert f"{site.url}/${{FEED_TOKEN}}/{name}" in reports[-1].error
    assert command("dashboard", project.file, "--out", tmp_path / "page.html").returncode == 0
    assert_nowhere(SIGNATURE, tmp_path, *reports, project.pipeline())


def test_a_glob_follows_index_pages(read, site):
    site.files = {"in/a.csv": "n\n1\n", "in/old/b.csv": "n\n2\n", "in/c.txt": "n\n3\n", "in/_d.csv": "n\n4\n"}
    assert read(path=f"{site.url}/in/*.csv").rows == {"n": [1]}
    assert read(path=f"{site.url}/in/**/*.csv").rows == {"n": [1, 2]}


@pytest.mark.parametrize("faults", [[503, 503], [429, 429], [None, 500], [None, "cut"]])
def test_a_transient_failure_is_retried(tmp_path, site, faults):
    site.files["a.csv"] = "id,v\n1,a\n2,b\n3,c\n"
    site.fail(*faults)
    project = OneTable(tmp_path, f"{site.url}/a.csv")
    project.run()
    assert project.rows("id") == [(1,), (2,), (3,)]


def test_a_retry_waits_as_long_as_the_server_asks(tmp_path, site, monkeypatch):
    waits = []
    monkeypatch.setattr(
        "prepline.runner.run.time", type("Clock", (), {"sleep": waits.append, "monotonic": time.monotonic})
    )
    site.files["a.csv"] = "id,v\n1,a\n"
    site.fail(*[(429, {"Retry-After": "30"})] * 2)
    project = OneTable(tmp_path, f"{site.url}/a.csv")
    project.run()
    assert 29 < waits[1] <= 30
    site.fail(*[(429, {"Retry-After": "3600"})] * 2)
    assert "asks for a wait of 3,600 s" in project.run("failed").error


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (403, "access is refused (status 403)"),
        (404, "is not there"),
        (503, "is not available (status 503)"),
        ("cut", "is not available"),
    ],
)
def test_a_lasting_failure_names_its_cause_and_no_secret(tmp_path, site, fault, message):
    site.files["a.csv"] = "id,v\n1,a\n"
    address = site.url.replace("://", f"://me:{SIGNATURE}@") + f"/a.csv?sig={SIGNATURE}"
    project = OneTable(tmp_path, address, load="append")
    project.run()
    site.files["a.csv"] += "2,b\n"
    site.fail(*[fault] * 20)
    report = project.run("failed")
    assert f"source s: {site.url}/a.csv" in report.error
    assert message in report.error
    assert_nowhere(SIGNATURE, tmp_path, report)
    site.fail()
    project.run()
    assert project.rows() == [(1, "a"), (2, "b")]


def test_a_missing_library_prints_its_install_command(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match=r"pip install 'prepline\[s3\]'"):
        read(path="s3://bucket/a.csv", storage_options={"endpoint_url": "http://127.0.0.1:1"})


def test_any_file_system_that_is_installed_serves(read):
    import fsspec

    fsspec.filesystem("memory").pipe({"/remote/1.csv": b"n\n1\n", "/remote/2.csv": b"n\n2\n"})
    assert read(path="memory://remote/*.csv").places == [
        ("memory://remote/1.csv", 2),
        ("memory://remote/2.csv", 2),
    ]


@given(
    st.text("abc/@:%!-", min_size=1).filter(lambda text: text[0] in "abc"), st.sampled_from(["https", "sftp"])
)
def test_no_password_is_displayed(password, scheme):
    address = f"{scheme}://me:{password}SECRET@host:22/in/a.csv"
    assert displayed(address).endswith("host:22/in/a.csv")
    assert "SECRET" not in displayed(address) + unsigned(address) + scrubbed(f"cannot open '{address}'")


@pytest.mark.slow
class TestS3:
    def test_only_new_objects_are_downloaded_and_read(self, tmp_path, bucket):
        project = on_s3(tmp_path, bucket, "in/*.csv.gz", load="merge", key=["id"])
        bucket.put("in/", b"")
        bucket.put("in/1.csv.gz", gzip.compress(b"id,v\n1,a\n2,b\n"))
        bucket.put("in/_temporary.csv.gz", b"")
        project.run()
        bucket.site.downloads()
        bucket.put("in/2.csv.gz", gzip.compress(b"id,v\n2,c\n"))
        assert project.run().sources["s"]["files"] == [f"s3://{bucket.name}/in/2.csv.gz"]
        assert bucket.site.downloads() == [f"/{bucket.name}/in/2.csv.gz"]
        shutil.rmtree(next(tmp_path.glob("*.prepline/*.cache")))
        assert project.run(None).ok
        assert project.rows() == [(1, "a"), (2, "c")]
        assert_nowhere(S3_SECRET, tmp_path, project.pipeline())

    def test_an_emptied_folder_loses_no_row(self, tmp_path, bucket):
        project = on_s3(tmp_path, bucket, load="append")
        assert f"no file matches s3://{bucket.name}/in/*.csv" in project.run("failed").error
        bucket.put("in/1.csv", b"id,v\n1,a\n")
        project.run()
        bucket.delete("in/1.csv")
        assert project.run(None).ok
        assert project.rows() == [(1, "a")]
        assert not list(tmp_path.glob("*.prepline/*.cache/**/*.csv"))

    def test_every_page_of_a_listing_is_read(self, tmp_path, bucket, monkeypatch):
        monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
        for number in range(10):
            bucket.put(f"in/{number}.csv", f"id,v\n{number},a\n".encode())
        project = on_s3(tmp_path, bucket)
        bucket.site.fail(503, path="continuation-token")
        project.run()
        assert project.rows("id") == [(number,) for number in range(10)]
        assert sum("continuation-token" in path for _, path in bucket.site.requests) >= 4

    def test_a_folder_that_cannot_be_listed_fails_the_run(self, tmp_path, bucket):
        for year in (2023, 2024):
            content = io.BytesIO()
            pq.write_table(pa.table({"id": [year]}), content)
            bucket.put(f"in/year={year}/part.parquet", content.getvalue())
        project = on_s3(tmp_path, bucket, "in/**/*.parquet")
        project.run()
        assert project.rows("id, year") == [(2023, 2023), (2024, 2024)]
        bucket.site.fail(*[403] * 9, path="2024")
        assert "access is refused" in project.run("failed").error

    def test_a_cut_download_and_one_that_is_overtaken_are_made_again(self, tmp_path, bucket):
        bucket.put("in/1.csv", b"id,v\n1,a\n2,b\n")
        project = on_s3(tmp_path, bucket)
        bucket.site.fail("cut", method="GET", path="/in/1.csv")
        project.run()
        assert project.rows("id") == [(1,), (2,)]
        bucket.put("in/1.csv", b"id,v\n3,a\n")

        def overwrite(method, path):
            if method == "GET" and path.endswith("1.csv"):
                bucket.put("in/1.csv", b"id,v\n4,a\n")

        bucket.site.interfere = overwrite
        project.run()
        assert project.rows("id") == [(4,)]

    def test_keys_with_two_slashes_are_not_passed_over(self, read, bucket):
        for number, key in enumerate(["k/a.csv", "k//b.csv", "k/2024//c.csv", "k///deep/d.csv", "k//e.txt"]):
            bucket.put(key, f"n\n{number}\n".encode())
        for pattern, numbers in [("k/*.csv", [0, 1]), ("k/**/*.csv", [0, 1, 2, 3]), ("k/*/*.csv", [2, 3])]:
            found = read(path=f"s3://{bucket.name}/{pattern}", storage_options=bucket.options)
            assert sorted(found.rows["n"]) == numbers

    def test_a_missing_bucket_or_object_is_named(self, read, bucket):
        for path in (
            "s3://no-such-bucket/in/*.csv",
            "s3://no-such-bucket/*.csv",
            f"s3://{bucket.name}/a.csv",
        ):
            with pytest.raises(DataError, match="is not there"):
                read(path=path, storage_options=bucket.options)

    def test_check_downloads_only_the_first_and_the_last_object(self, tmp_path, bucket):
        for number in range(5):
            bucket.put(f"in/{number}.csv", f"id,v\n{number},a\n".encode())
        project = on_s3(tmp_path, bucket)
        project.pipeline()
        assert command("check", project.file).returncode == 0
        assert [path[-5:] for path in bucket.site.downloads()] == ["0.csv", "4.csv"]
        assert not list(tmp_path.glob("*.prepline/*.cache"))
