"""What keeps the page small, whatever the warehouse holds."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any

_LONGEST_TEXT = 200
_EXACT_IN_JAVASCRIPT = 2**53


class Budget:
    """So many bytes of the page, for one kind of content."""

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
    """JSON with long text and lists cut short, each with a mark, and with no number that a browser would round."""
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
