"""Takes a frame and its target into an engine, and the result back into a frame with the original labels."""

import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from prepline import user_sql
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, PreplineError, QueryError
from prepline.execution import Dataset
from prepline.names import (
    FILE,
    ORDER,
    OWN,
    ROW,
    SOURCE,
    TRACKING,
    distinct_names,
    find,
    normalise,
    resolve,
    stand_in,
    without_stand_ins,
)
from prepline.recipe.frames import Frame, arrow_values
from prepline.sql import cast, expr, name, sql

_SMALL_BYTES = 500_000
_local = threading.local()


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
        with _in_an_engine(table) as rows:
            yield rows.with_columns(tracking | nulls)
    except PreplineError as error:
        error.reword(without_stand_ins)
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
    # Most steps keep the row order, and checking that is far cheaper than sorting.
    if (order[1:] > order[:-1]).all():
        return table
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return table.take(places)


class _Shared:
    """One thread's engine for small frames, for which starting an engine takes as long as all the work.

    It starts no threads of its own, so the process may fork.
    """

    def __init__(self) -> None:
        self.engine = DuckEngine(threads=1)
        # DuckDB 1.5 has no such threads, and no such setting.
        with suppress(QueryError):
            self.engine.execute(sql("SET async_threads = 0"))
        # Small frames never spill, and a pool's workers end without cleaning up.
        self.engine.scratch.rmdir()
        weakref.finalize(self, self.engine.close)


@contextmanager
def _in_an_engine(table: pa.Table) -> Iterator[Relation]:
    """A large table is read in place."""
    if table.nbytes > _SMALL_BYTES:
        with DuckEngine() as engine:
            yield engine.from_arrow(table)
        return
    if not hasattr(_local, "shared"):
        _local.shared = _Shared()
    # Storing also makes the engine drop what earlier frames left.
    yield _local.shared.engine.from_arrow(table).store()


def engine_names(labels: Sequence[Hashable], known: Mapping[str, str]) -> dict[str, str]:
    """By each label as text. `known` has the names that labels were given when the recipe was fitted."""
    texts = [str(label) for label in labels]
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise DataError(f"more than one column is named {repeated[0]!r}. Give each its own name.")
    alike = Counter(normalise(text) for text in {*texts, *known})

    def name(text: str) -> str:
        awkward = alike[normalise(text)] > 1 or text.lower() in OWN or "\0" in text or not text
        return stand_in(text) if awkward else text

    return {text: known.get(text) or name(text) for text in texts}


def labels_of(columns: Sequence[str], names: Mapping[str, str]) -> dict[str, str]:
    """A result's columns by their labels. The inverse of `engine_names`."""
    texts = {name: text for text, name in names.items()}
    labels: dict[str, str] = {}
    for column in columns:
        label = texts.get(column, without_stand_ins(column))
        if label in labels:
            raise DataError(f"the new column {label!r} would replace one of that name. Rename that first.")
        labels[label] = column
    return labels


def find_target(
    declared: str | None, frame: Frame, names: Mapping[str, str], y: Any
) -> tuple[str | None, dict[str, pa.Array]]:
    """The target's name, and its values unless the frame has them."""
    own = getattr(y, "name", None)
    values = None if y is None else _target_values(y, frame.size)
    if declared is not None and (values is None or find(declared, names.values())):
        return resolve(declared, names.values()), {}
    if values is None:
        return None, {}
    if declared is None and own in frame.labels:
        column = frame.column(frame.labels.index(own))
        if pa.chunked_array(column).equals(pa.chunked_array(values)):
            return names[str(own)], {}
    wanted = declared or (own if isinstance(own, str) and own[:1].isalnum() else "target")
    [name] = distinct_names([wanted], taken=[*names, *names.values()])
    return name, {name: values}


def _target_values(y: Any, size: int) -> pa.Array | None:
    """None for several targets at once, which a pipeline hands on for its model and no step can use."""
    if not isinstance(y, pd.Series):
        array = y if isinstance(y, list) and np.ndim(y) == 1 else np.asarray(y)
        if isinstance(array, np.ndarray) and array.shape[1:] not in ((), (1,)):
            return None
        y = pd.Series(array if isinstance(array, list) else array.ravel())
    if len(y) != size:
        raise DataError(f"`X` has {size:,} rows, but `y` has {len(y):,}.")
    return arrow_values(y)
