"""The checks that a pipeline implies without naming them, and what a failed check does to the run."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from statistics import median

from prepline.engines import Relation
from prepline.errors import Blocked, counted, listing
from prepline.execution.changes import LEFT_MISSING
from prepline.names import FILE, ROW, SOURCE
from prepline.privacy import examples
from prepline.report import CheckReport, OnFail, StepReport
from prepline.sql import NULL, any_of, count_where, name, names, sql
from prepline.stats.asks import answer
from prepline.stats.repeats import any_repeats

_RUNS_FOR_A_BASELINE = 3
_LEAST_ROWS_FOR_A_BASELINE = 20


def verdict_of(
    check: str, description: str, error: str | None, on_fail: OnFail = "block", columns: Sequence[str] = ()
) -> CheckReport:
    failed = "fail" if on_fail == "block" else "warn"
    return CheckReport.model_validate(
        {
            "name": check,
            "description": description,
            "verdict": failed if error else "pass",
            "on_fail": on_fail,
            "observed": error or "",
            "columns": list(columns),
        }
    )


def key_checks(rows: Relation, key: Sequence[str], unique: Sequence[str]) -> list[CheckReport]:
    """`unique` names columns that a step has made unique."""
    columns = [rows.column(column) for column in key]
    key, listed = [column.name for column in columns], ", ".join(column.name for column in columns)
    keyless = any_of(column.is_missing for column in columns)
    absent, repeats = None, None
    if missing := rows.aggregate([count_where(keyless)])[0]:
        # The rows of a query have no place in a file.
        place = [name(column) if column in rows.types else NULL for column in (FILE, ROW)]
        template = "SELECT {place} FROM {rows} ORDER BY _order LIMIT 1"
        [(file, row)] = rows.where(keyless).fetch(template, place=place)
        where = f" (first: {f'{file} ' if file else ''}row {row})" if row else ""
        absent = (
            f"it is missing in {counted(missing, 'row')}{where}. Quarantine or filter those rows earlier."
        )
    keyed = sql("NOT {keyless}", keyless=keyless)
    if not (unique and set(unique) <= set(key)) and answer(any_repeats(columns, keyed), rows):
        template = "SELECT {key} FROM {rows} GROUP BY {key} HAVING count(*) > 1"
        repeated = rows.where(keyed).query(template, key=names(key)).store()
        some = examples(key, repeated.few(key))
        remedy = "Add `dedupe` to `integrate`, or extend the key. For rows that change, use `load: merge`."
        repeats = f"{counted(repeated.count(), 'key')} repeated, such as {some}. {remedy}"
    return [
        verdict_of("key_present", f"the key ({listed}) is present", absent, columns=key),
        verdict_of("key_unique", f"the key ({listed}) is unique", repeats, columns=key),
    ]


def filled_check(step: StepReport) -> tuple[StepReport, list[CheckReport]]:
    """For a step that promises to leave no nulls: its report without their counts, and the check of those."""
    nulls = {column: counts[LEFT_MISSING] for column, counts in step.counts.items() if LEFT_MISSING in counts}
    if not nulls:
        return step, []
    others = {
        column: {label: count for label, count in counts.items() if label != LEFT_MISSING}
        for column, counts in step.counts.items()
    }
    left = "; ".join(
        f"{column} has {counted(count, 'missing value')}" for column, count in nulls.items() if count
    )
    what = ", ".join(nulls) if len(nulls) < 6 else f"{len(nulls)} columns"
    # The description identifies the check in stored runs, so its wording is fixed.
    check = verdict_of("imputed", f"no gaps are left in {what}", left or None, columns=list(nulls))
    return step.model_copy(update={"counts": others}), [check]


def not_emptied_check(what: str, before: int, now: int) -> CheckReport:
    error = f"it had {counted(before, 'row')}, and now has none. If that is right, set `allow_empty: true`."
    return verdict_of("not_empty", f"{what} still has rows", error if before and not now else None)


def volume_check(what: str, earlier: Sequence[int], now: int) -> list[CheckReport]:
    """Warns only of a count that is far from the median of earlier published runs, and outside their range."""
    if len(earlier) < _RUNS_FOR_A_BASELINE or (usual := median(earlier)) < _LEAST_ROWS_FOR_A_BASELINE:
        return []
    odd = now < min(usual / 2, 0.8 * min(earlier)) or now > max(usual * 2, 1.25 * max(earlier))
    error = f"{now:,}, where earlier runs had about {usual:,.0f}" if odd else None
    return [verdict_of("volume", f"the number of {what} is usual", error, "warn")]


def freshness_check(source: str, newest: datetime | None, now: datetime, allowed: timedelta) -> CheckReport:
    error = None
    if newest is None:
        error = "its age is unknown. Give it a `cursor` that holds a time, or files."
    elif now - newest > allowed:
        age = timedelta(seconds=round((now - newest).total_seconds()))
        error = (
            f"its newest data is from {newest:%Y-%m-%d %H:%M} UTC, {age} ago. Renew it, or raise `freshness`."
        )
    return verdict_of("freshness", f"source {source} is at most {allowed} old", error)


def _first(check: CheckReport) -> str:
    if not check.sample:
        return ""
    row = check.sample[0]
    origin = row.get(FILE) or row.get(SOURCE)
    place = f"{origin} row {row[ROW]}: " if origin and row.get(ROW) else ""
    values = (f"{c} is {examples(c, [value])}" for c, value in row.items() if c not in (SOURCE, FILE, ROW))
    return f"\n  first:    {place}{listing(values)}"


def enforce(checks: Sequence[CheckReport], place: str, warn: Callable[[str], None]) -> None:
    """Stop the run if a check blocks, naming them all; pass the warnings on."""
    for check in checks:
        if check.verdict == "warn" or (check.verdict == "error" and not check.blocks):
            warn(f"{place}: expected: {check.description}; found: {check.observed}")
    if blocking := [check for check in checks if check.blocks]:
        raise Blocked(
            _failure(place, blocking, lambda c: f"\n  found:    {c.observed}{_first(c)}"),
            without_rows=_failure(place, blocking, lambda check: ""),
        )


def _failure(place: str, checks: Sequence[CheckReport], details: Callable[[CheckReport], str]) -> str:
    lines = [f"\n  expected: {check.description}{details(check)}" for check in checks[:10]]
    more = f"\n  and {len(checks) - 10} more" if len(checks) > 10 else ""
    return f"{place} failed.{''.join(lines)}{more}"
