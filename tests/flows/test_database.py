"""The shortcuts to Prefect's database give what its migrations give."""

import json
import os
import sqlite3
import sys
from contextlib import closing

import pytest
from flow_support import finished

pytestmark = pytest.mark.slow

MIGRATE = "import asyncio; from prepline.flows.database import migrate; asyncio.run(migrate())"
ONE_BACK = """
import asyncio
from prefect.server.database import provide_database_interface
asyncio.run(provide_database_interface().run_migrations_downgrade("-1"))
"""


def python(home, *arguments):
    done = finished(sys.executable, *arguments, env={**os.environ, "PREFECT_HOME": str(home)})
    assert done.returncode == 0, done.stderr
    return done.stdout


def contents(database):
    """The constraints of a table come in any order."""
    with closing(database):
        return sorted(
            sorted(line.strip(" \t,") for line in part.splitlines()) for part in database.iterdump()
        )


def made_by(statements):
    database = sqlite3.connect(":memory:")
    database.executescript("\n".join(json.loads(statements)))
    return database


def test_a_new_database_is_as_if_migrated(tmp_path):
    migrated = python(tmp_path / "slow", "-m", "prepline.flows.database")
    python(tmp_path / "quick", "-c", MIGRATE)
    assert contents(sqlite3.connect(tmp_path / "quick" / "prefect.db")) == contents(made_by(migrated))


def test_an_older_database_is_migrated(tmp_path):
    def revision(database):
        with closing(database):
            return database.execute("SELECT version_num FROM alembic_version").fetchall()

    python(tmp_path, "-c", MIGRATE)
    newest = revision(sqlite3.connect(tmp_path / "prefect.db"))
    python(tmp_path, "-c", ONE_BACK)
    assert revision(sqlite3.connect(tmp_path / "prefect.db")) != newest
    python(tmp_path, "-c", MIGRATE)
    assert revision(sqlite3.connect(tmp_path / "prefect.db")) == newest
