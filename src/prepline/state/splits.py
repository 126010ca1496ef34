"""Splits a table's rows so that each keeps its assignment from load to load."""

from collections.abc import Sequence
from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import at
from prepline.execution import Dataset
from prepline.execution.splitting import Splitter
from prepline.names import find, resolve
from prepline.plain import fingerprint
from prepline.state.context import Context, state_address
from prepline.state.tables import TableState
from prepline.steps.scope import Scope
from prepline.variables import salted
from prepline.warehouse.release import Address


@dataclass(frozen=True)
class SplitState:
    fingerprint: str = ""
    classes: Sequence[str] = ()
    """The target, if it holds classes."""
    trained: Sequence[str] = ()
    grouped: bool = False
    tables: Sequence[Address] = ()
    """Where the assignments are stored, if they are."""


def assignments_address(table: str) -> Address:
    """Warehouses store the table under this name, so it is fixed."""
    return state_address(table, "sides")


def split_rows(
    context: Context, table: str, data: Dataset, earlier: TableState
) -> tuple[Dataset, SplitState]:
    declared, seed, address = context.spec.tables[table], context.spec.seed, assignments_address(table)
    split, types = declared.split, data.rows.types
    assert split
    signature = salted(fingerprint([split.model_dump(exclude_defaults=True), seed, data.key]))
    # A rule needs no stored assignments. Rows without a key can be recognized only if the load stages them.
    lasting = not split.test_where and bool(data.key or declared.load != "replace")
    kept = context.draft.earlier(address) if lasting and earlier.split == signature else None
    target = data.target and (resolve if declared.target else find)(data.target, types)
    scope = Scope(types, data.key, target, seed, warn=context.warner(f"table {table}, split"))
    splitter = Splitter(split, scope)
    if kept is not None and earlier.trained:
        splitter = Splitter(split, scope, kept, earlier.trained, earlier.classes)
    grouped = splitter.is_grouped(data.rows)
    with at("split"):
        data = data.with_rows(splitter.mark(data.rows)).materialized()
    classes = splitter.classes(data.rows)
    if not lasting:
        return data, SplitState(signature, classes, grouped=grouped)
    trained = splitter.trained_strata(data.rows)
    _store_assignments(context, table, splitter, data.rows, grouped)
    return data, SplitState(signature, classes, trained, grouped, [address])


def _store_assignments(
    context: Context, table: str, splitter: Splitter, rows: Relation, grouped: bool
) -> None:
    """The assignments of deleted rows are kept too, since the rows may come back."""
    draft, address = context.draft, assignments_address(table)
    earlier, current = splitter.earlier, splitter.assignments(rows)
    if earlier is not None and not grouped and earlier.types == current.types:
        draft.patch(address, splitter.unmatched(current, draft.table(address)))
        return
    absent = [] if earlier is None else [splitter.unmatched(earlier, current)]
    draft.write(f"table:{table}", address, stack([current, *absent]))
