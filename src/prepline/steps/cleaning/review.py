"""Holding suspect rows, and listing them in a file until a person has marked them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from prepline.columns import Column
from prepline.errors import counted
from prepline.privacy import is_sensitive
from prepline.sql import Sql, all_of, any_of, names, sql
from prepline.stats.asks import Learning, query, together
from prepline.steps.base import Change
from prepline.steps.cleaning.fences import Fences
from prepline.steps.cleaning.given import as_text, read_as
from prepline.steps.cleaning.marks import (
    BLANK,
    COLUMN,
    CORRECT,
    FOUND,
    VALUE,
    VERDICT,
    Mark,
    Marks,
    heading_of,
    lacks_key,
    load_marks,
)
from prepline.steps.scope import Scope

MOST_LISTED = 10_000


def review(path: str, fences: Mapping[Column, Fences], scope: Scope) -> Change:
    """The marks are applied here as well: a row that is let go must not pass on uncorrected."""
    change = Change(counts={(column.name, "outliers"): own.outside for column, own in fences.items()})
    if lacks_key(scope):
        return change
    marks = load_marks(path, scope, needs=[COLUMN, VERDICT]) or Marks(None, scope)
    change.remove = marks.dropped(fences)
    held = {}
    for column, own in fences.items():
        dealt_with = any_of([marks.is_settled(column), *([change.remove] if change.remove else [])])
        held[column] = all_of([own.outside, sql("NOT {dealt_with}", dealt_with=dealt_with)])
        change.quarantine.append((held[column], f"{column.name} is an outlier, held for review in {path}"))
        if marks.on(column.name, BLANK, CORRECT):
            change.columns[column.name] = marks.corrected(column)
    if not scope.new_data:
        change.inspect = _list_suspects(path, held, fences, marks, scope)
    return change


def _list_suspects(
    path: str, held: Mapping[Column, Sql], fences: Mapping[Column, Fences], marks: Marks, scope: Scope
) -> Learning[None]:
    listed: dict[str | None, dict[tuple[Any, ...], list[Mark]]] = defaultdict(lambda: defaultdict(list))
    for mark in marks.all:
        listed[mark.column][mark.key].append(mark)
    share = max(1, MOST_LISTED // max(1, len(held)))
    suspects = yield from together(
        query(
            """SELECT {keys}, {x}, {low}, {high} FROM {rows}
            WHERE {held} AND {keyed} ORDER BY {keys}, {x} LIMIT {most}""",
            keys=names(key.name for key in marks.keys),
            x=column.sql,
            low=fences[column].low,
            high=fences[column].high,
            held=condition,
            keyed=all_of(key.is_present for key in marks.keys),
            most=share,
        )
        for column, condition in held.items()
    )
    lines = [
        _line(key, column, found, (low, high), marks)
        for column, rows in zip(held, suspects, strict=True)
        for *key, found, low, high in rows
        if not any(mark.is_about(found) for mark in listed[column.name][tuple(map(read_as, key, marks.keys))])
    ]
    if lines:
        scope.outside.ask_review(path, lines)
    if waiting := sum(map(len, suspects)):
        more = " or more" if any(len(rows) == share for rows in suspects) else ""
        scope.warn(
            f"{counted(waiting, 'value')}{more} held for review. In {path}, give each a `{VERDICT}` "
            f"(keep, drop or blank) or the right `{VALUE}`, and run again."
        )


def _line(
    key: list[Any], column: Column, found: Any, limits: tuple[float, float], marks: Marks
) -> dict[str, str]:
    figures = {FOUND: as_text(found), "low": f"{limits[0]:.6g}", "high": f"{limits[1]:.6g}"}
    return {
        **{heading_of(part): as_text(value) for part, value in zip(marks.keys, key, strict=True)},
        COLUMN: column.name,
        **(dict.fromkeys(figures, "") if is_sensitive(column.name) else figures),
        VERDICT: "",
        VALUE: "",
    }
