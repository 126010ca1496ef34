"""Bringing Prefect's database up to date. Its hundred migrations take seconds, even to load.

`python -m prepline.flows.database > src/prepline/flows/prefect.sql`, with PREFECT_HOME set to an empty folder,
writes down what they make.
"""

import asyncio
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from prefect.server.database import provide_database_interface
from sqlalchemy import make_url

SCHEMA = Path(__file__).with_name("prefect.sql")


async def migrate() -> None:
    """The caller keeps others from doing so at the same time."""
    file = _sqlite_file()
    if file and not file.exists() and _mentions(_revision_of(schema := SCHEMA.read_text())):
        aside = file.with_suffix(".new")
        with closing(sqlite3.connect(":memory:")) as new:
            new.executescript(schema)
            aside.write_bytes(new.serialize())
        aside.replace(file)
    # A migration that has a successor is named there too.
    if not (file and _mentions(_revision_in(file)) == 1):
        await provide_database_interface().create_db()


async def migrated_schema() -> str:
    await provide_database_interface().create_db()
    with closing(sqlite3.connect(_sqlite_file() or "")) as database:
        statements = list(database.iterdump())
    return "\n".join(
        ["-- Generated from Prefect's migrations (Apache License 2.0): see database.py.", *statements]
    )


def _sqlite_file() -> Path | None:
    url = make_url(provide_database_interface().database_config.connection_url)
    plain = url.get_backend_name() == "sqlite" and url.database != ":memory:" and not url.query
    return Path(url.database) if plain and url.database else None


def _revision_of(schema: str) -> str:
    return re.findall(r"""INSERT INTO "alembic_version" VALUES\('(\w+)'\)""", schema)[0]


def _revision_in(file: Path) -> str | None:
    with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(file)) as database:
        [(revision,)] = database.execute("SELECT version_num FROM alembic_version")
        return revision
    return None


def _mentions(revision: str | None) -> int:
    """How many of the installed migrations name it."""
    migrations = provide_database_interface().orm.versions_dir.glob("*.py")
    return sum(revision.encode() in path.read_bytes() for path in migrations) if revision else 0


if __name__ == "__main__":
    print(asyncio.run(migrated_schema()))
