"""The parts of a pipeline that make sense, so that one fault does not hide the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from prepline.names import ENTITY
from prepline.spec.cube import Cube
from prepline.spec.document import Place
from prepline.spec.gate import Check
from prepline.spec.pipeline import OUTPUT_SECTIONS, maker_of
from prepline.spec.table import GATES, STEP_STAGES, parse_step, published_beside
from prepline.steps.base import Step

T = TypeVar("T")


@dataclass
class TableOutline:
    origins: list[tuple[Place, str]]
    load: Any
    splits: bool
    steps: list[tuple[Place, str, Step]]
    """Each with its place and stage."""
    checks: list[tuple[Place, Check]]
    group: list[str]
    """The columns whose rows the split keeps on one side."""
    target: str

    def beside(self) -> list[str]:
        return published_beside((step for _, _, step in self.steps), self.load)

    def reads(self) -> list[tuple[Place, str]]:
        return [*self.origins, *((place, name) for place, _, step in self.steps for name in step.inputs())]


@dataclass
class Outline:
    sources: list[str]
    tables: dict[str, TableOutline]
    outputs: dict[tuple[str, str], list[tuple[Place, str]]]
    """What each cube, sample and summary reads, by its section and name."""

    def maker(self, name: str, reader: str | None) -> str | None:
        return maker_of(name, reader, self.tables)

    def published_by(self, table: str) -> list[str]:
        return [table, *(f"{table}_{ending}" for ending in self.tables[table].beside())]

    @classmethod
    def of(cls, pipeline: Any) -> "Outline":
        """From models, or from the file's plain values."""
        tables = {
            name: _table(("tables", name), table) for name, table in _section(pipeline, "tables").items()
        }
        outputs = {
            (section, name): _output_reads((section, name), output)
            for section in OUTPUT_SECTIONS.values()
            for name, output in _section(pipeline, section).items()
        }
        return cls(list(_section(pipeline, "sources")), tables, outputs)


def _table(place: Place, table: Any) -> TableOutline:
    steps = [
        ((*place, stage, index), stage, step)
        for stage in STEP_STAGES
        for index, step in _valid(_field(table, stage), parse_step)
    ]
    checks = [
        ((*place, "expect", gate, index), check)
        for gate in GATES
        for index, check in _valid(_field(_field(table, "expect"), gate), Check.model_validate)
    ]
    split, load = _field(table, "split"), _field(table, "load") or "replace"
    given = ENTITY if _field(split, "group") is None else _field(split, "group") or []
    group = list(map(str, given)) if isinstance(given, list) else [str(given)]
    return TableOutline(
        _origins(place, table),
        load,
        split is not None,
        steps,
        checks,
        group,
        str(_field(table, "target") or ""),
    )


def _output_reads(place: Place, output: Any) -> list[tuple[Place, str]]:
    origins = _origins(place, output)
    cubes = _valid([output], Cube.model_validate) if place[0] == "cubes" else ()
    joined = [name for _, cube in cubes for name in cube.inputs() if name != cube.from_]
    return [*origins, *(((*place, "joins"), name) for name in joined)]


def _origins(place: Place, node: Any) -> list[tuple[Place, str]]:
    names = _field(node, "from")
    listed = names if isinstance(names, list) else [names]
    return [((*place, "from", i), str(name)) for i, name in enumerate(listed) if isinstance(name, str | int)]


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
