"""Python's regular expressions, which suites are written in, respelled for the engine's RE2.

The two read the same text differently: in Python `\\d` and `\\w` know all scripts, and `$` also matches
before a last line break. What RE2 cannot say at all, such as a look-ahead, is left to Python.
"""

import re
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prepline.errors import UsageError

_SPACE = r"\t-\r\x1c-\x20\x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}"
_CATEGORIES = {"DIGIT": r"\p{Nd}", "WORD": r"\p{L}\p{N}_", "SPACE": _SPACE}


class _OnlyPython(Exception):
    pass


def require_valid(pattern: str) -> None:
    try:
        if not _is_only_re2(pattern):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}.") from None


def for_engine(pattern: str) -> str | None:
    """A pattern that the engine finds in the same texts, if there is one."""
    if _is_only_re2(pattern):
        return pattern
    tree = _parser.parse(pattern)
    if tree.state.flags & (re.IGNORECASE | re.MULTILINE | re.ASCII):
        return None
    try:
        spelled = ("(?s)" if tree.state.flags & re.DOTALL else "") + _sequence(tree, last=True)
    except _OnlyPython:
        return None
    return spelled if _suits_re2(spelled) else None


def _is_only_re2(pattern: str) -> bool:
    """Such as `\\p{L}` and `[[:alpha:]]`, which Great Expectations also hands to RE2."""
    return bool(re.search(r"\[:\^?[a-z]+:\]|(?<!\\)(\\\\)*\\[pPzQ]|\\x\{", pattern)) and _suits_re2(pattern)


def _suits_re2(pattern: str) -> bool:
    try:
        pc.match_substring_regex(pa.array([""]), pattern)
    except (pa.ArrowInvalid, UnicodeError):
        return False
    return True


def _sequence(nodes: Any, *, last: bool) -> str:
    """`last` says that nothing of the pattern follows."""
    return "".join(
        _node(kind.name, value, last=last and place == len(nodes))
        for place, (kind, value) in enumerate(nodes, 1)
    )


def _node(kind: str, value: Any, *, last: bool) -> str:
    match kind, value:
        case "LITERAL", code:
            return _character(code)
        case "NOT_LITERAL", code:
            return f"[^{_character(code)}]"
        case "ANY", _:
            return "."
        case "IN", members:
            return _one_of(members)
        case "BRANCH", (_, branches):
            return f"(?:{'|'.join(_sequence(branch, last=last) for branch in branches)})"
        case "SUBPATTERN", (_, 0, 0, inner):
            return f"(?:{_sequence(inner, last=last)})"
        case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
            return (
                f"(?:{_sequence(inner, last=False)}){{{least},{'' if most == _parser.MAXREPEAT else most}}}"
            )
        case "AT", anchor if anchor.name in ("AT_BEGINNING", "AT_BEGINNING_STRING"):
            return "^"
        case "AT", anchor if anchor.name == "AT_END_STRING":
            return r"\z"
        case "AT", anchor if anchor.name == "AT_END" and last:
            return r"\n?\z"
    raise _OnlyPython


def _one_of(members: Any) -> str:
    negated, inside, complements = False, "", []
    for kind, value in members:
        if kind.name == "NEGATE":
            negated = True
        elif kind.name == "CATEGORY" and "_NOT_" in value.name:
            complements.append(f"[^{_CATEGORIES[value.name.rpartition('_')[2]]}]")
        elif kind.name == "CATEGORY":
            inside += _CATEGORIES[value.name.rpartition("_")[2]]
        else:
            inside += "-".join(map(_character, value if kind.name == "RANGE" else [value]))
    if not complements:
        return f"[{'^' if negated else ''}{inside}]"
    if negated:
        raise _OnlyPython
    return f"(?:{'|'.join([*complements, f'[{inside}]'] if inside else complements)})"


def _character(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\x{{{code:x}}}"
