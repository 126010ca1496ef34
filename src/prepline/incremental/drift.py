"""Whether new rows still look like those that the steps learned from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.engines.stacking import conformed
from prepline.execution import LearnedStep
from prepline.execution.checks import verdict_of
from prepline.incremental.replay import Replay, through_last
from prepline.report import CheckReport, StepReport
from prepline.state.context import Context, state_address
from prepline.stats.distributions import fetch_columns, is_drift
from prepline.stats.sampling import bernoulli_sample
from prepline.steps.base import ColumnStep, RowStep, Step
from prepline.warehouse.release import Address

_COMPARED_ROWS = 5000
# For each count that steps report: its wording, and by how much its share must exceed twice the reference's.
_UNEXPECTED = {"unseen": ("of a category that was not learned", 0.0), "out_of_range": ("out of range", 0.05)}


class Drift(NamedTuple):
    check: CheckReport
    distances: dict[str, float]


def keep_reference(context: Context, table: str, rows: Relation, replay: Replay) -> None:
    if any(item.step.learns for item in replay.learned):
        context.draft.write(f"table:{table}", reference_address(table), _sample(rows))


def reference_address(table: str) -> Address:
    return state_address(table, "reference")


def measure_drift(context: Context, table: str, new: Relation | None, replay: Replay) -> Drift | None:
    """Runs the steps on new rows and on the reference sample, and compares the input of each step that learns."""
    reference = context.draft.earlier(reference_address(table))
    if reference is None or new is None or not new.count():
        return None
    old, now = (replay.dataset(rows) for rows in (conformed(reference, new.types), _sample(new)))
    findings: dict[str, list[str]] = {}
    distances: dict[str, float] = {}
    for action in through_last(replay.actions(as_long_as=_suits_a_sample), lambda step: step.learns):
        if not (isinstance(action, LearnedStep) and action.step.learns):
            old, now = (replay.executor.run_one(data, action).data for data in (old, now))
            continue
        # Planning each query over all earlier steps would cost more than storing these few rows does.
        old, now = (data.with_rows(data.rows.store()) for data in (old, now))
        if isinstance(action.step, ColumnStep):
            distances |= _distances(old.rows, now.rows, [c for c in action.values if c not in distances])
        sizes = old.rows.count(), now.rows.count()
        of_old, of_new = (
            replay.executor.with_mode(counting=True).run_one(data, action) for data in (old, now)
        )
        for column, finding in _unexpected_values(of_old.report, of_new.report, *sizes):
            findings.setdefault(column, []).append(finding)
        old, now = of_old.data, of_new.data
    sizes = old.rows.count(), now.rows.count()
    for column, distance in distances.items():
        if is_drift(distance, *sizes):
            findings.setdefault(column, []).insert(0, f"its distribution has moved by {distance:.2f} of 1")
    problems = [f"{column}: {', '.join(dict.fromkeys(found))}" for column, found in findings.items()]
    error = f"{'; '.join(problems[:8])}. Run with --refit to learn again." if problems else None
    description = "new rows are like those that were learned from"
    return Drift(verdict_of("drift", description, error, "warn", list(findings)), distances)


def _suits_a_sample(step: Step) -> bool:
    """Whether the step gives a sample of its usual result when it runs on a sample."""
    return not step.reshapes and (step.row_wise or step.only_removes_rows or isinstance(step, RowStep))


def _sample(rows: Relation) -> Relation:
    return bernoulli_sample(rows, _COMPARED_ROWS, rows.count(), "drift").store()


def _distances(old: Relation, new: Relation, columns: Sequence[str]) -> dict[str, float]:
    compared = [column for column in columns if old.column(column).kind is not Kind.OTHER]
    baselines, distances = fetch_columns(old, compared), {}
    for column, sampled in fetch_columns(new, compared).items():
        if sampled.rows and (baseline := baselines[column]).rows:
            bins = baseline.finest_bins()
            distances[column] = sampled.drift_from(bins, baseline.counts(bins))
    return distances


def _unexpected_values(
    old: StepReport, new: StepReport, old_rows: int, new_rows: int
) -> Iterator[tuple[str, str]]:
    for column, counts in new.counts.items():
        for label, (wording, least) in _UNEXPECTED.items():
            share = counts.get(label, 0) / max(1, new_rows)
            if share > 2 * old.counts.get(column, {}).get(label, 0) / max(1, old_rows) + least:
                yield column, f"{share:.1%} of the new values are {wording}"
