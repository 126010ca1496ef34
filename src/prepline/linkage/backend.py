"""Where Splink runs: on the engine that holds the rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prepline.engines import Engine, Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import QueryError
from prepline.sql import name, sql


@dataclass(frozen=True)
class Backend:
    lend: Callable[[Relation], Any]
    """A relation as a Splink frame."""
    take: Callable[[Any], Relation]
    """A Splink frame as a relation, which lasts as long as the back end."""
    spell: Callable[[str, Relation], str] = lambda test, values: test
    """A test on two of the records, as this engine writes it."""
    joins_frequencies: bool = False
    """Whether Splink insists on looking up how common a value is, although the records could tell."""


@contextmanager
def splink_on(engine: Engine) -> Iterator[Backend]:
    from splink.internals.exceptions import SplinkException

    try:
        with _on_duckdb(engine) if isinstance(engine, DuckEngine) else _on_spark(engine) as backend:
            yield backend
    except SplinkException as error:
        # Its message holds the whole query.
        cause = str(error.__cause__ or error).splitlines()[0]
        raise QueryError(f"Splink could not score the pairs: {cause}") from error


@contextmanager
def _on_duckdb(engine: DuckEngine) -> Iterator[Backend]:
    from splink import DuckDBAPI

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
    finally:
        api.delete_tables_created_by_splink_from_db()
        for view in views:
            engine.execute(sql("DROP VIEW {view}", view=name(view)))
        engine.execute(sql("USE {place}", place=name(database, schema)))


@contextmanager
def _on_spark(engine: Engine) -> Iterator[Backend]:
    from splink.internals.spark.database_api import SparkAPI

    from prepline.engines.spark.engine import SparkEngine

    assert isinstance(engine, SparkEngine)
    # Splink's own measures of similarity differ between engines, so the tests bring DuckDB's along.
    api = SparkAPI(
        spark_session=engine.session, break_lineage_method="persist", register_udfs_automatically=False
    )

    lent: list[Relation] = []

    def lend(rows: Relation) -> Any:
        lent.append(rows)
        return api.register(engine.frame(rows))

    def spell(test: str, values: Relation) -> str:
        pair = {f"{column}_{side}": found for column, found in values.types.items() for side in "lr"}
        return engine.translate_test(test, pair)

    try:
        yield Backend(
            lend,
            lambda frame: engine.from_frame(frame.as_spark_dataframe()),
            spell,
            joins_frequencies=True,
        )
    finally:
        api.delete_tables_created_by_splink_from_db()
