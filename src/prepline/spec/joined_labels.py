"""A join that brings statistics of a split table's own labels back to its rows."""

from collections.abc import Iterator, Mapping

from prepline.names import normalise
from prepline.spec.document import Fault
from prepline.spec.outline import Outline, TableOutline
from prepline.spec.windows import reaches
from prepline.steps.base import Step
from prepline.user_sql import columns_in


def joined_label_faults(outline: Outline, order: list[str]) -> Iterator[Fault]:
    """`order` has each table after those that it reads."""
    ancestry: dict[str, list[TableOutline]] = {}
    sources: dict[str, set[str]] = {}
    for name in order:
        table = outline.tables[name]
        parents = [origin for _, origin in table.origins if outline.maker(origin, name) == origin]
        ancestry[name] = [table, *{id(t): t for parent in parents for t in ancestry[parent]}.values()]
        sources[name] = {origin for _, origin in table.origins if origin not in parents}
        sources[name] |= {source for parent in parents for source in sources[parent]}
    for name, line in ancestry.items():
        target = next((table.target for table in line if table.target), None)
        if not (target and any(table.splits for table in line)):
            continue
        for place, _, step in (item for table in line for item in table.steps):
            for joined in (other for other in step.inputs() if outline.maker(other, name) == other):
                if sources[joined] & sources[name] and (made := _statistic_of(target, ancestry[joined])):
                    yield (
                        place,
                        f"{joined!r} holds `{made}` over the rows that {name!r} splits, so test rows' labels "
                        f"would leak into training. In {joined!r}, `filter` for other rows, such as earlier ones.",
                    )


def _statistic_of(target: str, line: list[TableOutline]) -> str | None:
    steps = [step for table in line for _, _, step in table.steps]
    if any(step.step_name() == "filter" for step in steps):
        return None
    pooled = (text for step in steps for text in _pooled(step))
    return next((text for text in pooled if normalise(target) in map(normalise, columns_in(text))), None)


def _pooled(step: Step) -> list[str]:
    measures: Mapping[str, str] = step.settings()["measures"] if step.step_name() == "aggregate" else {}
    return [*measures.values(), *(reach.text for reach in reaches(step) if reach.pools)]
