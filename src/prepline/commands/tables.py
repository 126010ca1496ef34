"""A published table, or one side or fold of it."""

from prepline.commands.published import Published
from prepline.commands.replay import without_fold
from prepline.engines import Relation
from prepline.errors import UsageError, suggest
from prepline.names import SPLIT
from prepline.sql import name, sql
from prepline.warehouse.release import OWN_SCHEMA, existing


def table_rows(
    published: Published, table: str, *, split: str | None = None, fold: int | None = None
) -> Relation:
    """`table` may also be a sample, a summary, a cuboid or `quarantine.<table>`."""
    if split not in (None, "train", "test"):
        raise UsageError(f"there is no side {split!r}. Choose train or test.")
    rows = _stored(published, table) if fold is None else without_fold(published, table, fold).in_order()
    if split is None:
        return rows
    if SPLIT not in rows.types:
        raise UsageError(
            f"{table} has no training and test rows. Give it a `split`; with folds, choose a `--fold`."
        )
    return rows.where(sql("{x} = {side}", x=name(SPLIT), side=split))


def _stored(published: Published, table: str) -> Relation:
    release = published.release
    addresses = (
        address for address in existing(release.engine, release.catalog) if address.schema != OWN_SCHEMA
    )
    by_name = {".".join(address).removeprefix("main."): address for address in addresses}
    if (address := by_name.get(table.encode().lower().decode().removeprefix("main."))) is None:
        raise UsageError(f"the release has no table {table!r}. {suggest(table, by_name)}")
    return release.table(address)
