"""The plainest ways to write a value. Where a whole column is proven to keep to one, a bare cast is exact."""

import re
from collections.abc import Collection, Iterable
from enum import Enum

from prepline.sources.cells import MARKER_SPELLINGS, SPACES

# With a sign and a mark, a number of this many digits is not yet one that must be checked against its double.
_DIGITS = 13
_YEAR = r"[1-9]\d{3}"
_LEAP_YEAR = r"[1-9]\d(?:0[48]|[2468][048]|[13579][26])|2000"
_MONTH_DAY = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_DAY = f"(?:{_YEAR}-(?:{_MONTH_DAY})|(?:{_LEAP_YEAR})-02-29)"
_WHOLE = rf"0|-?[1-9]\d{{0,{_DIGITS - 1}}}"
# The markers that no cast takes for a value.
GAP_WORDS = [word for word in MARKER_SPELLINGS if word.lower() in ("na", "n/a", "null")]


def _fraction(mark: str) -> str:
    wholes = {1: r"\d", 4: r"[1-9]\d{1,3}", 7: r"[1-9]\d{4,6}", 11: r"[1-9]\d{7,10}"}
    parts = (rf"{whole}[{mark}]\d{{1,{_DIGITS - length}}}" for length, whole in wholes.items())
    return f"{_WHOLE}|-?(?:{'|'.join(parts)})"


class Form(Enum):
    """From the narrowest to the widest. Each also takes an empty cell, and those with a pattern `GAP_WORDS`."""

    WHOLE = _WHOLE
    POINT = _fraction(".")
    COMMA = _fraction(",")
    DAY = _DAY
    SECONDS = rf"{_DAY}[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
    TRUTH = "true|True|TRUE|false|False|FALSE"
    TIDY = 1
    """Without space around it."""
    ANY = 2

    @property
    def pattern(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def fits(self, cell: str) -> bool:
        if self.pattern:
            return bool(re.fullmatch(self.pattern, cell, re.ASCII))
        return self is Form.ANY or cell == cell.strip(SPACES)

    def covers(self, other: "Form") -> bool:
        if self in (Form.POINT, Form.COMMA):
            return other in (self, Form.WHOLE)
        return self in (other, Form.ANY) or (self is Form.TIDY and other is not Form.ANY)

    def joined(self, other: "Form") -> "Form":
        return next(form for form in Form if form.covers(self) and form.covers(other))


def widened(old: Form | None, cells: Collection[str], possible: Iterable[Form]) -> Form | None:
    """The narrowest form for a column that has these cells too. None stands for one without values."""
    wider = (form for form in possible if old is None or form.covers(old))
    return next(form for form in wider if all(map(form.fits, cells))) if cells else old
