"""Takes a frame into an engine, and the result back into a frame."""

import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from prepline import user_sql
from prepline.engines import Relation
from prepline.engines.duck import DuckEngine
from prepline.errors import PreplineError, QueryError
from prepline.execution import Dataset
from prepline.names import FILE, ORDER, ROW, SOURCE, TRACKING, without_stand_ins
from prepline.recipe.frames import Frame
from prepline.recipe.naming import labels_of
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
    # Most steps leave the order as it was, and to see that is far cheaper than to sort.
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
