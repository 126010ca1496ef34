"""The seam between prepline and an engine: a few calls that take SQL, and the relation built on them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from prepline.columns import Column
from prepline.engines.layers import Filtered, Layer, LookedUp, Projected, downwards, narrowed, selecting
from prepline.names import OWN, TRACKING, resolve
from prepline.sql import FALSE, Sql, aliased, cast, columns_read, name, names, sql

if TYPE_CHECKING:
    import pyarrow as pa

# Past this many in one query, an engine's planning costs more than a second scan.
_ITEMS_PER_QUERY = 300
_WIDE = 60
T = TypeVar("T")


class Engine(ABC):
    """Runs SQL given in DuckDB's dialect. Whatever an engine spells differently, it translates itself."""

    @abstractmethod
    def describe(self, query: Sql) -> dict[str, str]:
        """The query's columns with DuckDB's names for their types, without running it."""

    @abstractmethod
    def fetch(self, query: Sql) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def arrow(self, query: Sql) -> "pa.Table": ...

    @abstractmethod
    def store(self, query: Sql) -> Sql:
        """Run the query into a scratch table, which lives while a fragment holds its name."""

    @abstractmethod
    def from_arrow(self, data: "pa.Table") -> "Relation": ...

    @abstractmethod
    def close(self) -> None: ...

    def store_packed(self, query: Sql, varied: Collection[str] = ()) -> Sql:
        """As `store`, for many rows that many scans will read. `varied` names text that hardly repeats."""
        return self.store(query)

    def collect(self, table: Sql) -> None:  # noqa: B027
        """A hint for a scratch table of bounded size: a cluster's driver may run the queries on it by itself."""

    def takes_flags(self, table: Sql) -> bool:
        """True for a scratch table so large that adding a column to it is cheaper than a copy."""
        return False

    def size_of(self, table: Sql) -> int | None:
        """The number of rows in a scratch table, if the engine learned it while storing them."""
        return None

    def table(self, table: Sql) -> "Relation":
        types = self.describe(sql("SELECT * FROM {table}", table=table))
        return Relation(self, table, types, stored=True, size=self.size_of(table))

    def query(self, template: str, /, **parts: object) -> "Relation":
        query = sql(template, **parts)
        return Relation(self, sql("({query})", query=query), self.describe(query), costly=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ComputeEngine(Engine):
    """An engine that a run can work in. It exchanges rows with either store."""

    @abstractmethod
    def write_parquet(self, query: Sql, folder: Path) -> dict[str, str]:
        """Run the query into a new folder of files, whose names keep its order. Returns its types."""

    @abstractmethod
    def read_parquet(self, folder: Path, types: Mapping[str, str]) -> "Relation":
        """The rows that either engine wrote there with these types. `POSITION` may be among them."""

    def adopt(self, rows: "Relation") -> "Relation":
        """Rows of the run's DuckDB, as a relation of this engine."""
        return rows

    def export(self, rows: "Relation", duck: "ComputeEngine") -> "Relation":
        """Rows of this engine, as a relation of the run's DuckDB."""
        return rows


@dataclass(frozen=True, eq=False)
class Relation:
    """Rows in an engine, in no particular order. Deriving one runs nothing."""

    engine: Engine
    sql: Sql
    """What stands after FROM; it takes an alias."""
    types: Mapping[str, str]
    stored: bool = False
    costly: bool = False
    """True if each scan repeats more work than projections, filters and quick lookups."""
    layer: Layer | None = None
    """The last of the layers that `sql` ends in."""
    size: int | None = None
    """The number of rows, if that is known without a query."""

    @property
    def columns(self) -> list[str]:
        return list(self.types)

    @property
    def data_columns(self) -> list[str]:
        """The columns that prepline did not add."""
        return [column for column in self.types if column not in OWN]

    def column(self, spelling: str) -> Column:
        found = resolve(spelling, self.types)
        return Column(found, self.types[found])

    def query(self, template: str, /, **parts: object) -> "Relation":
        """Any query; `{rows}` stands for this relation."""
        return self.engine.query(template, rows=self.sql, **parts)

    def project(self, columns: Mapping[str, Sql], types: Mapping[str, str] | None = None) -> "Relation":
        """Exactly these columns, each an expression over one row. Giving their `types` saves finding them."""
        if types is None:
            given = {name(column): type_name for column, type_name in self.types.items()}
            types = {key: given[value] for key, value in columns.items() if value in given}
            computed = {key: value for key, value in columns.items() if key not in types}
            for batch in _batches(list(computed)):
                part = {key: computed[key] for key in batch}
                types |= self.engine.describe(selecting(part, self._for(part.values())))
        layer = Projected(self.layer or self.sql, columns)
        fewer = len(columns) < len(self.types) and self._looks_up
        source = narrowed(layer, None) if fewer else layer.over(self.sql)
        return replace(
            self, sql=source, types={key: types[key] for key in columns}, stored=False, layer=layer
        )

    def select(self, columns: Iterable[str]) -> "Relation":
        wanted = list(columns)
        return self if wanted == self.columns else self.project({column: name(column) for column in wanted})

    def drop(self, columns: Iterable[str]) -> "Relation":
        dropped = set(columns)
        return self.select(column for column in self.types if column not in dropped)

    def with_columns(self, columns: Mapping[str, Sql], types: Mapping[str, str] | None = None) -> "Relation":
        """Columns of the same name are replaced in place; the others come last. `types` are the new ones'."""
        if not columns:
            return self
        every = {**{key: name(key) for key in self.types}, **columns}
        return self.project(every, None if types is None else {**self.types, **types})

    def where(self, condition: Sql) -> "Relation":
        layer = Filtered(self.layer or self.sql, condition)
        size = 0 if condition == FALSE or self.size == 0 else None
        return replace(self, sql=layer.over(self.sql), stored=False, layer=layer, size=size)

    def looking_up(
        self, other: "Relation", condition: Sql, brought: Sequence[str], *, all_found: bool, cost: int = 0
    ) -> "Relation":
        """With columns of `other`, which the condition calls `r`. No row may have several partners there."""
        layer = LookedUp(self.layer or self.sql, condition, other.sql, brought, all_found, cost)
        types = {**self.types, **{column: other.types[column] for column in brought}}
        return replace(self, sql=layer.over(self.sql), types=types, stored=False, layer=layer)

    def published(self) -> "Relation":
        """As users see it: the data's columns, then prepline's, without those that only track rows."""
        return self.select([*self.data_columns, *(c for c in self.types if c in OWN and c not in TRACKING)])

    def in_order(self) -> "Relation":
        """As `published`, sorted as the rows were read. Only printing or writing it out keeps that order."""
        return self.query(
            "SELECT {columns} FROM {rows} ORDER BY _order", columns=names(self.published().types)
        )

    def store(self) -> "Relation":
        if self.stored:
            return self
        if self.size == 0:
            nulls = aliased({column: cast(None, kind) for column, kind in self.types.items()})
            table = sql("(SELECT {nulls} WHERE FALSE)", nulls=nulls)
            return Relation(self.engine, table, self.types, stored=True, size=0)
        table = self.engine.store(sql("SELECT * FROM {rows}", rows=self.sql))
        return Relation(self.engine, table, self.types, stored=True, size=self.engine.size_of(table))

    def as_result(self) -> "Relation":
        """For an operation that changes no row. `store` must still copy a table that may be patched later."""
        return self if self.size is not None else replace(self, stored=False)

    def count(self) -> int:
        return self.aggregate([sql("count(*)")])[0] if self.size is None else self.size

    def aggregate(self, aggregates: Sequence[Sql]) -> list[Any]:
        """The value of each aggregate over all rows, from as few scans as possible."""
        wanted = list(dict.fromkeys(aggregates))
        values: dict[Sql, Any] = {}
        for batch in _batches(wanted):
            values.update(zip(batch, self.fetch("SELECT {batch} FROM {rows}", batch=batch)[0], strict=True))
        return [values[aggregate] for aggregate in aggregates]

    def fetch(self, template: str = "SELECT * FROM {rows}", /, **parts: object) -> list[tuple[Any, ...]]:
        return self.engine.fetch(self._rendered(template, parts))

    def arrow(self, template: str = "SELECT * FROM {rows}", /, **parts: object) -> "pa.Table":
        return self.engine.arrow(self._rendered(template, parts))

    def filled(self, columns: Sequence[str]) -> list[str]:
        """Those of the columns that are not all null."""
        counts = self.aggregate([sql("count({x})", x=name(column)) for column in columns])
        return [column for column, count in zip(columns, counts, strict=True) if count]

    def few(self, columns: Sequence[str], most: int = 3) -> list[tuple[Any, ...]]:
        """The first few distinct values of the columns, for a message."""
        template = "SELECT DISTINCT {columns} FROM {rows} ORDER BY {columns} LIMIT {most}"
        return self.fetch(template, columns=names(columns), most=most)

    def _rendered(self, template: str, parts: Mapping[str, object]) -> Sql:
        if not self._worth_narrowing:
            return sql(template, rows=self.sql, **parts)
        return sql(template, rows=self._for([sql(template, rows=Sql(""), **parts)]), **parts)

    def _for(self, readers: Iterable[Sql]) -> Sql:
        """What stands after FROM in a query where only these fragments read it."""
        if not self._worth_narrowing or (wanted := columns_read(readers)) is None:
            return self.sql
        return narrowed(self.layer or self.sql, wanted)

    @property
    def _worth_narrowing(self) -> bool:
        return self.layer is not None and (len(self.types) > _WIDE or self._looks_up)

    @property
    def _looks_up(self) -> bool:
        return any(isinstance(layer, LookedUp) for layer in downwards(self.layer))


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _ITEMS_PER_QUERY] for start in range(0, len(items), _ITEMS_PER_QUERY))


def empty_text_columns(rows: Relation, among: Collection[str]) -> list[str]:
    """Those that are all null, and so may be text only because no value showed another type."""
    texts = [column for column, kind in rows.types.items() if column in among and kind == "VARCHAR"]
    filled = set(rows.filled(texts))
    return [column for column in texts if column not in filled]


def struct_leaves(rows: Relation, value: Sql, type_name: str) -> list[tuple[list[str], Sql]]:
    """Each innermost field with the names that lead to it. Any other value is its own only leaf."""
    if not type_name.startswith("STRUCT(") or type_name.endswith("]"):
        return [([], value)]
    fields = rows.query("SELECT unnest({x}) FROM {rows}", x=value).types
    return [
        ([field, *path], leaf)
        for field, inner in fields.items()
        for path, leaf in struct_leaves(
            rows, sql("struct_extract({x}, {field})", x=value, field=field), inner
        )
    ]
