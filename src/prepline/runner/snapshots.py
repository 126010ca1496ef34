"""What a release keeps about a table for the dashboard: how it was built, and its columns before and after.

Distributions come from a seeded sample, whose size follows the load's so that it stays a small part of it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.names import ORDER
from prepline.privacy import is_sensitive
from prepline.report import TableReport
from prepline.sql import Sql, case, cast, expr, name, sql
from prepline.state.context import Context
from prepline.stats import shapes

# Starting a run costs far more than this many cells. Beyond them, a cell is looked at for so many loaded.
_CELLS_PER_RUN = 36_000
_CELLS_LOADED_PER_CELL = 250
_LEAST_ROWS, _MOST_ROWS = 100, 5000
_MOST_COLUMNS_TWICE = 25
_LONGEST_VALUE = 60
_DAY = 86_400
# Multiples of the golden ratio spread evenly over any stretch of rows, and follow no period that data has.
_CIRCLE, _GOLDEN_STEP = 2**32, 1_640_531_527


@dataclass(frozen=True)
class _Drawn:
    column: Column
    rows: int
    values: list[Any]
    """Without the gaps. Numbers and times are sorted."""

    @property
    def form(self) -> str:
        if is_sensitive(self.column.name):
            return "hidden"
        if self.column.kind is Kind.TIME:
            return "day" if self.column.type == "DATE" else "instant"
        return "number" if self.column.kind is Kind.NUMBER else "text"


def keep_snapshot(
    context: Context,
    table: str,
    before: Relation,
    after: Relation,
    intact: Iterable[str] = (),
    *,
    whole: bool,
) -> None:
    """Both have `_order`. Unless the load stepped the `whole` table, they hold only the rows that differ.

    `intact` names the columns that no step has touched.
    """
    owner, report = f"table:{table}", context.report.tables[table]
    counts = (_entered(report), report.kept) if whole else (before.count(), after.count())
    width = max(len(before.data_columns), len(after.data_columns))
    # Those look the same on both sides but for rows that left, which in a wide table is not worth a query.
    same = set(intact) if counts[0] == counts[1] or width > _MOST_COLUMNS_TWICE else set()
    allowed = _CELLS_PER_RUN // len(context.spec.tables) // width + counts[0] // _CELLS_LOADED_PER_CELL
    size, seed = min(max(allowed, _LEAST_ROWS), _MOST_ROWS), context.spec.seed
    old = _draw(before, [c for c in before.data_columns if c not in same], size / max(counts[0], 1), seed)
    new = _draw(after, after.data_columns, size / max(counts[1], 1), seed)
    earlier = (context.draft.earlier_document(owner, "snapshot") or {}).get("columns", ())
    known = {column["name"]: column for column in earlier if column["name"] not in context.tables[table].key}
    columns = [
        {
            "name": column,
            "same": column in same,
            **_described(old.get(column), new.get(column), known.get(column)),
        }
        for column in {**new, **old}
    ]
    snapshot = {
        "run_id": context.report.run_id,
        "sensitive": context.report.sensitive,
        # Its record is pruned in time, and a table may stand unchanged for longer.
        "report": report.model_dump(exclude={"stages": {"__all__": {"checks": {"__all__": {"result"}}}}}),
        "whole": whole,
        "sampled": size < max(counts),
        "columns": columns,
    }
    context.draft.put(owner, "snapshot", snapshot)


def _entered(report: TableReport) -> int:
    """The rows that the steps began with, and the few that could not be read."""
    by_steps = sum(step.merged for stage in report.stages for step in stage.steps)
    return report.read - (report.merged - by_steps)


def _draw(rows: Relation, wanted: Sequence[str], share: float, seed: int) -> dict[str, _Drawn]:
    if not wanted:
        return {}
    if share < 1:
        chosen = expr(
            "((({order} & {mask}) * {step} + {start}) & {mask}) < {below}",
            order=name(ORDER),
            mask=_CIRCLE - 1,
            step=_GOLDEN_STEP,
            start=Random(seed).randrange(_CIRCLE),
            below=int(share * _CIRCLE),
        )
        rows = rows.where(chosen)
    columns = [Column(column, rows.types[column]) for column in wanted]
    found = rows.fetch(
        "SELECT {values} FROM {rows} LIMIT {most}", values=[*map(_value, columns)], most=2 * _MOST_ROWS
    )
    drawn = {}
    for column, cells in zip(columns, list(zip(*found, strict=True)) or [()] * len(columns), strict=True):
        values = [cell for cell in cells if cell is not None]
        if column.kind in (Kind.NUMBER, Kind.TIME):
            # Cheaper here than in the query: NaN and the infinities have no place on an axis.
            values = sorted([value for value in values if value - value == 0])
        drawn[column.name] = _Drawn(column, len(found), values)
    return drawn


def _value(column: Column) -> Sql:
    if is_sensitive(column.name):
        return case([(column.is_missing, None)], 0)
    if column.kind is Kind.NUMBER:
        return column.sql if column.type in ("DOUBLE", "BIGINT") else cast(column.sql, "DOUBLE")
    if column.kind is Kind.TIME:
        return sql("epoch({x})", x=column.sql)
    return sql("left({x}, {most})", x=cast(column.sql, "VARCHAR"), most=_LONGEST_VALUE)


def _described(old: _Drawn | None, new: _Drawn | None, earlier: Any) -> dict[str, Any]:
    sides = {side: drawn for side, drawn in (("before", old), ("after", new)) if drawn}
    shared = None
    if old and new and old.form == new.form != "hidden":
        together = old.form == "text" or shapes.share_an_axis(old.values, new.values)
        shared = _bins(old, new) if together else None
    described = {side: _side(drawn, shared) for side, drawn in sides.items()}
    # Steps that learn hide a change in the data, so a column is compared as it was read.
    then = earlier and (earlier.get("before") or earlier["after"])
    return {**described, "moved": _moved(next(iter(sides.values())), then)}


def _bins(*sides: _Drawn) -> shapes.Bins:
    samples = [side.values for side in sides]
    if sides[0].form == "text":
        return shapes.text_bins(samples)
    whole = all(side.column.is_whole for side in sides)
    return shapes.number_bins(samples, _DAY if sides[0].form == "day" else int(whole))


def _side(drawn: _Drawn, shared: shapes.Bins | None) -> dict[str, Any]:
    values, form = drawn.values, drawn.form
    side = {"type": drawn.column.type, "form": form, "rows": drawn.rows, "gaps": drawn.rows - len(values)}
    if form == "hidden" or not values:
        return side
    bins = shared or _bins(drawn)
    side |= {"bins": bins, "counts": shapes.counts_in(bins, values), "distinct": len(set(values))}
    if form != "text":
        median = values[(len(values) - 1) // 2] / 2 + values[len(values) // 2] / 2
        side["range"] = [values[0], median, values[-1]]
    return side


def _moved(drawn: _Drawn, earlier: dict[str, Any] | None) -> dict[str, Any] | None:
    """The distance from the load before, with gaps as one more value. Times move on by nature."""
    if not (earlier and "bins" in earlier and drawn.rows and earlier["form"] == drawn.form):
        return None
    if drawn.column.kind is Kind.TIME:
        return None
    now = [*shapes.counts_in(earlier["bins"], drawn.values), drawn.rows - len(drawn.values)]
    distance = shapes.distance(now, [*earlier["counts"], earlier["gaps"]], ordered=drawn.form == "number")
    return {"distance": round(distance, 4), "rows": earlier["rows"], "gaps": earlier["gaps"]}
