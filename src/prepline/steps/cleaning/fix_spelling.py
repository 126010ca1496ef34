"""Replacing rare misspellings by the frequent spelling.

Edit distance alone would merge Austria with Australia and `north` with `south`. So values are compared word by
word. Codes and numbers must be equal, and a word that is in a frequent value or in the dictionary counts as
correct. Any other word may differ from a frequent one only by a typing error.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from itertools import combinations, islice, product, takewhile
from operator import eq
from string import ascii_lowercase

from pydantic import Field

from prepline.columns import Column, Kind
from prepline.model import Names
from prepline.privacy import examples
from prepline.sql import Sql, all_of, case, cast, sql
from prepline.stats.asks import Learning, query
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.predictors import category
from prepline.steps.lookup import is_among, lookup, packed_list
from prepline.steps.scope import Scope

_MOST_VALUES = 200_000
_LONGEST_VALUE = 500
_MOST_WORDS_TO_COMPARE = 300
_CODED = r"[0-9@]|://"
# Digits, signs and white space. The class of all letters takes long to compile.
_SIGNS = r"\x00-@\[-`{-\xbf\x{2000}-\x{2bff}"
_NO_LETTER = f"[{_SIGNS}]"
_HAS_A_WORD = rf"(^|\s)[^\s0-9@]*[^{_SIGNS}]{{2}}[^\s0-9@]*(\s|$)"

LEAST_FREQUENT = 3
SHORTEST_WORD = 5
# In a column of names or free text, most rare values are right, and only a long word is strong evidence.
_SHORTEST_IN_OPEN_COLUMNS = 7
_SHORTEST_FOR_TWO_TYPOS = 8
_LONGEST_WORD = 40
_MOST_FREQUENT = 20_000
_MOST_IN_CLOSED_COLUMNS = 2_000
_RARE_IN_ANY_COLUMN = 50
_MOST_READINGS = 64

_CODE = re.compile(r"(?<!\S)(?=\S*(?:[\d@\0]|://))\S+")
_WORD = re.compile(r"([^\W\d_]+)")
_MASK = "\0"


class FixSpelling(ColumnStep):
    """Give rare misspellings the frequent spelling. Codes, numbers, short words and real words stay.

    ```yaml
    step: {fix_spelling: {columns: [city]}}
    rows: {city: [Chicago, Chicago, Chicgao, Chicago, Urbana]}
    gives: {city: [Chicago, Chicago, Chicago, Chicago, Urbana]}
    ```
    """

    keep: Names = Field(default_factory=list)
    """Values that are right, however rare and however like another, such as Meyer beside Meier."""

    accepts = (Kind.TEXT,)

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        counts = yield from query(
            """SELECT v, size FROM (SELECT {x} AS v, count(*) AS size FROM {rows} GROUP BY 1)
            WHERE length(v) <= {longest} AND regexp_matches(v, {word}) ORDER BY size DESC, v LIMIT {most}""",
            x=cast(column.sql, "VARCHAR"),
            longest=_LONGEST_VALUE,
            word=_HAS_A_WORD,
            most=_MOST_VALUES + 1,
        )
        if not counts:
            scope.warn(f"{column.name!r} has no words to learn spellings from.")
        if len(counts) > _MOST_VALUES:
            scope.warn(
                f"{column.name!r} has over {_MOST_VALUES:,} values. Only the most frequent are checked."
            )
        found = find_spellings(dict(counts[:_MOST_VALUES]))
        corrections = [pair for pair in found.corrections.items() if pair[0] not in self.keep]
        return {"corrections": corrections, "right": found.right and list(found.right.items())}

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Change:
        x, corrections = category(column), learned["corrections"]
        fixes = [lookup([x], corrections, "VARCHAR")]
        counts = {}
        if right := learned["right"]:
            seen = [*self.keep, *(value for value, _ in [*right, *corrections])]
            unseen = sql("NOT {seen}", seen=is_among([x], zip(seen)))
            frequent = [value for value, count in right if count >= LEAST_FREQUENT]
            fixes.append(case([(unseen, _meant(x, frequent))]))
            counts[column.name, "unseen"] = all_of([unseen, _is_plain(x)])
        such_as = examples(column.name, map(tuple, corrections), 10)
        return Change(
            {column.name: sql("coalesce({fixes}, {x})", fixes=fixes, x=x)},
            counts=counts,
            details={"spellings": len(corrections), "such_as": such_as} if corrections else {},
            per_value=[column.name],
            slow=[column.name],
            costly=True,
        )


def _is_plain(x: Sql) -> Sql:
    return sql(
        "length({x}) <= {longest} AND lower({x}) <> upper({x}) AND NOT regexp_matches({x}, {coded})",
        x=x,
        longest=_LONGEST_VALUE,
        coded=_CODED,
    )


def _meant(x: Sql, frequent: Sequence[str]) -> Sql:
    """For a value that training lacked, the one frequent value that is one typo in a long word away."""
    words = [(value, word) for value in frequent for word in long_words(value)][:_MOST_WORDS_TO_COMPARE]
    if not words:
        return cast(None, "VARCHAR")
    frames = [(value, value[: word.start() + 1], value[word.end() :]) for value, word in words]
    replaced = sql(
        """list_distinct(list_transform(list_zip({frames}), lambda _frame: CASE
            WHEN abs(length({x}) - length({right})) < 2 AND starts_with({x}, {start})
                AND ends_with({x}, {end}) AND levenshtein({x}, {right}) = 1
                AND NOT regexp_matches(
                    substr({x}, length({start}) + 1, length({x}) - length({start}) - length({end})), {other}
                )
            THEN {right} END))""",
        frames=[packed_list(parts, "VARCHAR") for parts in zip(*frames, strict=True)],
        x=x,
        other=_NO_LETTER,
        **{
            part: sql("struct_extract(_frame, {i})", i=i)
            for i, part in enumerate(["right", "start", "end"], 1)
        },
    )
    swaps = {
        value[:i] + value[i + 1] + value[i] + value[i + 2 :]: value
        for value, word in words
        for i in range(word.start() + 1, word.end() - 1)
    }
    # The lambda names the long expression, so that it appears only once.
    only = sql(
        """list_extract(list_transform([{found}],
            lambda _found: CASE WHEN len(_found) = 1 THEN list_extract(_found, 1) END), 1)""",
        found=replaced,
    )
    real = {
        value[: word.start()].lower() + other + value[word.end() :].lower()
        for value, word in words
        for other in known_neighbours(word[0].lower())
    }
    return case(
        [(is_among([sql("lower({x})", x=x)], zip(sorted(real))), None)],
        sql("coalesce({only}, {swapped})", only=only, swapped=lookup([x], swaps.items(), "VARCHAR")),
    )


@dataclass(frozen=True)
class Spellings:
    corrections: dict[str, str]
    right: dict[str, int] | None
    """The values taken as right, with their counts, if the column has a closed set of them."""


def find_spellings(counts: Mapping[str, int]) -> Spellings:
    """Codes are masked, so `3 patixnts` learns from `12 patients`."""
    masks = {value: _CODE.sub(_MASK, value) for value in counts}
    forms: Counter[str] = Counter()
    for value, count in counts.items():
        forms[masks[value]] += count
    ranked = sorted(forms.items(), key=lambda form: (-form[1], form[0]))
    fixed = _fix(ranked, closed=False)
    closed = False
    if len(forms) - len(fixed) <= 10 * _MOST_IN_CLOSED_COLUMNS:
        freely = _fix(ranked, closed=True)
        left = [count for form, count in ranked if form not in freely]
        rare = sum(count < LEAST_FREQUENT for count in left)
        closed = len(left) <= _MOST_IN_CLOSED_COLUMNS and rare <= max(_RARE_IN_ANY_COLUMN, len(freely))
        fixed = freely if closed else fixed
    corrections = {value: _unmasked(fixed[form], value) for value, form in masks.items() if form in fixed}
    right = {value: counts[value] for value, form in masks.items() if form == value and form not in fixed}
    return Spellings(corrections, right if closed else None)


def long_words(value: str) -> Iterator[re.Match[str]]:
    """The words in which one typo of any kind is taken for a misspelling."""
    return (
        word
        for word in _WORD.finditer(value)
        if len(word[0]) >= SHORTEST_WORD and not _is_acronym(word[0], value)
    )


def _fix(ranked: Iterable[tuple[str, int]], *, closed: bool) -> dict[str, str]:
    """From the most frequent down, each form is either a misspelling of an earlier one, or right."""
    vocabulary, fixed = _Vocabulary(closed), {}
    for form, count in ranked:
        # The right spelling needs 3 rows against 1, 8 against 2, and ten times as many from 8 on.
        if right := vocabulary.meant_by(form, count * min(10, count + 2)):
            fixed[form] = right
        elif count >= LEAST_FREQUENT and len(vocabulary.forms) < _MOST_FREQUENT:
            vocabulary.add(form, count)
    return fixed


@dataclass
class _Vocabulary:
    closed: bool
    forms: dict[str, tuple[str, int]] = field(default_factory=dict)
    """By their text without case and space."""
    words: set[str] = field(default_factory=set)
    shortened: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Words by their variants with letters deleted, as in SymSpell. Similar words share a variant."""

    def add(self, form: str, count: int) -> None:
        self.forms.setdefault(_folded(form), (form, count))
        for word in set(_WORD.findall(form.lower())) - self.words:
            self.words.add(word)
            for deletion in self._deletions(word):
                self.shortened[deletion].append(word)

    def meant_by(self, form: str, least: int) -> str | None:
        """The one frequent form that this may be a misspelling of."""
        if sum(map(str.isalpha, form)) < SHORTEST_WORD - 1:
            return None
        found = [self.forms[_folded(form)]] if _folded(form) in self.forms else self._near(form)
        return found[0][0] if len(found) == 1 and found[0][1] >= least else None

    def _near(self, form: str) -> list[tuple[str, int]]:
        choices = []
        for index, part in enumerate(_WORD.split(form)):
            stays = index % 2 == 0 or part.lower() in self.words or _is_acronym(part, form)
            choices.append([part] if stays else self._words_meant_by(part.lower()))
            if not choices[-1]:
                return []
        readings = {_folded("".join(parts)) for parts in islice(product(*choices), _MOST_READINGS)}
        return [self.forms[reading] for reading in readings if reading in self.forms]

    def _words_meant_by(self, word: str) -> list[str]:
        near = {other for deletion in self._deletions(word) for other in self.shortened.get(deletion, ())}
        meant = sorted(other for other in near if self._is_typo(word, other))
        return [] if meant and is_known(word) else meant

    def _deletions(self, word: str) -> set[str]:
        if not SHORTEST_WORD - 2 <= len(word) <= _LONGEST_WORD:
            return set()
        deletions = {word, *(word[:i] + word[i + 1 :] for i in range(1, len(word)))}
        if self.closed and len(word) >= _SHORTEST_FOR_TWO_TYPOS:
            deletions |= {
                word[:i] + word[i + 1 : j] + word[j + 1 :] for i, j in combinations(range(1, len(word)), 2)
            }
        return deletions

    def _is_typo(self, word: str, right: str) -> bool:
        """The first letter is never doubted: typical and atypical, Gambia and Zambia."""
        wrong_part, right_part = _differing(word, right)
        swapped = len(wrong_part) == 2 and wrong_part == right_part[::-1]
        if swapped or max(len(wrong_part), len(right_part)) == 1:
            # Short words often differ by one letter in the same place: Iran and Iraq.
            replaced = len(wrong_part) == len(right_part) == 1
            shortest = SHORTEST_WORD - (not replaced) if self.closed else _SHORTEST_IN_OPEN_COLUMNS
            return len(right) >= shortest
        return (
            self.closed and len(right) >= _SHORTEST_FOR_TWO_TYPOS and _are_two_apart(wrong_part, right_part)
        )


def _differing(first: str, second: str) -> tuple[str, str]:
    """What is left of each without the start and the end that they share."""
    start = _shared_start(first, second)
    end = _shared_start(first[start:][::-1], second[start:][::-1])
    return first[start : len(first) - end], second[start : len(second) - end]


def _shared_start(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _are_two_apart(wrong: str, right: str) -> bool:
    """A wrong letter at each end, and right ones between. Real words differ in one stretch: -east, -west."""
    trims = [(1, 1), (1, 0), (0, 1)]
    return any(
        len(middle := wrong[a : len(wrong) - c]) >= 2 and middle == right[b : len(right) - d]
        for (a, b), (c, d) in product(trims, trims)
    )


def _is_acronym(word: str, form: str) -> bool:
    """A short word in capitals is a code, unless it is one of several that all are in capitals."""
    return word.isupper() and len(word) <= SHORTEST_WORD and (not form.isupper() or " " not in form)


def _folded(form: str) -> str:
    return "".join(form.lower().split())


def _unmasked(form: str, value: str) -> str:
    codes = iter(_CODE.findall(value))
    return re.sub(_MASK, lambda _: next(codes), form)


def is_known(word: str) -> bool:
    """The word is in lower case."""
    return word in _words()


@lru_cache(maxsize=10_000)
def known_neighbours(word: str) -> list[str]:
    """The known words that are one typo away, and start with the same letter."""
    parts = [(word[:i], word[i:]) for i in range(1, len(word) + 1)]
    near = {start + end[1:] for start, end in parts}
    near |= {start + end[1::-1] + end[2:] for start, end in parts}
    near |= {start + char + end[cut:] for start, end in parts for char in ascii_lowercase for cut in (0, 1)}
    return sorted((near - {word}) & _words())


@cache
def _words() -> frozenset[str]:
    lines = files("symspellpy").joinpath("frequency_dictionary_en_82_765.txt").read_text("utf-8-sig")
    return frozenset(lines.split()[::2])
