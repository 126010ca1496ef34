"""Partial runs: what is selected, and what stays as released because it is not, has failed or is held back."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from prepline.errors import Blocked, PreplineError, UsageError, counted, error_text, listing, suggest
from prepline.spec.graph import Graph
from prepline.spec.nodes import Node
from prepline.state.inputs import Inputs
from prepline.state.store import StateStore


class LeftOut:
    def __init__(self, inputs: Inputs, selected: Collection[Node]) -> None:
        self._inputs, self._context, self._graph = inputs, inputs.context, inputs.spec.dag
        self.unselected = [node for node in self._graph.nodes() if node not in selected]
        self.errors: dict[Node, Exception] = {}
        """Of those that failed, or that would have broken another table's references."""
        self.failed: list[Node] = []
        self.skipped: list[Node] = []
        self._restored: list[Node] = []
        self._require_parents(selected)
        self._keep(self.unselected)

    def __contains__(self, node: Node) -> bool:
        return node in self.unselected or node in self.failed or node in self.skipped

    def __bool__(self) -> bool:
        return bool(self.unselected or self.errors)

    @property
    def is_everything(self) -> bool:
        return all(node in self for node in self._graph.nodes())

    def hold_back(self, node: Node, error: Exception, *, at_fault: bool = True) -> None:
        """With all that is built from it."""
        self.errors[node] = error
        self.failed += [node] if at_fault else []
        self.skip(node)

    def skip(self, node: Node) -> None:
        """Holds it back for an error that is already known."""
        self.skipped += [other for other in (node, *self._graph.below([node])) if other not in self]
        failed, skipped = ([held.name for held in nodes] for nodes in (self.failed, self.skipped))
        self._context.report.record_left_out(failed, skipped, error_text(self.error()))

    def restore(self) -> None:
        """Takes out of the draft all that this run did to what is held back."""
        draft = self._context.draft
        held = [node for node in (*self.failed, *self.skipped) if node not in self._restored]
        self._restored += held
        for node in held:
            draft.restore(node.owner)
        self._keep(held)
        # A bad file must not change the types that its source is read with later.
        built = {name for node in self._graph.nodes() if node not in self for name in node.inputs()}
        for source in self._graph.sources.keys() - built:
            draft.documents.discard_changes(f"source:{source}")

    def error(self) -> Exception:
        """One error that reports every failure."""
        errors = list(self.errors.values())
        if len(errors) == 1:
            return errors[0]
        whole, brief = (
            "\n".join([f"{counted(len(errors), 'failure')}:", *_grouped(errors, redacted)])
            for redacted in (False, True)
        )
        return (Blocked if all(isinstance(e, Blocked) for e in errors) else PreplineError)(whole, brief)

    def stale(self) -> list[Node]:
        """Those that are left as they are, although a table that they are built from has changed."""
        tables, documents = self._context.tables, self._context.draft.documents
        stale: list[Node] = []
        for node in (node for node in self._graph.nodes() if node in self):
            if not (state := documents.earlier(node.owner, "memory")):
                continue
            # Earlier versions did not record what was read, and published only whole runs.
            read, parents = state.get("parents") or {}, self._graph.parents(node)
            changed = (
                tables[parent].version != read[parent]
                if parent in read
                else tables[parent].version > state["version"]
                for parent in parents
            )
            if any(changed) or any(self._graph.tables[parent] in stale for parent in parents):
                stale.append(node)
        return stale

    def _keep(self, nodes: Sequence[Node]) -> None:
        self._context.draft.history.leave_out(node.owner for node in nodes)
        for node in nodes:
            if node.kind == "table":
                StateStore(node.name, self._inputs).keep()

    def _require_parents(self, selected: Collection[Node]) -> None:
        spec, objects = self._context.spec, self._context.draft.objects
        for node in selected:
            for name in (*node.inputs(), *(reference.table for _, _, reference in node.references())):
                maker = self._graph.maker(name, node.name if node.kind == "table" else None)
                if (
                    maker
                    and self._graph.tables[maker] in self.unselected
                    and spec.address(name) not in objects
                ):
                    raise UsageError(
                        f"{node.kind} {node.name} needs {name!r}, which is neither selected nor in the release. "
                        f"Add `--select +{maker}`."
                    )


def _grouped(errors: Sequence[Exception], redacted: bool) -> Iterator[str]:
    """One bad source gives the same error in each table that reads it."""
    places: dict[str, list[str]] = {}
    for error in errors:
        shown = error.redacted() if redacted and isinstance(error, PreplineError) else error
        first, *rest = shown.places if isinstance(shown, PreplineError) and shown.places else [""]
        cause = shown.message if isinstance(shown, PreplineError) else error_text(shown)
        places.setdefault("".join(f", {place}" for place in rest) + f": {cause}", []).append(first)
    for cause, firsts in places.items():
        yield "- " + (listing(firsts) + cause).lstrip(":, ").replace("\n", "\n  ")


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
