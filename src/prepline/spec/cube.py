"""A cube, as the pipeline file declares it."""

from collections import Counter
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from prepline.errors import suggest
from prepline.model import Listed, Model, SomeNames
from prepline.steps.integration.join import Join
from prepline.user_sql import Expression

MOST_LEVELS = 200

DateLevel = Literal["hour", "day", "weekday", "week", "month", "quarter", "year"]


class DateDimension(Model):
    """Levels that are taken from a date or timestamp."""

    date: str
    """The column."""
    levels: Listed[DateLevel] = Field(default=["month", "quarter", "year"], min_length=1)
    """In any order. A month is `2024-01`, a quarter `2024-Q1`, a week `2024-W01`; Monday is weekday 1."""
    timezone: str = "UTC"
    """Where the days begin. A timestamp without a zone counts as UTC."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in (zones := available_timezones()):
            raise ValueError(f"there is no time zone {zone!r}. {suggest(zone, sorted(zones))}")
        return zone


class AutoDimension(Model):
    """Columns whose hierarchy is found from the data."""

    auto: SomeNames
    """In any order."""


def _form(dimension: object) -> str:
    if isinstance(dimension, dict | Model):
        return "DateDimension" if dict(dimension).keys() & {"date", "levels"} else "AutoDimension"
    return "list"


Dimension = Annotated[
    Annotated[SomeNames, Tag("list")]
    | Annotated[DateDimension, Tag("DateDimension")]
    | Annotated[AutoDimension, Tag("AutoDimension")],
    Discriminator(_form),
]


class Cube(Model):
    """Aggregates of a table at many levels, stored so that queries need not read the table."""

    from_: str = Field(alias="from")
    """The table."""
    joins: list[Join] = Field(default_factory=list)
    """The dimension tables of a star schema, each with the fields of the `join` step."""
    dimensions: dict[str, Dimension] = Field(min_length=1)
    """Each a list of columns, finest first, or `{date: column, levels: […]}`, or `{auto: [columns]}`."""
    measures: dict[str, Expression] = Field(min_length=1)
    """SQL aggregates by name."""
    max_rows: int = Field(default=1_000_000, ge=1)
    """The most rows that all stored cuboids hold together."""
    max_cuboids: int = Field(default=128, ge=1, le=1024)
    """The most cuboids that are stored."""

    @field_validator("joins")
    @classmethod
    def _joins_keep_rows(cls, joins: list[Join]) -> list[Join]:
        if any(join.unmatched == "quarantine" for join in joins):
            raise ValueError("a cube has no quarantine. Say `unmatched: block`, or join in the table")
        return joins

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        levels = [level for named in self.level_names().values() for level in named.values()]
        if len(levels) > MOST_LEVELS:
            raise ValueError(f"a cube has at most {MOST_LEVELS} levels, and this one has {len(levels)}")
        for name, count in Counter(name.lower() for name in [*levels, *self.measures]).items():
            if count > 1:
                raise ValueError(f"{name!r} is used twice. Each level and measure needs a name of its own")
        if own := [measure for measure in self.measures if measure[:1] in "_"]:
            raise ValueError(f"a measure needs a name that does not start with `_`, unlike {own[0]!r}")
        return self

    def inputs(self) -> list[str]:
        """The tables and sources that the cube reads."""
        return list(dict.fromkeys([self.from_, *(join.with_ for join in self.joins)]))

    def level_names(self) -> dict[str, dict[str, str]]:
        """By dimension, each level's name. Date levels that clash take the dimension's too."""
        declared = {dimension: _declared(value) for dimension, value in self.dimensions.items()}
        uses = Counter(level.lower() for levels in declared.values() for level in levels)
        dated = {
            dimension for dimension, value in self.dimensions.items() if isinstance(value, DateDimension)
        }
        return {
            dimension: {
                level: f"{dimension}_{level}" if dimension in dated and uses[level] > 1 else level
                for level in levels
            }
            for dimension, levels in declared.items()
        }


def _declared(dimension: list[str] | DateDimension | AutoDimension) -> list[str]:
    if isinstance(dimension, list):
        return dimension
    return dimension.auto if isinstance(dimension, AutoDimension) else list(dict.fromkeys(dimension.levels))
