"""Warnings about what a run would otherwise pass over in silence."""

from collections.abc import Collection, Iterator

from prepline.errors import listing, suggest
from prepline.names import ENTITY, FOLD, SPLIT, find
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.table import Table
from prepline.spec.windows import reaches
from prepline.state.context import Context


def of_table(name: str, context: Context, as_read: Collection[str]) -> Iterator[str]:
    table = context.spec.tables[name]
    yield from _crossing_windows(table, context.columns_seen[name])
    yield from _unknown_columns("target", [table.target] if table.target else [], context.columns_seen[name])
    earlier = context.draft.previous and context.draft.previous.document(f"table:{name}", "learned")
    if earlier and earlier["from"] == table.from_:
        yield from _lost_columns(earlier["columns"], as_read)


def of_pipeline(context: Context) -> Iterator[str]:
    if context.columns_seen.keys() == context.spec.tables.keys():
        seen = set().union(*context.columns_seen.values())
        yield from unknown_sensitive(context.spec, seen)


def unknown_sensitive(spec: PipelineSpec, seen: Collection[str]) -> Iterator[str]:
    """A misspelt name would hide nothing. A source's own names count, also those that it renames."""
    known = {*seen, *(old for source in spec.sources.values() for old in source.rename)}
    named = [*spec.sensitive, *(column for table in spec.tables.values() for column in table.sensitive)]
    yield from _unknown_columns("sensitive", named, known)


def _crossing_windows(table: Table, seen: Collection[str]) -> Iterator[str]:
    """Statistics over all rows are refused with the file. The other windows may or may not leak."""
    split = table.split
    if not (split or SPLIT in seen or FOLD in seen):
        return
    group = [ENTITY] if split is None or split.group is None else split.group or []
    for step in table.steps():
        for reach in reaches(step, group):
            # Under a split by time, rows that look back see only their past.
            if not (reach.looks_back and split and split.test_where):
                yield (
                    f"step {step.step_name()}: `{reach.text}` reads other rows, so training rows may carry "
                    "values of test rows. Name its PARTITION BY columns in the split's `group`, or split by time "
                    "and look only back."
                )


def _lost_columns(before: Collection[str], now: Collection[str]) -> Iterator[str]:
    if lost := [column for column in before if column not in now]:
        new = [column for column in now if column not in before]
        remedy = (
            f" If {listing(map(repr, new))} took the place, say so in the source's `rename`." if new else ""
        )
        yield f"the rows no longer have {listing(map(repr, lost))}, as they had for the last release.{remedy}"


def _unknown_columns(option: str, named: Collection[str], seen: Collection[str]) -> Iterator[str]:
    shown = sorted(column for column in seen if not column.startswith("_"))
    for column in named:
        if find(column, seen) is None:
            yield f"`{option}` names {column!r}, but there is no such column. {suggest(column, shown)}"
