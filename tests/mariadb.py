"""A real MariaDB server for tests."""

import getpass
import shutil
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from uuid import uuid4

import pytest
from postgres import free_port

PASSWORD = "m4ria@Pw/1"
MARIADBD = shutil.which("mariadbd") or shutil.which("/usr/sbin/mariadbd")


@dataclass
class Database:
    port: int
    name: str | None = None

    @property
    def url(self):
        return f"mysql://loader:{PASSWORD}@127.0.0.1:{self.port}/{self.name}"

    def connect(self):
        import pymysql

        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=self.name, autocommit=True, sql_mode=""
        )

    def execute(self, *statements):
        """Gives the rows of the last one."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def new_database(self):
        made = Database(self.port, f"db_{uuid4().hex}")
        self.execute(f"CREATE DATABASE {made.name} CHARACTER SET utf8mb4")
        return made


@pytest.fixture(scope="session")
def mariadb():
    if MARIADBD is None:
        pytest.skip("no MariaDB server is installed")
    with running_mariadb() as server:
        yield server


@pytest.fixture
def shop(mariadb):
    """An empty database."""
    return mariadb.new_database()


@contextmanager
def running_mariadb():
    import pymysql

    with tempfile.TemporaryDirectory(prefix="mariadb-") as folder:
        server = Database(free_port())
        shared = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        install = [
            "mariadb-install-db",
            *shared,
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ]
        subprocess.run(install, check=True, capture_output=True)
        options = [
            *("--bind-address=127.0.0.1", f"--port={server.port}", f"--socket={folder}/socket"),
            # A zone that is not UTC shows any value that depends on the session's.
            *(
                "--default-time-zone=+05:30",
                "--innodb-flush-log-at-trx-commit=0",
                f"--log-error={folder}/log",
            ),
        ]
        with subprocess.Popen([MARIADBD, *shared, *options], stderr=subprocess.DEVNULL) as process:
            try:
                while True:
                    try:
                        server.execute(
                            f"CREATE USER loader@'%' IDENTIFIED BY '{PASSWORD}'",
                            "GRANT SELECT ON *.* TO loader@'%'",
                        )
                        break
                    except pymysql.OperationalError:
                        assert process.poll() is None, "the server did not start"
                        time.sleep(0.1)
                yield server
            finally:
                process.kill()
