"""What a row step's expressions could carry from the target, or from test rows."""

from collections.abc import Collection, Sequence

from prepline.names import FOLD, SPLIT
from prepline.sql import name
from prepline.steps.base import Change


def made_from(change: Change, origins: Sequence[str], present: Collection[str]) -> list[str]:
    """The further names under which the values of `origins` stand after the change.

    The first origin is the target, whose renaming the plan follows by itself.
    """

    def stems_from_them(column: str) -> bool:
        if column in change.beside:
            return change.beside[column] in origins
        return any(name(origin).text in change.columns[column].text for origin in origins)

    made = [column for column in change.columns if column not in present and stems_from_them(column)]
    renamed = [change.renames[column] for column in origins[1:] if column in change.renames]
    return [column for column in (*made, *renamed) if column not in origins]


def mixes_sides(change: Change, present: Collection[str]) -> bool:
    """For a change that looks across rows: whether they have sides, to which it pays no heed."""
    sides = [name(side).text for side in (SPLIT, FOLD) if side in present]
    texts = [value.text for value in (*change.columns.values(), *filter(None, [change.remove]))]
    return bool(sides) and not any(side in text for side in sides for text in texts)
