"""The interface that a gate uses for each check, whether a rule in SQL or an expectation."""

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

# The number of failing values that Great Expectations lists in a result.
MAX_LISTED = 20
ORIGIN = (SOURCE, FILE, ROW)
NO_FAILING_ROWS = "checks the table as a whole, so it has no failing rows to quarantine. Use block or warn."
_LONGEST_VALUE = 200


class CannotCheck(DataError):
    """The check cannot run on this data. Its verdict is `error`, and the other checks still run."""


@dataclass(frozen=True)
class Evaluation:
    success: bool
    observed: str
    result: dict[str, Any]
    saw_values: bool = True
    failing_rows: int | None = None
    failing: Sql | None = None
    """True of exactly the rows that fail."""
    sample: list[dict[str, Any]] = field(default_factory=list)


class Evaluator(ABC):
    """One check, bound to a table's columns."""

    name: str
    description: str
    on_fail: OnFail
    columns: list[str]
    """Every column that it reads."""

    @property
    @abstractmethod
    def is_row_wise(self) -> bool:
        """Whether it can be run on each batch of a table separately. Rows with one key share a batch."""

    @abstractmethod
    def evaluate(self, rows: Relation) -> Learning[Evaluation]:
        """The queries that it yields run on these rows, less the columns that no check reads."""

    @abstractmethod
    def configuration(self) -> dict[str, Any]:
        """The `expectation_config` of its result, in Great Expectations' format."""

    def as_query(self, clauses: str) -> dict[str, Any]:
        """The configuration of a check whose failing rows these clauses select from the batch."""
        return {
            "type": "unexpected_rows_expectation",
            "kwargs": {"unexpected_rows_query": f"SELECT * FROM {{batch}} {clauses}"},
            "meta": {},
            "description": self.description,
            "severity": "warning" if self.on_fail == "warn" else "critical",
        }

    def number_as(self, number: int) -> None:
        """Number the description, to tell it from an earlier check with the same one."""
        self.description += f" ({number})"

    def result(self, success: bool, found: dict[str, Any], error: str | None = None) -> dict[str, Any]:
        """A validation result in Great Expectations' format."""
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
    shown = list(dict.fromkeys([*(column for column in ORIGIN if column in rows.types), *columns]))
    found = yield from query(
        "SELECT {order}, {shown} FROM {rows} WHERE {failing} ORDER BY 1 LIMIT {most}",
        order=name(ORDER),
        shown=names(shown or [ORDER]),
        failing=failing,
        most=MAX_LISTED,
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
    """True of the rows whose `_order` is in `chosen`, which is computed once."""
    stored = chosen.select([ORDER]).store()
    return expr("{order} IN (SELECT {order} FROM {chosen})", order=name(ORDER), chosen=stored.sql)


def failure_summary(failing: int, checked: int) -> str:
    if not failing:
        return f"none of {counted(checked, 'row')} fails"
    share = f"{100 * failing / checked:.3g}%" if failing * 10_000 >= checked else "under 0.01%"
    return f"{failing:,} of {counted(checked, 'row')} {'fails' if failing == 1 else 'fail'} ({share})"
