"""Judges one expectation: the engine computes its metrics, and Great Expectations gives the verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prepline.engines import Relation
from prepline.errors import at, counted
from prepline.expectations.gx import aggregates, conditions, in_pandas, queries, row_tests, schema
from prepline.expectations.gx.declared import Declared
from prepline.expectations.gx.subject import NotCompiled, Subject, built_in_kind
from prepline.expectations.gx.wording import (
    counts_only,
    describe,
    observation,
    without_values,
    without_variables,
)
from prepline.expectations.judge import (
    LISTED,
    Finding,
    Judge,
    Unsuited,
    among,
    first_rows,
    shortened,
    shown_row,
    tally,
)
from prepline.names import ORDER, find, resolve
from prepline.plain import plain
from prepline.privacy import is_sensitive
from prepline.sql import TRUE
from prepline.stats.asks import Learning


class ExpectationJudge(Judge):
    def __init__(self, declared: Declared, rows: Relation, unique: Sequence[str]) -> None:
        self.name, self.on_fail = declared.expectation.expectation_type, declared.on_fail
        with at(self.name):
            self.subjects = [resolve(spelling, rows.types) for spelling in declared.subjects()]
            conditioned = [resolve(c, rows.types) for c in conditions.columns_in(declared.expectation)]
        self.expectation = schema.bound_names(declared.expectation, rows)
        self.known_unique = bool(unique) and {find(c, rows.types) for c in unique} <= set(self.subjects)
        self.read = list(dict.fromkeys([*self.subjects, *self._further_columns(rows)]))
        self.columns = list(dict.fromkeys([*self.read, *conditioned]))
        self.sensitive = is_sensitive(*self.read)
        self.shown = without_values(
            without_variables(self.expectation, declared.arguments),
            in_subject=self.sensitive,
            in_condition=is_sensitive(*conditioned),
        )
        self.description = describe(self.shown, self.subjects)

    def _further_columns(self, rows: Relation) -> list[str]:
        """A query may read any column; a plugin those that its arguments name, or else any."""
        if built_in_kind(self.expectation) and not queries.is_query(self.expectation):
            return []
        if not self.subjects:
            return rows.data_columns
        given = [self.expectation.dict().get(key) for key in self.expectation.success_keys]
        words = [word for value in given for word in (value if isinstance(value, list) else [value])]
        return [word for word in words if isinstance(word, str) and word in rows.types]

    def configuration(self) -> dict[str, Any]:
        return plain(self.shown.configuration.to_json_dict())

    def judge(self, rows: Relation) -> Learning[Finding]:
        expectation = self.expectation
        if schema.is_about_names(expectation):
            return self._finding(self._validated(schema.name_metrics(expectation, rows)))
        if schema.is_about_types(expectation):
            return self._finding(schema.judge_type(expectation, rows.column(expectation.column)))
        if queries.is_query(expectation):
            return self._judge_query(rows)
        columns = [rows.column(column) for column in self.subjects]
        subject = Subject(
            expectation, rows, columns, conditions.scope_of(expectation, rows), self.known_unique
        )
        try:
            if not built_in_kind(expectation):
                raise NotCompiled
            if getattr(expectation, "map_metric", None):
                return (yield from self._judge_rows(subject))
            measured = yield from aggregates.measure(subject)
            return self._finding(self._validated(measured.metrics, measured.arguments), measured.saw_values)
        except NotCompiled:
            return (yield from self._judge_in_pandas(subject))

    def _judge_rows(self, subject: Subject) -> Learning[Finding]:
        judged, passes = row_tests.judged(subject), (yield from row_tests.passes(subject))
        failing = subject.where(row_tests.failure(passes), judged)
        total, seen, count = yield from row_tests.count(subject, passes)
        sample = (yield from first_rows(subject.rows, failing, self.columns)) if count else []
        listed = [[row[column] for column in self.subjects] for row in sample]
        metric = self.expectation.map_metric
        metrics = {
            "table.row_count": total,
            "column_values.nonnull.unexpected_count": total - seen,
            f"{metric}.filtered_row_count": seen,
            f"{metric}.unexpected_count": count,
            f"{metric}.unexpected_values": [self._as_listed(values) for values in listed],
        }
        finding = self._finding(self._validated(metrics), seen > 0)
        return replace(
            finding, observed=tally(count, seen), failing_rows=count, failing=failing, sample=sample
        )

    def _as_listed(self, values: list[Any]) -> Any:
        if hasattr(self.expectation, "column_list"):
            return dict(zip(self.subjects, values, strict=True))
        return values if len(values) > 1 else values[0]

    def _judge_in_pandas(self, subject: Subject) -> Learning[Finding]:
        rows = subject.rows if subject.scope == TRUE else subject.rows.where(subject.scope)
        result, values, failing = in_pandas.validate(self.expectation, rows, self.read)
        finding = self._finding(result.to_json_dict(), values > 0)
        if failing is None:
            return finding
        count, condition = failing.count(), among(failing)
        seen = result.result.get("element_count", 0) - (result.result.get("missing_count") or 0)
        sample = yield from first_rows(subject.rows, condition, self.columns)
        observed = tally(count, max(seen, count))
        return replace(finding, observed=observed, failing_rows=count, failing=condition, sample=sample)

    def _judge_query(self, rows: Relation) -> Finding:
        traced = self.on_fail == "quarantine"
        found = queries.unexpected_rows(self.expectation, rows, traced=traced).store()
        if traced and ORDER not in found.types:
            raise Unsuited("the query does not give the table's own rows. Select * from {batch} throughout.")
        count = found.count()
        metrics = {"unexpected_rows_query.table": [], "unexpected_rows_query.row_count": count}
        finding = self._finding(self._validated(metrics), count > 0 or rows.count() > 0)
        sample = []
        # A query can give a sensitive value any name.
        if count and not self.sensitive:
            shown = found.drop([ORDER])
            first = shown.fetch("SELECT * FROM {rows} ORDER BY ALL LIMIT {most}", most=LISTED)
            sample = [shown_row(dict(zip(shown.columns, row, strict=True))) for row in first]
        observed, failing = f"it gives {counted(count, 'row')}", among(found) if traced else None
        return replace(finding, observed=observed, failing_rows=count, failing=failing, sample=sample)

    def _validated(self, metrics: dict[str, Any], arguments: dict[str, Any] | None = None) -> dict[str, Any]:
        expectation = self.expectation.copy(update=arguments) if arguments else self.expectation
        try:
            return expectation._validate(metrics, runtime_configuration={})
        except (TypeError, ValueError):
            raise Unsuited("its bounds are not of the kind of what it measures.") from None

    def _finding(self, verdict: dict[str, Any], saw_values: bool = True) -> Finding:
        success, found = bool(verdict["success"]), plain(verdict.get("result") or {})
        if self.sensitive:
            found = counts_only(self.expectation, found)
        if listed := found.get("partial_unexpected_list"):
            found["partial_unexpected_list"] = [
                v if isinstance(v, list | dict) else shortened(v) for v in listed
            ]
        return Finding(success, observation(found, success), self.result(success, found), saw_values)
