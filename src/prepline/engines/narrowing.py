"""Leaving unused columns, and the lookups that bring them, out of a relation's SQL.

Engines skip such columns when they run, but only after planning them. Asking a thousand columns a few
questions each would take time in the square of their number. A join they run in any case.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from prepline.engines.layers import Layer, LookedUp, Projected
from prepline.sql import Sql

_TOKEN = re.compile(r"""'[^']*'|"((?:[^"]|"")*)"|(\w+)""")
# Stars, and what may hide a name from the pattern above: comments, and text with escapes or dollar quotes.
_UNCLEAR = re.compile(r"(?i)(?:\bSELECT|\bDISTINCT|[,.])\s*\*|\bCOLUMNS\s*\(|--|/\*|\$|\be'|#\d")


def narrowed(top: Layer | Sql, words: set[str] | None) -> Sql:
    """With at least the columns that are named among the words; all of them for None."""
    if isinstance(top, Sql):
        return top
    if isinstance(top, Projected):
        kept = {key: value for key, value in top.columns.items() if words is None or key.lower() in words}
        kept = kept or {"_one": Sql("1")}
        return replace(top, columns=kept).over(narrowed(top.below, words_in(kept.values())))
    if isinstance(top, LookedUp) and words is not None and words.isdisjoint(map(str.lower, top.brought)):
        return narrowed(top.below, words)
    more = words_in([top.condition])
    return top.over(narrowed(top.below, None if words is None or more is None else words | more))


def words_in(fragments: Iterable[Sql]) -> set[str] | None:
    """All that could be a column's name, in lower case. None if any column might be read."""
    text = " ".join(fragment.text for fragment in fragments)
    if _UNCLEAR.search(text):
        return None
    return {(quoted.replace('""', '"') or bare).lower() for quoted, bare in _TOKEN.findall(text)}
