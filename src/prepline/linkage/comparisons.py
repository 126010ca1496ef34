"""The levels at which two values of a field can agree, from the closest down."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from prepline.linkage.fields import Field
from prepline.names import SOURCE
from prepline.sql import Sql, case, expr, literal, name, sql

MISSING = -1
Aspect = Literal["value", "cosine", "codes", "details", "source"]


@dataclass(frozen=True)
class Level:
    label: str
    test: Sql
    expected: float
    """The share of true pairs expected here, against the other levels, until the data say otherwise."""
    alike: bool = True
    """Whether the values look like spellings of one value, rather than like two related values."""
    by_frequency: float = 0
    """How much less the agreement counts for a common value; 1 is in proportion."""


@dataclass(frozen=True)
class Comparison:
    name: str
    field: Field
    aspect: Aspect
    missing: Sql
    levels: Sequence[Level]

    @property
    def commonness(self) -> Sql:
        """That of the pair's more common value."""
        if self.aspect != "value":
            return literal(1.0)
        return sql("greatest({l}, {r})", **{side: name(f"{self.field.commonness}_{side}") for side in "lr"})

    @property
    def level(self) -> Sql:
        """The index of the first level that holds, over a pair's `_l` and `_r` columns."""
        tests = [(level.test, index) for index, level in enumerate(self.levels[:-1])]
        return case([(self.missing, MISSING), *tests], len(self.levels) - 1)


# label, test, expected share, alike, by frequency
_Row = tuple[str, str, float, bool, float]

_EQUAL: _Row = ("equal", "{l} = {r}", 60, True, 1)
_SWAPPED: _Row = ("in the other column", "{l} = {other_r} OR {r} = {other_l}", 3, True, 0)
_ONE_EDIT = (
    "levenshtein({l}, {r}) <= 1 OR (levenshtein({l}, {r}) = 2 AND jaccard({l}, {r}) = 1 "
    "AND damerau_levenshtein({l}, {r}) = 1)"
)
_TYPO: _Row = (
    "one typing error",
    f"greatest(length({{l}}), length({{r}})) > 2 AND ({_ONE_EDIT})",
    15,
    True,
    0.7,
)
# Flat 12 and flat 14 are no typing error.
_NUMBER_L, _NUMBER_R = (f"regexp_extract({side}, '[0-9]+')" for side in ("{l}", "{r}"))
_OTHER_NUMBER: _Row = (
    "the same but for a number",
    f"{_NUMBER_L} <> '' AND {_NUMBER_R} <> '' AND "
    "regexp_replace({l}, '[0-9 ]+', '', 'g') = regexp_replace({r}, '[0-9 ]+', '', 'g') AND "
    "replace({l}, ' ', '') <> replace({r}, ' ', '')",
    1,
    False,
    0,
)
_EDITS = "levenshtein({l}, {r}) / greatest(length({l}), length({r}))"
_JARO = "jaro_winkler_similarity({l}, {r})"
_WORDS_L, _WORDS_R = "string_split({l}, ' ')", "string_split({r}, ' ')"
_LAST_L, _LAST_R = "split_part({l}, ' ', -1)", "split_part({r}, ' ', -1)"
_FIRST_L, _FIRST_R = "split_part({l}, ' ', 1)", "split_part({r}, ' ', 1)"
_DIFFERENT: _Row = ("different", "TRUE", 5, False, 0)

_LEVELS: dict[str, list[_Row]] = {
    "word": [
        _TYPO,
        ("very close", f"{_JARO} >= 0.9", 5, True, 0.5),
        ("shortened", "starts_with({l}, {r}) OR starts_with({r}, {l})", 3, True, 0),
        ("close", f"{_JARO} >= 0.8", 3, True, 0),
        ("somewhat alike", f"{_JARO} >= 0.68", 2, False, 0),
    ],
    "words": [
        _TYPO,
        ("same words", f"list_sort({_WORDS_L}) = list_sort({_WORDS_R})", 3, True, 0.7),
        ("very close", f"{_EDITS} <= 0.17", 6, True, 0.5),
        (
            "shortened",
            f"list_has_all({_WORDS_L}, {_WORDS_R}) OR list_has_all({_WORDS_R}, {_WORDS_L}) "
            "OR starts_with({l}, {r}) OR starts_with({r}, {l}) "
            f"OR ({_LAST_L} = {_LAST_R} AND {_FIRST_L} <> {_FIRST_R} "
            f"AND (starts_with({_FIRST_L}, {_FIRST_R}) OR starts_with({_FIRST_R}, {_FIRST_L})))",
            6,
            True,
            0,
        ),
        ("close", f"{_EDITS} <= 0.3", 2, False, 0),
        ("somewhat alike", f"{_JARO} >= 0.85 OR list_has_any({_WORDS_L}, {_WORDS_R})", 2, False, 0),
    ],
    "code": [
        (
            "same but for a prefix",
            "least(length({l}), length({r})) >= 7 AND abs(length({l}) - length({r})) <= 5 "
            "AND (ends_with({l}, ltrim({r}, '0')) OR ends_with({r}, ltrim({l}, '0'))) "
            "AND ltrim({l}, '0') <> '' AND ltrim({r}, '0') <> ''",
            3,
            True,
            1,
        ),
        ("one typing error", _TYPO[1], 8, False, 0),
        (
            "two typing errors",
            "least(length({l}), length({r})) > 5 AND levenshtein({l}, {r}) <= 2",
            2,
            False,
            0,
        ),
    ],
    "date": [
        (
            "one typing error, or day and month swapped",
            f"{_ONE_EDIT} OR {{l}} = substr({{r}}, 1, 4) || substr({{r}}, 7, 2) || substr({{r}}, 5, 2)",
            10,
            True,
            0,
        ),
        ("two typing errors", "levenshtein({l}, {r}) <= 2", 3, False, 0),
        ("same year", "substr({l}, 1, 4) = substr({r}, 1, 4)", 1, False, 0),
        ("three typing errors", "levenshtein({l}, {r}) <= 3", 1, False, 0),
    ],
    "email": [
        ("one typing error", _TYPO[1], 8, True, 0),
        ("same mailbox", "split_part({l}, '@', 1) = split_part({r}, '@', 1)", 4, True, 0),
        ("very close", "levenshtein({l}, {r}) <= 3", 3, False, 0),
        ("close", f"{_EDITS} <= 0.3", 2, False, 0),
    ],
    "amount": [
        (
            f"within {share:.0%}",
            f"abs({{l}} - {{r}}) <= {share} * greatest(abs({{l}}), abs({{r}}))",
            8,
            alike,
            0,
        )
        for share, alike in ((0.01, True), (0.1, False), (0.3, False), (0.5, False))
    ],
}
_COSINES = {0.9: 20, 0.8: 14, 0.7: 10, 0.6: 7, 0.5: 4, 0.4: 2, 0.3: 1, 0.2: 0.5, 0.1: 0.3}
_TEXT: list[_Row] = [
    ("equal", "{l} = {r} AND NOT {frequent}", 40, True, 0),
    *(
        (f"cosine from {low}", f"{{l}} <> {{r}} AND {{cosine}} >= {low}", share, low >= 0.8, 0)
        for low, share in _COSINES.items()
    ),
    ("equal, but frequent", "{l} = {r}", 2, True, 0),
    ("different", "TRUE", 0.3, False, 0),
]
_CODES: list[_Row] = [
    ("a rare code in both", "{shares_code} AND NOT {other_code}", 70, True, 0),
    ("a rare code within a longer one", "{within_code} AND NOT {other_code}", 15, False, 0),
    ("a rare code in both, and others that differ", "{shares_code} OR {within_code}", 4, False, 0),
    ("a frequent code in both", "NOT {other_code}", 4, False, 0),
    ("different", "TRUE", 5, False, 0),
]
_DETAILS: list[_Row] = [
    ("a rare code in both", "{shares_code} AND NOT {other_code}", 30, True, 0),
    ("no word replaced", "NOT {replaced} AND {other_code} IS NOT TRUE", 60, True, 0),
    ("a rare code within a longer one", "{within_code} AND NOT {other_code}", 3, False, 0),
    ("a word replaced", "{other_code} IS NOT TRUE", 3, False, 0),
    ("a code replaced", "TRUE", 1, False, 0),
]
_SOURCES: list[_Row] = [("same source", "{l} = {r}", 1, True, 0), ("different sources", "TRUE", 1, False, 0)]
TEXT_MEASURES = ("cosine", "frequent", "shares_code", "within_code", "other_code", "replaced")
_GAP = "{l} IS NULL OR {r} IS NULL"


def comparisons_of(fields: Sequence[Field], by_source: bool) -> list[Comparison]:
    found = [comparison for field in fields for comparison in _of_field(field)]
    source = _comparison(Field(SOURCE, "source", "source"), "source", _GAP, _SOURCES)
    return [*found, source] if by_source else found


def _of_field(field: Field) -> list[Comparison]:
    if field.form != "text":
        levels = list(_LEVELS[field.form])
        if field.swaps_with:
            levels.insert(1, _SWAPPED)
        if field.form in ("word", "words", "email"):
            levels.insert(0, _OTHER_NUMBER)
        return [_comparison(field, "value", _GAP, [_EQUAL, *levels, _DIFFERENT])]
    cosine = _comparison(field, "cosine", _GAP, _TEXT)
    if field.has_variants:
        return [cosine, _comparison(field, "details", _GAP, _DETAILS)]
    return [cosine, _comparison(field, "codes", "{other_code} IS NULL", _CODES)]


def _comparison(field: Field, aspect: Aspect, missing: str, rows: Sequence[_Row]) -> Comparison:
    parts = {
        **{side: name(f"{field.slot}_{side}") for side in "lr"},
        **{f"other_{side}": name(f"{field.swaps_with}_{side}") for side in "lr"},
        **{measure: name(f"{measure}_{field.slot}") for measure in TEXT_MEASURES},
    }
    levels = [Level(label, expr(test, **parts), *rest) for label, test, *rest in rows]
    label = f"{field.slot}_{aspect}" if aspect in ("codes", "details") else field.slot
    return Comparison(label, field, aspect, expr(missing, **parts), levels)
