"""The function calls in a measure, so that it can be taken apart without rewriting the user's SQL."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from prepline.sql import Sql
from prepline.variables import Span


@dataclass(frozen=True)
class Call:
    """A function call in a measure, in the user's own text."""

    function: str
    argument: str
    condition: str | None
    """Of its FILTER clause."""
    plain: bool
    """One argument, without DISTINCT or ORDER BY."""
    ordered: bool
    start: int
    end: int


def replacing(calls: list[Call], values: list[Sql]) -> list[Span]:
    return [Span(call.start, call.end, f"({value})") for call, value in zip(calls, values, strict=True)]


def calls_in(text: str, whole: Collection[str]) -> Iterator[Call]:
    """From tokens, which know their places in the text. Calls inside the `whole` ones are left out."""
    import sqlglot

    tokens = sqlglot.tokenize(text, read="duckdb")
    words = [text[token.start : token.end + 1].lower() for token in tokens]
    closes: dict[int, int] = {}
    inside: dict[int, set[str]] = {-1: set()}
    opened = [-1]
    for index, word in enumerate(words):
        if word in ("(", "[", "{"):
            opened.append(index)
            inside[index] = set()
        elif word in (")", "]", "}"):
            closes[opened.pop()] = index
        else:
            inside[opened[-1]].add(" ".join(word.split()))

    def between(first: int, last: int) -> str:
        return text[tokens[first + 1].start : tokens[last - 1].end + 1] if last > first + 1 else ""

    passed = 0
    for start in sorted(closes):
        function, last, condition = words[start - 1], closes[start], None
        if start <= passed or words[start] != "(" or words[max(start - 2, 0)] == ".":
            continue
        if words[last + 1 : last + 3] == ["filter", "("]:
            after = last + 2 + (words[last + 3] == "where")
            last = closes[last + 2]
            condition = between(after, last)
        marks = inside[start] & {",", "distinct", "all", "order by"}
        argument, span = between(start, closes[start]), (tokens[start - 1].start, tokens[last].end + 1)
        yield Call(function, argument, condition, not marks, "order by" in marks, *span)
        passed = last if function in whole else passed
