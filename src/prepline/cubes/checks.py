"""The check that a cube implies: each cuboid, rolled up, gives the totals of the table."""

import math
from collections.abc import Mapping
from typing import Any

from prepline.cubes.definition import ROWS, rolled_up
from prepline.cubes.measures import Measures, Total
from prepline.engines import Relation
from prepline.privacy import examples
from prepline.report import CheckReport
from prepline.sql import joined, name, sql

_TOLERANCE = 1e-9


def check_totals(rows: Relation, cuboids: Mapping[str, Relation], measures: Measures) -> list[CheckReport]:
    """The table's side is the user's own SQL, so it shares no logic with the cuboids."""
    totals = {ROWS: [Total(sql("count(*)"), name(ROWS), None)], **measures.totals}
    listed = [(measure, total) for measure, own in totals.items() for total in own]
    expected = rows.aggregate([total.direct for _, total in listed])
    each = [
        sql(
            "SELECT {table}, {totals} FROM ({cells})",
            table=table,
            totals=[total.rebuilt for _, total in listed],
            cells=rolled_up(cells.sql, [], measures.parts),
        )
        for table, cells in cuboids.items()
    ]
    # Parsers limit the length of a union.
    batches = (joined(" UNION ALL ", each[start : start + 64]) for start in range(0, len(each), 64))
    found = sorted((row for batch in batches for row in rows.engine.fetch(batch)), key=lambda row: row[0])
    faults: dict[str, str] = {}
    for place, ((measure, total), wanted) in enumerate(zip(listed, expected, strict=True), 1):
        if odd := _disagreeing({row[0]: row[place] for row in found}, wanted, total, rows):
            columns = measures.reads.get(measure, [])
            table, value = odd
            faults[measure] = (
                f"{examples(columns, [value])} in {table}, {examples(columns, [wanted])} in the table"
            )
    return [
        CheckReport(
            name="cube_totals",
            description=f"the cube's {'number of rows' if m == ROWS else f'total of {m}'} equals its table's",
            verdict="fail" if m in faults else "pass",
            columns=measures.reads.get(m, []),
            observed=faults.get(m, "equal in every cuboid"),
        )
        for m in totals
    ]


def _disagreeing(
    values: Mapping[str, Any], wanted: Any, total: Total, rows: Relation
) -> tuple[str, Any] | None:
    share = 0 if total.magnitude is None else _TOLERANCE
    odd = [item for item in values.items() if not _agree(item[1], wanted, share, 0)]
    if odd and total.magnitude is not None:
        # Values of both signs may cancel, which leaves an error that is small only beside the values.
        margin = _TOLERANCE * (rows.aggregate([total.magnitude])[0] or 0)
        odd = [item for item in odd if not _agree(item[1], wanted, share, margin)]
    return odd[0] if odd else None


def _agree(one: Any, other: Any, share: float, margin: float) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        both_nan = math.isnan(one) and math.isnan(other)
        return both_nan or math.isclose(one, other, rel_tol=share, abs_tol=margin)
    return one == other
