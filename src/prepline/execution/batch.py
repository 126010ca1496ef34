"""The rows that a table starts from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import listing
from prepline.names import ORDER
from prepline.sources import Reading
from prepline.sql import cast, expr, name, names, sql


@dataclass(frozen=True)
class Difference:
    """How rows differ from those of the last release."""

    added: Relation
    removed: Relation | None = None


@dataclass
class Batch:
    rows: Relation
    rejected: Relation | None = None
    replaced: int = 0
    """The number of rows that later versions have replaced."""
    sources: dict[str, int] = field(default_factory=dict)
    """The number of rows read from each input in this run."""
    snapshot: dict[str, int] = field(default_factory=dict)
    """The same counts, only for the inputs that were read whole and replace their earlier rows."""
    new: Relation | None = None
    """For an incremental load, the rows that arrived."""
    difference: Difference | None = None
    """Set if the last release's rows are unchanged, apart from these."""
    changed: bool = True


def full_batch(readings: dict[str, Reading], warn: Callable[[str], None]) -> Batch:
    rejected = [reading.rejected for reading in readings.values() if reading.rejected is not None]
    parts = [reading.rows for reading in readings.values()]
    counts = {origin: rows_read(reading) for origin, reading in readings.items()}
    return Batch(
        rows=stacked(parts if len(parts) == 1 else numbered_in_sequence(parts)[0], warn),
        rejected=stack(rejected) if rejected else None,
        sources=counts,
        snapshot=counts,
    )


def rows_read(reading: Reading) -> int:
    return reading.rows.count() + (reading.rejected.count() if reading.rejected else 0)


def stacked(parts: Sequence[Relation], warn: Callable[[str], None]) -> Relation:
    def on_text(column: str, types: list[str]) -> None:
        warn(f"{column!r} is {listing(types)} in its sources, so it is text. Declare it in their `types`.")

    return stack(parts, on_text)


def numbered_in_sequence(parts: Sequence[Relation], start: int = 0) -> tuple[list[Relation], int]:
    """Numbers the parts' `_order` in sequence from `start`. Also returns the next free number."""
    ordered = []
    for part in parts:
        count, low, high = part.aggregate([sql("count(*)"), sql("min(_order)"), sql("max(_order)")])
        if count and high - low > max(2**32, 64 * count):
            # Load after load, such sparse numbers would overflow.
            template = "SELECT {columns}, row_number() OVER (ORDER BY _order) AS _order FROM {rows}"
            part = part.query(template, columns=names(c for c in part.types if c != ORDER)).store()
            low, high = 1, count
        shifted = expr("{order} + {shift}", order=name(ORDER), shift=cast(start - (low or 0), "BIGINT"))
        ordered.append(part.with_columns({ORDER: shifted}))
        start += high - low + 1 if count else 0
    return ordered, start
