"""Sends a release's tables to PostgreSQL or to Parquet files.

Each destination records which version of a table it has, so nothing here needs to remember a failure.
"""

import time
from collections.abc import Callable, Collection
from pathlib import Path

from prepline import extras
from prepline.delivery.owners import Owner
from prepline.delivery.tables import Shipment, shipment_for
from prepline.errors import at
from prepline.privacy import hiding
from prepline.remote.location import Location
from prepline.report import DeliveryReport
from prepline.spec.delivery import Delivery
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.objects import Claim
from prepline.warehouse.release import open_release


def require_libraries(delivery: Delivery) -> None:
    if delivery.path:
        Location(delivery.path).require_library()
    else:
        extras.require("psycopg")


def deliver(
    name: str,
    delivery: Delivery,
    claim: Claim,
    *,
    root: Path,
    sensitive: Collection[str],
    warn: Callable[[str], None],
    memory_limit: str | None = None,
    take_over: bool = False,
) -> DeliveryReport:
    """Call it under the warehouse's lock, so that deliveries come in the order of their releases."""
    started, scratch = time.perf_counter(), Warehouse(claim.warehouse).scratch
    with at(f"delivery {name}"), open_release(claim.warehouse, memory_limit, scratch) as release:
        require_libraries(delivery)
        owner = Owner.of(claim, release, take_over=take_over)
        shipment = shipment_for(
            name, delivery, release, claim, owner, sensitive, lambda text: warn(f"delivery {name}: {text}")
        )
        with hiding(shipment.sensitive):
            sent = _send(shipment, root)
    return DeliveryReport(
        status="delivered" if sent else "unchanged",
        place=delivery.place,
        sent=sent,
        unchanged=[table.name for table in shipment.tables if table.name not in sent],
        seconds=time.perf_counter() - started,
    )


def _send(shipment: Shipment, root: Path) -> dict[str, int]:
    if shipment.delivery.path:
        from prepline.delivery.parquet import send_as_parquet

        return send_as_parquet(shipment, root)
    from prepline.delivery.postgres import send_to_postgres

    return send_to_postgres(shipment)
