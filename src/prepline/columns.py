"""A typed column, as steps and statistics see it."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from prepline.sql import Sql, cast, expr, name, sql

WHOLE_TYPES = frozenset(
    sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
)
FLOAT_TYPES = frozenset({"FLOAT", "DOUBLE"})


class Kind(StrEnum):
    NUMBER = "number"
    TEXT = "text"
    BOOLEAN = "boolean"
    TIME = "date or timestamp"
    OTHER = "other"


@cache
def kind_of(type_name: str) -> Kind:
    if type_name.endswith("]"):
        return Kind.OTHER
    if type_name in WHOLE_TYPES or type_name in FLOAT_TYPES or type_name.startswith("DECIMAL"):
        return Kind.NUMBER
    if type_name == "VARCHAR" or type_name.startswith("ENUM"):
        return Kind.TEXT
    if type_name == "DATE" or type_name.startswith("TIMESTAMP"):
        return Kind.TIME
    return Kind.BOOLEAN if type_name == "BOOLEAN" else Kind.OTHER


@dataclass(frozen=True)
class Column:
    name: str
    type: str

    @property
    def kind(self) -> Kind:
        return kind_of(self.type)

    @property
    def is_whole(self) -> bool:
        return self.type in WHOLE_TYPES

    @property
    def is_nested(self) -> bool:
        return self.type.endswith("]") or self.type.startswith(("STRUCT", "MAP", "UNION"))

    @property
    def decimals(self) -> int:
        """Of a whole or a decimal number: the digits after the point."""
        return 0 if self.is_whole else int(self.type.rstrip(")").split(",")[1])

    @property
    def sql(self) -> Sql:
        return name(self.name)

    @property
    def value(self) -> Sql:
        """The column with NaN as null, which is what it means in frames and Parquet files."""
        if self.type in FLOAT_TYPES:
            # A CASE is quickest where all rows take its ELSE. `x = 'NaN'` is quicker still, but DuckDB
            # answers that from a Parquet file's minimum and maximum, which leave NaN out.
            return sql("CASE WHEN isnan({x}) THEN NULL ELSE {x} END", x=self.sql)
        return self.sql

    @property
    def number(self) -> Sql:
        return self.value if self.type == "DOUBLE" else cast(self.value, "DOUBLE")

    @property
    def double(self) -> Sql:
        """With NaN left as it is."""
        return self.sql if self.type == "DOUBLE" else cast(self.sql, "DOUBLE")

    @property
    def finite(self) -> Sql:
        """As a double with infinities as null. Statistics are computed from this."""
        if self.type in FLOAT_TYPES:
            return sql("CASE WHEN isfinite({x}) THEN {double} END", x=self.sql, double=self.double)
        return self.number

    @property
    def is_missing(self) -> Sql:
        return expr("{x} IS NULL OR isnan({x})" if self.type in FLOAT_TYPES else "{x} IS NULL", x=self.sql)

    @property
    def is_present(self) -> Sql:
        return expr("NOT {missing}", missing=self.is_missing)

    def is_outside(self, low: object, high: object) -> Sql:
        """Never true of a missing value. NaN sorts above all numbers, so it has to be excluded."""
        above = "{x} > {high} AND NOT isnan({x})" if self.type in FLOAT_TYPES else "{x} > {high}"
        return expr("{x} < {low} OR " + above, x=self.sql, low=low, high=high)

    def typed(self, value: object) -> Sql:
        """A learned value, which JSON may have turned to text, in this column's type."""
        return cast(value, self.type)
