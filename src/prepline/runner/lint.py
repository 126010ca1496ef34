"""Warnings about likely mistakes in a pipeline that do not stop a run."""

from collections.abc import Collection, Iterator

from prepline.errors import listing, suggest
from prepline.names import find, normalise
from prepline.privacy import sensitive_columns
from prepline.spec.pipeline import PipelineSpec
from prepline.state.context import Context


def of_table(name: str, context: Context, as_read: Collection[str]) -> Iterator[str]:
    table = context.spec.tables[name]
    yield from context.lineage.leaks.warnings.get(name, ())
    yield from _unknown_columns("target", [table.target] if table.target else [], context.columns_seen[name])
    yield from (
        _unknown_columns("columns", table.columns, context.draft.table(context.spec.address(name)).types)
        if table.columns
        else ()
    )
    earlier = context.draft.previous and context.draft.previous.document(f"table:{name}", "learned")
    if earlier and earlier["from"] == table.from_ and table.sql is None:
        yield from _lost_columns(earlier["columns"], as_read)


def of_pipeline(context: Context) -> Iterator[str]:
    if context.columns_seen.keys() == context.spec.tables.keys():
        seen = context.source_columns.union(*context.columns_seen.values())
        yield from unknown_sensitive(context.spec, seen, context.lineage.declared_sensitive)


def unknown_sensitive(spec: PipelineSpec, seen: Collection[str], declared: Collection[str]) -> Iterator[str]:
    """Warns of a misspelt name, which would hide nothing. A column's name before `rename` is valid too."""
    known = {*seen, *(old for source in spec.sources.values() for old in source.rename)}
    # An object is read as one column for each of its fields, which only the data shows to be sensitive.
    fields = [f"_{column}_" for column in sensitive_columns() - set(declared)]
    named = [
        c for c in spec.listed_as_sensitive() if not any(f"_{normalise(c)}_" in field for field in fields)
    ]
    yield from _unknown_columns("sensitive", named, known)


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
