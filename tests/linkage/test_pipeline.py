"""`match` as a user meets it: files in, a review of pairs, a later run and new data."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

PIPELINE = """
sources: {crm: crm.csv}
tables:
  people:
    from: crm
    key: [id]
    integrate:
      - match: {columns: [name, town], verdicts: verdicts.csv}
"""
PEOPLE = "id,name,town\n1,Mira Holt,Bath\n2,Mira Hall,Bath\n3,Ian Pace,Leeds\n4,IAN PACE,leeds\n"


@pytest.mark.slow
def test_review_and_apply(tmp_path):
    def prepline(*arguments):
        command = [Path(sys.executable).with_name("prepline"), *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def entities(*arguments):
        return [
            int(row["_entity"])
            for row in csv.DictReader(prepline(*arguments, "--format", "csv").splitlines())
        ]

    verdicts = tmp_path / "verdicts.csv"
    verdicts.write_text("left_row,right_row,verdict\n")
    (tmp_path / "p.yaml").write_text(PIPELINE)
    (tmp_path / "crm.csv").write_text(PEOPLE)
    prepline("run", "p.yaml", "--direct")
    assert entities("query", "p.yaml", "FROM people ORDER BY id") == [1, 2, 3, 3]

    prepline("export", "p.yaml", "people_pairs", "--out", "pairs.csv")
    verdicts.write_text((tmp_path / "pairs.csv").read_text().replace("crm:1,crm:2,,", "crm:1,crm:2,same,"))
    prepline("run", "p.yaml", "--direct")
    assert entities("query", "p.yaml", "FROM people ORDER BY id") == [1, 1, 3, 3]

    (tmp_path / "new.csv").write_text("id,name,town\n7,Zoe Brandt,York\n4,Ian Pace,Leeds\n8,Ian Pace,Leeds\n")
    assert entities("apply", "p.yaml", "people", "new.csv") == [4, 3, 3]
