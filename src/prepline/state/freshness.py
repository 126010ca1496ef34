"""How old each source's newest data is."""

from datetime import UTC, datetime

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.execution.checks import freshness_check
from prepline.report import CheckReport
from prepline.sql import sql
from prepline.state.inputs import Inputs
from prepline.state.tables import TableState

_DAY = 86_400


def freshness_checks(table: str, inputs: Inputs, state: TableState) -> list[CheckReport]:
    """By the source's cursor if that holds times, and else by its newest file."""
    spec, now, checks = inputs.spec, inputs.context.report.started_at, []
    declared = spec.tables[table]
    for name in dict.fromkeys([*declared.from_, *declared.joined()]):
        if not spec.is_table(name, table) and (allowed := spec.sources[name].freshness) is not None:
            kept = declared.load != "replace" and name in declared.from_
            seconds = state.load["origins"][name]["newest"] if kept else _newest_cursor(name, inputs)
            newest = inputs.newest_file(name) if seconds is None else datetime.fromtimestamp(seconds, UTC)
            checks.append(freshness_check(name, newest, now, allowed))
    return checks


def _newest_cursor(name: str, inputs: Inputs) -> float | None:
    if not (cursor := inputs.spec.sources[name].cursor):
        return None
    return newest_time(inputs.whole(name).rows, cursor, inputs.context.report.started_at)


def newest_time(rows: Relation, cursor: str, now: datetime) -> float | None:
    """In seconds since 1970. A date counts to its end. A time far ahead is a typing error, not news."""
    column = rows.column(cursor)
    if column.kind is not Kind.TIME:
        return None
    template = "max(CASE WHEN epoch({x}) <= {tomorrow} THEN epoch({x}) END)"
    [seconds] = rows.aggregate([sql(template, x=column.sql, tomorrow=now.timestamp() + _DAY)])
    return seconds + _DAY if seconds is not None and column.type == "DATE" else seconds
