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
from prepline.expectations.items import judges_of, judges_rows_alone
from prepline.expectations.judge import PLACE, Finding, Judge, Unsuited, among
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

_Outcome = Finding | Unsuited | QueryError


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
        unsuited = {c for report in result.reports if report.verdict == "error" for c in report.columns}
        if nulls := empty_text_columns(rows, unsuited):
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
    judges = [judge for check in checks for judge in judges_of(check, root, rows, unique, bind)]
    _number_duplicates(judges)
    if quarantine_only:
        judges = [judge for judge in judges if judge.on_fail == "quarantine" and judges_rows_alone(judge)]
    quarantining = [judge for judge in judges if judge.on_fail == "quarantine"]
    if quarantining and rows.costly:
        rows = rows.store()
    outcomes = _outcomes(quarantining, rows)
    kept, quarantined = _quarantine(rows, outcomes)
    if all_rows and (comparing := [j for j in judges if j not in outcomes and not judges_rows_alone(j)]):
        outcomes |= _outcomes(comparing, all_rows(kept, [c for judge in comparing for c in judge.columns]))
    outcomes |= _outcomes([judge for judge in judges if judge not in outcomes], kept)
    reports = [_report(judge, outcomes[judge]) for judge in judges]
    return GateResult(reports, kept, quarantined, not all(map(judges_rows_alone, quarantining)))


def _number_duplicates(judges: Sequence[Judge]) -> None:
    """A description identifies its check from run to run."""
    seen: Counter[str] = Counter()
    for judge in judges:
        seen[judge.description] += 1
        if (number := seen[judge.description]) > 1:
            judge.number_as(number)


def _outcomes(judges: Sequence[Judge], rows: Relation) -> dict[Judge, _Outcome]:
    read = {ORDER, *PLACE, *(column for judge in judges for column in judge.columns)}
    # Many failing checks have the rows stored, and then only these columns.
    narrow = rows if rows.stored else rows.select(column for column in rows.types if column in read)
    try:
        found = answer(together(_attempt(judge, rows) for judge in judges), narrow)
    except QueryError as error:
        if len(judges) > 1:
            # They share their scans, so halving finds the one that fails.
            half = len(judges) // 2
            return _outcomes(judges[:half], rows) | _outcomes(judges[half:], rows)
        # If the columns themselves cannot be derived, the error is a step's, and is raised here.
        narrow.aggregate([sql("count({x})", x=name(column)) for column in judges[0].columns])
        return {judges[0]: error}
    return dict(zip(judges, found, strict=True))


def _attempt(judge: Judge, rows: Relation) -> Learning[_Outcome]:
    try:
        return (yield from judge.judge(rows))
    except Unsuited as error:
        return error


def _quarantine(rows: Relation, outcomes: dict[Judge, _Outcome]) -> tuple[Relation, Relation | None]:
    failing = [
        (found.failing, f"failed the check: {judge.description}")
        for judge, found in outcomes.items()
        if isinstance(found, Finding) and found.failing and found.failing_rows
    ]
    if not failing:
        return rows, None
    leaves = any_of(condition for condition, _ in failing)
    reason = sql("concat_ws('; ', {reasons})", reasons=[case([branch]) for branch in failing])
    # Decided once: a rule may be costly, or read the clock, and each row must be either kept or quarantined.
    quarantined = rows.where(leaves).with_columns({REASON: reason}).store()
    if can_flag(rows):
        return without_flagged(rows, quarantined), quarantined
    return rows.where(expr("NOT {left}", left=among(quarantined))), quarantined


def _report(judge: Judge, outcome: _Outcome) -> CheckReport:
    report = partial(
        CheckReport,
        name=judge.name,
        description=judge.description,
        verdict=_verdict(judge, outcome),
        on_fail=judge.on_fail,
        columns=judge.columns,
    )
    if not isinstance(outcome, Finding):
        cause = redactor().error(str(outcome))
        return report(observed=f"cannot be checked: {cause}", result=judge.result(False, {}, cause))
    return report(
        observed=redactor().message(outcome.observed) if outcome.saw_values else NO_VALUE,
        failing_rows=outcome.failing_rows,
        sample=outcome.sample[:_SAMPLE_ROWS],
        result=map_texts(outcome.result, redactor().message),
    )


def _verdict(judge: Judge, outcome: _Outcome) -> Verdict:
    if not isinstance(outcome, Finding):
        return "error"
    if outcome.success:
        return "pass" if outcome.saw_values else "warn"
    return "warn" if judge.on_fail == "warn" else "fail"
