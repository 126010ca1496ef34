import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import OneTable

from prepline.errors import DataError
from prepline.sources.cache import FileCache

CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}
DIRTY = "Report\n\nid;price\n007;1,50\n008;2,75\n009\n010;3,00\n".encode("utf-16")


def zipped(members, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize("suffix", [*CODECS, "zip"])
def test_a_packed_file_reads_as_the_plain_one(read, suffix):
    packed = zipped({"data.csv": DIRTY}) if suffix == "zip" else CODECS[suffix](DIRTY)
    plain, found = read(DIRTY), read(packed, path=f"DATA.CSV.{suffix.upper()}")
    assert found.rows == plain.rows == {"id": ["007", "008", "010"], "price": [1.5, 2.75, 3.0]}
    assert found.rejected_lines == plain.rejected_lines == [6]


@pytest.mark.parametrize("suffix", CODECS)
def test_every_stream_of_a_file_is_read_and_its_name_tells_the_format(read, suffix):
    content = CODECS[suffix](b'{"a": {"b": 1}}\n') + CODECS[suffix](b'{"a": {"b": 2}}\n')
    assert read(content, path=f"a.jsonl.{suffix}").rows == {"a_b": [1, 2]}


@pytest.mark.parametrize("suffix", [*CODECS, "zip"])
def test_a_cut_file_is_refused(read, suffix):
    text = "".join(f"{n},{n * n}\n" for n in range(5000)).encode()
    packed = zipped({"a.csv": text}) if suffix == "zip" else CODECS[suffix](text)
    with pytest.raises(DataError, match=r"a\.csv.*cut off or damaged.*Fetch it again"):
        read(packed[:-30], path=f"a.csv.{suffix}")


def test_a_member_whose_checksum_is_wrong_is_refused(read):
    with pytest.raises(DataError, match="damaged"):
        read(zipped({"a.csv": "id\n1234\n"}, zipfile.ZIP_STORED).replace(b"1234", b"1235"), path="a.zip")


@pytest.mark.parametrize("suffix", [*CODECS, "zip"])
def test_what_unpacks_to_too_much_is_refused(read, monkeypatch, suffix):
    monkeypatch.setattr("prepline.sources.archives.ALWAYS_UNPACKED", 2**20)
    text = b"0" * 2**23
    with pytest.raises(DataError, match="500 times its size, which is the limit"):
        read(zipped({"a.csv": text}) if suffix == "zip" else CODECS[suffix](text), path=f"a.{suffix}")


def test_members_are_chosen_as_files_are(read):
    members = {"b.csv": "n\n2\n", "in/a.csv": "n\n1\n", "read me.txt": "Hello", "in/": ""}
    archive = zipped(
        members | {"__MACOSX/in/._a.csv": b"\0\5", ".hidden.csv": "n\n9\n", "in\\c.csv": "n\n3\n"}
    )
    found = read(archive, path="x.zip", member="*.csv")
    assert found.rows == {"n": [2, 1, 3]}
    assert found.places == [("x.zip/b.csv", 2), ("x.zip/in/a.csv", 2), ("x.zip/in/c.csv", 2)]
    assert read(path="x.zip", member="in/*.csv").rows == {"n": [1, 3]}
    with pytest.raises(DataError, match=r"x\.zip: the archive has 4 files: .*`member`"):
        read(path="x.zip")
    with pytest.raises(DataError, match=r"no member matches b\.cvs\. Did you mean 'b\.csv'"):
        read(path="x.zip", member="b.cvs")


def test_parquet_members_keep_their_partitions(read):
    content = io.BytesIO()
    pq.write_table(pa.table({"n": [1]}), content)
    archive = zipped({f"t/year={year}/part.parquet": content.getvalue() for year in (2023, 2024)})
    assert read(archive, path="x.zip", member="*.parquet").rows == {"n": [1, 1], "year": [2023, 2024]}


def test_a_member_s_name_is_no_path(tmp_path):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    names = ["../up.csv", "../../../../../../far.csv", f"{tmp_path}/absolute.csv"]
    (folder / "x.zip").write_bytes(zipped({name: f"id,v\n{n},a\n" for n, name in enumerate(names)}))
    project = OneTable(folder, {"path": "x.zip", "member": "*.csv"})
    project.run()
    assert project.rows("id") == [(0,), (1,), (2,)]
    assert not {"up.csv", "far.csv", "absolute.csv"} & {path.name for path in tmp_path.rglob("*")}


@given(
    st.lists(
        st.sampled_from(["..", ".", "", "a=..", "a=\\..\\b", "~", "C:", "x.csv", "=", "a\0=b"]), max_size=8
    )
)
def test_no_label_leads_out_of_the_cache(tmp_path, parts):
    cache = FileCache(tmp_path / "cache", tmp_path / "w.duckdb")
    path = cache.add("group", "/".join(parts), "1", None, lambda target: target.write_text("x"))
    assert path.resolve().is_relative_to(tmp_path / "cache" / "group")
    assert cache.find("group", "/".join(parts), "1") == path


def test_a_new_archive_adds_only_its_new_members(tmp_path):
    project = OneTable(tmp_path, {"path": "x.zip", "member": "*.csv"}, load="append")
    members = {"1.csv": "id,v\n1,a\n"}
    (tmp_path / "x.zip").write_bytes(zipped(members))
    project.run()
    project.run("unchanged")
    (tmp_path / "x.zip").write_bytes(zipped(members | {"2.csv": "id,v\n2,b\n"}))
    assert project.run().sources["s"]["files"] == ["x.zip/2.csv"]
    assert project.rows() == [(1, "a"), (2, "b")]
    assert len(list(tmp_path.glob("*.prepline/*.cache/**/*.csv"))) == 2
