"""What the page may show of something that a run recorded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.dashboard.limits import shortened
from prepline.names import FILE, ROW, SOURCE, comparable_name
from prepline.privacy import HIDDEN, matches


@dataclass(frozen=True)
class Veil:
    hidden: frozenset[str]
    withholds_all: bool
    """The run did not know of a column that is sensitive now. Its values, and whatever was made from them,
    may then be anywhere, messages included, so only names and counts are shown."""

    @classmethod
    def of(cls, listed_now: Iterable[str], recorded: Iterable[str]) -> "Veil":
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
        """Less those that one-hot encoding may have made from a value, before it was known to be sensitive."""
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
