"""Runs the checks of one gate in shared scans, and separates the kept rows from the quarantined ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prepline.engines import Relation
from prepline.engines.base import empty_text_columns
from prepline.engines.flags import can_flag, without_flagged
from prepline.errors import QueryError
from prepline.expectations.evaluator import ORIGIN, CannotCheck, Evaluation, Evaluator, among
from prepline.expectations.items import evaluators_of
from prepline.names import ORDER, REASON
from prepline.redaction import redactor
from prepline.report import CheckReport, Verdict
from prepline.spec.gate import Check
from prepline.sql import any_of, case, cast, expr, name, sql
from prepline.stats.asks import Learning, answer, together
from prepline.user_sql import Binder
from prepline.variables import map_texts

NO_VALUE = "no value was checked"
_SAMPLE_ROWS = 5

_Outcome = Evaluation | CannotCheck | QueryError


@dataclass(frozen=True)
class GateResult:
    reports: list[CheckReport]
    kept: Relation
    quarantined: Relation | None
    """Every failing row once, with `_reason`. None if there is none."""
    compares_rows: bool = False
    """Whether a check that quarantines compares a row with others."""


def run_gate(
    rows: Relation,
    checks: Sequence[Check],
    *,
    root: Path,
    unique: Sequence[str] = (),
    all_rows: Callable[[Relation, Sequence[str]], Relation] | None = None,
    quarantine_only: bool = False,
    bind: Binder | None = None,
) -> GateResult:
    """Quarantining checks see all rows; the others see the kept rows. A failure is reported, not raised.

    The rows carry `_order`. `unique` names columns that are known to be unique together. Where the rows may
    be part of a table, `all_rows` gives some columns of all of it, for the checks that compare rows.
    `quarantine_only` leaves out all checks but those that quarantine a row for its own values.
    """
    attempt = partial(
        _run,
        checks=checks,
        root=root,
        unique=unique,
        all_rows=all_rows,
        quarantine_only=quarantine_only,
        bind=bind,
    )
    result, typed = attempt(rows), rows
    # An all-null column is typed as text by default, so it is retried with each type that a check may need.
    for type_name in ("DOUBLE", "TIMESTAMP"):
        unchecked = {c for report in result.reports if report.verdict == "error" for c in report.columns}
        if nulls := empty_text_columns(rows, unchecked):
            typed = typed.with_columns(dict.fromkeys(nulls, cast(None, type_name)))
            result = attempt(typed)
    if typed is rows:
        return result
    as_given = {c: cast(None, kind) for c, kind in rows.types.items() if typed.types[c] != kind}
    return replace(result, kept=result.kept.with_columns(as_given))


def _run(
    rows: Relation,
    checks: Sequence[Check],
    root: Path,
    unique: Sequence[str],
    all_rows: Callable[[Relation, Sequence[str]], Relation] | None,
    quarantine_only: bool,
    bind: Binder | None,
) -> GateResult:
    evaluators = [
        evaluator for check in checks for evaluator in evaluators_of(check, root, rows, unique, bind)
    ]
    _number_duplicates(evaluators)
    if quarantine_only:
        evaluators = [
            evaluator
            for evaluator in evaluators
            if evaluator.on_fail == "quarantine" and evaluator.is_row_wise
        ]
    quarantining = [evaluator for evaluator in evaluators if evaluator.on_fail == "quarantine"]
    if quarantining and rows.costly:
        rows = rows.store()
    outcomes = _outcomes(quarantining, rows)
    kept, quarantined = _quarantine(rows, outcomes)
    if all_rows and (comparing := [one for one in evaluators if one not in outcomes and not one.is_row_wise]):
        outcomes |= _outcomes(
            comparing, all_rows(kept, [c for evaluator in comparing for c in evaluator.columns])
        )
    outcomes |= _outcomes([evaluator for evaluator in evaluators if evaluator not in outcomes], kept)
    reports = [_report(evaluator, outcomes[evaluator]) for evaluator in evaluators]
    return GateResult(reports, kept, quarantined, not all(one.is_row_wise for one in quarantining))


def _number_duplicates(evaluators: Sequence[Evaluator]) -> None:
    """Make the descriptions unique, because they identify checks from run to run."""
    seen: Counter[str] = Counter()
    for evaluator in evaluators:
        seen[evaluator.description] += 1
        if (number := seen[evaluator.description]) > 1:
            evaluator.number_as(number)


def _outcomes(evaluators: Sequence[Evaluator], rows: Relation) -> dict[Evaluator, _Outcome]:
    read = {ORDER, *ORIGIN, *(column for evaluator in evaluators for column in evaluator.columns)}
    # If many checks fail, the rows are materialized, so keep only the columns that checks read.
    narrow = rows if rows.stored else rows.select(column for column in rows.types if column in read)
    try:
        found = answer(together(_attempt(evaluator, rows) for evaluator in evaluators), narrow)
    except QueryError as error:
        if len(evaluators) > 1:
            # The checks share their scans, so bisect to find the one that raises.
            half = len(evaluators) // 2
            return _outcomes(evaluators[:half], rows) | _outcomes(evaluators[half:], rows)
        # This raises if the columns cannot be computed, which is the error of a step and not of the check.
        narrow.aggregate([sql("count({x})", x=name(column)) for column in evaluators[0].columns])
        return {evaluators[0]: error}
    return dict(zip(evaluators, found, strict=True))


def _attempt(evaluator: Evaluator, rows: Relation) -> Learning[_Outcome]:
    try:
        return (yield from evaluator.evaluate(rows))
    except CannotCheck as error:
        return error


def _quarantine(rows: Relation, outcomes: dict[Evaluator, _Outcome]) -> tuple[Relation, Relation | None]:
    failing = [
        (found.failing, f"failed the check: {evaluator.description}")
        for evaluator, found in outcomes.items()
        if isinstance(found, Evaluation) and found.failing and found.failing_rows
    ]
    if not failing:
        return rows, None
    leaves = any_of(condition for condition, _ in failing)
    reason = sql("concat_ws('; ', {reasons})", reasons=[case([branch]) for branch in failing])
    # Stored, because a rule may be slow or read the clock, and no row may be both kept and quarantined.
    quarantined = rows.where(leaves).with_columns({REASON: reason}).store()
    if can_flag(rows):
        return without_flagged(rows, quarantined), quarantined
    return rows.where(expr("NOT {left}", left=among(quarantined))), quarantined


def _report(evaluator: Evaluator, outcome: _Outcome) -> CheckReport:
    report = partial(
        CheckReport,
        name=evaluator.name,
        description=evaluator.description,
        verdict=_verdict(evaluator, outcome),
        on_fail=evaluator.on_fail,
        columns=evaluator.columns,
    )
    if not isinstance(outcome, Evaluation):
        cause = redactor().error(str(outcome))
        return report(observed=f"cannot be checked: {cause}", result=evaluator.result(False, {}, cause))
    return report(
        observed=redactor().message(outcome.observed) if outcome.saw_values else NO_VALUE,
        failing_rows=outcome.failing_rows,
        sample=outcome.sample[:_SAMPLE_ROWS],
        result=map_texts(outcome.result, redactor().message),
    )


def _verdict(evaluator: Evaluator, outcome: _Outcome) -> Verdict:
    if not isinstance(outcome, Evaluation):
        return "error"
    if outcome.success:
        return "pass" if outcome.saw_values else "warn"
    return "warn" if evaluator.on_fail == "warn" else "fail"
