"""The pipeline as a graph: its sources, tables and outputs, and what each of them reads.

It is built from whatever parts of a file are valid, so that one error does not hide the others.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from os.path import normpath
from pathlib import Path, PurePath
from typing import Any, TypeVar

from pydantic import BaseModel

from prepline import user_sql
from prepline.names import ENTITY, FOLD, SPLIT, comparable_name
from prepline.spec.cube import Cube
from prepline.spec.filling import Place
from prepline.spec.gate import Check
from prepline.spec.nodes import Node, SourceNode, TableNode
from prepline.spec.table import GATES, STEP_STAGES, Split, parse_step
from prepline.user_sql import Input, InvalidQuery
from prepline.variables import in_sql

T = TypeVar("T")
OUTPUT_SECTIONS = {"cube": "cubes", "sample": "samples", "summary": "summaries"}


@dataclass(frozen=True)
class Graph:
    sources: Mapping[str, SourceNode]
    tables: Mapping[str, TableNode]
    outputs: Mapping[tuple[str, str], Node]
    """By kind and name."""
    folder: Path
    """Where the pipeline's paths start."""

    @classmethod
    def of(cls, pipeline: Any, folder: Path = Path()) -> "Graph":
        """From models, or from the file's plain values."""
        declared = {name: kind for kind in ("source", "table") for name in _section(pipeline, f"{kind}s")}
        tables = {name: _table(name, table, declared) for name, table in _section(pipeline, "tables").items()}
        outputs = {
            (kind, name): _output(kind, name, output, declared)
            for kind, section in OUTPUT_SECTIONS.items()
            for name, output in _section(pipeline, section).items()
        }
        sources = {name: _source(name, source) for name, source in _section(pipeline, "sources").items()}
        return cls(sources, tables, outputs, folder)

    def maker(self, name: str, reader: str | None = None) -> str | None:
        """The table that publishes this name; None for a source."""
        maker = self._makers.get(name)
        return None if maker == reader else maker

    @cached_property
    def _makers(self) -> dict[str, str]:
        """A table hides a source of its name, save from itself."""
        return {
            name: table for table, node in reversed(list(self.tables.items())) for name in node.publishes()
        }

    def needs(self, table: str) -> list[str]:
        """The other tables that a table reads."""
        return self._needs[table]

    @cached_property
    def _needs(self) -> dict[str, list[str]]:
        return {name: self.parents(node) for name, node in self.tables.items()}

    def parents(self, node: Node) -> list[str]:
        """The tables that a table or an output reads."""
        reader = node.name if node.kind == "table" else None
        return list(dict.fromkeys(maker for name in node.inputs() if (maker := self.maker(name, reader))))

    def own_sources(self, node: Node) -> list[str]:
        """The sources that a table or an output reads itself."""
        reader = node.name if node.kind == "table" else None
        return [name for name in node.inputs() if not self.maker(name, reader)]

    def nodes(self) -> list[Node]:
        """All that a run builds, in order."""
        return [*(self.tables[name] for name in self.order()), *self.outputs.values()]

    def below(self, nodes: Collection[Node]) -> list[Node]:
        """All that is built from these sources or tables, directly or not."""
        tables, sources = ({n.name for n in nodes if n.kind == kind} for kind in ("table", "source"))
        found = []
        for node in self.nodes():
            if tables.intersection(self.parents(node)) or sources.intersection(self.own_sources(node)):
                found.append(node)
                tables |= {node.name} if node.kind == "table" else set()
        return found

    def ancestors(self, tables: Iterable[str]) -> set[str]:
        """With the tables themselves."""
        found, waiting = set(), list(tables)
        while waiting:
            if (table := waiting.pop()) not in found:
                found.add(table)
                waiting += self.needs(table)
        return found

    def feeds_a_split(self, table: str) -> bool:
        """Whether it has a split or inherits one, or such a table is built from it."""
        return table in self._feeding_splits

    @cached_property
    def _feeding_splits(self) -> set[str]:
        split: set[str] = set()
        for name in self.order():
            node = self.tables[name]
            queried = node.queried() if node.query and user_sql.may_select(node.query, SPLIT, FOLD) else []
            if node.splits or split.intersection([*(origin for _, origin in node.origins), *queried]):
                split.add(name)
        return self.ancestors(split)

    def order(self) -> list[str]:
        """The tables, each after those that it reads."""
        return list(self._order)

    @cached_property
    def _order(self) -> list[str]:
        return list(TopologicalSorter(self._needs).static_order())

    def cycle(self) -> list[str]:
        """A path from a table back to itself, if there is one."""
        try:
            self.order()
        except CycleError as error:
            return error.args[1]
        return []

    def sources_of(self, table: str) -> set[str]:
        """The sources that a table reads, directly or through other tables."""
        return set(self._sources_of[table])

    @cached_property
    def _sources_of(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for name in self.order():
            found[name] = set(self.own_sources(self.tables[name])).union(
                *(found[n] for n in self.needs(name))
            )
        return found

    def sources_in(self, read: Input) -> list[str]:
        """The sources whose rows a subquery may get from a file. One that is not known may hold any."""
        if read.kind != "file":
            return list(self.sources)
        return [
            n for n, source in self.sources.items() if source.path and PurePath(read.name).match(source.path)
        ]

    def source_renames(self) -> Iterator[tuple[str, str]]:
        for source in self.sources.values():
            for old, new in source.renames.items():
                yield comparable_name(old), comparable_name(str(new))


def _source(name: str, source: Any) -> SourceNode:
    path = source if isinstance(source, str) else _field(source, "path")
    address = normpath(str(path)) if path else _field(source, "url") or name
    selection = [str(_field(source, option)) for option in ("table", "query", "sheet", "range", "records")]
    return SourceNode(
        kind="source",
        name=name,
        place=("sources", name),
        path=path and str(path),
        location=(str(address), *selection),
        renames=_section(source, "rename"),
    )


def _table(name: str, table: Any, declared: Mapping[str, str]) -> TableNode:
    query = invalid_query = None
    try:
        text = _field(table, "sql")
        query = user_sql.parse_query(in_sql(text)) if isinstance(text, str) else None
    except InvalidQuery as error:
        invalid_query = error
    except ValueError:
        # The table's model reports a variable that is misplaced.
        pass
    place, split = ("tables", name), _field(table, "split")
    test_where = next((valid.test_where for _, valid in _valid([split], Split.model_validate)), None)
    return TableNode(
        kind="table",
        query=query,
        invalid_query=invalid_query,
        declared=declared,
        name=name,
        place=place,
        origins=_origins(place, table),
        steps=[
            ((*place, stage, index), stage, step)
            for stage in STEP_STAGES
            for index, step in _valid(_field(table, stage), parse_step)
        ],
        checks=[
            ((*place, "expect", gate, index), check)
            for gate in GATES
            for index, check in _valid(_field(_field(table, "expect"), gate), Check.model_validate)
        ],
        sql=[((*place, "split", "test_where"), test_where)] if test_where else [],
        key=_names(_field(table, "key")),
        published=_field(table, "publish") is not False,
        load=_field(table, "load") or "replace",
        target=str(_field(table, "target") or ""),
        splits=split is not None,
        folds=_field(split, "folds") is not None,
        test_where=test_where,
        group=[ENTITY] if _field(split, "group") is None else _names(_field(split, "group")),
    )


def _output(kind: str, name: str, output: Any, declared: Mapping[str, str]) -> Node:
    place = (OUTPUT_SECTIONS[kind], name)
    cubes = [cube for _, cube in _valid([output], Cube.model_validate)] if kind == "cube" else []
    return Node(
        kind=kind,
        declared=declared,
        name=name,
        place=place,
        origins=_origins(place, output),
        steps=[((*place, "joins"), "joins", join) for cube in cubes for join in cube.joins],
        sql=[((*place, "measures"), text) for cube in cubes for text in cube.measures.values()],
    )


def _origins(place: Place, node: Any) -> list[tuple[Place, str]]:
    names = _field(node, "from")
    listed = names if isinstance(names, list) else [names]
    return [((*place, "from", i), str(name)) for i, name in enumerate(listed) if isinstance(name, str | int)]


def _names(given: Any) -> list[str]:
    return [str(name) for name in (given if isinstance(given, list) else [given]) if name]


def _valid(items: Any, parse: Callable[[Any], T]) -> Iterator[tuple[int, T]]:
    for index, item in enumerate(items if isinstance(items, list) else ()):
        try:
            yield index, parse(item)
        except ValueError:
            continue


def _section(pipeline: Any, section: str) -> dict[str, Any]:
    entries = _field(pipeline, section)
    return {str(name): entry for name, entry in entries.items()} if isinstance(entries, dict) else {}


def _field(node: Any, name: str) -> Any:
    if isinstance(node, BaseModel):
        return getattr(node, "from_" if name == "from" else name, None)
    return node.get(name) if isinstance(node, dict) else None
