"""Which tables of a release a delivery takes, and the version of each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.delivery.owners import Owner
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import listing
from prepline.names import comparable_name, find
from prepline.plain import fingerprint
from prepline.privacy import matches
from prepline.spec.delivery import Delivery, is_match
from prepline.warehouse.objects import Address, Claim
from prepline.warehouse.release import Release


@dataclass(frozen=True)
class DeliveredTable:
    name: str
    rows: Relation
    version: str
    """Changes whenever its rows or its columns may have."""
    comment: str | None
    comments: Mapping[str, str]
    """By column."""


@dataclass(frozen=True)
class Shipment:
    """What one delivery is to have."""

    name: str
    delivery: Delivery
    engine: DuckEngine
    release: str
    tables: Sequence[DeliveredTable]
    owner: Owner
    sensitive: Collection[str]
    warn: Callable[[str], None]


def shipment_for(
    name: str,
    delivery: Delivery,
    release: Release,
    claim: Claim,
    owner: Owner,
    declared_sensitive: Collection[str],
    warn: Callable[[str], None],
) -> Shipment:
    own = {
        address.name: owned.owner
        for address, owned in claim.objects_among(release.objects).items()
        if address.schema == "main" and not owned.of_source
    }
    states = {maker: release.document(maker, "memory") or {} for maker in set(own.values())}
    sensitive = {*map(comparable_name, declared_sensitive)}
    sensitive.update(*(state.get("sensitive", ()) for state in states.values()))
    tables = {t: _table(release, t, maker, states[maker]) for t, maker in own.items() if delivery.matches(t)}
    if absent := [pattern for pattern in delivery.tables if not any(is_match(t, pattern) for t in own)]:
        warn(f"the release has no table for {listing(absent)}.")
    withheld = [
        table
        for table in tables
        if not delivery.lists(table) and _may_be_sensitive(release, table, own, states[own[table]], sensitive)
    ]
    if withheld:
        warn(
            f"left out for `sensitive` columns: {listing(withheld, 25)}. To send one, list its name in `tables`."
        )
    chosen = [table for title, table in sorted(tables.items()) if title not in withheld]
    return Shipment(name, delivery, release.engine, release.run_id or "", chosen, owner, sensitive, warn)


def _table(release: Release, name: str, owner: str, state: Mapping[str, Any]) -> DeliveredTable:
    rows = release.table(Address("main", name))
    described = release.document(owner, "comments") or {}
    if described.get("address") != ["main", name]:
        described = {}
    columns = {find(spelling, rows.types): text for spelling, text in described.get("columns", {}).items()}
    comments = {column: text for column, text in columns.items() if column and text}
    version = fingerprint([state.get("version") or release.run_id, state.get("signature"), rows.types])
    return DeliveredTable(name, rows, version, described.get("text"), comments)


def _may_be_sensitive(
    release: Release, table: str, own: Mapping[str, str], state: Mapping[str, Any], sensitive: Collection[str]
) -> bool:
    """A summary, or a table that stands beside another, may hold that table's values under other names."""
    kind, _, owner = own[table].partition(":")
    parents = [owner] if kind == "table" else state.get("parents") or [*own]
    if sensitive and not own.keys() >= {*parents}:
        # It is made from a source or from an unpublished table.
        return True
    tables = (release.table(Address("main", name)) for name in {table, *parents} & own.keys())
    return bool(sensitive) and any(matches(column, sensitive) for rows in tables for column in rows.types)
