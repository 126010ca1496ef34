"""A table's contents on the page: its columns, what its steps learned, and its quarantined rows."""

import json
from collections.abc import Sequence
from itertools import chain, takewhile, zip_longest
from typing import Any

from prepline.dashboard.redactor import Budget, PageRedactor, shortened
from prepline.dashboard.reports import reasons
from prepline.engines import Relation
from prepline.names import ORDER, normalise
from prepline.privacy import HIDDEN
from prepline.sql import Sql, case, cast, literal, name, sql

MOST_ROWS = 5000
LONGEST_VALUE = 500
_MOST_CELLS = 100_000
_MOST_REASONS = 300
_REASONS_WITH_OWN_ROWS = 10
_SIDES = ("before", "after")
_WITHOUT_VALUES = ("type", "form", "rows", "gaps")
# The page has views of their own for what these learn.
_SHOWN_ELSEWHERE = ("align", "match", "drop_redundant", "select_features")


def shown_columns(
    columns: Sequence[dict[str, Any]], redactor: PageRedactor, budget: Budget
) -> list[dict[str, Any]]:
    def counts_only(column: dict[str, Any], why: str) -> dict[str, Any]:
        sides = {
            side: {key: column[side][key] for key in _WITHOUT_VALUES} for side in _SIDES if side in column
        }
        return {"name": column["name"], "same": column["same"], **sides, "left_out": why}

    def shown(column: dict[str, Any]) -> dict[str, Any]:
        column = {**column, "before": column["after"]} if column["same"] else column
        if redactor.hides(column["name"]):
            return counts_only(column, "hidden")
        return column if budget.takes(column) else counts_only(column, "size")

    named = set(redactor.names(column["name"] for column in columns))
    return [shown(column) for column in columns if column["name"] in named]


def learned_values(
    document: dict[str, Any], columns: Sequence[str], redactor: PageRedactor, budget: Budget
) -> list[dict[str, Any]]:
    """For each step in order, its method, and what it learned by column or as a whole.

    The other settings stay out, as they may list a column's values.
    """
    known = {*columns, *document["columns"]}
    secret = [column for column in known if redactor.hides(column)]
    # Any step may have learned from the target.
    barred = redactor.withholds_all or redactor.hides(document["target"] or "")
    names = [json.dumps(column) for column in {*secret, *redactor.hidden}]

    def shown(value: Any) -> Any:
        if barred or (names and any(map(json.dumps(value).__contains__, names))):
            return None
        return short if budget.takes(short := shortened(value)) else None

    steps = []
    for step in document["steps"]:
        settings, learned = step["settings"], step["learned"]
        entry: dict[str, Any] = {"method": shortened(settings.get("method")), "columns": {}, "whole": None}
        # A variable may name a sensitive column.
        reads = _reads(settings, redactor) or ("variables" in step and redactor.hidden)
        if isinstance(learned, dict) and step["step"] not in _SHOWN_ELSEWHERE and not reads:
            if 2 * len(known & learned.keys()) >= len(learned):
                entry["columns"] = {
                    c: shown(learned[c]) for c in learned if c in known and not redactor.hides(c)
                }
            elif not redactor.hidden:
                entry["whole"] = shown(learned)
        steps.append(entry)
    return steps


def _reads(settings: dict[str, Any], redactor: PageRedactor) -> bool:
    """Whether a setting other than `columns`, such as `by` or `using`, names a sensitive column."""
    others = f"_{normalise(str([value for key, value in settings.items() if key != 'columns']))}_"
    return any(f"_{column}_" in others for column in redactor.hidden)


def quarantined(rows: Relation, redactor: PageRedactor, budget: Budget) -> dict[str, Any]:
    counts = rows.fetch(
        "SELECT _reason, _source, count(*) FROM {rows} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT {most}",
        most=_MOST_REASONS,
    )
    columns = redactor.names(column for column in rows.types if column != ORDER)
    cells = [literal(HIDDEN) if redactor.hides(column) else _text(column) for column in columns]
    most = min(MOST_ROWS, _MOST_CELLS // len(columns))
    parts = [rows] if rows.count() <= most else _by_reason(rows, [reason for reason, *_ in counts])
    found = [
        part.fetch("SELECT {cells} FROM {rows} LIMIT {most}", cells=cells, most=most // len(parts))
        for part in parts
    ]
    # In turns, so that a full page still has rows for each reason.
    in_turns = filter(None, chain.from_iterable(zip_longest(*found)))
    return {
        "reasons": reasons(counts, redactor),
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
