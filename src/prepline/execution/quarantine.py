"""The table of rows that did not pass."""

from collections.abc import Sequence
from typing import Any

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import counted
from prepline.names import FILE, ORDER, OWN, REASON, ROW, SOURCE
from prepline.plain import plain
from prepline.privacy import HIDDEN, is_hidden_in_quarantine
from prepline.sources.formats.lines import MALFORMED, WRONG_LAYOUT
from prepline.sql import FALSE, cast, name

_FIRST = {REASON: "VARCHAR", SOURCE: "VARCHAR", FILE: "VARCHAR", ROW: "BIGINT"}
_SHOWN_ROWS = 50
_SHOWN_COLUMNS = 40
_SHOWN_CHARACTERS = 200


def quarantine_table(parts: Sequence[Relation], like: Relation) -> Relation:
    """The reason and the place, then each row's values as they were when it left."""
    rows = stack([like.select([*like.data_columns, ORDER]).where(FALSE), *parts])
    first = {column: name(column) if column in rows.types else cast(None, t) for column, t in _FIRST.items()}
    values = [column for column in rows.types if column not in OWN]
    columns = {**first, **{column: name(column) for column in (*values, ORDER)}}
    return rows.project(columns, {**_FIRST, **rows.types})


def too_many(quarantined: Relation, read: int, share: float) -> str:
    count = quarantined.count()
    reasons = quarantined.fetch(
        """SELECT _reason, count(*), min_by(concat_ws(' ', coalesce(_file, _source), 'row ' || _row), _row)
        FROM {rows} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3"""
    )
    lines = [f"\n  {counted(rows, 'row')}: {reason} (first: {place})" for reason, rows, place in reasons]
    # One file's layout may be wrong among many that are right, so a file's lines also count on their own.
    if quarantined.fetch(
        """SELECT _file FROM {rows} WHERE starts_with(_reason, {malformed}) GROUP BY _source, _file
        HAVING count(*) * 2 > {read} OR count(*) * 2 > greatest(max(CAST(_row AS BIGINT)), 10)""",
        malformed=MALFORMED,
        read=read,
    ):
        return f"{count:,} of {counted(read, 'row')} cannot be read. {WRONG_LAYOUT}{''.join(lines)}"
    return (
        f"{count:,} of {counted(read, 'row')} ({count / read:.1%}) would be quarantined, and `max_quarantined` "
        f"allows {share * 100:g}%. Fix the rows or the rule, or raise it.{''.join(lines)}"
    )


def summary(quarantined: Relation) -> dict[str, Any]:
    """For the run's record, which is all that a blocked run leaves."""
    reasons = quarantined.fetch(
        "SELECT _reason, _source, count(*) FROM {rows} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT {most}",
        most=_SHOWN_ROWS,
    )
    columns = [column for column in quarantined.types if column != ORDER][:_SHOWN_COLUMNS]
    shown = quarantined.project({column: cast(name(column), "VARCHAR") for column in columns}).fetch(
        "SELECT * FROM {rows} ORDER BY _source, _file, CAST(_row AS BIGINT), _reason LIMIT {most}",
        most=_SHOWN_ROWS,
    )
    hidden = [is_hidden_in_quarantine(column) for column in columns]
    rows = [
        [
            HIDDEN if hide else value and value[:_SHOWN_CHARACTERS]
            for hide, value in zip(hidden, row, strict=True)
        ]
        for row in shown
    ]
    return plain({"reasons": reasons, "columns": columns, "rows": rows})
