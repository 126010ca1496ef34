"""All that an incremental load holds of one table."""

from typing import Any, Literal

from prepline.engines import Relation
from prepline.execution.batch import one_after_another
from prepline.names import find
from prepline.runner.loads.kept import Kept, Rejected
from prepline.runner.loads.memory import LoadMemory
from prepline.sources import Source
from prepline.state.context import Context

_EXTENTS = {"last_row": "_row", "turn": "_order"}


class Holdings:
    """Replaced rows are kept for as long as their unit may show them again, and after that only counted."""

    def __init__(self, context: Context, name: str, remembered: dict[str, Any]) -> None:
        self.spec, self.name, self.table = context.spec, name, context.spec.tables[name]
        self.kept = Kept(context, name, "rows")
        self.shadowed = Kept(context, name, "shadowed")
        """Rows that another unit's row replaces or, under `append`, repeats. Read again, they are not new."""
        self.repeated = Kept(context, name, "repeated")
        """Rows that a later one of their own unit replaces. They count once, however often they are read."""
        self.rejected = Rejected(context, name, "rejected")
        self.typed = (self.kept, self.shadowed, self.repeated)
        self.memory = LoadMemory.stored_as(remembered if self.kept.rows else {})
        self.first_new = self.memory.next_order
        """From this `_order` on, rows came in this run."""

    @property
    def rows(self) -> Relation:
        assert self.kept.rows
        return self.kept.rows

    def key(self, rows: Relation) -> list[str]:
        """Under `append`, a key that only the steps make counts as none."""
        if self.table.merges or all(find(column, rows.types) for column in self.table.key):
            return [rows.column(column).name for column in self.table.key]
        return []

    def source(self, origin: str) -> Source | None:
        return None if self.spec.is_table(origin, self.name) else self.spec.sources[origin]

    def files_of(self, origin: str) -> list[int]:
        """The units of a source's files, and of a source that it replaces and that read files as it does."""
        origins = self.memory.origins
        left = {name for name in origins if name not in self.table.from_}
        alike = {origin, *(name for name in left if origins[name].options == origins[origin].options)}
        return [number for number, unit in self.memory.units.items() if unit.file and unit.origin in alike]

    def replaced(self) -> int:
        return self.memory.replaced + sum(
            kept.rows.count() for kept in (self.shadowed, self.repeated) if kept.rows
        )

    def numbered(self, parts: list[Relation]) -> list[Relation]:
        """With an `_order` after that of all rows so far."""
        ordered, self.memory.next_order = one_after_another(parts, self.memory.next_order)
        return ordered

    def note(self, extent: Literal["last_row", "turn"], rows: Relation) -> None:
        template = "SELECT _unit, coalesce(max({x}), 0) FROM {rows} GROUP BY _unit"
        for number, greatest in rows.fetch(template, x=rows.column(_EXTENTS[extent]).sql):
            setattr(self.memory.units[number], extent, greatest)

    def clear(self) -> None:
        self.memory, self.first_new = LoadMemory(), 0
        for kept in (*self.typed, self.rejected):
            kept.reshape(None)
