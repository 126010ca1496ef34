"""The pipeline as a graph: its sources, tables and outputs, and what each of them reads.

It is built from whatever parts of a file are valid, so that one error does not hide the others.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from os.path import normpath
from pathlib import Path, PurePath
from secrets import token_hex
from typing import Any, TypeVar

from pydantic import BaseModel

from prepline import user_sql
from prepline.names import ENTITY, FOLD, SPLIT, comparable_name
from prepline.plain import fingerprint
from prepline.spec.cube import Cube
from prepline.spec.filling import Line, Place
from prepline.spec.gate import Check, Reference
from prepline.spec.table import GATES, STEP_STAGES, Split, parse_step, published_beside
from prepline.steps.base import Step
from prepline.steps.effects import sql_of
from prepline.user_sql import Input, InvalidQuery
from prepline.variables import in_sql

T = TypeVar("T")
OUTPUT_SECTIONS = {"cube": "cubes", "sample": "samples", "summary": "summaries"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    """A source, table, cube, sample or summary."""

    kind: str
    name: str
    place: Place
    origins: Sequence[tuple[Place, str]] = ()
    """What its `from` names."""
    steps: Sequence[tuple[Place, str, Step]] = ()
    """Each with its place and stage."""
    checks: Sequence[tuple[Place, Check]] = ()
    sql: Sequence[tuple[Place, str]] = ()
    """Its SQL expressions outside steps and checks."""
    key: Sequence[str] = ()
    query: Any = None
    """The parsed `sql` of a table."""
    declared: Mapping[str, str] = field(default_factory=dict)
    """The kind of each of the pipeline's sources and tables, by name."""

    @property
    def owner(self) -> str:
        """As the warehouse and the reports know it, such as `table:sales`."""
        return f"{self.kind}:{self.name}"

    def reads(self) -> list[tuple[Place, str]]:
        """The sources and tables that it reads, each with the place that names it."""
        return [*self.origins, *self._tables_in(self._in_query), *self._looked_up]

    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.reads()))

    def inputs_of_rows(self) -> list[str]:
        """Without the sources that it only refers to, which change none of its rows."""
        late = {place for place, check, _ in self.references() if check.awaits_the_release}
        return list(dict.fromkeys(name for place, name in self.reads() if place not in late))

    def joined(self) -> list[str]:
        """The inputs that its steps and subqueries read."""
        return list(dict.fromkeys(name for _, name in self._looked_up))

    def references(self) -> list[tuple[Place, Check, Reference]]:
        return [(place, check, check.references) for place, check in self.checks if check.references]

    def queried(self) -> list[str]:
        """The inputs that its `sql` reads."""
        return list(dict.fromkeys(name for _, name in self._tables_in(self._in_query)))

    def subquery_inputs(self, *, in_query: bool = True) -> list[Input]:
        """Those whose columns decide whether a name in a subquery is the outer row's."""
        reads = [read for _, read in self._queried]
        if in_query and self.query and user_sql.has_subquery(self.query):
            reads += [read for _, read in self._in_query]
        undeclared = (step for _, _, step in self.steps if step.column_lineage() is None)
        return [*reads, *(Input("table", name) for step in undeclared for name in step.inputs())]

    def files(self) -> list[str]:
        """The files that it reads besides its inputs."""
        suites = [check.suite for _, check in self.checks if isinstance(check.suite, str)]
        queried = [read.name for _, read in self._queried if read.kind == "file"]
        return [*suites, *(path for _, _, step in self.steps for path in step.files()), *queried]

    @property
    def is_volatile(self) -> bool:
        """Whether it can come out differently although its inputs and files are the same."""
        texts = [text for _, text in self._expressions]
        texts += [text for _, _, step in self.steps for text in _undeclared_sql(step)]
        texts += [text for _, check in self.checks for text in _sql_of_expectation(check.model_dump())]
        return any(map(user_sql.is_volatile, texts))

    def fingerprint(
        self, versions: Sequence[object], folder: Path, digest: Callable[[list[Path]], str]
    ) -> str:
        """Changes whenever what it reads may have. `versions` are those of its inputs."""
        files = digest([folder / file for file in self.files()])
        suites = [folder / check.suite for _, check in self.checks if isinstance(check.suite, str)]
        volatile = self.is_volatile or any(map(_is_volatile_suite, suites))
        return fingerprint([versions, files, token_hex() if volatile else None])

    def query_fingerprint(
        self, versions: Sequence[object], folder: Path, digest: Callable[[list[Path]], str]
    ) -> str:
        """Changes whenever the result of its `sql` may have. `versions` are those of what that reads."""
        files = digest([folder / read.name for _, read in self._in_query if read.kind == "file"])
        return fingerprint([versions, files, token_hex() if user_sql.has_volatile_part(self.query) else None])

    @cached_property
    def _looked_up(self) -> list[tuple[Place, str]]:
        named = [(place, name) for place, _, step in self.steps for name in step.inputs()]
        # A reference to a table can wait for the release. A source has no version there, so it is an input.
        for place, check, reference in self.references():
            if not check.awaits_the_release or self.declared.get(reference.table) == "source":
                named.append((place, reference.table))
        return [*named, *self._tables_in(self._queried)]

    def _tables_in(self, reads: Iterable[tuple[Place, Input]]) -> list[tuple[Place, str]]:
        return [(place, spelled(read.name, self.declared)) for place, read in reads if read.kind == "table"]

    @cached_property
    def _in_query(self) -> list[tuple[Place, Input]]:
        reads = user_sql.inputs_of(self.query) if self.query else ()
        return [((*self.place, "sql", Line(read.line)), read) for read in reads]

    @cached_property
    def _expressions(self) -> list[tuple[Place, str]]:
        of_steps = [(place, text) for place, _, step in self.steps for text in sql_of(step.column_lineage())]
        return [*of_steps, *((p, check.check.where) for p, check in self.checks if check.check), *self.sql]

    @cached_property
    def _queried(self) -> list[tuple[Place, Input]]:
        trees = ((place, user_sql.parse(text)) for place, text in self._expressions)
        return [(place, read) for place, tree in trees for read in user_sql.inputs_of(tree)]


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceNode(Node):
    path: str | None
    location: object
    """Equal for sources that read the same rows."""
    renames: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class TableNode(Node):
    invalid_query: InvalidQuery | None
    published: bool
    load: Any
    target: str
    splits: bool
    folds: bool
    test_where: str | None
    group: Sequence[str]
    """The columns whose rows the split keeps together."""

    def beside(self) -> list[str]:
        return published_beside((step for _, _, step in self.steps), self.load)

    def publishes(self) -> list[str]:
        return [self.name, *(f"{self.name}_{ending}" for ending in self.beside())]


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


def spelled(name: str, declared: Collection[str]) -> str:
    """SQL ignores letter case, also in the name of a table that stands beside another."""
    if name in declared:
        return name
    alike = (other for other in declared if f"{name.lower()}_".startswith(f"{other.lower()}_"))
    found = max(alike, key=len, default=None)
    return name if found is None else found + name[len(found) :].lower()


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


def _undeclared_sql(step: Step) -> Iterator[str]:
    """Any setting of a project's own step may be SQL."""
    if not step.is_built_in():
        yield from _texts(value for option, value in step.settings().items() if option != "columns")


def _is_volatile_suite(path: Path) -> bool:
    try:
        suite = json.loads(path.read_bytes())
    except (OSError, ValueError):
        # The gate reports a suite that cannot be read.
        return False
    return any(map(user_sql.is_volatile, _sql_of_expectation([suite])))


def as_subquery(unexpected_rows_query: str) -> str:
    return f"({unexpected_rows_query.replace('{batch}', 'batch').strip().rstrip(';')}\n)"


def _sql_of_expectation(settings: Any) -> Iterator[str]:
    for option, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
        if option == "unexpected_rows_query" and isinstance(value, str):
            yield as_subquery(value)
        elif option in ("row_condition", "$PARAMETER") and isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            yield from _sql_of_expectation(value)


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            yield from _texts(value.values() if isinstance(value, dict) else value)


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
