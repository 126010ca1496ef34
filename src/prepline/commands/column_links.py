"""Column lineage from table to table: the columns of its inputs that each column is made from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from prepline.incremental.versions import HISTORY_COLUMNS
from prepline.names import SOURCE, comparable_name
from prepline.spec.column_lineage import Column, Read, Rows
from prepline.spec.graph import Graph, Node
from prepline.spec.lineage import Lineage


class Named(NamedTuple):
    """A column of a source or a table. A name that ends in `*` stands for those that the data names."""

    kind: str
    table: str
    column: str


class Link(NamedTuple):
    origin: Named
    is_copy: bool
    """Whether its values arrive unchanged."""
    through: tuple[str, ...]
    """The query and the steps on the way."""


class ColumnLinks(Lineage):
    """A column that passes through tables is one object in `Lineage`. Here each input gets its own."""

    def __init__(self, graph: Graph, names: Sequence[str], known: Mapping[str, Sequence[str]]) -> None:
        self._inputs: dict[Column, Named] = {}
        super().__init__(graph, [*names, SOURCE], known={name: [*known[name], SOURCE] for name in known})

    def rows_of(self, name: str, reader: Node) -> Rows:
        rows = super().rows_of(name, reader)
        kind = (
            "table" if self.graph.maker(name, reader.name if reader.kind == "table" else None) else "source"
        )
        columns = {
            key: Column(c.name, (Read(c, "copy"),), c.place, c.assumed) for key, c in rows.columns.items()
        }
        if kind == "table" and name == f"{self.graph.maker(name)}_history":
            columns |= {key: Column(key) for key in HISTORY_COLUMNS}
        self._inputs |= {column: Named(kind, name, key) for key, column in columns.items()}
        return replace(rows, columns=columns)

    def links(self, table: str, column: Column) -> list[Link]:
        """Columns that only choose or match rows give no values, and are left out."""
        node, found = self.graph.tables[table], dict[Column, Link]()
        titles = {(*node.place, "sql"): "sql", **{place: step.step_name() for place, _, step in node.steps}}
        waiting, seen = [(column, True, tuple[str, ...]())], set()
        while waiting:
            at, is_copy, through = waiting.pop()
            if (at, is_copy) in seen:
                continue
            seen.add((at, is_copy))
            if at not in self._inputs:
                through = (titles[at.place], *through) if at.place in titles else through
                reads = (read for read in reversed(at.reads) if read.kind != "selection")
                waiting += [(read.column, is_copy and read.kind == "copy", through) for read in reads]
            elif at not in found or not is_copy:
                found[at] = Link(self._inputs[at], is_copy, tuple(dict.fromkeys(through)))
        # An input that is read twice counts as changed if either reading changes it.
        ordered = sorted(found.values(), key=lambda link: not link.is_copy)
        return list({link.origin: link for link in ordered}.values())

    def all_links(self) -> Iterator[tuple[Named, Link]]:
        for table, rows in self.tables.items():
            for name, column in rows.columns.items():
                yield from ((Named("table", table, name), link) for link in self.links(table, column))
        for beside in dict.fromkeys(self._inputs.values()):
            maker = self.graph.maker(beside.table) if beside.kind == "table" else None
            if maker and maker != beside.table and beside.column not in HISTORY_COLUMNS:
                yield beside, Link(beside._replace(table=maker), True, ())

    def copied_from(self, table: str, spelling: str) -> Named | None:
        """The one column whose values a column of the table's query has unchanged, if there is one."""
        column = self.as_read[table].columns.get(comparable_name(spelling))
        links = self.links(table, column) if column else []
        return links[0].origin if len(links) == 1 and links[0].is_copy else None


def columns_meant(spelling: str, columns: Sequence[str]) -> list[str]:
    name = comparable_name(spelling)
    return [name] if name in columns else [c for c in columns if c.endswith("*") and fnmatchcase(name, c)]
