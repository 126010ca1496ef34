"""Whether new rows still look like those that the steps learned from."""

import math
from collections.abc import Iterator, Sequence

from prepline.engines import Relation
from prepline.names import ORDER
from prepline.planner import LearnedStep, Plan
from prepline.report import CheckReport, StepReport
from prepline.runner.context import Context, state_address
from prepline.runner.implied import verdict_of
from prepline.runner.loads.kept import conformed
from prepline.stats.asks import answer, together
from prepline.stats.chance import with_chance
from prepline.stats.distance import distance_from, distribution_of
from prepline.steps.base import ColumnStep

_COMPARED_ROWS = 5000
# A distance of 0.2 means that a fifth of the rows would have to move.
_LEAST_DISTANCE = 0.2
_LEAST_SHARE_OUTSIDE = 0.05


def keep_reference(context: Context, table: str, rows: Relation, learned: Sequence[LearnedStep]) -> None:
    if any(item.step.learns for item in learned):
        context.draft.write(f"table:{table}", state_address(table, "reference"), _some(rows))


def drift_checks(context: Context, table: str, new: Relation | None, learned: Plan) -> list[CheckReport]:
    """Send new and old rows through the steps side by side, and compare them where a step learned."""
    reference = context.draft.earlier(state_address(table, "reference"))
    if reference is None or new is None or not new.count():
        return []
    declared = context.spec.tables[table]
    old, now = (
        Plan(rows, declared.key, declared.target, outside=learned.outside, new_data=True)
        for rows in (conformed(reference, new), _some(new))
    )
    findings: dict[str, list[str]] = {}
    distances: dict[str, float] = {}
    for item in learned.learned:
        if item.step.reshapes or not (
            item.step.row_wise or item.step.only_removes_rows or isinstance(item.step, ColumnStep)
        ):
            break
        if item.step.learns and isinstance(item.step, ColumnStep):
            distances = (
                _distances(old.rows, now.rows, [c for c in item.values if c not in distances]) | distances
            )
        for column, finding in _strays(old.apply(item), now.apply(item), old.rows.count(), now.rows.count()):
            findings.setdefault(column, []).append(finding)
    # What chance alone gives once in a thousand times, by Kolmogorov's distribution.
    noise = 1.95 * math.sqrt(1 / now.rows.count() + 1 / max(1, old.rows.count()))
    for column, distance in distances.items():
        if distance > max(_LEAST_DISTANCE, noise):
            findings.setdefault(column, []).insert(0, f"its distribution has moved by {distance:.2f} of 1")
    context.report.tables[table].details["drift"] = distances
    faults = [f"{column}: {', '.join(dict.fromkeys(found))}" for column, found in findings.items()]
    fault = f"{'; '.join(faults[:8])}. Run with --refit to learn anew." if faults else None
    return [
        verdict_of("drift", "new rows are like those that were learned from", fault, "warn", list(findings))
    ]


def _some(rows: Relation) -> Relation:
    shuffled = with_chance(rows, [ORDER], "drift")
    return (
        shuffled.query("SELECT * FROM {rows} ORDER BY _chance LIMIT {n}", n=_COMPARED_ROWS)
        .select(rows.types)
        .store()
    )


def _distances(old: Relation, new: Relation, columns: Sequence[str]) -> dict[str, float]:
    before = answer(together(distribution_of(old.column(column)) for column in columns), old)
    after = answer(
        together(distance_from(b, new.column(c)) for b, c in zip(before, columns, strict=True)), new
    )
    return {column: distance for column, distance in zip(columns, after, strict=True) if distance is not None}


def _strays(old: StepReport, new: StepReport, old_rows: int, new_rows: int) -> Iterator[tuple[str, str]]:
    for column, counts in new.counts.items():
        for label, wording in (
            ("unseen", "of a category that was not learned"),
            ("out_of_range", "out of range"),
        ):
            share, usual = (
                counts.get(label, 0) / new_rows,
                old.counts.get(column, {}).get(label, 0) / max(1, old_rows),
            )
            if share > 2 * usual + (_LEAST_SHARE_OUTSIDE if label == "out_of_range" else 0):
                yield column, f"{share:.1%} of the new values are {wording}"
