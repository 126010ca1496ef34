"""What a gate asks of each of its checks, whether a rule in SQL or an expectation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from prepline.engines import Relation
from prepline.errors import DataError, counted
from prepline.names import FILE, ORDER, ROW, SOURCE
from prepline.plain import plain
from prepline.privacy import HIDDEN, is_sensitive
from prepline.report import OnFail
from prepline.sql import Sql, expr, name, names
from prepline.stats.asks import Learning, query

# The path of keys inside a gate's item, and what is wrong there.
LocatedError: TypeAlias = tuple[tuple[str | int, ...], str]

# As many as Great Expectations lists in a result.
LISTED = 20
PLACE = (SOURCE, FILE, ROW)
NO_FAILING_ROWS = "judges the table as a whole, so no rows fail that could be quarantined. Use block or warn."
_LONGEST_VALUE = 200


class Unsuited(DataError):
    """The check cannot be made on this data. That is its verdict; the other checks go on."""


@dataclass(frozen=True)
class Finding:
    success: bool
    observed: str
    result: dict[str, Any]
    saw_values: bool = True
    failing_rows: int | None = None
    failing: Sql | None = None
    """True of exactly the rows that fail."""
    sample: list[dict[str, Any]] = field(default_factory=list)


class Judge(ABC):
    """One check, bound to a table's columns."""

    name: str
    description: str
    on_fail: OnFail
    columns: list[str]
    """All that it reads."""

    @abstractmethod
    def judge(self, rows: Relation) -> Learning[Finding]:
        """Its queries run on these rows, without the columns that no check reads."""

    @abstractmethod
    def configuration(self) -> dict[str, Any]:
        """As Great Expectations' results state an expectation."""

    def number_as(self, number: int) -> None:
        """Tell it apart from earlier checks with the same description."""
        self.description += f" ({number})"

    def result(self, success: bool, found: dict[str, Any], error: str | None = None) -> dict[str, Any]:
        """In the form of Great Expectations' results, for what it has not judged itself."""
        raised = {"raised_exception": bool(error), "exception_traceback": error, "exception_message": error}
        return {
            "success": success,
            "expectation_config": self.configuration(),
            "result": found,
            "meta": {},
            "exception_info": raised,
        }


def first_rows(rows: Relation, failing: Sql, columns: Sequence[str]) -> Learning[list[dict[str, Any]]]:
    """The first failing rows as they were read: where each came from, and its values in the columns."""
    shown = list(dict.fromkeys([*(column for column in PLACE if column in rows.types), *columns]))
    found = yield from query(
        "SELECT {order}, {shown} FROM {rows} WHERE {failing} ORDER BY 1 LIMIT {most}",
        order=name(ORDER),
        shown=names(shown or [ORDER]),
        failing=failing,
        most=LISTED,
    )
    return [shown_row(dict(zip(shown, values, strict=False))) for _, *values in found]


def shown_row(row: dict[str, Any]) -> dict[str, Any]:
    return {column: HIDDEN if is_sensitive(column) else shortened(value) for column, value in row.items()}


def shortened(value: object) -> Any:
    shown = plain(value)
    if isinstance(shown, str | list | dict) and len(text := str(shown)) > _LONGEST_VALUE:
        return text[:_LONGEST_VALUE] + "…"
    return shown


def among(chosen: Relation) -> Sql:
    """True of the rows whose `_order` is in `chosen`, which is worked out once."""
    stored = chosen.select([ORDER]).store()
    return expr("{order} IN (SELECT {order} FROM {chosen})", order=name(ORDER), chosen=stored.sql)


def tally(failing: int, judged: int) -> str:
    if not failing:
        return f"none of {counted(judged, 'row')} fails"
    share = f"{100 * failing / judged:.3g}%" if failing * 10_000 >= judged else "under 0.01%"
    return f"{failing:,} of {counted(judged, 'row')} {'fails' if failing == 1 else 'fail'} ({share})"
