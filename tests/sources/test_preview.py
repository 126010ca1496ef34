import json
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from prepline.cli import main
try:
    main()
finally:
    assert not {"pandas", "pyarrow", "sqlglot", "numpy"} & set(sys.modules)
"""


@pytest.fixture
def preview(tmp_path):
    (tmp_path / "a.csv").write_text("Id,d\n007,03/04/2024\n1,2,3\n8,05/04/2024\n")

    def run(*arguments):
        command = [sys.executable, "-c", PROGRAM, "preview", "a.csv", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_rows_go_to_standard_output_without_heavy_imports(preview):
    done = preview("--set", "date_format=%d/%m/%Y", "--format", "json", "--limit", "0")
    assert json.loads(done.stdout) == [{"id": "007", "d": "2024-04-03"}, {"id": "8", "d": "2024-04-05"}]
    assert done.returncode == 0 and "a.csv, line 3" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "word"), [((), 1, "date_format"), (("--set", "shet=1"), 2, "sheet")]
)
def test_faults(preview, arguments, status, word):
    done = preview(*arguments)
    assert (done.returncode, done.stdout) == (status, "") and word in done.stderr
