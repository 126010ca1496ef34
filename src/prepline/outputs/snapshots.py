"""What a release keeps about a table for the dashboard: how it was built, and its columns before and after.

Distributions come from a seeded sample. Its size grows with the load, so that it takes a small part of the time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.privacy import is_sensitive
from prepline.report import RunReport, TableReport
from prepline.spec.pipeline import PipelineSpec
from prepline.sql import Sql, case, cast, sql
from prepline.stats import distributions
from prepline.stats.random import systematic_sample

# Sampling this many cells costs far less than starting a run. Beyond that, one cell in 250 is sampled.
_CELLS_PER_RUN = 36_000
_CELLS_LOADED_PER_CELL = 250
_LEAST_ROWS, _MOST_ROWS = 100, 5000
_MOST_COLUMNS_TWICE = 25
_LONGEST_VALUE = 60
_DAY = 86_400


@dataclass(frozen=True)
class _Sampled:
    column: Column
    rows: int
    values: list[Any]
    """Without the nulls. Numbers and times are sorted."""

    @property
    def form(self) -> str:
        if is_sensitive(self.column.name):
            return "hidden"
        if self.column.kind is Kind.TIME:
            return "day" if self.column.type == "DATE" else "instant"
        return "number" if self.column.kind is Kind.NUMBER else "text"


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
    # Intact columns differ only by the removed rows. In a wide table, that is not worth a second query.
    same = set(intact) if counts[0] == counts[1] or width > _MOST_COLUMNS_TWICE else set()
    allowed = _CELLS_PER_RUN // len(spec.tables) // width + counts[0] // _CELLS_LOADED_PER_CELL
    size = min(max(allowed, _LEAST_ROWS), _MOST_ROWS)
    changed = [column for column in before.data_columns if column not in same]
    old = _read_columns(systematic_sample(before, size, counts[0], spec.seed), changed)
    new = _read_columns(systematic_sample(after, size, counts[1], spec.seed), after.data_columns)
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
        "whole": whole,
        "sampled": size < max(counts),
        "columns": columns,
    }


def _entered(report: TableReport) -> int:
    """The rows that the steps began with, and the few that could not be read."""
    by_steps = sum(step.merged for stage in report.stages for step in stage.steps)
    return report.read - (report.merged - by_steps)


def _read_columns(rows: Relation, wanted: Sequence[str]) -> dict[str, _Sampled]:
    if not wanted:
        return {}
    columns = [Column(column, rows.types[column]) for column in wanted]
    found = rows.fetch(
        "SELECT {values} FROM {rows} LIMIT {most}", values=[*map(_value, columns)], most=2 * _MOST_ROWS
    )
    sampled = {}
    for column, cells in zip(columns, list(zip(*found, strict=True)) or [()] * len(columns), strict=True):
        values = [cell for cell in cells if cell is not None]
        if column.kind in (Kind.NUMBER, Kind.TIME):
            # Cheaper here than in the query: NaN and the infinities have no place on an axis.
            values = sorted([value for value in values if value - value == 0])
        sampled[column.name] = _Sampled(column, len(found), values)
    return sampled


def _value(column: Column) -> Sql:
    if is_sensitive(column.name):
        return case([(column.is_missing, None)], 0)
    if column.kind is Kind.NUMBER:
        return column.sql if column.type in ("DOUBLE", "BIGINT") else cast(column.sql, "DOUBLE")
    if column.kind is Kind.TIME:
        return sql("epoch({x})", x=column.sql)
    return sql("left({x}, {most})", x=cast(column.sql, "VARCHAR"), most=_LONGEST_VALUE)


def _describe(old: _Sampled | None, new: _Sampled | None, earlier: Any) -> dict[str, Any]:
    sides = {side: sampled for side, sampled in (("before", old), ("after", new)) if sampled}
    shared = None
    if old and new and old.form == new.form != "hidden":
        together = old.form == "text" or distributions.share_an_axis(old.values, new.values)
        shared = _bins(old, new) if together else None
    described = {side: _describe_sample(sampled, shared) for side, sampled in sides.items()}
    # Steps that learn hide a change in the data, so a column is compared as it was read.
    then = earlier and (earlier.get("before") or earlier["after"])
    return {**described, "moved": _moved(next(iter(sides.values())), then)}


def _bins(*sides: _Sampled) -> distributions.Bins:
    samples = [side.values for side in sides]
    if sides[0].form == "text":
        return distributions.text_bins(samples)
    whole = all(side.column.is_whole for side in sides)
    return distributions.number_bins(samples, _DAY if sides[0].form == "day" else int(whole))


def _describe_sample(sampled: _Sampled, shared: distributions.Bins | None) -> dict[str, Any]:
    values, form = sampled.values, sampled.form
    side = {
        "type": sampled.column.type,
        "form": form,
        "rows": sampled.rows,
        "gaps": sampled.rows - len(values),
    }
    if form == "hidden" or not values:
        return side
    bins = shared or _bins(sampled)
    side |= {"bins": bins, "counts": distributions.counts_in(bins, values), "distinct": len(set(values))}
    if form != "text":
        median = values[(len(values) - 1) // 2] / 2 + values[len(values) // 2] / 2
        side["range"] = [values[0], median, values[-1]]
    return side


def _moved(sampled: _Sampled, earlier: dict[str, Any] | None) -> dict[str, Any] | None:
    """The distance from the previous load, with null as one more value. Times always move, so they are skipped."""
    if not (earlier and "bins" in earlier and sampled.rows and earlier["form"] == sampled.form):
        return None
    if sampled.column.kind is Kind.TIME:
        return None
    now = [*distributions.counts_in(earlier["bins"], sampled.values), sampled.rows - len(sampled.values)]
    moved = distributions.distance(
        now, [*earlier["counts"], earlier["gaps"]], ordered=sampled.form == "number"
    )
    return {"distance": round(moved, 4), "rows": earlier["rows"], "gaps": earlier["gaps"]}
