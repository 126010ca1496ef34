"""What single cells look like, which both the formats and type inference ask."""

import re
from collections.abc import Collection, Iterable
from enum import Enum
from functools import lru_cache

MARKERS = ("NA", "N/A", "null", "NaN", "?", "-", "#N/A")
ERROR_CELLS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
NULL_MARKERS = sorted(
    {form for word in MARKERS for form in (word, word.lower(), word.upper())} | {*ERROR_CELLS}
)
SPACES = " \t\r\n\xa0\u2007\u2009\u202f\u3000\ufeff"
OUTER_SPACES = SPACES + "\u1680\u205f" + "".join(map(chr, range(0x2000, 0x200B)))
"""With the others that the engine's own `trim` takes off."""
TRUE_WORDS = ("true", "wahr", "vrai", "verdadero")
FALSE_WORDS = ("false", "falsch", "faux", "falso")

_NULLS = frozenset(marker.lower() for marker in ("", *MARKERS, *ERROR_CELLS))
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER = r"[-+−(]?[$€£¥]? ?[-−]?[.,]?\d[\d.,'’\s]*(?:e[-+]?\d+)? ?[%$€£¥)]?"
_DATETIME = (
    rf"\d+[-/.:]\d+(?:[-/.:]\d+)?(?:[t ,]+\d.{{0,30}}| ?[ap]m)?|\d+[ -]{MONTH}[ -]\d.*|{MONTH} \d+,? \d.*"
)
_DOTTED_DATE = r"\d\d?\.\d\d?\.\d{2,4}$"
_PERIOD = rf"\d{{4}}[ -]?(?:q[1-4]|m\d\d|{MONTH}(?<![a-z]{{4}}))"
_KINDS = re.compile(
    f"(?P<number>(?!{_DOTTED_DATE}){_NUMBER})|(?P<datetime>{_DATETIME}|{_PERIOD})|"
    f"(?P<boolean>{'|'.join(TRUE_WORDS + FALSE_WORDS)})",
    re.IGNORECASE,
)


def kind_of_cell(cell: str) -> str:
    """`null`, `number`, `datetime`, `boolean` or `word`."""
    # Long text is kept out of the cache.
    return _kind(cell) if len(cell) < 64 or len(cell := cell.strip()) < 64 else "word"


@lru_cache(maxsize=16_384)
def _kind(cell: str) -> str:
    text = cell.strip()
    if text.lower() in _NULLS:
        return "null"
    found = _KINDS.fullmatch(text)
    return (found and found.lastgroup) or "word"


def is_value(cell: str) -> bool:
    return kind_of_cell(cell) not in ("null", "word")


def is_word(cell: str) -> bool:
    return kind_of_cell(cell) == "word"


# Even with a sign and a decimal separator, a number of this many digits need not be checked against its double.
_DIGITS = 13
_YEAR = r"[1-9]\d{3}"
_LEAP_YEAR = r"[1-9]\d(?:0[48]|[2468][048]|[13579][26])|2000"
_MONTH_DAY = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_DAY = f"(?:{_YEAR}-(?:{_MONTH_DAY})|(?:{_LEAP_YEAR})-02-29)"
_WHOLE = rf"0|-?[1-9]\d{{0,{_DIGITS - 1}}}"
_SHORT_WHOLE = r"-?(?:\d|[1-9]\d{1,6})"
# The markers that no cast takes for a value.
NULL_WORDS = [word for word in NULL_MARKERS if word.lower() in ("na", "n/a", "null")]


def _fraction(separator: str) -> str:
    wholes = {1: r"\d", 4: r"[1-9]\d{1,3}", 7: r"[1-9]\d{4,6}", 11: r"[1-9]\d{7,10}"}
    parts = (rf"{whole}[{separator}]\d{{1,{_DIGITS - length}}}" for length, whole in wholes.items())
    return f"{_WHOLE}|-?(?:{'|'.join(parts)})"


class Form(Enum):
    """The plainest ways to write a value. Where a whole column is proven to keep to one, a bare cast is exact.

    They go from the narrowest to the widest. Each also takes an empty cell, and those with a pattern `NULL_WORDS`.
    """

    WHOLE = _WHOLE
    TWO_PLACES = rf"{_WHOLE}|{_SHORT_WHOLE}\.\d\d"
    UNPADDED = rf"{_WHOLE}|{_SHORT_WHOLE}\.(?:\d|\d\d?[1-9])"
    """With at most three places. In this form and the one before, `1.1` and `1.10` cannot both occur."""
    POINT = _fraction(".")
    COMMA = _fraction(",")
    DAY = _DAY
    SECONDS = rf"{_DAY}[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
    TRUTH = "true|True|TRUE|false|False|FALSE"
    TIDY = 1
    """Without space around it."""
    PADDED = 2
    """With plain spaces around it at most, and not blank."""
    ANY = 3

    @property
    def pattern(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def fits(self, cell: str) -> bool:
        if self.pattern:
            return bool(re.fullmatch(self.pattern, cell, re.ASCII))
        text = cell.strip(" ") if self is Form.PADDED else cell
        return self is Form.ANY or "" != text == text.strip(OUTER_SPACES)

    def covers(self, other: "Form") -> bool:
        if self is Form.POINT and other in (Form.TWO_PLACES, Form.UNPADDED):
            return True
        if self in (Form.TWO_PLACES, Form.UNPADDED, Form.POINT, Form.COMMA):
            return other in (self, Form.WHOLE)
        return self is other or (not self.pattern and (bool(other.pattern) or self.value > other.value))

    def joined(self, other: "Form") -> "Form":
        return next(form for form in Form if form.covers(self) and form.covers(other))


def widened(old: Form | None, cells: Collection[str], possible: Iterable[Form]) -> Form | None:
    """The narrowest form for a column that has these cells too. None stands for one without values."""
    wider = (form for form in possible if old is None or form.covers(old))
    return next(form for form in wider if all(map(form.fits, cells))) if cells else old
