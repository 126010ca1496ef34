import os

import pyarrow as pa
import pytest
from projects import OneTable, Project
from pydantic import ValidationError

from prepline.plain import fingerprint
from prepline.sources import AllOptions, Connector, Source, connect, connectors, files, parse_source
from prepline.sources.parts import Span, typed_part


def test_a_new_connector_needs_only_its_entry_in_the_list(tmp_path, monkeypatch):
    events, cursors = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}], []

    class QueueSource(Source):
        key = "queue"
        queue: str

        @property
        def place(self):
            return self.queue

    class QueueConnector(Connector):
        options = QueueSource

        def parts(self, job):
            cursors.append(job.since)
            rows = job.engine.from_arrow(pa.Table.from_pylist(events))
            return [typed_part(rows, rows.columns, [Span(0, 1, len(events))])]

    monkeypatch.setattr(connectors, "CONNECTORS", (*connectors.CONNECTORS, QueueConnector))
    project = OneTable(tmp_path, {"queue": "orders", "cursor": "id"}, load="append")
    project.run()
    events.append({"id": 3, "v": "c"})
    project.run()
    project.run("unchanged")
    assert project.rows() == [(1, "a"), (2, "b"), (3, "c")]
    assert [cursor and int(cursor) for cursor in cursors] == [None, 2, 3]


@pytest.mark.parametrize(
    ("options", "of_options", "of_place"),
    [
        (
            {"frame": pa.table({"a": [1]}), "cursor": "a", "types": {"a": "int"}},
            "ac45a3a71f4b72e3",
            "146f554e51ed4d9b",
        ),
        ({"url": "sqlite:///a@b.db?x", "table": "t"}, "77c08dc3179dbbee", "e09ecc4fc1b6cabf"),
        (
            {
                "url": "postgresql+psycopg://u:p@w@h/d?user=x&a=1&password=z",
                "table": "t",
                "rename": {"a": "b"},
                "decimal": ",",
            },
            "59a3007589894bab",
            "b66a94d7fa582227",
        ),
        ({"missing": -9, "header": False, "path": "a", "sheet": "S"}, "7952a557d14b5791", "2d7cd3a594e7c5ae"),
    ],
)
def test_stored_fingerprints_stay_the_same(options, of_options, of_place):
    source = parse_source(options)
    assert fingerprint(source.model_dump(exclude_defaults=True, exclude={"path", "url"})) == of_options
    assert fingerprint([source.address, *source.selection]) == of_place


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({}, "one of `path`, `url` and `python`"),
        ({"path": "a", "url": "sqlite:///a"}, "one of `path`, `url` and `python`"),
        ({"pth": "a"}, "Did you mean 'path'"),
        (5, "as in {path: …}"),
        ({"path": "mysql://u:secret@h/d"}, "A database goes under `url`"),
        ({"url": "https://h/a.csv?secret"}, "goes under `path`"),
        ({"path": "a", "storage_options": {"key": "secret"}}, "belong to a remote `path`"),
        ({"python": "orders"}, "names a function"),
        ("postgre://u:secret@h/d", "starts with `sqlite:///`, `duckdb:///`, `postgresql://`"),
        ({"url": "sqlite:///a", "table": "t", "sheet": 1}, "`sheet` belongs to a source with a `path`"),
        ({"path": "a", "query": "q"}, "belong to a `url`"),
    ],
)
def test_options_that_fit_no_connector(declared, message):
    with pytest.raises(ValidationError) as caught:
        parse_source(declared)
    assert message in str(caught.value) and "secret" not in str(caught.value)


def test_an_option_of_another_connector_may_be_null():
    assert parse_source({"url": "sqlite:///a", "table": "t", "path": None, "sheet": None}).table == "t"


def test_the_json_schema_has_the_options_of_every_connector():
    schema = AllOptions.model_json_schema()
    assert {"path", "sheet", "url", "query", "cursor"} <= schema["properties"].keys()
    assert "frame" not in schema["properties"] and "required" not in schema


def test_a_version_of_files_follows_their_content(tmp_path):
    def version(text):
        (tmp_path / "a.csv").write_text(text)
        return connect(parse_source("*.csv"), tmp_path).version()

    assert version("x\n1\n") == version("x\n1\n") != version("x\n2\n")


@pytest.mark.parametrize("tick", [-1, 3600])
def test_a_file_is_hashed_again_unless_it_was_old_and_is_untouched(tmp_path, monkeypatch, tick):
    hashed, file = [], tmp_path / "a.csv"
    monkeypatch.setattr(files, "_LONGEST_TICK", tick)
    monkeypatch.setattr(files, "content_digest", lambda path: hashed.append(path) or path.read_text())
    project = Project(tmp_path, "sources: {a: a.csv}\ntables: {t: {from: a}}", a_csv="x\n1\n")
    statuses = [project.run().status for _ in range(3)]
    assert statuses == ["published", "unchanged", "unchanged"]
    assert len(hashed) == (1 if tick < 0 else 3)
    before = file.stat()
    file.write_text("x\n2\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (project.run().status, project.rows("SELECT x FROM t")) == ("published", [(2,)])
