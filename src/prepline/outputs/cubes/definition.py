"""What a release keeps about a cube: enough to answer any query without the pipeline or its sources.

SQL is kept as text that was composed from templates when the cube was built.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from prepline.errors import DataError
from prepline.sql import Sql, aliased, joined, name, names, sql

FORMAT = 2
"""In format 1 all SQL is plain text. In format 2 that of a measure with `variables` is a template."""
READABLE_FORMATS = (1, FORMAT)
ROWS = "_rows"

_DATE_LABELS = {
    "hour": "date_trunc('hour', CAST({x} AS TIMESTAMP))",
    "day": "CAST({x} AS DATE)",
    "weekday": "isodow({x})",
    "week": "CAST(isoyear({x}) AS VARCHAR) || '-W' || lpad(CAST(weekofyear({x}) AS VARCHAR), 2, '0')",
    "month": "CAST(year({x}) AS VARCHAR) || '-' || lpad(CAST(month({x}) AS VARCHAR), 2, '0')",
    "quarter": "CAST(year({x}) AS VARCHAR) || '-Q' || CAST(quarter({x}) AS VARCHAR)",
    "year": "year({x})",
}


def date_label(unit: str, timestamp: Sql) -> Sql:
    return sql(f"({_DATE_LABELS[unit]})", x=timestamp)


@dataclass(frozen=True)
class Level:
    dimension: str
    type: str
    source: str
    """Over the table: the column, or for a date level the local time."""
    unit: str | None = None
    """For a date level: `month`, `year`, …"""

    @property
    def value(self) -> Sql:
        return date_label(self.unit, Sql(self.source)) if self.unit else Sql(self.source)


@dataclass(frozen=True)
class Part:
    """A column of every cuboid, from which measures are rebuilt."""

    first: str
    """The aggregate over the table's rows. Only building needs it, so it is not stored if it has variables."""
    merge: str
    """The aggregate over the cells of a finer cuboid."""
    exact: bool = False
    """Whether rows can be taken out again by subtraction, without rounding."""
    empty_with: str | None = None
    """For an exact sum, the part that counts its values: where there are none, the sum is missing."""
    centre: Sequence[str] = ()
    """For squared deviations: the name under which `merge` reads the group's mean; its sum; its count."""


@dataclass(frozen=True)
class Measure:
    type: str
    direct: str
    """The user's aggregate over the table's rows."""
    formula: str | None = None
    """Over the parts of one cell. None where the measure cannot be rolled up."""
    parts: Sequence[str] = ()
    columns: Sequence[str] = ()
    """Those that it reads, for a measure with `variables`."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Their digests. With any, `direct` is as the pipeline file has it, and `formula` is a template too."""


@dataclass(frozen=True)
class Cuboid:
    table: str
    levels: Sequence[str]
    rows: int


@dataclass(frozen=True)
class Definition:
    fingerprint: str
    table: str
    facts: str
    """The table with its joins, as it is read in the release."""
    rows: int
    columns: Mapping[str, str]
    levels: Mapping[str, Level]
    parts: Mapping[str, Part]
    measures: Mapping[str, Measure]
    hierarchies: Mapping[str, Sequence[Sequence[str]]]
    cuboids: Sequence[Cuboid]
    whole: bool
    """Whether every cuboid of the lattice is stored."""
    chosen_for: int
    """The table's rows when the cuboids were chosen."""

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        if stored.get("format") not in READABLE_FORMATS:
            raise DataError("another version of prepline built this cube. Run the pipeline again.")
        fields = {key: value for key, value in stored.items() if key != "format"}
        for key, kind in (("levels", Level), ("parts", Part), ("measures", Measure)):
            fields[key] = {item: kind(**values) for item, values in stored[key].items()}
        fields["cuboids"] = [Cuboid(**values) for values in stored["cuboids"]]
        return cls(**fields)

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @property
    def holistic(self) -> list[str]:
        """The measures that cannot be rolled up."""
        return [key for key, measure in self.measures.items() if measure.formula is None]


def grouped(rows: Sql, keys: Mapping[str, Sql], aggregates: Mapping[str, Sql]) -> Sql:
    """By position, as a key may have the name of a column that it is made from."""
    positions = [sql("GROUP BY {positions}", positions=list(range(1, len(keys) + 1)))] if keys else []
    items = [x if x == name(key) else aliased({key: x})[0] for key, x in {**keys, **aggregates}.items()]
    return joined(" ", [sql("SELECT {items} FROM {rows}", items=items, rows=rows), *positions])


def rolled_up(cells: Sql, levels: Sequence[str], parts: Mapping[str, Part]) -> Sql:
    """The parts by these levels, from the cells of a finer cuboid."""
    within = joined(" ", [sql("PARTITION BY {levels}", levels=names(levels))] if levels else [])
    mean = "sum({sum}) OVER ({within}) / nullif(sum({count}) OVER ({within}), 0)"
    centres = {
        part.centre[0]: sql(mean, sum=name(part.centre[1]), count=name(part.centre[2]), within=within)
        for part in parts.values()
        if part.centre
    }
    if centres:
        cells = sql("(SELECT *, {centres} FROM {cells})", centres=aliased(centres), cells=cells)
    return grouped(cells, as_they_are(levels), {key: Sql(part.merge) for key, part in parts.items()})


def as_they_are(columns: Iterable[str]) -> dict[str, Sql]:
    return {column: name(column) for column in columns}
