"""What the page may show of a table's `sql`."""

from collections.abc import Iterable

from prepline.dashboard.redactor import PageRedactor

_LONGEST_QUERY = 20_000
_MASK = "…"


def shown_query(query: str | None, columns: Iterable[str], redactor: PageRedactor) -> str | None:
    """A query that names or gives a sensitive column loses its literals and comments, which may hold values."""
    if query is None or redactor.withholds_all:
        return None
    if redactor.hidden:
        query = _without_values(query, any(map(redactor.hides, columns)), redactor)
    return redactor.text(query, _LONGEST_QUERY)


def _without_values(query: str, gives_sensitive: bool, redactor: PageRedactor) -> str | None:
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(query, read="duckdb")
    except TokenError:
        return None
    # `COLUMNS(…)` may stand for any column.
    if not (gives_sensitive or any(redactor.hides(t.text) or t.text.upper() == "COLUMNS" for t in tokens)):
        return query
    parts, position = [], 0
    for token in tokens:
        gap = query[position : token.start]
        if gap.strip():
            gap = "\n" + " " * (len(gap) - len(gap.rstrip(" "))) if "\n" in gap else " "
        is_literal = token.token_type is TokenType.NUMBER or token.token_type.name.endswith("STRING")
        parts += [gap, _MASK if is_literal else query[token.start : token.end + 1]]
        position = token.end + 1
    return "".join(parts).strip()
