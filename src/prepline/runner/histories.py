"""Writes `<table>_history`: whole, or only the versions of the keys that changed."""

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.batch import Difference
from prepline.execution.matching import among
from prepline.incremental.edits import retyped_columns
from prepline.incremental.load import IncrementalLoad
from prepline.incremental.patching import Patch, is_read_in_order
from prepline.incremental.replay import Replay
from prepline.incremental.versions import history_rows, is_skipped_in_history
from prepline.names import ORDER, PARTITION
from prepline.runner.writing import TableWriter
from prepline.sql import FALSE


def write_history(
    load: IncrementalLoad, writer: TableWriter, replay: Replay, patch: Patch | None
) -> Difference | None:
    """`patch` is that of the table. Returns the difference in the history, if that was patched too."""
    earlier = writer.earlier_beside("history")
    keys = _changed_keys(load, replay, patch) if patch and earlier else None
    if earlier and keys is not None:
        if not keys.count():
            return Difference(earlier.where(FALSE))
        rows = history_rows(load.versions(keys), replay, load.log.ids)
        if difference := writer.patch_beside("history", rows, keys):
            return difference
    writer.write_beside("history", history_rows(load.versions(), replay, load.log.ids))
    return None


def _changed_keys(load: IncrementalLoad, replay: Replay, patch: Patch) -> Relation | None:
    """Those with a new entry in the log, or with a version that a joined change affects. None if unknown."""
    log, staged = load.log, load.staging.rows
    if log.rows is None or log.was_rewritten or retyped_columns(log.rows, staged.types):
        return None
    if is_read_in_order(load.context.spec, f"{load.name}_history"):
        return None
    changed = [log.rows.where(FALSE), *filter(None, [log.new_entries])]
    if patch.joined.keys:
        entries = log.rows.select(staged.drop([PARTITION]).types)
        if (affected := patch.joined.affected(entries, replay, is_skipped_in_history)) is None:
            return None
        changed.append(among(log.rows, affected, [ORDER]))
    return stack([rows.select(load.staging.key(staged)) for rows in changed]).store()
