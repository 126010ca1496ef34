"""`prepline graph`: what depends on what, among tables or among columns."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from prepline.commands.column_links import ColumnLinks, Named, columns_meant
from prepline.commands.offline import released_types
from prepline.errors import UsageError, listing, suggest
from prepline.names import comparable_name
from prepline.spec.graph import Graph
from prepline.spec.nodes import Node, spelled
from prepline.spec.pipeline import PipelineSpec

REFERENCES = "references"
# Mermaid reads HTML and Markdown in a label. An underscore is safe only within a word.
_MARKUP = re.compile(r"[^\w. ]|(?<![^\W_])_|_(?![^\W_])|(?<=\d)\.(?= )")
_SHAPES = {"source": '[("{}")]', "table": '["{}"]'}


@dataclass(frozen=True)
class Vertex:
    id: str
    """Such as `table:sales` or `table:sales.amount`."""
    kind: str
    """`source`, `table`, `cube`, `sample` or `summary`."""
    name: str
    column: str | None = None
    published: bool = True

    def __str__(self) -> str:
        return self.name if self.column is None else f"{self.name}.{self.column}"


@dataclass(frozen=True)
class Edge:
    upstream: str
    downstream: str
    kind: str = "reads"
    """`reads` or `references`; between columns, `copies` or `computes`."""
    through: Sequence[str] = ()
    """The side tables that are read, or the query and the steps that make a column."""


@dataclass(frozen=True)
class Dependencies:
    nodes: Sequence[Vertex]
    """Each after those that it reads."""
    edges: Sequence[Edge]
    notes: Sequence[str] = field(default_factory=list)

    def around(self, ids: Collection[str]) -> "Dependencies":
        """All that these are made from, all that is made from them, and their own references."""
        reads = [edge for edge in self.edges if edge.kind != REFERENCES]
        above = _reached(ids, [(edge.downstream, edge.upstream) for edge in reads])
        below = _reached(ids, [(edge.upstream, edge.downstream) for edge in reads])
        edges = [e for e in reads if e.downstream in above or e.upstream in below]
        edges += [
            e for e in self.edges if e.kind == REFERENCES and (e.upstream in ids or e.downstream in ids)
        ]
        shown = {*ids, *(end for edge in edges for end in (edge.upstream, edge.downstream))}
        return replace(self, nodes=[node for node in self.nodes if node.id in shown], edges=edges)

    def text(self) -> str:
        """One line for each node, so that its length follows their number and not that of the paths."""
        nodes, incoming = {node.id: node for node in self.nodes}, defaultdict(list)
        for edge in self.edges:
            title = f"{nodes[edge.upstream]}" + (f" ({', '.join(edge.through)})" if edge.through else "")
            incoming[edge.downstream, edge.kind == REFERENCES].append(title)
        width, lines = min(max(len(str(node)) for node in self.nodes), 40), []
        for node in self.nodes:
            parts = [f"← {', '.join(read)}"] if (read := incoming[node.id, False]) else []
            parts += [f"refers to {', '.join(referred)}"] if (referred := incoming[node.id, True]) else []
            parts += [] if node.published else ["not published"]
            lines.append(f"{node.kind:7} {node!s:{width}}  {'; '.join(parts)}".rstrip())
        return "\n".join(lines)

    def mermaid(self) -> str:
        ids = {node.id: f"n{number}" for number, node in enumerate(self.nodes)}
        lines = ["flowchart LR"]
        for node in self.nodes:
            shape = _SHAPES.get(node.kind, '[["{}"]]') if node.published else '("{}")'
            lines.append(f"  {ids[node.id]}{shape.format(_label(str(node)))}")
        for edge in self.edges:
            arrow, words = ("-.->", [REFERENCES]) if edge.kind == REFERENCES else ("-->", edge.through)
            label = f'|"{_label(" ".join(words))}"|' if words else ""
            lines.append(f"  {ids[edge.upstream]} {arrow}{label} {ids[edge.downstream]}")
        return "\n".join(lines)


def _label(text: str) -> str:
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};", text)


def _reached(start: Collection[str], steps: Sequence[tuple[str, str]]) -> set[str]:
    following = defaultdict(list)
    for here, there in steps:
        following[here].append(there)
    reached, waiting = set(), list(start)
    while waiting:
        if (node := waiting.pop()) not in reached:
            reached.add(node)
            waiting += following[node]
    return reached


def dependencies(spec: PipelineSpec, focus: str | None = None) -> Dependencies:
    """`focus` is a source, a table or an output, or `name.column`."""
    graph = spec.dag
    nodes = [*graph.sources.values(), *graph.nodes()]
    whole = Dependencies(
        [Vertex(n.owner, n.kind, n.name, published=getattr(n, "published", True)) for n in nodes],
        [edge for node in graph.nodes() for edge in _edges_to(graph, node)],
    )
    if focus is None:
        return whole
    # A name may hold dots itself, so the longest one that is declared counts.
    known = [node.name for node in nodes]
    for end in (len(focus), *(dot.start() for dot in reversed(list(re.finditer(r"\.", focus))))):
        name = spelled(focus[:end], known)
        if (name := graph.maker(name) or name) not in known:
            continue
        if end == len(focus):
            return whole.around([node.owner for node in nodes if node.name == name])
        if name not in graph.tables and name not in graph.sources:
            raise UsageError(f"only the columns of tables and sources are traced, and {name} is neither.")
        return _column_lineage(spec, name, focus[end + 1 :])
    raise UsageError(
        f"the pipeline has no {focus.partition('.')[0]!r}. {suggest(focus.partition('.')[0], known)}"
    )


def _edges_to(graph: Graph, node: Node) -> Iterator[Edge]:
    reader = node.name if node.kind == "table" else None
    read: dict[str, list[str]] = defaultdict(list)
    for name in node.inputs():
        maker = graph.maker(name, reader)
        read[f"table:{maker}" if maker else f"source:{name}"] += [name] if maker not in (None, name) else []
    yield from (Edge(upstream, node.owner, through=beside) for upstream, beside in read.items())
    referred = (reference.table for _, _, reference in graph.tables[reader].references()) if reader else ()
    for upstream in dict.fromkeys(f"table:{m}" if (m := graph.maker(n)) else f"source:{n}" for n in referred):
        yield Edge(upstream, node.owner, REFERENCES)


def _column_lineage(spec: PipelineSpec, name: str, column: str) -> Dependencies:
    graph, known = spec.dag, {source: list(types) for source, types in released_types(spec)[0].items()}
    lineage, kind = ColumnLinks(graph, [column], known), "table" if name in graph.tables else "source"
    if kind == "table":
        columns = list(lineage.tables[name].columns)
    else:
        columns = list(map(comparable_name, known.get(name, [column])))
    if not (meant := [Named(kind, name, found) for found in columns_meant(column, columns)]):
        raise UsageError(f"{kind} {name} has no column {column!r}. {suggest(column, columns)}")
    links = list(lineage.all_links())
    places = {table: place for place, table in enumerate(graph.order())}
    named = sorted(
        dict.fromkeys([*(end for made, link in links for end in (link.origin, made)), *meant]),
        key=lambda n: (places[graph.maker(n.table) or ""], n.table) if n.kind == "table" else (-1, n.table),
    )
    ids = {n: f"{n.kind}:{n.table}.{n.column}" for n in named}
    found = Dependencies(
        [Vertex(ids[n], *n, n.kind == "source" or spec.address(n.table).schema == "main") for n in named],
        [
            Edge(ids[k.origin], ids[made], "copies" if k.is_copy else "computes", k.through)
            for made, k in links
        ],
    ).around([ids[n] for n in meant])
    return replace(found, notes=list(_doubts(graph, found.nodes, known)))


def _doubts(graph: Graph, nodes: Sequence[Vertex], known: Collection[str]) -> Iterator[str]:
    if unknown := list(dict.fromkeys(n.name for n in nodes if n.kind == "source" and n.name not in known)):
        yield f"No release has the columns of {listing(unknown)}, so each that may have a column is listed."
    for table in dict.fromkeys(n.name for n in nodes if n.kind == "table" and n.name in graph.tables):
        for _, _, step in graph.tables[table].steps:
            if step.column_lineage() is None:
                yield f"What step {step.step_name()} of {table} does to columns shows only in a run, and is left out."
