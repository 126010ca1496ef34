"""The warehouse as a file: its permissions, its name and its place."""

import os
import stat
import struct
import sys

import duckdb
import pytest
from projects import OneTable, command
from pydantic import ValidationError

from prepline import Pipeline
from prepline.errors import UsageError

ACL, NOBODY = "system.posix_acl_access", 65534
as_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux")


@pytest.fixture
def p(tmp_path):
    p = OneTable(tmp_path, "a.csv", load="append")
    p.write("a.csv", "id,v", "1,a")
    p.run()
    return p


def load(p, number, **options):
    p.add("a.csv", f"{number},a")
    return p.run(**options)


def access(path):
    found = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode), attributes


def acl_with_reader(user):
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@as_root
@pytest.mark.parametrize("acl", ["on the file", "on the folder"])
def test_the_file_and_what_is_kept_beside_it_have_the_same_access(p, acl):
    load(p, 2)
    p.run("unchanged")
    beside = p.folder / "w.duckdb.prepline"
    os.chown(p.warehouse, NOBODY, NOBODY)
    p.warehouse.chmod(0o640)
    if acl == "on the file":
        os.setxattr(p.warehouse, ACL, acl_with_reader(1234))
    else:
        os.setxattr(beside, "system.posix_acl_default", acl_with_reader(1234))
    wanted = access(p.warehouse)
    load(p, 3)
    p.pipeline().rollback()
    p.run(None)
    p.run("unchanged")
    files = [p.warehouse, beside / "notes.json", *beside.glob("releases/*"), *beside.glob("runs/*")]
    assert [access(file) for file in files] == [wanted] * 12


@as_root
def test_a_group_that_cannot_be_kept_opens_the_file_to_no_other(p, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    os.chown(p.warehouse, -1, NOBODY)
    p.warehouse.chmod(0o640)
    monkeypatch.setattr(os, "chown", refuse)
    assert "lost its group" in load(p, 2).warnings[0]
    assert stat.S_IMODE(p.warehouse.stat().st_mode) == 0o600


def test_a_draft_is_private(p):
    modes = []

    def look(message):
        modes.extend(stat.S_IMODE(f.stat().st_mode) for f in p.folder.glob("*.prepline/scratch/draft.duckdb"))

    load(p, 2, progress=look)
    assert set(modes) == {0o600}


def test_a_warehouse_that_is_a_link_stays_one(p):
    target = p.folder / "disk" / "real.duckdb"
    target.parent.mkdir()
    p.warehouse.rename(target)
    p.warehouse.symlink_to(target)
    load(p, 2)
    load(p, 3)
    p.pipeline().rollback()
    assert p.warehouse.is_symlink() and p.rows("id") == [(1,), (2,)]


def with_cube(folder, file):
    p = OneTable(folder, "a.csv")
    p.spec["warehouse"] = file
    p.spec["cubes"] = {"sales": {"from": "t", "dimensions": {"d": ["v"]}, "measures": {"n": "count(*)"}}}
    p.write("a.csv", "id,v", "1,a")
    return p


@pytest.mark.parametrize("file", ["sales.duckdb", "Sales.v2.db", "quarantine.duckdb", "_prepline.duckdb"])
@pytest.mark.slow
def test_a_file_named_like_one_of_its_schemas_is_refused(tmp_path, file):
    p = with_cube(tmp_path, file)
    with pytest.raises(UsageError, match="`warehouse` to another file name"):
        p.pipeline().run(direct=True)
    assert not (tmp_path / file).exists()
    assert "could not tell the schema" in command("check", p.file).stderr


@pytest.mark.parametrize("file", ["main.duckdb", "memory.duckdb", "t.duckdb"])
def test_other_file_names_leave_every_table_readable(tmp_path, file):
    with_cube(tmp_path, file).run()
    with duckdb.connect(tmp_path / file, read_only=True) as reader:
        tables = ("t", "main.t", "sales.total", "_prepline.runs", "quarantine.t")
        assert [len(reader.sql(f"FROM {table}").fetchall()) for table in tables] == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        "export p.yaml t --out s3://key:secret@bucket/t.parquet",
        "apply p.yaml t a.csv --out gs://bucket/t.csv",
        "dashboard p.yaml --out abfss://bucket/page.html",
        "dashboard p.yaml --data-docs s3://bucket/docs",
        "profile a.csv --out file:///page.html",
        "init a.csv --dir s3://bucket",
    ],
)
def test_no_command_writes_to_a_url(p, arguments):
    before = set(p.folder.iterdir())
    done = command(*arguments.split(), cwd=p.folder)
    assert (done.returncode, "is a URL" in done.stderr, "secret" in done.stderr) == (2, True, False)
    assert set(p.folder.iterdir()) == before


@pytest.mark.parametrize(
    "setting", [{"warehouse": "s3://bucket/w.duckdb"}, {"warehouse": "md:shop"}, {"root": "s3://bucket"}]
)
def test_a_pipeline_names_no_url_to_write_to(tmp_path, setting):
    p = OneTable(tmp_path)
    p.spec |= setting
    with pytest.raises(UsageError, match="is a URL"):
        p.pipeline()
    with pytest.raises(ValidationError, match="is a URL"):
        Pipeline(**p.spec)
    assert "is a URL" in command("rollback", p.file).stderr
    assert list(tmp_path.iterdir()) == [p.file]


def test_export_in_python_takes_a_colon_but_no_url(p, monkeypatch):
    monkeypatch.chdir(p.folder)
    with pytest.raises(UsageError, match="is a URL"):
        p.pipeline().export("t", "s3://bucket/t.parquet")
    assert p.pipeline().export("t", "t-2024-01-01T10:30.csv").rows == 1
