"""Files that change while they are read, and folders that cannot be read."""

import os
import subprocess
import threading
import time

import pytest
from projects import PREPLINE, OneTable

LOADS = [{}, {"load": "append"}, {"load": "merge", "key": "id", "deletes": True}]


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr("prepline.sources.files.QUIET_SECONDS", 0.5)
    monkeypatch.setattr("prepline.runner.run.RETRY_DELAYS", (0, 0, 0))


def run_while_writing(p, write, status, until_retried=1):
    """`write` is called again and again, until the run has been retried that often."""
    retries, done = [], threading.Event()

    def keep_writing():
        while not done.wait(0.02):
            write(False)

    def progress(message):
        if "Trying again" in message:
            retries.append(message)
            if len(retries) == until_retried:
                done.set()
                writer.join()
                write(True)

    write(False)
    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        return p.run(status, progress=progress), retries
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("how", LOADS, ids=str)
@pytest.mark.parametrize("file", ["a.csv", "names.csv"])
@pytest.mark.slow
def test_a_file_that_is_rewritten_in_place_is_read_again(tmp_path, how, file):
    p = OneTable(tmp_path, "a.csv", integrate=[{"join": {"with": "names", "using": "id"}}], **how)
    p.spec["sources"]["names"] = "names.csv"
    headers, written = {"a.csv": "id,v", "names.csv": "id,name"}, []
    for name, header in headers.items():
        p.write(name, header, *(f"{n},x" for n in range(1000)))
    with (tmp_path / file).open("w") as out:
        print(headers[file], file=out)

        def write(finish):
            for n in range(len(written), 1000 if finish else len(written) + 1):
                print(f"{n},x", file=out, flush=True)
                written.append(n)

        _, retries = run_while_writing(p, write, "published")
    assert f"{file} changed while it was read" in retries[0]
    assert p.rows("count(*), count(name)") == [(1000, 1000)]


@pytest.mark.slow
def test_a_file_that_never_rests_fails_a_replace_but_not_a_load_of_a_log(tmp_path):
    p = OneTable(tmp_path, "a.csv")
    p.write("a.csv", "id,v", "1,a")
    report, _ = run_while_writing(p, lambda _: p.add("a.csv", f"{time.time_ns()},a"), "failed", None)
    assert "changed while it was read" in report.error
    p.table["load"] = "append"
    run_while_writing(p, lambda _: p.add("a.csv", f"{time.time_ns()},a"), "published", None)
    p.run(None)
    assert [f"{key},{v}" for key, v in p.rows()] == (tmp_path / "a.csv").read_text().splitlines()[1:]


@pytest.mark.parametrize(
    ("pattern", "mode"), [("in/**/*.csv", 0), ("in/*/*.csv", 0o300), ("in/*/a.csv", 0o600), ("in/**", 0)]
)
@pytest.mark.slow
def test_a_folder_that_cannot_be_read_fails_the_run(tmp_path, pattern, mode):
    p = OneTable(tmp_path, pattern)
    (tmp_path / "in").mkdir()
    for folder in ("north", "south"):
        p.write(f"in/{folder}/a.csv", "id,v", f"{folder},1")
    p.run()
    # Without these two capabilities, root is refused as anyone is.
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    (tmp_path / "in/south").chmod(mode)
    result = subprocess.run([*as_a_user, PREPLINE, "run", p.file, "--direct"], capture_output=True, text=True)
    (tmp_path / "in/south").chmod(0o700)
    assert (result.returncode, "in/south cannot be read" in result.stderr) == (1, True), result.stderr
    assert len(p.rows()) == 2


def test_a_link_that_leads_nowhere_fails_the_run(tmp_path):
    p = OneTable(tmp_path, "in/*/*.csv")
    (tmp_path / "in").mkdir()
    p.write("in/north/a.csv", "id,v", "1,a")
    (tmp_path / "in/south").symlink_to(tmp_path / "unmounted")
    assert "in/south is a link" in p.run("failed").error
