"""Runs what has no translation to SQL in Great Expectations' pandas engine, on only the columns it needs."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa
from great_expectations.execution_engine.pandas_execution_engine import PandasExecutionEngine
from great_expectations.expectations.registry import get_metric_kwargs
from great_expectations.validator.metric_configuration import MetricConfiguration
from great_expectations.validator.validator import Validator

from prepline.columns import Column
from prepline.engines import Relation
from prepline.expectations.evaluator import CannotCheck
from prepline.expectations.gx.values import as_text
from prepline.names import ORDER
from prepline.privacy import is_sensitive
from prepline.sql import Sql, aliased, expr, name

_VALUES_AT_ONCE = 250_000
_LONGEST_MESSAGE = 300


def validate(expectation: Any, rows: Relation, columns: list[str]) -> tuple[Any, int, Relation | None]:
    """Its result, the number of values it saw, and the `_order` of all failing rows if rows can fail."""
    frame = _frame(rows, {column: column for column in columns})
    with _reported(columns):
        validator = _validator(frame)
        settings = {"result_format": "BASIC", "catch_exceptions": False}
        (result,) = validator.graph_validate([_unconditional(expectation).configuration], settings)
        values = int(frame.count().sum())
        if not getattr(expectation, "map_metric", None):
            return result, values, None
        return result, values, _orders(rows, _failing(expectation, validator))


def passes_by_value(expectation: Any, rows: Relation, column: Column) -> Sql:
    """True of the rows that pass. Great Expectations checks each distinct text value once."""
    text = as_text(column)
    values = rows.arrow("SELECT DISTINCT {x} AS value FROM {rows} WHERE {x} IS NOT NULL", x=text)
    failing = [values.slice(0, 0)]
    for start in range(0, len(values), _VALUES_AT_ONCE):
        batch = values.slice(start, _VALUES_AT_ONCE)
        with _reported([column.name]):
            validator = _validator(batch.rename_columns([column.name]).to_pandas())
            failing.append(batch.take(pa.array(_failing(expectation, validator), pa.int64())))
    stored = rows.engine.from_arrow(pa.concat_tables(failing)).store()
    return expr("NOT ({x} IN (SELECT value FROM {failing}))", x=text, failing=stored.sql)


def rows_where(rows: Relation, query: str, columns: Mapping[str, str]) -> Relation:
    """The `_order` of the rows that pandas selects. `columns` gives the column for each name in the query."""
    frame = _frame(rows, columns)
    with _reported(list(columns.values())):
        return _orders(rows, frame.query(query, local_dict={}, global_dict={}).index)


def _frame(rows: Relation, columns: Mapping[str, str]) -> pd.DataFrame:
    """In the order of reading, with `_order` as its index."""
    typed = {alias: rows.column(spelling) for alias, spelling in columns.items()}
    values = {alias: c.number if c.type.startswith("DECIMAL") else c.sql for alias, c in typed.items()}
    selected = aliased({ORDER: name(ORDER), **values})
    table = rows.arrow("SELECT {selected} FROM {rows} ORDER BY 1", selected=selected)
    return table.to_pandas(date_as_object=False).set_index(ORDER).rename_axis(None)


def _orders(rows: Relation, index: Any) -> Relation:
    return rows.engine.from_arrow(pa.table({ORDER: pa.array(index, pa.int64())}))


def _validator(frame: pd.DataFrame) -> Any:
    validator = Validator(execution_engine=PandasExecutionEngine(batch_data_dict={"rows": frame}))
    validator.metrics_calculator.show_progress_bars = False
    return validator


def _unconditional(expectation: Any) -> Any:
    """The engine has applied the row condition already."""
    overrides = {"row_condition": None, "condition_parser": None, "catch_exceptions": False}
    return expectation.copy(update={k: v for k, v in overrides.items() if k in expectation.__fields__})


def _failing(expectation: Any, validator: Any) -> pd.Index:
    """All failing rows. They come from the condition metric, because a result lists only the first few."""
    metric = f"{expectation.map_metric}.condition"
    keys = get_metric_kwargs(metric, _unconditional(expectation).configuration)
    wanted = MetricConfiguration(metric, keys["metric_domain_kwargs"], keys["metric_value_kwargs"])
    found, _ = validator.compute_metrics([wanted], runtime_configuration={"catch_exceptions": False})
    fails = found[wanted.id][0]
    return fails.index[fails.to_numpy(dtype=bool, na_value=False)]


@contextmanager
def _reported(columns: list[str]) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        # This runs plugins and the user's own expressions, which may raise anything.
        cause = error.__cause__ or error
        if is_sensitive(*columns):
            raise CannotCheck(f"{type(cause).__name__}. Its details may quote a `sensitive` value.") from None
        raise CannotCheck(f"{type(cause).__name__}: {str(cause)[:_LONGEST_MESSAGE]}") from error
