"""What the page may show of a run's values, and how much of them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from prepline.names import FILE, ROW, SOURCE, comparable_name
from prepline.privacy import HIDDEN, matches

_LONGEST_TEXT = 200
_EXACT_IN_JAVASCRIPT = 2**53


@dataclass(frozen=True)
class PageRedactor:
    hidden: frozenset[str]
    withholds_all: bool
    """The run did not know of a column that is sensitive now. Its values, and whatever was made from them,
    may then be anywhere, messages included, so only names and counts are shown."""

    @classmethod
    def of(cls, listed_now: Iterable[str], recorded: Iterable[str]) -> "PageRedactor":
        now, then = (frozenset(map(comparable_name, columns)) for columns in (listed_now, recorded))
        return cls(now | then, not all(matches(column, then) for column in now))

    def hides(self, column: str) -> bool:
        if column in (SOURCE, FILE, ROW):
            return False
        # A malformed line's text may hold any column's value.
        if self.withholds_all or (self.hidden and column == "_text"):
            return True
        return bool(self.hidden) and matches(column, self.hidden)

    def names(self, columns: Iterable[str]) -> list[str]:
        """The names that are safe to show. One-hot names from before a column was sensitive may hold its values."""
        prefixes = tuple(f"{column}_" for column in self.hidden) if self.withholds_all else ()
        return [
            column for column in columns if not (prefixes and comparable_name(column).startswith(prefixes))
        ]

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[str, Any]:
        named = set(self.names(columns))
        shown = [(place, self.hides(column)) for place, column in enumerate(columns) if column in named]
        return {
            "columns": [columns[place] for place, _ in shown],
            "rows": [[HIDDEN if hidden else row[place] for place, hidden in shown] for row in rows],
        }

    def text(self, text: str | None, longest: int = 2000) -> str | None:
        return None if self.withholds_all else shortened(text, longest=longest)


class Budget:
    """The bytes of the page that are left for one kind of content."""

    def __init__(self, size: int) -> None:
        self.left = size

    def takes(self, content: Any) -> bool:
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"), default=str)
        # The page writes each `<` as six characters.
        size = len(text.encode(errors="replace")) + 5 * text.count("<")
        if size > self.left:
            return False
        self.left -= size
        return True


def shortened(value: Any, most: int = 30, longest: int = _LONGEST_TEXT) -> Any:
    """JSON with long text and lists truncated. Integers that JavaScript would round become text."""
    if isinstance(value, str):
        return value if len(value) <= longest else value[:longest] + "…"
    if isinstance(value, int) and abs(value) > _EXACT_IN_JAVASCRIPT:
        return str(value)
    if not isinstance(value, Mapping | list):
        return value
    more = f"and {len(value) - most:,} more" if len(value) > most else None
    if isinstance(value, list):
        return [shortened(item, most, longest) for item in value[:most]] + ([f"… {more}"] if more else [])
    kept = {key: shortened(item, most, longest) for key, item in islice(value.items(), most)}
    return kept | ({"…": more} if more else {})
