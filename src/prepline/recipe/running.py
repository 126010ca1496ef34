"""Takes a frame through the executor and back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from prepline import user_sql
from prepline.engines import Relation
from prepline.errors import PreplineError
from prepline.execution import Dataset, Execution, Executor, LearnedStep, Mode
from prepline.names import FILE, ORDER, ROW, SOURCE, TRACKING, without_stand_ins
from prepline.recipe.engine import in_an_engine
from prepline.recipe.frames import Frame
from prepline.recipe.naming import labels_of
from prepline.sql import cast, expr, name

NEW_DATA = Mode("apply", new_data=True, counting=False)


@dataclass(frozen=True)
class Fit:
    """All that fitting decides."""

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

    def execute(self, rows: Relation, warn: Callable[[str], None], mode: Mode = NEW_DATA) -> Execution:
        executor = Executor(mode, seed=self.seed, warn=warn)
        return executor.execute(Dataset.of(rows, self.key, self.target), self.steps)


@contextmanager
def engine_rows(
    frame: Frame,
    names: Mapping[str, str],
    beside: Mapping[str, pa.Array] = {},
    null_types: Mapping[str, str] = {},
) -> Iterator[Relation]:
    """The frame's columns, in the order of `names`, as rows in an engine.

    A column that is all null has no type of its own, and takes that in `null_types`.
    """
    places = {str(label): place for place, label in enumerate(frame.labels)}
    columns = {column: frame.column(places[text]) for text, column in names.items()}
    table = pa.table({**columns, **beside, ORDER: np.arange(frame.size)})
    tracking = {
        SOURCE: cast("data", "VARCHAR"),
        FILE: cast(None, "VARCHAR"),
        ROW: expr("{n} + 1", n=name(ORDER)),
    }
    nulls = {
        column: cast(None, user_sql.type_name(kind))
        for column, kind in null_types.items()
        if column in columns and columns[column].null_count == frame.size
    }
    try:
        with in_an_engine(table) as rows:
            yield rows.with_columns(tracking | nulls)
    except PreplineError as error:
        error.message = without_stand_ins(error.message)
        raise


def result_columns(data: Dataset) -> list[str]:
    return [column for column in data.rows.types if column not in (SOURCE, *TRACKING)]


def result(data: Dataset, columns: list[str], frame: Frame, names: Mapping[str, str]) -> Any:
    """These columns of the dataset, as a frame like the one that came. Only new values are fetched."""
    places = {names[str(label)]: place for place, label in enumerate(frame.labels)}
    originals = {str(label): label for label in frame.labels}
    kept = {column: places[data.intact[column]] for column in columns if column in data.intact}
    new = _in_order(data.rows, [column for column in columns if column not in kept])
    labels = [originals.get(text, text) for text in labels_of(columns, names)]
    return frame.rebuilt(labels, [kept[column] if column in kept else new[column] for column in columns])


def _in_order(rows: Relation, columns: list[str]) -> pa.Table:
    table = rows.select([*columns, ORDER]).arrow()
    order = table[ORDER].to_numpy()
    # Most steps leave the order as it was, and to see that is far cheaper than to sort.
    if (order[1:] > order[:-1]).all():
        return table
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return table.take(places)
