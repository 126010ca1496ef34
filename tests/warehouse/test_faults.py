import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.slow
def test_every_fault_leaves_a_whole_release():
    command = [sys.executable, ROOT / "benchmarks" / "faults.py", "--kills", "2", "--others", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "| file | writer | failed | old | 1 |" in done.stdout
    assert "| parquet | missing file | failed | old | 1 |" in done.stdout
