"""A file that was loaded while its last line was half written: the complete line replaces the cut row."""

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, outdated, without
from prepline.names import ORDER, UNIT
from prepline.runner.loads.arrivals import Arrival, at_rows, looked_up, of_units
from prepline.runner.loads.holdings import Holdings
from prepline.sql import FALSE, Sql, name, sql


def retract_cut_rows(held: Holdings, arrival: Arrival, cursor: Sql | None) -> Relation | None:
    """Take out the rows whose line now reads differently, put back what they displaced, and give them."""
    if not arrival.cut:
        return None
    line, values = at_rows({n: unit.last_row for n, unit in arrival.cut.items()}), held.rows.data_columns
    # Rows from a file's earlier contents may have had the same line.
    turns = looked_up({n: unit.turn for n, unit in arrival.cut.items() if unit.rewritten}, name(UNIT))
    latest = sql("coalesce(_order = {turns}, TRUE)", turns=turns)
    stores = [store for store in held.typed if store.rows]
    cut = stack([store.shaped(held.rows) for store in stores]).where(line).where(latest).store()
    if not arrival.anew:
        now = arrival.rows.where(line).store()
        were_whole = among(now.where(of_units(arrival.loaded)), cut, [UNIT, *values]).store()
        arrival.rows = without(arrival.rows, were_whole)
        cut = among(cut, now, [UNIT, *values], absent=True).store()
    if not cut.count():
        return None
    for store in stores:
        store.reshape(store.rows and without(store.rows, cut))
    if held.table.merges:
        _merge_again(held, cut, cursor)
    elif skipped := held.shadowed.rows:
        equal = among(among(skipped, cut, values), held.rows, values, absent=True).store()
        restored = without(equal, outdated(equal, values, None)).store()
        held.shadowed.reshape(without(skipped, restored))
        held.kept.reshape(stack([held.rows, restored]))
    return cut


def _merge_again(held: Holdings, cut: Relation, cursor: Sql | None) -> None:
    """The remaining rows with the keys of the cut ones."""
    key, none = held.key(cut), cut.where(FALSE)
    rows = stack([among(store.shaped(none), cut, key) for store in held.typed]).store()
    repeated = outdated(rows, [UNIT, *key], cursor)
    shadowed = outdated(without(rows, repeated), key, cursor)
    latest = without(rows, stack([repeated, shadowed]))
    for store, part in zip(held.typed, (latest, shadowed, repeated), strict=True):
        store.reshape(stack([among(store.shaped(none), rows, [ORDER], absent=True), part]))
