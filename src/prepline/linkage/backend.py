"""Where Splink runs. Another engine's back end goes beside this one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prepline.engines import Engine, Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import QueryError, UsageError
from prepline.sql import name, sql


@dataclass(frozen=True)
class Backend:
    lend: Callable[[Relation], Any]
    """A relation as a Splink frame."""
    take: Callable[[Any], Relation]
    """A Splink frame as a relation, which lasts as long as the back end."""


@contextmanager
def splink_on(engine: Engine) -> Iterator[Backend]:
    from splink import DuckDBAPI
    from splink.internals.exceptions import SplinkException

    if not isinstance(engine, DuckEngine):
        raise UsageError("matching needs the DuckDB engine. Run without `--engine`.")
    api = DuckDBAPI(engine.connection)
    views: list[str] = []
    # Splink writes where the connection stands, which may be in a release that is open for reading.
    ((database, schema),) = engine.fetch(sql("SELECT current_database(), current_schema()"))

    def lend(rows: Relation) -> Any:
        view = f"lent_to_splink_{len(views)}"
        engine.execute(sql("CREATE TEMP VIEW {view} AS SELECT * FROM {rows}", view=name(view), rows=rows.sql))
        views.append(view)
        return api.register(view)

    engine.execute(sql("USE memory.main"))
    try:
        yield Backend(lend, lambda frame: engine.table(name(frame.physical_name)))
    except SplinkException as error:
        # Its message holds the whole query.
        cause = str(error.__cause__ or error).splitlines()[0]
        raise QueryError(f"Splink could not score the pairs: {cause}") from error
    finally:
        api.delete_tables_created_by_splink_from_db()
        for view in views:
            engine.execute(sql("DROP VIEW {view}", view=name(view)))
        engine.execute(sql("USE {place}", place=name(database, schema)))
