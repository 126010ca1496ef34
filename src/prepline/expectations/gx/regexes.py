"""Translates the Python regular expressions of suites to the engine's RE2 syntax.

The two read the same text differently: in Python `\\d` and `\\w` know all scripts, and `$` also matches
before a last line break. What RE2 lacks, such as a look-ahead, is left to Python.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from prepline.errors import UsageError

_SPACE = r"\t-\r\x1c-\x20\x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}"
_CLASSES = {r"\d": r"\p{Nd}", r"\w": r"\p{L}\p{N}_", r"\s": _SPACE}
_ANCHORS = {r"\A": "^", r"\Z": r"\z"}
_TOKEN = re.compile(
    r"""\\.                           # an escape
    | \[\^?+\]?+(?:\\.|[^\]\\])*\]    # a character class
    | \(\?(?!:|P<|s\))                # a look-around, a flag other than `s`, or another extension
    | \{(?:\d+|\d*,\d*)\}             # a counted repeat
    | \$""",
    re.VERBOSE | re.DOTALL,
)


class _OnlyPython(Exception):
    """The pattern has no translation to RE2."""


def require_valid(pattern: str) -> None:
    try:
        if not _is_only_re2(pattern):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}.") from None


def for_engine(pattern: str) -> str | None:
    """An RE2 pattern that matches the same texts, or None if only Python can run it."""
    if _is_only_re2(pattern):
        return pattern
    try:
        translated = _TOKEN.sub(_token, pattern)
    except _OnlyPython:
        return None
    return translated if _suits_re2(translated) else None


def _is_only_re2(pattern: str) -> bool:
    """Such as `\\p{L}` and `[[:alpha:]]`, which Great Expectations also hands to RE2."""
    return bool(re.search(r"\[:\^?[a-z]+:\]|(?<!\\)(\\\\)*\\[pPzQ]|\\x\{", pattern)) and _suits_re2(pattern)


def _suits_re2(pattern: str) -> bool:
    try:
        pc.match_substring_regex(pa.array([""]), pattern)
    except (pa.ArrowInvalid, UnicodeError):
        return False
    return True


def _token(token: re.Match[str]) -> str:
    text = token[0]
    if text == "$":
        # The translation consumes the line break, which is harmless only at the end of the pattern.
        if token.string[token.end() :].strip(")"):
            raise _OnlyPython
        return r"\n?\z"
    if text == "(?":
        raise _OnlyPython
    if text.startswith("{"):
        least, comma, most = text[1:-1].partition(",")
        return f"{{{int(least or 0)}{comma}{most and int(most)}}}"
    if text.startswith("["):
        return "[" + re.sub(r"\\.|\[", _in_class, text[1:], flags=re.DOTALL)
    if not text.startswith("\\"):
        return text
    if members := _CLASSES.get(text.lower()):
        return f"[{members}]" if text.islower() else f"[^{members}]"
    return _ANCHORS.get(text) or _escape(text)


def _in_class(token: re.Match[str]) -> str:
    return r"\[" if token[0] == "[" else _CLASSES.get(token[0]) or _escape(token[0])


def _escape(text: str) -> str:
    """Escaped punctuation and control characters mean the same in both syntaxes."""
    if text[1].isalnum() and text[1] not in "tnrfvx":
        raise _OnlyPython
    return text
