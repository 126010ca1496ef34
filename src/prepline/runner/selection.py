"""`--select`: the tables and outputs that a run builds."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from prepline.errors import UsageError, suggest
from prepline.spec.graph import Graph, Node


def selected(graph: Graph, selectors: Sequence[str]) -> list[Node]:
    """In the order of building. An unpublished table is built with whatever reads it."""
    if not selectors:
        return graph.nodes()
    chosen = {
        node
        for selector in selectors
        for part in _parts(graph, selector)
        for node in _selected_by(graph, part)
    }
    for node in reversed(graph.nodes()):
        parents = (graph.tables[parent] for parent in graph.parents(node)) if node in chosen else ()
        chosen |= {parent for parent in parents if not parent.published}
    return [node for node in graph.nodes() if node in chosen]


def _parts(graph: Graph, selector: str) -> list[str]:
    """Commas and spaces separate several, unless they are part of a name."""
    whole = any(node.name == selector.strip("+") for node in (*graph.nodes(), *graph.sources.values()))
    return [selector] if whole else selector.replace(",", " ").split() or [selector]


def _selected_by(graph: Graph, selector: str) -> Iterator[Node]:
    name = selector.removeprefix("+").removesuffix("+")
    pattern = graph.maker(name) or name

    def matching(nodes: Sequence[Node]) -> list[Node]:
        return [n for n in nodes if n.name == pattern or fnmatchcase(n.name.lower(), pattern.lower())]

    nodes, sources = matching(graph.nodes()), matching(list(graph.sources.values()))
    if not (nodes or sources):
        known = [*(node.name for node in graph.nodes()), *graph.sources]
        raise UsageError(f"`--select {selector}` matches nothing. {suggest(name, known)}")
    below = graph.below([*nodes, *sources]) if selector.endswith("+") else []
    if not (nodes or below):
        remedy = (
            "No table reads it."
            if selector.endswith("+")
            else f"For all that reads it, say `--select {name}+`."
        )
        raise UsageError(f"`--select {selector}` matches only a source. {remedy}")
    yield from (*nodes, *below)
    if selector.startswith("+"):
        above = graph.ancestors(parent for node in nodes for parent in graph.parents(node))
        yield from (graph.tables[table] for table in above)
