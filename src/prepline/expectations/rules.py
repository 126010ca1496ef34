"""`check: {where: SQL}`, evaluated without Great Expectations but reported in its form."""

import re
from typing import Any

from prepline import user_sql
from prepline.engines import Relation
from prepline.expectations.evaluator import (
    CannotCheck,
    Evaluation,
    Evaluator,
    among,
    failure_summary,
    first_rows,
)
from prepline.model import given_to
from prepline.names import ORDER, find
from prepline.privacy import HIDDEN, is_sensitive
from prepline.report import OnFail
from prepline.spec.gate import Rule
from prepline.sql import NULL, Sql, aliased, cast, count_where, expr, name, sql
from prepline.stats.asks import Learning, aggregate
from prepline.variables import as_written


def is_about_the_table(rule: Rule) -> bool:
    return user_sql.aggregates(rule.where)


def expands_columns(rule: Rule) -> bool:
    from sqlglot import exp

    return user_sql.parse(rule.where).find(exp.Columns) is not None


def without_literals(condition: str) -> str:
    """SQL or Python with its quoted values hidden."""
    return re.sub(r"'(?:[^']|'')*'", f"'{HIDDEN}'", condition)


class RuleEvaluator(Evaluator):
    name = "check"

    def __init__(self, rule: Rule, on_fail: OnFail, rows: Relation, bind: user_sql.Binder | None) -> None:
        self.rule, self.on_fail = rule, on_fail
        self.holds = user_sql.expression(rule.where, rows.types, bind=bind)
        found = (find(spelling, rows.types) for spelling in user_sql.columns_in(rule.where))
        self.columns = list(dict.fromkeys(filter(None, found)))
        written = as_written(given_to(rule)) or rule.model_dump()
        written = {"where": written} if isinstance(written, str) else written
        where = str(written["where"])
        self.text = without_literals(where) if is_sensitive(*self.columns) else where
        share = f" in at least {rule.mostly * 100:g}% of rows" if rule.mostly < 1 else ""
        self.description = str(written.get("description") or " ".join(self.text.split()) + share)

    @property
    def is_row_wise(self) -> bool:
        rule = self.rule
        return rule.mostly == 1 and not (user_sql.looks_across_rows(rule.where) or is_about_the_table(rule))

    def configuration(self) -> dict[str, Any]:
        return self.as_query(f"WHERE NOT ({self.text})")

    def evaluate(self, rows: Relation) -> Learning[Evaluation]:
        self._require_condition(rows)
        if is_about_the_table(self.rule):
            return (yield from self._evaluate_table())
        checked, count, failing = yield from self._count(rows)
        success = not checked or (checked - count) / checked >= self.rule.mostly
        sample = (yield from first_rows(rows, failing, self.columns)) if count else []
        result = self.result(success, {"observed_value": count})
        return Evaluation(
            success, failure_summary(count, checked), result, checked > 0, count, failing, sample
        )

    def _evaluate_table(self) -> Learning[Evaluation]:
        (holds,) = yield from aggregate(self.holds)
        success = holds is not False
        result = self.result(success, {"observed_value": int(not success)})
        return Evaluation(success, "it holds" if success else "it does not hold", result, holds is not None)

    def _count(self, rows: Relation) -> Learning[tuple[int, int, Sql]]:
        if not user_sql.looks_across_rows(self.rule.where):
            # Both aggregates share one evaluation of the rule, which they would not inside a CASE.
            checked, met = yield from aggregate(
                sql("count({holds})", holds=self.holds), sql("sum({one})", one=cast(self.holds, "INTEGER"))
            )
            return checked, checked - (met or 0), expr("NOT {holds}", holds=self.holds)
        verdicts = rows.project({ORDER: name(ORDER), "holds": self.holds}).store()
        broken = sql("NOT holds")
        checked, count = verdicts.aggregate([sql("count(holds)"), count_where(broken)])
        return checked, count, among(verdicts.where(broken))

    def _require_condition(self, rows: Relation) -> None:
        # Binding against one row of typed nulls is quick, however complex the table's query is.
        nulls = aliased({column: cast(NULL, rows.types[column]) for column in [ORDER, *self.columns]})
        probe = sql("SELECT {holds} AS holds FROM (SELECT {nulls})", holds=self.holds, nulls=nulls)
        if (found := rows.engine.describe(probe)["holds"]) != "BOOLEAN":
            raise CannotCheck(f"it gives {found}, not true or false. Compare it with something.")
