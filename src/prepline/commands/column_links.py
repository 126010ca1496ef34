"""Column lineage from table to table, for `graph`, and for `explain` to follow a row through a query."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from sqlglot import exp

from prepline import user_sql
from prepline.commands.offline import source_types
from prepline.commands.published import Published
from prepline.incremental.versions import HISTORY_COLUMNS
from prepline.names import SOURCE, comparable_name, find
from prepline.spec.column_lineage import Column, Read, Rows
from prepline.spec.graph import Graph
from prepline.spec.lineage import Lineage
from prepline.spec.nodes import Node
from prepline.spec.sql_lineage import conjuncts

Pairs = dict[str, str]
"""For some columns of an input, the query's column that has their values unchanged."""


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


class QueryColumns:
    def __init__(self, published: Published) -> None:
        self._published = published

    @cached_property
    def _lineage(self) -> ColumnLinks:
        spec = self._published.spec
        known = {source: list(types) for source, types in source_types(self._published.release, spec).items()}
        return ColumnLinks(spec.dag, [], known)

    def pairs(self, table: str, name: str, columns: Sequence[str]) -> Pairs:
        """Empty, unless all of these columns of the query come unchanged from the input `name`."""
        origins = {column: self._lineage.copied_from(table, column) for column in columns}
        found = {
            origin.column: column for column, origin in origins.items() if origin and origin.table == name
        }
        return found if len(found) == len(columns) else {}

    def identifying(self, table: str, name: str, columns: Sequence[str], key: Sequence[str]) -> Pairs:
        """The input's own key if it is among the query's `columns`, and else the `key` of the query's table."""
        is_table = self._published.spec.maker(name, table) == name
        theirs = list(map(comparable_name, self._published.state(name).key)) if is_table else []
        copied = {
            c: mine for column in reversed(columns) for c, mine in self.pairs(table, name, [column]).items()
        }
        joined = _joined_on(self._published.spec.dag.tables[table].query, name)
        copied = {there: found for there, here in joined if (found := find(here, columns))} | copied
        if theirs and copied.keys() >= set(theirs):
            return {column: copied[column] for column in theirs}
        return self.pairs(table, name, key)


def _joined_on(query: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each column of a joined input that equals a column of the result, with that one."""
    for join in query.args.get("joins") or () if isinstance(query, exp.Select) else ():
        table = join.this
        is_input = isinstance(table, exp.Table) and not user_sql.cte_named_by(table)
        if not is_input or table.name.lower() != name.lower() or join.kind == "ANTI" or join.method:
            continue
        equal = [(using.name, exp.column(using.name)) for using in join.args.get("using") or ()]
        for test in conjuncts(join.args["on"]) if join.args.get("on") else ():
            if isinstance(test, exp.EQ) and type(test.left) is type(test.right) is exp.Column:
                sides = ((test.left, test.right), (test.right, test.left))
                equal += [(a.name, b) for a, b in sides if a.table.lower() == table.alias_or_name.lower()]
        for there, here in equal:
            selecting = (item for item in query.expressions if _selects(item.unalias(), here))
            yield from (
                (comparable_name(there), here.name if i.is_star else i.alias_or_name) for i in selecting
            )


def _selects(item: Any, column: Any) -> bool:
    if isinstance(item, exp.Star):
        return not (column.table or any(item.args.values()))
    if not isinstance(item, exp.Column) or item.table.lower() != column.table.lower():
        return False
    return (
        not any(item.this.args.values()) if item.is_star else bool(item.name.lower() == column.name.lower())
    )
