"""Files of one source that were saved in different countries, and so differ in their decimal mark."""

from collections.abc import Sequence

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.sources.spelling import numbers
from prepline.sources.spelling.rules import Asked, Seen, trimmed
from prepline.sources.spelling.survey import survey
from prepline.sql import name


def with_one_mark(parts: list[Relation], delimiters: Sequence[str | None]) -> tuple[list[Relation], set[str]]:
    """The parts with decimal commas turned to points, if others have points; and the columns concerned.

    Files with the same delimiter are taken to have the same mark.
    """
    groups: dict[str, list[Relation]] = {}
    for part, delimiter in zip(parts, delimiters, strict=True):
        if delimiter:
            groups.setdefault(delimiter, []).append(part)
    if len(groups) < 2:
        return parts, set()
    seen = {delimiter: _values(stack(group).store()) for delimiter, group in groups.items()}
    columns = {column for each in seen.values() for column in each}
    numeric = {c for c in columns if all(_are_bare_numbers(each.get(c, [])) for each in seen.values())}
    marks = {
        delimiter: numbers.marks_shown([value for c in numeric for value in each.get(c, [])])
        for delimiter, each in seen.items()
    }
    if {","} not in marks.values() or {"."} not in marks.values():
        return parts, set()
    return [
        part.with_columns({c: numbers.bare(trimmed(name(c)), ",") for c in part.columns if c in numeric})
        if delimiter and marks[delimiter] == {","}
        else part
        for part, delimiter in zip(parts, delimiters, strict=True)
    ], numeric


def _values(rows: Relation) -> dict[str, list[Seen]]:
    surveys = survey(rows, [Asked(column) for column in rows.data_columns], whole=True)
    return {column: found.values for column, found in surveys.items()}


def _are_bare_numbers(seen: Sequence[Seen]) -> bool:
    bare = all(each.shape in numbers.NUMBER_SHAPES and each.sign is None for each in seen)
    return bare and not numbers.looks_like_codes(seen)
