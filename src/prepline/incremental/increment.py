"""The rows that a run has read from one source or table, and how they relate to the staged rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from prepline.columns import Column
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, text_of
from prepline.incremental.state import Partition
from prepline.names import PARTITION, distinct_names
from prepline.sql import FALSE, TRUE, Sql, all_of, case, cast, expr, literal, name, sql, try_cast
from prepline.state.context import Range

SNAPSHOT = 0
"""The one partition of a table with `deletes`."""
EVERY_ROW = 2**62


@dataclass(frozen=True)
class Window:
    """A range of a cursor's values, with both ends."""

    column: str
    type: str
    """In which the values are compared."""
    first: Sql | None
    last: Sql | None = None
    has_nulls: bool = False
    """Whether rows without a readable value are inside."""

    @classmethod
    def of(cls, asked: Range, cursor: Column) -> "Window":
        first, last = (None if end is None else literal(end) for end in asked)
        # Text may hold times, and a type of whole seconds would round the end of a day up.
        local = any(isinstance(end, datetime) and not end.tzinfo for end in asked)
        compared_as = "TIMESTAMP" if local else cursor.type
        if compared_as == "VARCHAR":
            # A first load that finds no row in the range cannot infer the cursor's type.
            first, last = (end and cast(end, compared_as) for end in (first, last))
        return cls(cursor.name, compared_as, first, last)

    def contains(self, rows: Relation) -> Sql:
        if self.column not in rows.types:
            return literal(self.has_nulls)
        value = try_cast(name(self.column), self.type)
        ends = ((">=", self.first), ("<=", self.last))
        inside = all_of(sql("{x} {op} {end}", x=value, op=Sql(op), end=end) for op, end in ends if end)
        return expr("coalesce({inside}, {nulls})", inside=inside, nulls=self.has_nulls)


@dataclass(frozen=True)
class KeyWindow:
    """Some keys, none of which has a null."""

    keys: Relation

    def contains(self, rows: Relation) -> Sql:
        if not self.keys.types.keys() <= rows.types.keys():
            return FALSE
        aliases = dict(
            zip(distinct_names(["_key"] * len(self.keys.types), rows.types), self.keys.types, strict=True)
        )
        # Another origin may have widened a column of the staged rows.
        keys = self.keys.project({alias: try_cast(name(c), rows.types[c]) for alias, c in aliases.items()})
        matches = all_of(sql("{a} = {b}", a=name("k", alias), b=name(c)) for alias, c in aliases.items())
        return expr("EXISTS (SELECT 1 FROM {keys} AS k WHERE {matches})", keys=keys.sql, matches=matches)


@dataclass
class Increment:
    origin: str
    rows: Relation
    rejected: Relation | None
    read: int
    edited: bool
    """The source's options have changed."""
    reread: dict[int, Partition] = field(default_factory=dict)
    """The earlier state of each partition whose rows must be compared with the staged ones."""
    loaded: dict[int, int] = field(default_factory=dict)
    """For each other known partition, the last row that is unchanged since it was loaded."""
    full_read: bool = False
    """True if the unchanged rows were read too, and replace their staged copies."""
    window: Window | KeyWindow | None = None
    """Set if only the rows in that range of the cursor, or with those keys, were read."""
    reloaded: bool = False
    """It is read again on request, so a row that has changed corrects the one that was loaded."""
    correctable: Window | None = None
    """Of files, which are read whole, the loaded rows that may be corrected. By default, all."""
    cut: dict[int, Partition] = field(default_factory=dict)
    """The earlier state of each grown file whose last row is read again, as it may have been half written."""
    columns: Sequence[str] = ()
    """The columns that were read. `rows` later gains those that only the staged rows have."""
    headers: Mapping[str | None, Sequence[str]] = field(default_factory=dict)
    overlap: str | None = None
    from_files: bool = False
    differs: bool = False
    """A database or frame is known to hold other rows than at the last load."""

    @property
    def was_loaded(self) -> Sql:
        last = looked_up(self.loaded, name(PARTITION))
        return expr("coalesce(_row <= {last}, {last} = {all}, FALSE)", last=last, all=EVERY_ROW)

    def covers(self, kept: Relation) -> Sql:
        """True for the staged rows that this read would have returned if they were still in the source."""
        partitions = in_partitions([*self.reread, *self.loaded])
        return expr("{partitions} AND {inside}", partitions=partitions, inside=self._inside(kept))

    def sharing_a_key(self, kept: Relation, key: Sequence[str]) -> Relation:
        """The staged rows whose partition has brought their key again, readable or not."""
        brought = [part for part in (self.rows, self.rejected) if part]
        keys = stack(
            [part.project({PARTITION: name(PARTITION), "_key": text_of(part, key)}) for part in brought]
        )
        return among(kept.with_columns({"_key": text_of(kept, key)}), keys, [PARTITION, "_key"]).drop(
            ["_key"]
        )

    def replace_rows(self, rows: Relation) -> None:
        self.rows = rows

    def count_as_loaded(self) -> None:
        """For rows that the table has from another origin."""
        numbers = self.rows.fetch("SELECT DISTINCT _unit FROM {rows}")
        self.loaded, self.full_read = {number: EVERY_ROW for (number,) in numbers}, True

    def move_to_new_partition(self, old: int, new: int) -> dict[str, Sql]:
        """For a rewritten file that counts as a new one. Returns the new partition column for its rows."""
        del self.reread[old]
        renumbered = {
            PARTITION: cast(case([(sql("_unit = {old}", old=old), new)], name(PARTITION)), "INTEGER")
        }
        self.rejected = self.rejected and self.rejected.with_columns(renumbered)
        return renumbered

    def narrow(self) -> None:
        """Drops the rows outside the window and those already loaded, which a source may return too."""
        if self.window or self.loaded:
            self.rows = self.rows.where(self._inside(self.rows))
            self.rejected = self.rejected and self.rejected.where(self._inside(self.rejected))

    def _inside(self, rows: Relation) -> Sql:
        if self.loaded and not self.full_read:
            return expr("NOT {loaded}", loaded=self.was_loaded)
        return self.window.contains(rows) if self.window else TRUE


def in_partitions(numbers: Iterable[int]) -> Sql:
    return expr("{partition} IN ({numbers})", partition=name(PARTITION), numbers=[*numbers, -1])


def at_rows(rows: Mapping[int, int]) -> Sql:
    """True for the given `_row` of each of these partitions."""
    row = looked_up(rows, name(PARTITION))
    return expr("{partitions} AND coalesce(_row = {row}, FALSE)", partitions=in_partitions(rows), row=row)


def looked_up(values: Mapping[int, int] | Mapping[str, int], key: Sql) -> Sql:
    """The value for each row's key; null where there is none."""
    pairs = [sql("({pair})", pair=pair) for pair in values.items() or [(None, None)]]
    template = "SELECT _value FROM (VALUES {pairs}) AS pairs (_key, _value) WHERE _key = {key}"
    return cast(expr(template, pairs=pairs, key=key), "BIGINT")
