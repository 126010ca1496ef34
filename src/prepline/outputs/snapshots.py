"""What a release keeps about a table for the dashboard: how it was built, and its columns before and after.

Distributions come from a seeded sample. Its size grows with the load, so that it takes a small part of the time.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.model import variables_of
from prepline.privacy import is_sensitive
from prepline.report import RunReport, TableReport
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.table import Table
from prepline.stats.distributions import (
    Bins,
    SampledColumn,
    counts_in,
    fetch_columns,
    number_bins,
    share_an_axis,
    text_bins,
)
from prepline.stats.sampling import systematic_sample

# Sampling this many cells costs far less than starting a run. Beyond that, one cell in 250 is sampled.
_CELLS_PER_RUN = 36_000
_CELLS_LOADED_PER_CELL = 250
_LEAST_ROWS, _MOST_ROWS = 100, 5000
_DAY = 86_400


def take_snapshot(
    spec: PipelineSpec,
    run: RunReport,
    table: str,
    before: Relation,
    after: Relation,
    *,
    key: Sequence[str],
    intact: Iterable[str],
    earlier: dict[str, Any] | None,
    whole: bool,
) -> dict[str, Any]:
    """`before` and `after` have `_order`. Unless the `whole` table was transformed, they hold the changed rows.

    `intact` names the columns that no step has touched, and `earlier` is the last release's snapshot.
    """
    report = run.tables[table]
    counts = (_entered(report), report.kept) if whole else (before.count(), after.count())
    width = max(len(before.data_columns), len(after.data_columns))
    # An intact column can differ only by the rows that were added or removed.
    same = set(intact) if counts[0] == counts[1] else set()
    allowed = _CELLS_PER_RUN // len(spec.tables) // width + counts[0] // _CELLS_LOADED_PER_CELL
    size = min(max(allowed, _LEAST_ROWS), _MOST_ROWS)
    changed = [column for column in before.data_columns if column not in same]
    old = fetch_columns(systematic_sample(before, size, counts[0]), changed)
    new = fetch_columns(systematic_sample(after, size, counts[1]), after.data_columns)
    earlier_columns = (earlier or {}).get("columns", ())
    known = {column["name"]: column for column in earlier_columns if column["name"] not in key}
    columns = [
        {
            "name": column,
            "same": column in same,
            **_describe(old.get(column), new.get(column), known.get(column)),
        }
        for column in {**new, **old}
    ]
    return {
        "run_id": run.run_id,
        "sensitive": run.sensitive,
        # Copied here because the run's record may be pruned while the table stays unchanged.
        "report": report.model_dump(exclude={"stages": {"__all__": {"checks": {"__all__": {"result"}}}}}),
        "query": query_as_written(spec.tables[table]),
        "reads": spec.dag.tables[table].inputs(),
        "whole": whole,
        "sampled": size < max(counts),
        "columns": columns,
    }


def query_as_written(table: Table) -> str | None:
    """With `${NAME}` in place of each value from the environment."""
    return next((text.template() for text in variables_of(table, "sql")), table.sql)


def _entered(report: TableReport) -> int:
    """The rows that entered the steps, plus the few that could not be read."""
    by_steps = sum(step.merged for stage in report.stages for step in stage.steps)
    return report.read - (report.merged - by_steps)


def _form(column: Column) -> str:
    """How the page draws the values."""
    if is_sensitive(column.name):
        return "hidden"
    if column.kind is Kind.TIME:
        return "day" if column.type == "DATE" else "instant"
    return "number" if column.kind is Kind.NUMBER else "text"


def _describe(old: SampledColumn | None, new: SampledColumn | None, earlier: Any) -> dict[str, Any]:
    sides = {side: sampled for side, sampled in (("before", old), ("after", new)) if sampled}
    shared = None
    if old and new and _form(old.column) == _form(new.column) != "hidden":
        together = _form(old.column) == "text" or share_an_axis(old.values, new.values)
        shared = _bins(old, new) if together else None
    described = {side: _describe_sample(sampled, shared) for side, sampled in sides.items()}
    # Steps such as `scale` would hide drift, so a column is compared as it was read.
    then = earlier and (earlier.get("before") or earlier["after"])
    return {**described, "moved": _drift(next(iter(sides.values())), then)}


def _bins(*sides: SampledColumn) -> Bins:
    samples = [side.values for side in sides]
    if _form(sides[0].column) == "text":
        return text_bins(samples)
    whole = all(side.column.is_whole for side in sides)
    return number_bins(samples, _DAY if _form(sides[0].column) == "day" else int(whole))


def _describe_sample(sampled: SampledColumn, shared: Bins | None) -> dict[str, Any]:
    values, form = sampled.values, _form(sampled.column)
    side = {"type": sampled.column.type, "form": form, "rows": sampled.rows, "gaps": sampled.nulls}
    if form == "hidden" or not values:
        return side
    bins = shared or _bins(sampled)
    side |= {"bins": bins, "counts": counts_in(bins, values), "distinct": len(set(values))}
    if form != "text":
        median = values[(len(values) - 1) // 2] / 2 + values[len(values) // 2] / 2
        side["range"] = [values[0], median, values[-1]]
    return side


def _drift(sampled: SampledColumn, earlier: dict[str, Any] | None) -> dict[str, Any] | None:
    """The distance from the previous load. Times move on with every load, so they are not compared."""
    comparable = earlier and "bins" in earlier and earlier["form"] == _form(sampled.column)
    if not (earlier and comparable and sampled.rows) or sampled.column.kind is Kind.TIME:
        return None
    distance = sampled.drift_from(earlier["bins"], [*earlier["counts"], earlier["gaps"]])
    return {"distance": distance, "rows": earlier["rows"], "gaps": earlier["gaps"]}
