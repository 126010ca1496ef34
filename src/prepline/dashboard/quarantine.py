"""The rows of a quarantine table: all of them where they fit, and otherwise some for each reason."""

from itertools import chain, takewhile, zip_longest
from typing import Any

from prepline.dashboard.limits import Budget
from prepline.dashboard.reports import reasons
from prepline.dashboard.veil import Veil
from prepline.engines import Relation
from prepline.names import ORDER
from prepline.privacy import HIDDEN
from prepline.sql import Sql, case, cast, literal, name, sql

MOST_ROWS = 5000
LONGEST_VALUE = 500
_MOST_CELLS = 100_000
_MOST_REASONS = 300
_REASONS_WITH_OWN_ROWS = 10


def quarantined(rows: Relation, veil: Veil, budget: Budget) -> dict[str, Any]:
    counts = rows.fetch(
        "SELECT _reason, _source, count(*) FROM {rows} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT {most}",
        most=_MOST_REASONS,
    )
    columns = veil.names(column for column in rows.types if column != ORDER)
    cells = [literal(HIDDEN) if veil.hides(column) else _text(column) for column in columns]
    most = min(MOST_ROWS, _MOST_CELLS // len(columns))
    parts = [rows] if rows.count() <= most else _by_reason(rows, [reason for reason, *_ in counts])
    found = [
        part.fetch("SELECT {cells} FROM {rows} LIMIT {most}", cells=cells, most=most // len(parts))
        for part in parts
    ]
    # In turns, so that a full page still has rows for each reason.
    in_turns = filter(None, chain.from_iterable(zip_longest(*found)))
    return {
        "reasons": reasons(counts, veil),
        "columns": columns,
        "rows": list(takewhile(budget.takes, in_turns)),
    }


def _by_reason(rows: Relation, ranked: list[str]) -> list[Relation]:
    distinct = list(dict.fromkeys(ranked))
    own = distinct[:_REASONS_WITH_OWN_ROWS]
    others = [rows.where(sql("_reason NOT IN ({own})", own=own))] if distinct != own else []
    return [*(rows.where(sql("_reason = {reason}", reason=reason)) for reason in own), *others]


def _text(column: str) -> Sql:
    parts = {"text": cast(name(column), "VARCHAR"), "most": LONGEST_VALUE}
    return case(
        [(sql("length({text}) > {most}", **parts), sql("left({text}, {most}) || '…'", **parts))],
        parts["text"],
    )
