"""A frame on its way through the planner."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from prepline import user_sql
from prepline.engines import Relation
from prepline.errors import PreplineError
from prepline.execution import LearnedStep, Plan
from prepline.names import FILE, ORDER, ROW, SOURCE, TRACKING, without_stand_ins
from prepline.recipe.engine import in_an_engine
from prepline.recipe.frames import Frame
from prepline.recipe.naming import labels_of
from prepline.report import StepReport
from prepline.sql import TRUE, cast, expr, name
from prepline.steps import Scope, Step


@dataclass(frozen=True)
class Fit:
    """All that fitting settles."""

    steps: list[LearnedStep]
    inputs: dict[str, str]
    """The engine's name for each column that came in, by its label as text."""
    types: dict[str, str]
    outputs: dict[str, str]
    named: bool
    """Whether the labels were text that the data came with."""
    key: list[str]
    target: str | None
    seed: int

    def plan(self, rows: Relation, warn: Callable[[str], None], kind: type[Plan] = Plan) -> Plan:
        intact = {column: column for column in rows.data_columns}
        return kind(
            rows, self.key, self.target, self.seed, warn, new_data=True, counting=False, intact=intact
        )

    def apply(self, plan: Plan) -> list[StepReport]:
        return [plan.apply(learned) for learned in self.steps]


class TrainingPlan(Plan):
    """Gives a row for each row, as on new data; but these are training rows, which may use their target."""

    def scope(self, step: Step) -> Scope:
        return replace(super().scope(step), may_use_target=TRUE)


@contextmanager
def engine_rows(
    frame: Frame,
    names: Mapping[str, str],
    beside: Mapping[str, pa.Array] = {},
    gap_types: Mapping[str, str] = {},
) -> Iterator[Relation]:
    """The frame's columns, in the order of `names`, as rows in an engine.

    A column of gaps has no type of its own, and takes that in `gap_types`.
    """
    places = {str(label): place for place, label in enumerate(frame.labels)}
    columns = {column: frame.column(places[text]) for text, column in names.items()}
    table = pa.table({**columns, **beside, ORDER: np.arange(frame.size)})
    tracking = {
        SOURCE: cast("data", "VARCHAR"),
        FILE: cast(None, "VARCHAR"),
        ROW: expr("{n} + 1", n=name(ORDER)),
    }
    gaps = {
        column: cast(None, user_sql.type_name(kind))
        for column, kind in gap_types.items()
        if column in columns and columns[column].null_count == frame.size
    }
    try:
        with in_an_engine(table) as rows:
            yield rows.with_columns(tracking | gaps)
    except PreplineError as error:
        error.message = without_stand_ins(error.message)
        raise


def result_columns(plan: Plan) -> list[str]:
    return [column for column in plan.rows.types if column not in (SOURCE, *TRACKING)]


def result(plan: Plan, columns: list[str], frame: Frame, names: Mapping[str, str]) -> Any:
    """These columns of the plan's rows, as a frame like the one that came. Only new values are fetched."""
    places = {names[str(label)]: place for place, label in enumerate(frame.labels)}
    originals = {str(label): label for label in frame.labels}
    kept = {column: places[plan.intact[column]] for column in columns if column in plan.intact}
    new = _in_order(plan.rows, [column for column in columns if column not in kept])
    labels = [originals.get(text, text) for text in labels_of(columns, names)]
    return frame.rebuilt(labels, [kept[column] if column in kept else new[column] for column in columns])


def _in_order(rows: Relation, columns: list[str]) -> pa.Table:
    table = rows.select([*columns, ORDER]).arrow()
    order = table[ORDER].to_numpy()
    # Most plans leave the order as it was, and to see that is far cheaper than to sort.
    if (order[1:] > order[:-1]).all():
        return table
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return table.take(places)
