"""Type inference: from text to typed columns, without changing a value.

`survey` infers each column's type, with `numbers` and `datetimes`, and `conversion` casts the rows. They share
what is defined here: a column's options, the shapes of its values, and its inferred type.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from prepline.plain import fingerprint
from prepline.sources.cells import SPACES, Form
from prepline.sources.parts import Holds
from prepline.sql import Sql, any_of, sql

TEXT = "VARCHAR"
ZONED = "TIMESTAMP WITH TIME ZONE"
NULL_SHAPES = frozenset({"blank", "marker", "error"})


@dataclass(frozen=True)
class ColumnSpec:
    """The options that bear on one column, and its entry in the inferred schema of an earlier release."""

    column: str
    holds: Holds = Holds.WRITTEN
    declared: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    own_format: bool = False
    """`date_format` names this column, so it holds dates."""
    timezone: str | None = None
    missing: Sequence[int | float | str] = ()
    earlier: Mapping[str, Any] = field(default_factory=dict)
    delimiter: str | None = None
    """Of the source's files, if they have one in common."""
    form: Form = Form.ANY
    """The form that all its text is proven to have."""
    is_key: bool = False
    quoted: bool = False
    """The source marks its values as strings, where it could have given numbers."""

    @property
    def options(self) -> str:
        return fingerprint([self.declared, self.decimal, self.date_format, self.timezone, self.missing])

    @property
    def stored(self) -> Mapping[str, Any]:
        """The earlier entry, unless one of the column's options was edited since."""
        return self.earlier if self.earlier and self.earlier.get("options") == self.options else {}

    @property
    def wanted(self) -> str | None:
        return self.declared or self.stored.get("type")

    @property
    def missing_numbers(self) -> list[int | float]:
        return [marker for marker in self.missing if not isinstance(marker, str)]

    def tidied(self, x: Sql) -> Sql:
        """Without space around it; empty text and the user's markers become nulls."""
        if self.form is Form.PADDED:
            x = sql("trim({x})", x=x)
        return self.without_markers(trimmed(x, empty=None) if self.form is Form.ANY else x)

    def without_markers(self, x: Sql) -> Sql:
        words = [marker.strip() for marker in self.missing if isinstance(marker, str)]
        tests = [sql("{x} IN ({words})", x=x, words=words)] if words else []
        if self.missing_numbers:
            template = r"TRY_CAST(regexp_replace({x}, ',(\d\d?)$', '.\1') AS DOUBLE) IN ({numbers})"
            tests.append(sql(template, x=x, numbers=self.missing_numbers))
        return sql("CASE WHEN {marked} THEN NULL ELSE {x} END", marked=any_of(tests), x=x) if tests else x


def is_among(x: Sql, words: Sequence[str]) -> Sql:
    # A long IN list becomes a join, which then runs for all rows whatever condition guards it.
    return sql("list_contains([{words}], {x})", x=x, words=words)


def trimmed(x: Sql, empty: str | None = "") -> Sql:
    # Trimming by a list of characters is slow, so it is kept for the values that need it.
    return sql(
        "CASE WHEN {x} >= '!' AND ({x} < '~' OR NOT regexp_matches({x}, {leading})) "
        "AND NOT regexp_matches({x}, {trailing}) THEN {x} "
        "WHEN regexp_matches({x}, {blank}) THEN {empty} ELSE trim({x}, {space}) END",
        x=x,
        space=SPACES,
        blank=rf"^[{SPACES}]*\z",
        leading=f"^[{SPACES}]",
        trailing=f"[{SPACES}]$",
        empty=empty,
    )


@dataclass(frozen=True)
class ShapeGroup:
    """The values of one column that have the same shape."""

    shape: str
    unusual: bool
    """Padded, or a number in another notation than the plainest."""
    sign: str | None
    """A currency or percent sign; empty for an accountant's minus; None for a bare number."""
    precision: str
    """`short`, `long` where a double still gives the digits back, else `inexact`."""
    count: int
    example: str
    shortest: int
    longest: int
    whole_digits: int
    scale: int
    fewest_places: int
    most_places: int
    """The digits after the point as they are written, among the values that have any."""
    zero_padded: bool
    """Some fraction ends in a needless zero."""


@dataclass(frozen=True)
class DecimalHint:
    """The decimal separator that the other columns of a file show."""

    separator: str
    sure: bool
    """False if those columns may hold something else, such as days (`14.03`) or lists (`1,2`)."""


@dataclass(frozen=True)
class Parser:
    """How the text of one column becomes values."""

    type: str
    decimal: str = "."
    formats: tuple[str, ...] = ()
    features: frozenset[str] = frozenset()
    """The irregular forms to expect. Without any, the quickest reading is used."""
    places: int | None = None
    """If set, a fraction in another style than `numbers.common_places` found has the whole column surveyed."""


@dataclass(frozen=True)
class InferredType:
    parser: Parser
    sure: bool = True
    """False if all rows must be surveyed, because later ones could change the type without failing its cast."""
    notation: dict[str, str] = field(default_factory=dict)
    """For the inferred schema: the decimal separator, or the order of day and month."""
    warnings: Sequence[str] = ()
    error: str | None = None

    def with_warning(self, text: str) -> "InferredType":
        return replace(self, warnings=[*self.warnings, text])

    def with_error(self, text: str) -> "InferredType":
        return replace(self, error=text)
