"""A table's columns before and after its steps, and what the steps learned about them."""

import json
from collections.abc import Sequence
from typing import Any

from prepline.dashboard.limits import Budget, shortened
from prepline.dashboard.veil import Veil
from prepline.names import normalise

_SIDES = ("before", "after")
_WITHOUT_VALUES = ("type", "form", "rows", "gaps")
# The page has views of their own for what these learn.
_SHOWN_ELSEWHERE = ("align", "match", "drop_redundant", "select_features")


def shown_columns(columns: Sequence[dict[str, Any]], veil: Veil, budget: Budget) -> list[dict[str, Any]]:
    def counts_only(column: dict[str, Any], why: str) -> dict[str, Any]:
        sides = {
            side: {key: column[side][key] for key in _WITHOUT_VALUES} for side in _SIDES if side in column
        }
        return {"name": column["name"], "same": column["same"], **sides, "left_out": why}

    def shown(column: dict[str, Any]) -> dict[str, Any]:
        column = {**column, "before": column["after"]} if column["same"] else column
        if veil.hides(column["name"]):
            return counts_only(column, "hidden")
        return column if budget.takes(column) else counts_only(column, "size")

    named = set(veil.names(column["name"] for column in columns))
    return [shown(column) for column in columns if column["name"] in named]


def learned_values(
    document: dict[str, Any], columns: Sequence[str], veil: Veil, budget: Budget
) -> list[dict[str, Any]]:
    """For each step in order, its method, and what it learned by column or as a whole.

    The other settings stay out, as they may list a column's values.
    """
    known = {*columns, *document["columns"]}
    secret = [column for column in known if veil.hides(column)]
    # Any step may have learned from the target.
    barred = veil.withholds_all or veil.hides(document["target"] or "")
    names = [json.dumps(column) for column in {*secret, *veil.hidden}]

    def shown(value: Any) -> Any:
        if barred or (names and any(map(json.dumps(value).__contains__, names))):
            return None
        return short if budget.takes(short := shortened(value)) else None

    steps = []
    for step in document["steps"]:
        settings, learned = step["settings"], step["learned"]
        entry: dict[str, Any] = {"method": shortened(settings.get("method")), "columns": {}, "whole": None}
        # A variable may name a sensitive column.
        reads = _reads(settings, veil) or ("variables" in step and veil.hidden)
        if isinstance(learned, dict) and step["step"] not in _SHOWN_ELSEWHERE and not reads:
            if 2 * len(known & learned.keys()) >= len(learned):
                entry["columns"] = {c: shown(learned[c]) for c in learned if c in known and not veil.hides(c)}
            elif not veil.hidden:
                entry["whole"] = shown(learned)
        steps.append(entry)
    return steps


def _reads(settings: dict[str, Any], veil: Veil) -> bool:
    """Whether a setting other than `columns`, such as `by` or `using`, names a sensitive column."""
    others = f"_{normalise(str([value for key, value in settings.items() if key != 'columns']))}_"
    return any(f"_{column}_" in others for column in veil.hidden)
