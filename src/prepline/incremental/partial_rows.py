"""A file that was loaded while its last line was half written: the complete line replaces the cut row."""

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, outdated, without
from prepline.incremental.arrivals import Arrival, at_rows, in_partitions, looked_up
from prepline.incremental.staging import Staging
from prepline.names import ORDER, PARTITION
from prepline.sql import FALSE, Sql, name, sql


def retract_cut_rows(staging: Staging, arrival: Arrival, cursor: Sql | None) -> Relation | None:
    """Take out the rows whose line now reads differently, put back what they displaced, and give them."""
    if not arrival.cut:
        return None
    line, values = (
        at_rows({n: partition.last_row for n, partition in arrival.cut.items()}),
        staging.rows.data_columns,
    )
    # Rows from a file's earlier contents may have had the same line.
    turns = looked_up(
        {n: partition.turn for n, partition in arrival.cut.items() if partition.rewritten}, name(PARTITION)
    )
    latest = sql("coalesce(_order = {turns}, TRUE)", turns=turns)
    stores = [store for store in staging.typed if store.rows]
    cut = stack([store.shaped(staging.rows) for store in stores]).where(line).where(latest).store()
    if not arrival.anew:
        now = arrival.rows.where(line).store()
        were_whole = among(now.where(in_partitions(arrival.loaded)), cut, [PARTITION, *values]).store()
        arrival.replace_rows(without(arrival.rows, were_whole))
        cut = among(cut, now, [PARTITION, *values], absent=True).store()
    if not cut.count():
        return None
    for store in stores:
        store.reshape(store.rows and without(store.rows, cut))
    if staging.table.merges:
        _merge_again(staging, cut, cursor)
    elif skipped := staging.shadowed.rows:
        equal = among(among(skipped, cut, values), staging.rows, values, absent=True).store()
        restored = without(equal, outdated(equal, values, None)).store()
        staging.shadowed.reshape(without(skipped, restored))
        staging.kept.reshape(stack([staging.rows, restored]))
    return cut


def _merge_again(staging: Staging, cut: Relation, cursor: Sql | None) -> None:
    """The remaining rows with the keys of the cut ones."""
    key, none = staging.key(cut), cut.where(FALSE)
    rows = stack([among(store.shaped(none), cut, key) for store in staging.typed]).store()
    repeated = outdated(rows, [PARTITION, *key], cursor)
    shadowed = outdated(without(rows, repeated), key, cursor)
    latest = without(rows, stack([repeated, shadowed]))
    for store, part in zip(staging.typed, (latest, shadowed, repeated), strict=True):
        store.reshape(stack([among(store.shaped(none), rows, [ORDER], absent=True), part]))
