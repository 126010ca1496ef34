"""A first look at single cells, enough to tell a table from what stands around it."""

import re
from functools import lru_cache

MARKERS = ("NA", "N/A", "null", "NaN", "?", "-", "#N/A")
ERROR_CELLS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
MARKER_SPELLINGS = sorted(
    {form for word in MARKERS for form in (word, word.lower(), word.upper())} | {*ERROR_CELLS}
)
SPACES = " \t\r\n\xa0\u2007\u2009\u202f\u3000\ufeff"
TRUE_WORDS = ("true", "wahr", "vrai", "verdadero")
FALSE_WORDS = ("false", "falsch", "faux", "falso")

_GAPS = frozenset(marker.lower() for marker in ("", *MARKERS, *ERROR_CELLS))
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER = r"[-+−(]?[$€£¥]? ?[-−]?[.,]?\d[\d.,'’\s]*(?:e[-+]?\d+)? ?[%$€£¥)]?"
_MOMENT = (
    rf"\d+[-/.:]\d+(?:[-/.:]\d+)?(?:[t ,]+\d.{{0,30}}| ?[ap]m)?|\d+[ -]{MONTH}[ -]\d.*|{MONTH} \d+,? \d.*"
)
_KINDS = re.compile(
    f"(?P<number>{_NUMBER})|(?P<moment>{_MOMENT})|(?P<boolean>{'|'.join(TRUE_WORDS + FALSE_WORDS)})",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def _kind(text: str) -> str:
    found = _KINDS.fullmatch(text)
    return "gap" if text.lower() in _GAPS else (found and found.lastgroup) or "word"


def kind_of_cell(cell: str) -> str:
    """`gap`, `number`, `moment`, `boolean` or `word`."""
    text = cell.strip()
    return _kind(text) if len(text) < 64 else "word"


def is_value(cell: str) -> bool:
    return kind_of_cell(cell) not in ("gap", "word")


def is_word(cell: str) -> bool:
    return kind_of_cell(cell) == "word"
