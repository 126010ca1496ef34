"""What can be told from a gate's item without data, and the checks that it stands for."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from prepline import user_sql
from prepline.engines import Relation
from prepline.errors import UsageError, at
from prepline.expectations.judge import NO_FAILING_ROWS, Fault, Judge
from prepline.expectations.rules import RuleJudge, expands_columns, is_about_the_table
from prepline.expectations.startup import warm_up
from prepline.spec.gate import Check

if TYPE_CHECKING:
    from prepline.expectations.gx.declared import Declared


def faults(check: Check, root: Path) -> list[Fault]:
    """All that is wrong with the item, each with its path inside it. Load plugins first."""
    return _read(check, root)[1]


def columns_of(check: Check, root: Path) -> list[str]:
    """The columns that must exist for the item to be judged, as it spells them."""
    if check.check:
        return user_sql.columns_in(check.check.where)
    return list(dict.fromkeys(column for one in _read(check, root)[0] for column in one.spellings()))


def judges_of(
    check: Check, root: Path, rows: Relation, unique: Sequence[str], bind: user_sql.Binder | None = None
) -> list[Judge]:
    declared, wrong = _read(check, root)
    if wrong:
        raise UsageError("\n".join(f"{'.'.join(map(str, path))}: {message}" for path, message in wrong))
    if rule := check.check:
        with at("check"):
            return [RuleJudge(rule, rule.on_fail or check.on_fail or "block", rows, bind)]

    from prepline.expectations.gx.judging import ExpectationJudge

    return [ExpectationJudge(one, rows, unique) for one in declared]


def _read(check: Check, root: Path) -> tuple[list["Declared"], list[Fault]]:
    if rule := check.check:
        if expands_columns(rule):
            return [], [(("check", "where"), "a rule cannot use COLUMNS(…). Name each column.")]
        if (rule.on_fail or check.on_fail) == "quarantine" and is_about_the_table(rule):
            path = ("check", "on_fail") if rule.on_fail else ("on_fail",)
            return [], [(path, f"this rule {NO_FAILING_ROWS}")]
        return [], []
    warm_up()
    from prepline.expectations.gx.suites import read_item

    return read_item(check, root)
