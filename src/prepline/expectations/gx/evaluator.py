"""Evaluates one expectation: the engine computes its metrics, and Great Expectations gives the verdict."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from prepline.engines import Relation
from prepline.errors import at, counted
from prepline.expectations.evaluator import (
    MAX_LISTED,
    CannotCheck,
    Evaluation,
    Evaluator,
    among,
    failure_summary,
    first_rows,
    shortened,
    shown_row,
)
from prepline.expectations.gx import (
    aggregate_metrics,
    built_in_kind,
    in_pandas,
    is_query,
    map_metrics,
    schema,
)
from prepline.expectations.gx.declared import BATCH, Declared, query_sql
from prepline.expectations.gx.domain import Domain, NotCompiled, condition_columns, scope_of
from prepline.expectations.gx.wording import (
    counts_only,
    describe,
    observation,
    without_values,
    without_variables,
)
from prepline.names import ORDER, TRACKING, find, resolve
from prepline.plain import plain
from prepline.privacy import is_sensitive
from prepline.sql import TRUE, Sql, name
from prepline.stats.asks import Learning

_ROW_BY_ROW = (
    "expect_column_values_to_",
    "expect_column_value_lengths_",
    "expect_column_pair_values_",
    "expect_multicolumn_sum_",
    "expect_select_column_values_to_be_unique_within_record",
    "expect_column_to_exist",
    "expect_table_column",
)
_ACROSS_ROWS = ("_to_be_unique", "_increasing", "_decreasing", "_outliers")
# In a row condition any call other than a null test may look at other rows, as `price > price.mean()` does.
_CALL = re.compile(r"\b(?!(?:isna|isnull|notna|notnull|and|or|not|in)\b)\w+\s*\(", re.IGNORECASE)


class ExpectationEvaluator(Evaluator):
    def __init__(self, declared: Declared, rows: Relation, unique: Sequence[str]) -> None:
        self.name, self.on_fail = declared.expectation.expectation_type, declared.on_fail
        with at(self.name):
            self.checked_columns = [resolve(spelling, rows.types) for spelling in declared.checked_columns()]
            conditioned = [resolve(c, rows.types) for c in condition_columns(declared.expectation)]
        self.expectation = schema.bound_names(declared.expectation, rows)
        from_clock = declared.clock_expressions()
        if any(rows.types[column] == "TIMESTAMP WITH TIME ZONE" for column in self.checked_columns):
            # `now()` gives local time without a zone, which would otherwise be taken for UTC.
            times = {
                k: v.astimezone() for k, v in self.expectation if k in from_clock and isinstance(v, datetime)
            }
            self.expectation = self.expectation.copy(update=times)
        self.known_unique = bool(unique) and {find(c, rows.types) for c in unique} <= set(
            self.checked_columns
        )
        self.read = list(dict.fromkeys([*self.checked_columns, *self._other_columns(rows)]))
        self.columns = list(dict.fromkeys([*self.read, *conditioned]))
        self.sensitive = is_sensitive(*self.read)
        self.shown = without_values(
            without_variables(self.expectation, declared.arguments),
            in_columns=self.sensitive,
            in_condition=is_sensitive(*conditioned),
        )
        # The description must be the same in every run, so it shows `now()` and not its value.
        self.description = describe(self.shown.copy(update=from_clock), self.checked_columns)

    def _other_columns(self, rows: Relation) -> list[str]:
        """Other columns that it may read: all for a query, and those in the arguments of a custom expectation."""
        if built_in_kind(self.expectation) and not is_query(self.expectation):
            return []
        if not self.checked_columns:
            return rows.data_columns
        given = [self.expectation.dict().get(key) for key in self.expectation.success_keys]
        words = [word for value in given for word in (value if isinstance(value, list) else [value])]
        return [word for word in words if isinstance(word, str) and word in rows.types]

    @property
    def is_row_wise(self) -> bool:
        expectation = self.expectation
        if self.known_unique and self.name.endswith("_to_be_unique"):
            return True
        return (
            type(expectation).__module__.startswith("great_expectations.")
            and self.name.startswith(_ROW_BY_ROW)
            and not self.name.endswith(_ACROSS_ROWS)
            and getattr(expectation, "mostly", 1) in (1, None)
            and not _CALL.search(
                getattr(getattr(expectation, "row_condition", None), "pass_through_filter", "")
            )
        )

    def configuration(self) -> dict[str, Any]:
        return plain(self.shown.configuration.to_json_dict())

    def evaluate(self, rows: Relation) -> Learning[Evaluation]:
        expectation = self.expectation
        if schema.is_about_names(expectation):
            return self._evaluation(self._validated(schema.name_metrics(expectation, rows)))
        if schema.is_about_types(expectation):
            return self._evaluation(schema.check_type(expectation, rows.column(expectation.column)))
        if is_query(expectation):
            return self._evaluate_query(rows)
        columns = [rows.column(column) for column in self.checked_columns]
        domain = Domain(expectation, rows, columns, scope_of(expectation, rows), self.known_unique)
        try:
            if not built_in_kind(expectation):
                raise NotCompiled
            if getattr(expectation, "map_metric", None):
                return (yield from self._evaluate_rows(domain))
            measured = yield from aggregate_metrics.measure(domain)
            return self._evaluation(
                self._validated(measured.metrics, measured.arguments), measured.saw_values
            )
        except NotCompiled:
            return (yield from self._evaluate_in_pandas(domain))

    def _evaluate_rows(self, domain: Domain) -> Learning[Evaluation]:
        checked, passes = map_metrics.checked(domain), (yield from map_metrics.passes(domain))
        failing = domain.where(map_metrics.failure(passes), checked)
        total, seen, count = yield from map_metrics.count(domain, passes)
        sample = (yield from first_rows(domain.rows, failing, self.columns)) if count else []
        listed = [[row[column] for column in self.checked_columns] for row in sample]
        metric = self.expectation.map_metric
        metrics = {
            "table.row_count": total,
            "column_values.nonnull.unexpected_count": total - seen,
            f"{metric}.filtered_row_count": seen,
            f"{metric}.unexpected_count": count,
            f"{metric}.unexpected_values": [self._as_listed(values) for values in listed],
        }
        evaluation = self._evaluation(self._validated(metrics), seen > 0)
        return replace(
            evaluation,
            observed=failure_summary(count, seen),
            failing_rows=count,
            failing=failing,
            sample=sample,
        )

    def _as_listed(self, values: list[Any]) -> Any:
        if hasattr(self.expectation, "column_list"):
            return dict(zip(self.checked_columns, values, strict=True))
        return values if len(values) > 1 else values[0]

    def _evaluate_in_pandas(self, domain: Domain) -> Learning[Evaluation]:
        rows = domain.rows if domain.scope == TRUE else domain.rows.where(domain.scope)
        result, values, failing = in_pandas.validate(self.expectation, rows, self.read)
        evaluation = self._evaluation(result.to_json_dict(), values > 0)
        if failing is None:
            return evaluation
        count, condition = failing.count(), among(failing)
        seen = result.result.get("element_count", 0) - (result.result.get("missing_count") or 0)
        sample = yield from first_rows(domain.rows, condition, self.columns)
        observed = failure_summary(count, max(seen, count))
        return replace(evaluation, observed=observed, failing_rows=count, failing=condition, sample=sample)

    def _evaluate_query(self, rows: Relation) -> Evaluation:
        traced = self.on_fail == "quarantine"
        # To quarantine the query's rows, they must be found again by their `_order`.
        batch = rows.drop(column for column in TRACKING if not (traced and column == ORDER))
        found = batch.query(
            "WITH {batch} AS (SELECT * FROM {rows}) SELECT * FROM ({query}\n) AS unexpected",
            batch=name(BATCH),
            query=Sql(query_sql(self.expectation.unexpected_rows_query)),
        ).store()
        if traced and ORDER not in found.types:
            raise CannotCheck(
                "the query does not give the table's own rows. Select * from {batch} throughout."
            )
        count = found.count()
        metrics = {"unexpected_rows_query.table": [], "unexpected_rows_query.row_count": count}
        evaluation = self._evaluation(self._validated(metrics), count > 0 or rows.count() > 0)
        sample = []
        # No sample is shown if a column is sensitive, because the query may have renamed it.
        if count and not self.sensitive:
            shown = found.drop([ORDER])
            first = shown.fetch("SELECT * FROM {rows} ORDER BY ALL LIMIT {most}", most=MAX_LISTED)
            sample = [shown_row(dict(zip(shown.columns, row, strict=True))) for row in first]
        observed, failing = f"it gives {counted(count, 'row')}", among(found) if traced else None
        return replace(evaluation, observed=observed, failing_rows=count, failing=failing, sample=sample)

    def _validated(self, metrics: dict[str, Any], arguments: dict[str, Any] | None = None) -> dict[str, Any]:
        expectation = self.expectation.copy(update=arguments) if arguments else self.expectation
        try:
            return expectation._validate(metrics, runtime_configuration={})
        except (TypeError, ValueError):
            raise CannotCheck(
                "its bounds cannot be compared with the observed value, which has another type."
            ) from None

    def _evaluation(self, verdict: dict[str, Any], saw_values: bool = True) -> Evaluation:
        success, found = bool(verdict["success"]), plain(verdict.get("result") or {})
        if self.sensitive:
            found = counts_only(self.expectation, found)
        if listed := found.get("partial_unexpected_list"):
            found["partial_unexpected_list"] = [
                v if isinstance(v, list | dict) else shortened(v) for v in listed
            ]
        return Evaluation(success, observation(found, success), self.result(success, found), saw_values)
