"""`unexpected_rows_expectation`: the user's own query over `{batch}`, whose rows are the failing ones."""

from typing import Any

from prepline.engines import Relation
from prepline.errors import UsageError
from prepline.expectations.gx.subject import built_in_kind
from prepline.names import ORDER, TRACKING
from prepline.sql import Sql, name

_BATCH = "prepline_batch"


def is_query(expectation: Any) -> bool:
    return built_in_kind(expectation) == "unexpected_rows_expectation"


def parse(text: str) -> Any:
    import sqlglot
    from sqlglot import exp

    if "{batch}" not in text:
        raise UsageError("the query must select from {batch}, which stands for the table.")
    try:
        trees = [tree for tree in sqlglot.parse(_bound(text), read="duckdb") if tree]
    except sqlglot.errors.SqlglotError:
        raise UsageError("the query is not valid SQL.") from None
    if len(trees) != 1 or not isinstance(trees[0], exp.Query):
        raise UsageError("the query must be a single SELECT.")
    return trees[0]


def selects_whole_rows(expectation: Any) -> bool:
    return parse(expectation.unexpected_rows_query).is_star


def unexpected_rows(expectation: Any, rows: Relation, *, traced: bool) -> Relation:
    """`traced` lets the query see `_order`, by which its rows are found again."""
    batch = rows.drop(column for column in TRACKING if not (traced and column == ORDER))
    template = "WITH {batch} AS (SELECT * FROM {rows}) SELECT * FROM ({query}\n) AS unexpected"
    return batch.query(template, batch=name(_BATCH), query=Sql(_bound(expectation.unexpected_rows_query)))


def _bound(text: str) -> str:
    return text.replace("{batch}", _BATCH).strip().rstrip(";")
