"""A real PostgreSQL server for tests."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

PASSWORD = "s3cret-Pw"
INITDB = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


@dataclass
class Server:
    port: int
    database: str = "postgres"

    @property
    def url(self):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{self.database}"

    def execute(self, *statements):
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def psql(self, query, url=None):
        """The rows as `psql` prints them, with None for a null."""
        options = ["-XqAt", "-F", "\x1f", "-R", "\x1e", "-P", "null=\x1d", "-v", "ON_ERROR_STOP=1"]
        printed = subprocess.run(
            [INITDB.parent / "psql", *options, url or self.url, "-c", query],
            env={**os.environ, "PGCLIENTENCODING": "UTF8"},
            check=True,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ).stdout
        lines = printed[:-1].split("\x1e") if printed else []
        return [[None if cell == "\x1d" else cell for cell in line.split("\x1f")] for line in lines]

    def url_of(self, user):
        return self.url.replace("//postgres:", f"//{user}:")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def postgres():
    if INITDB is None:
        pytest.skip("no PostgreSQL server is installed under /usr/lib/postgresql")
    with running_server() as server:
        yield server


@pytest.fixture
def server(postgres):
    """The server, with nothing in its schema `public`."""
    postgres.execute(
        "DROP SCHEMA public CASCADE", "CREATE SCHEMA public", "GRANT USAGE ON SCHEMA public TO PUBLIC"
    )
    return postgres


@pytest.fixture
def new_database(postgres):
    """Makes an empty database on the server."""

    def make(options=""):
        made = Server(postgres.port, f"db_{uuid4().hex}")
        postgres.execute(f"CREATE DATABASE {made.database} {options}")
        return made

    return make


@contextmanager
def running_server():
    # The server refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:

        def run(program, *arguments):
            command = [INITDB.parent / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        server = Server(free_port())
        run(
            "initdb",
            "-U",
            "postgres",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        options = f"-p {server.port} -h 127.0.0.1 -k '' -c fsync=off"
        run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        try:
            yield server
        finally:
            run("pg_ctl", "stop", "--wait", "-m", "immediate")
