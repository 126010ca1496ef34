"""Bringing Prefect's database up to date. Its hundred migrations take seconds, even to load.

`prefect_schema.json` lists the statements that give the same database as they do (Prefect is under the Apache
License 2.0). With PREFECT_HOME set to an empty folder, `python -m prepline.flows.database` prints it anew.
"""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from prefect.server.database import provide_database_interface
from sqlalchemy import make_url

SCHEMA = Path(__file__).with_name("prefect_schema.json")


async def migrate() -> None:
    """The caller keeps others from doing so at the same time."""
    file = _sqlite_file()
    if file and not file.exists():
        _create(file)
    # A migration that has a successor is named there too.
    if not (file and _mentions(_revision_in(sqlite3.connect(file))) == 1):
        await provide_database_interface().create_db()


async def migrated_schema() -> list[str]:
    await provide_database_interface().create_db()
    with closing(sqlite3.connect(_sqlite_file() or "")) as database:
        return list(database.iterdump())


def _create(file: Path) -> None:
    """Unless this Prefect is older than the schema."""
    aside, new = file.with_suffix(".new"), sqlite3.connect(":memory:")
    new.executescript("\n".join(json.loads(SCHEMA.read_bytes())))
    content = new.serialize()
    if _mentions(_revision_in(new)):
        aside.write_bytes(content)
        aside.replace(file)


def _sqlite_file() -> Path | None:
    url = make_url(provide_database_interface().database_config.connection_url)
    plain = url.get_backend_name() == "sqlite" and url.database != ":memory:" and not url.query
    return Path(url.database) if plain and url.database else None


def _revision_in(database: sqlite3.Connection) -> str | None:
    """Closes it."""
    with closing(database), suppress(sqlite3.Error, ValueError):
        [(revision,)] = database.execute("SELECT version_num FROM alembic_version")
        return revision
    return None


def _mentions(revision: str | None) -> int:
    """How many of the installed migrations name it."""
    migrations = provide_database_interface().orm.versions_dir.glob("*.py")
    return sum(revision.encode() in path.read_bytes() for path in migrations) if revision else 0


if __name__ == "__main__":
    print(json.dumps(asyncio.run(migrated_schema()), indent=0))
