"""Schema drift: columns that leave or join a source. A renamed one would be split in two in the staged rows."""

from collections import defaultdict
from collections.abc import Callable

from prepline.errors import Blocked, counted, listing
from prepline.execution.matching import among
from prepline.incremental.increment import Increment, in_partitions
from prepline.incremental.staging import Staging
from prepline.incremental.upsert import UpsertResult
from prepline.names import find
from prepline.sources import Source
from prepline.sql import expr, sql


def follow_columns(staging: Staging, increment: Increment, warn: Callable[[str], None]) -> None:
    """Note the columns that were read, and block where one leaves as another arrives."""
    origin, source = staging.state.origins[increment.origin], staging.source(increment.origin)
    columns, absent = origin.columns, origin.absent
    if staging.current.rows and (increment.edited or not columns):
        columns, absent = _from_kept_rows(staging, increment)
    were_absent, earlier = set(absent), "the earlier rows"
    for file, header in increment.headers.items() if source else ():
        left = [column for column in columns if column not in header and column not in absent]
        if left and source and not source.columns and (new := [c for c in header if c not in columns]):
            raise Blocked(
                f"{file or f'source {increment.origin}'} lacks {listing(map(repr, left))} of {earlier}, and has the "
                f"new {listing(map(repr, new))}. If that is another name for it, give the source "
                f"`rename: {{{new[0]}: {left[0]}}}`. If not, list the `columns` to read."
            )
        columns = dict.fromkeys(header, staging.first_new) | columns
        absent, earlier = [column for column in columns if column not in header], str(file)
    columns = dict.fromkeys(increment.columns, staging.first_new) | columns
    if not source:
        absent = [column for column in columns if column not in increment.columns]
    staging.state.update_origin(increment.origin, columns=columns, absent=absent)
    left = [column for column in absent if column not in were_absent and column not in increment.columns]
    if left := [column for column in left if not source or _is_read(source, column)]:
        title = f"source {increment.origin}" if source else increment.origin
        warn(f"{title} no longer has {listing(map(repr, left))}, so its new rows are null there.")


def refuse_blanking(staging: Staging, increment: Increment, merged: UpsertResult) -> None:
    """Block where a row would lose a value because its next version lacks the column."""
    origin, source = staging.state.origins[increment.origin], staging.source(increment.origin)
    lacking: dict[str, list[str | None]] = defaultdict(list)
    for file, header in increment.headers.items() if source else ():
        for column in origin.columns.keys() - header:
            lacking[column].append(file)
    for column, files in sorted(lacking.items()):
        if source and column in merged.added.types and _is_read(source, column):
            theirs = expr(
                "{own} AND coalesce(_file, '') IN ({files})",
                own=staging.came_from(increment.origin, merged.added),
                files=[file or "" for file in files],
            )
            had_a_value = merged.removed.where(merged.removed.column(column).is_present)
            blanking = among(merged.added.where(theirs), had_a_value, staging.key(merged.added))
            count, file = blanking.aggregate([sql("count(*)"), sql("min(_file)")])
            if count:
                raise Blocked(
                    f"{file or f'source {increment.origin}'} lacks {column!r}, so merging it would blank that column "
                    f"in {counted(count, 'published row')}. If it has another name there, give the source a "
                    "`rename`. If it is gone for good, list the other `columns` in the source."
                )


def _from_kept_rows(staging: Staging, increment: Increment) -> tuple[dict[str, int], list[str]]:
    """An origin's `columns` and `absent`. After an edit, only the columns that still hold values can be split."""
    origin = staging.state.origins[increment.origin]
    rows = staging.rows.where(staging.came_from(increment.origin, staging.rows))
    [latest] = rows.aggregate([sql("max_by(_unit, _order)")])
    filled = rows.filled(rows.data_columns)
    columns = {column: origin.columns.get(column, 0) for column in filled}
    return columns, sorted({*filled} - {*rows.where(in_partitions([latest])).filled(filled)})


def _is_read(source: Source, column: str) -> bool:
    listed = [source.rename.get(spelling, spelling) for spelling in source.columns or [column]]
    return any(find(spelling, [column]) for spelling in listed)
