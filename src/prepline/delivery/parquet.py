"""Writes a delivery's tables as new Parquet files, and then the manifest that lists them."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex

from prepline.delivery.folder import Folder, Json
from prepline.delivery.tables import DeliveredTable, Shipment
from prepline.engines.parquet import with_leaves
from prepline.errors import DataError, at, listing
from prepline.names import find
from prepline.plain import fingerprint
from prepline.privacy import is_sensitive
from prepline.sql import Sql, cast, count_where, name, names, sql, try_cast

MANIFEST = "_manifest.json"
RECORD = "_prepline_files.json"
"""Lists each file before it is written, so that those of a killed run can be told from other people's."""
MOST_PARTITIONS = 10_000
# Parquet would round the first three to a double, and an interval to milliseconds, or refuse a negative one.
_WIDE_INTEGERS, _AS_TEXT = ("HUGEINT", "UHUGEINT", "BIGNUM"), ("INTERVAL", "TIME WITH TIME ZONE")


def send_as_parquet(shipment: Shipment, root: Path) -> dict[str, int]:
    """The number of rows of each table that was sent."""
    folder, partitions = Folder(shipment, root), _partitions(shipment)
    manifest, record = folder.read(MANIFEST), folder.read(RECORD)
    before, entries, local = manifest.get("tables", {}), {}, {}
    for table in shipment.tables:
        version = fingerprint([table.version, partitions[table.name]])
        entry = before.get(table.name, {})
        if entry.get("version") != version or not folder.has_all(table.name, entry["files"]):
            with at(f"table {table.name}"):
                entry, local[table.name] = _written(shipment, table, partitions[table.name])
            entry["version"] = version
        entries[table.name] = entry | {"description": table.comment, "comments": dict(table.comments)}
    known, owner = set(record.get("files", ())), shipment.owner
    if entries == before and (manifest.get("pipeline"), manifest.get("warehouse")) == (
        owner.pipeline,
        owner.warehouse,
    ):
        # A table may have left because it became sensitive, so its files do not wait for the next change.
        _remove(folder, known, {file for file in known if any(file.startswith(f"{t}/") for t in entries)})
        return {}
    # A reader may still be working from the last manifest, so its files stay for one more delivery.
    kept = _files(entries.values()) | _files(before.values())
    folder.write(RECORD, files=sorted(known | kept))
    folder.upload({file: path for files in local.values() for file, path in files.items()})
    folder.write(
        MANIFEST, release=shipment.release, delivered_at=datetime.now(UTC).isoformat(), tables=entries
    )
    _remove(folder, known, kept)
    return {table: entries[table]["rows"] for table in local}


def _remove(folder: Folder, known: set[str], kept: set[str]) -> None:
    if known - kept and folder.remove(sorted(known - kept)):
        folder.write(RECORD, files=sorted(kept))


def _files(entries: Iterable[Json]) -> set[str]:
    return {file for entry in entries for file in entry["files"]}


def _partitions(shipment: Shipment) -> dict[str, list[str]]:
    wanted, found = shipment.delivery.partition_by, {}
    for table in shipment.tables:
        columns = [column for spelling in wanted if (column := find(spelling, table.rows.types))]
        found[table.name] = columns if len(columns) == len(wanted) else []
    if hidden := [column for columns in found.values() for column in columns if is_sensitive(column)]:
        raise DataError(
            f"{hidden[0]!r} is `sensitive`, and `partition_by` would put its values in paths. Choose another."
        )
    if wanted and found and not any(found.values()):
        raise DataError(f"none of its tables has all the columns of `partition_by`: {listing(wanted)}.")
    return found


def _written(
    shipment: Shipment, table: DeliveredTable, partitions: Sequence[str]
) -> tuple[Json, dict[str, Path]]:
    """Its entry in the manifest, and its files in the scratch folder, by their paths in the delivery."""
    engine, rows = shipment.engine, table.rows.project(_exact_columns(table))
    folder, stem = engine.scratch / token_hex(8), f"{shipment.release}-{token_hex(2)}"
    if partitions:
        [(count,)] = rows.fetch("SELECT count(*) FROM (SELECT DISTINCT {x} FROM {rows})", x=names(partitions))
        if count > MOST_PARTITIONS:
            raise DataError(
                f"`partition_by` would make {count:,} folders, and {MOST_PARTITIONS:,} is the limit. Partition by "
                "a column with fewer values, such as the year."
            )
    # An empty table has no partition, and one file that shows its columns.
    layout = (
        sql("PARTITION_BY ({x})", x=names(partitions))
        if partitions and count
        else sql("FILE_SIZE_BYTES '512MB'")
    )
    template = (
        "COPY (SELECT * FROM {rows}) TO {folder} (FORMAT parquet, FILENAME_PATTERN {pattern}, {layout})"
    )
    [(size,)] = engine.fetch(
        sql(template, rows=rows.sql, folder=str(folder), pattern=stem + "-{i}", layout=layout)
    )
    files = {
        f"{table.name}/{path.relative_to(folder).as_posix()}": path
        for path in sorted(folder.rglob("*.parquet"))
    }
    entry = {
        "rows": size,
        "columns": dict(rows.types),
        "partition_by": list(partitions),
        "files": list(files),
    }
    return entry, files


def _exact_columns(table: DeliveredTable) -> dict[str, Sql]:
    columns = {}
    for column, kind in table.rows.types.items():
        x = name(column)
        if kind in _WIDE_INTEGERS:
            too_wide = sql("{x} IS NOT NULL AND {fit} IS NULL", x=x, fit=try_cast(x, "DECIMAL(38,0)"))
            x = cast(x, "VARCHAR" if table.rows.aggregate([count_where(too_wide)])[0] else "DECIMAL(38,0)")
        elif (stored := with_leaves(kind, _exact_type)) != kind:
            x = cast(x, stored)
        columns[column] = x
    return columns


def _exact_type(kind: str) -> str:
    return "VARCHAR" if kind in (*_WIDE_INTEGERS, *_AS_TEXT) else kind
