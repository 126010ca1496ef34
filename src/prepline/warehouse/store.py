"""What a draft asks of the store that keeps its tables, and the store that keeps them in the DuckDB file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from prepline.engines.base import ComputeEngine, Relation
from prepline.engines.ordering import selections
from prepline.names import ORDER, OWN
from prepline.sql import Sql, all_of, name, names, sql
from prepline.warehouse.catalog import ObjectCatalog
from prepline.warehouse.draft_file import DraftFile
from prepline.warehouse.objects import Address

_LONG_TEXT = 1000


class Store(ABC):
    """Takes and returns relations of the run's compute engine. It never changes what a release reads."""

    @abstractmethod
    def read(self, address: Address) -> Relation:
        """The table with this run's changes."""

    @abstractmethod
    def read_earlier(self, address: Address) -> Relation | None:
        """The table as the last release has it."""

    @abstractmethod
    def write(
        self, owner: str, address: Address, rows: Relation, columns: Sequence[str], in_order: bool
    ) -> None:
        """Create or replace the table with these columns of the rows. `in_order` sorts them by `_order`."""

    def write_shared(
        self, owner: str, rows: Relation, tables: Mapping[Address, Mapping[str, str]], in_order: bool
    ) -> None:
        for address, columns in tables.items():
            values = {column: name(source) for column, source in columns.items()}
            order = {ORDER: name(ORDER)} if in_order else {}
            self.write(owner, address, rows.project(order | values), list(columns), in_order)

    @abstractmethod
    def patch(
        self, address: Address, added: Relation | None, removed: Relation | None, key: Sequence[str]
    ) -> None:
        """Delete the rows whose `key` is in `removed`, and then insert `added`."""

    @abstractmethod
    def take_over(self, address: Address) -> None:
        """Copy a table that an earlier run kept elsewhere. Any other stays as it is."""

    @abstractmethod
    def forget(self, address: Address) -> None:
        """The table was set back to a release's, so what this run wrote there no longer counts."""

    @abstractmethod
    def commit(self) -> None:
        """Complete all writes, so that one rename of the draft's file publishes them."""

    @abstractmethod
    def rollback(self) -> None:
        """Discard what this run wrote. After a published commit there is nothing left to discard."""


class DuckStore(Store):
    """Keeps tables in the DuckDB file."""

    def __init__(self, file: DraftFile, objects: ObjectCatalog, compute: ComputeEngine) -> None:
        self._file, self._objects, self._compute, self._duck = file, objects, compute, file.engine
        self._earlier: dict[Address, Relation] = {}

    def read(self, address: Address) -> Relation:
        previous = None if self._file.started else self._file.previous
        return self._compute.adopt(self._duck.table((previous or self._file).sql(address)))

    def read_earlier(self, address: Address) -> Relation | None:
        if address not in self._earlier and self._file.previous:
            if (rows := self._file.previous.find(address)) is None:
                return None
            self._earlier[address] = self._compute.adopt(rows)
        return self._earlier.get(address)

    def write(
        self, owner: str, address: Address, rows: Relation, columns: Sequence[str], in_order: bool
    ) -> None:
        rows = self._compute.export(rows, self._duck)
        self._objects.reserve(owner, address)
        table = self._file.sql(address)
        first, *others = selections(rows, columns, in_order)
        if long := _long_texts(rows, columns):
            # DuckDB's own choice of compression takes up to seven times as long, and is no smaller.
            types = self._duck.describe(first)
            self._duck.create(table, types, dict.fromkeys(long, "zstd"))
        template = "INSERT INTO {table} {query}" if long else "CREATE TABLE {table} AS {query}"
        self._file.execute(template, table=table, query=first)
        for query in others:
            self._file.execute("INSERT INTO {table} {query}", table=table, query=query)

    def patch(
        self, address: Address, added: Relation | None, removed: Relation | None, key: Sequence[str]
    ) -> None:
        self.take_over(address)
        self._objects.touch(self._objects[address].owner)
        table = self._file.sql(address)
        if removed is not None:
            template = "DELETE FROM {table} AS t USING {rows} AS gone WHERE {matches}"
            gone = self._compute.export(removed, self._duck)
            self._file.execute(template, table=table, rows=gone.sql, matches=same_key("t", "gone", key))
        if added is not None:
            new = self._compute.export(added, self._duck)
            self._file.execute("INSERT INTO {table} BY NAME SELECT * FROM {rows}", table=table, rows=new.sql)

    def take_over(self, address: Address) -> None:
        if self._file.previous and address in self._objects.parquet and not self._objects.is_new(address):
            rows = self._file.previous.table(address)
            self.write(self._objects[address].owner, address, rows, rows.columns, in_order=False)

    def forget(self, address: Address) -> None:
        """Each read asks the file."""

    def commit(self) -> None:
        self._file.finish()

    def rollback(self) -> None:
        self._file.discard()


def same_key(left: str, right: str, key: Sequence[str]) -> Sql:
    return all_of(sql("{a} = {b}", a=name(left, column), b=name(right, column)) for column in key)


def _long_texts(rows: Relation, columns: Sequence[str]) -> list[str]:
    """Judged by the first rows, unless those are costly to get."""
    texts = [column for column in columns if rows.types[column] == "VARCHAR" and column not in OWN]
    if not texts or rows.costly or rows.size == 0:
        return []
    [lengths] = rows.fetch(
        "SELECT {lengths} FROM (SELECT {texts} FROM {rows} LIMIT 100)",
        lengths=[sql("avg(strlen({x}))", x=x) for x in names(texts)],
        texts=names(texts),
    )
    return [column for column, length in zip(texts, lengths, strict=True) if (length or 0) > _LONG_TEXT]
