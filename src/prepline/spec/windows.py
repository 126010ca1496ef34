"""Users' SQL that reads other rows, and so may carry test rows' values into training rows."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from prepline import user_sql
from prepline.names import FOLD, SPLIT, normalise
from prepline.steps.base import Step

if TYPE_CHECKING:
    from sqlglot import exp

_NEIGHBOURS = {"lag", "lead", "first_value", "last_value", "nth_value"}
_POSITIONS = {"row_number", "rank", "dense_rank"}
_SHARES = {"percent_rank", "cume_dist", "ntile"}
# Within a group, these state facts about it, such as an order's total, and estimate nothing.
_FACTS = {"count", "count_if", "sum", "min", "max", "arg_min", "arg_max", "array_agg", "list", "group_concat"}


class Reach(NamedTuple):
    """A window or subquery that may read rows from both sides of a split."""

    text: str
    pools: bool
    """It is a statistic over all rows of the table or of a group, not just over those before or beside."""
    group_fact: bool = False
    looks_back: bool = False
    """It reads only rows that come earlier in an ascending order."""


def reaches(step: Step, group: Collection[str] = ()) -> Iterator[Reach]:
    """Rows that agree in the `group` columns are on one side, so a window among them is safe."""
    if step.row_wise or not step.expressions():
        return
    from sqlglot import exp

    for tree in map(user_sql.parse, step.expressions()):
        for window in tree.find_all(exp.Window):
            if window.parent_select is tree.parent_select and not _keeps_to_one_side(window, group):
                yield from _of_window(window)
        for select in tree.find_all(exp.Select):
            if select.find(exp.Table) and select.find(exp.AggFunc):
                yield Reach(f"({select.sql('duckdb')})", pools=select.find(exp.Where) is None)


def _keeps_to_one_side(window: "exp.Window", group: Collection[str]) -> bool:
    from sqlglot import exp

    parts = {
        normalise(part.name) for part in window.args.get("partition_by") or () if type(part) is exp.Column
    }
    names_the_side = any(column.name.lower() in (SPLIT, FOLD) for column in window.find_all(exp.Column))
    return names_the_side or (bool(group) and parts >= set(map(normalise, group)))


def _of_window(window: "exp.Window") -> Iterator[Reach]:
    from sqlglot import exp

    call = window.this.find(exp.Func)
    function = (call.name if isinstance(call, exp.Anonymous) else call.sql_name()).lower() if call else ""
    if function in _POSITIONS:
        return
    frame = window.args.get("spec")
    to_the_end = frame is not None and str(frame.args.get("end")).upper() == "UNBOUNDED"
    whole = to_the_end or not (window.args.get("order") or frame)
    pools = function in _SHARES or (whole and function not in _NEIGHBOURS)
    text, group_fact = window.sql("duckdb"), function in _FACTS and bool(window.args.get("partition_by"))
    ahead = pools or function == "lead" or re.search(r"\b(?:FOLLOWING|DESC)\b", text)
    yield Reach(text, pools, group_fact, looks_back=not ahead)
