"""Leaving a wide relation's unused columns out of its SQL.

Engines skip such columns when they run, but only after planning them. Asking a thousand columns a few
questions each would take time in the square of their number.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from prepline.sql import Sql, aliased, name, sql

_TOKEN = re.compile(r"""'[^']*'|"((?:[^"]|"")*)"|(\w+)""")
# Stars, and what may hide a name from the pattern above: comments, and text with escapes or dollar quotes.
_UNCLEAR = re.compile(r"(?i)(?:\bSELECT|\bDISTINCT|[,.])\s*\*|\bCOLUMNS\s*\(|--|/\*|\$|\be'|#\d")


@dataclass(frozen=True, eq=False)
class Layer:
    """One projection or filter, over the layer below or over the SQL at the bottom."""

    below: "Layer | Sql"
    columns: Mapping[str, Sql] | None = None
    condition: Sql | None = None


def selecting(columns: Mapping[str, Sql], source: Sql) -> Sql:
    items = [value if value == name(key) else aliased({key: value})[0] for key, value in columns.items()]
    return sql("SELECT {items} FROM {source}", items=items, source=source)


def filtering(condition: Sql, source: Sql) -> Sql:
    return sql("SELECT * FROM {source} WHERE {condition}", source=source, condition=condition)


def narrowed(top: Layer | Sql, words: set[str] | None) -> Sql:
    """With at least the columns that are named among the words; all of them for None."""
    if isinstance(top, Sql):
        return top
    if top.condition is not None:
        more = words_in([top.condition])
        below = narrowed(top.below, None if words is None or more is None else words | more)
        return sql("({query})", query=filtering(top.condition, below))
    assert top.columns is not None
    kept = {key: value for key, value in top.columns.items() if words is None or key.lower() in words}
    kept = kept or dict([next(iter(top.columns.items()))])
    return sql("({query})", query=selecting(kept, narrowed(top.below, words_in(kept.values()))))


def words_in(fragments: Iterable[Sql]) -> set[str] | None:
    """All that could be a column's name, in lower case. None if any column might be read."""
    text = " ".join(fragment.text for fragment in fragments)
    if _UNCLEAR.search(text):
        return None
    return {(quoted.replace('""', '"') or bare).lower() for quoted, bare in _TOKEN.findall(text)}
