"""The rows that a run has read from one origin, and how they relate to the kept ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.matching import among, text_of
from prepline.names import UNIT
from prepline.runner.loads.memory import Unit
from prepline.sql import TRUE, Sql, cast, expr, name, sql

SNAPSHOT = 0
"""The one unit of a table with `deletes`."""
EVERY_ROW = 2**62


@dataclass
class Arrival:
    origin: str
    rows: Relation
    rejected: Relation | None
    read: int
    edited: bool
    """The source's options have changed."""
    reread: dict[int, Unit] = field(default_factory=dict)
    """Known units whose rows must be compared with the kept ones, as the units were before."""
    loaded: dict[int, int] = field(default_factory=dict)
    """For the other known units, the row up to which they are as they were."""
    anew: bool = False
    """Those rows are here too, to take the place of what was kept of them."""
    window: tuple[str, Sql] | None = None
    """The cursor and its least value, where only the rows from there on were read."""
    cut: dict[int, Unit] = field(default_factory=dict)
    """Grown files whose last row is read again, as it may have been cut off. The units are as they were."""
    columns: Sequence[str] = ()
    """As they were read. `rows` gains those that only the kept rows have."""
    headers: Mapping[str | None, Sequence[str]] = field(default_factory=dict)
    overlap: str | None = None
    from_files: bool = False
    differs: bool = False
    """A database or frame is known to hold other rows than at the last load."""

    @property
    def was_loaded(self) -> Sql:
        last = looked_up(self.loaded, name(UNIT))
        return expr("coalesce(_row <= {last}, {last} = {all}, FALSE)", last=last, all=EVERY_ROW)

    def covers(self, kept: Relation) -> Sql:
        """True for the kept rows that this reading would have met, were they still in the source."""
        units = of_units([*self.reread, *self.loaded])
        return expr("{units} AND {inside}", units=units, inside=self._inside(kept))

    def sharing_a_key(self, kept: Relation, key: Sequence[str]) -> Relation:
        """The kept rows whose unit has brought their key again, readable or not."""
        brought = [part for part in (self.rows, self.rejected) if part]
        keys = stack([part.project({UNIT: name(UNIT), "_key": text_of(part, key)}) for part in brought])
        return among(kept.with_columns({"_key": text_of(kept, key)}), keys, [UNIT, "_key"]).drop(["_key"])

    def narrow(self) -> None:
        """A source may have handed over more than is wanted."""
        if self.window or self.loaded:
            self.rows = self.rows.where(self._inside(self.rows))
            self.rejected = self.rejected and self.rejected.where(self._inside(self.rejected))

    def _inside(self, rows: Relation) -> Sql:
        if self.loaded and not self.anew:
            return expr("NOT {loaded}", loaded=self.was_loaded)
        if self.window is None or self.window[0] not in rows.types:
            return TRUE
        column, since = self.window
        value = sql("TRY_CAST({x} AS {type})", x=name(column), type=Sql(self.rows.types[column]))
        return expr("coalesce({value} >= {since}, TRUE)", value=value, since=since)


def of_units(numbers: Iterable[int]) -> Sql:
    return expr("{unit} IN ({numbers})", unit=name(UNIT), numbers=[*numbers, -1])


def at_rows(rows: Mapping[int, int]) -> Sql:
    """True for the given `_row` of each of these units."""
    row = looked_up(rows, name(UNIT))
    return expr("{units} AND coalesce(_row = {row}, FALSE)", units=of_units(rows), row=row)


def looked_up(values: Mapping[int, int] | Mapping[str, int], key: Sql) -> Sql:
    """The value for each row's key; missing where there is none."""
    pairs = [sql("({pair})", pair=pair) for pair in values.items() or [(None, None)]]
    template = "SELECT _value FROM (VALUES {pairs}) AS pairs (_key, _value) WHERE _key = {key}"
    return cast(expr(template, pairs=pairs, key=key), "BIGINT")
