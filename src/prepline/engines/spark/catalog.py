"""What a translation knows: an empty twin of each Spark table, in a DuckDB that answers for their types."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from prepline.engines.duck import DuckEngine
from prepline.engines.spark.types import castable
from prepline.sql import Sql, aliased, cast, name, sql

TABLE_PREFIX = "prepline_rows_"
_AGGREGATE_MACROS = {"geomean", "geometric_mean", "wavg", "weighted_avg"}


@dataclass(frozen=True)
class Known:
    types: Mapping[str, str]
    spark: str
    """What stands for it after FROM."""


@dataclass
class Catalog:
    twin: DuckEngine
    ship: Callable[[str], str]
    """Runs a query that reads no Spark table here, and names the Spark table that has its rows."""
    embed: Callable[[str, tuple[str, ...], str], str]
    """Names a Spark function for a DuckDB expression, given the types of its inputs and its result."""
    tables: dict[str, Known] = field(default_factory=dict)
    _described: dict[str, list[tuple[str, str]]] = field(default_factory=dict)

    def add(self, types: Mapping[str, str], query: str | None = None) -> str:
        """A table, or with Spark's `query` a stand-in for that."""
        table = f"{TABLE_PREFIX}{len(self.tables)}"
        template = "CREATE VIEW {table} AS SELECT {nulls} WHERE FALSE"
        self.twin.execute(sql(template, table=name(table), nulls=_nulls(types)))
        self.tables[table] = Known(types, f"({query})" if query else table)
        return table

    def columns(self, query: str) -> list[tuple[str, str]]:
        """Each with its type. Names may repeat."""
        if query not in self._described:
            found = self.twin.fetch(sql("DESCRIBE {query}", query=Sql(query)))
            self._described[query] = [row[:2] for row in found]
        return self._described[query]

    def result_type(self, expression: str, inputs: Sequence[str]) -> str:
        nulls = _nulls({f"_{number}": type_name for number, type_name in enumerate(inputs)}) or [Sql("0")]
        return self.columns(sql("SELECT {x} FROM (SELECT {nulls})", x=Sql(expression), nulls=nulls).text)[0][
            1
        ]

    def respelled(self, text: str, type_name: str) -> str | None:
        """A value as DuckDB prints it, if the text is one."""
        value = sql("TRY_CAST({text} AS {type})", text=text, type=Sql(type_name))
        return self.twin.fetch(sql("SELECT {text}", text=cast(value, "VARCHAR")))[0][0]

    @cached_property
    def aggregates(self) -> frozenset[str]:
        query = sql("SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'")
        return frozenset({function for (function,) in self.twin.fetch(query)} | _AGGREGATE_MACROS)


def _nulls(types: Mapping[str, str]) -> list[Sql]:
    return aliased({column: cast(None, castable(type_name)) for column, type_name in types.items()})
