"""How two records are compared: each field's form and normalised value, and its levels of agreement."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.names import SOURCE, normalise
from prepline.sql import Sql, case, cast, count_where, expr, literal, name, sql

LONGEST_VALUE = 400
"""Characters of a value that are compared. Edit distance takes time in the square of the length."""

Form = Literal["word", "words", "text", "code", "email", "date", "amount", "source"]
Role = Literal["name", "family", "personal", "edition", "other"]

# Only column names show whether a differing value means another person or the same one at a new address.
_ROLES: dict[Role, str] = {
    "family": r"(last|family|sur|maiden|l)_?name|surname|nachname|apellidos?|cognome|achternaam",
    "other": r"(city|town|street|state|country|county|region|file|user|brand|category|middle)_?name",
    "name": r"(first|given|fore|full|f|vor)?_?name|first|given|title|pr[eé]nom|nombre|nome|voornaam",
    "personal": r"dob|birth_?(date|day)|date_of_birth|birth_dt|born|geburtsdatum|ssn|soc_sec|passport",
    "edition": r"year|edition|volume|version",
}
_ASCII_FOR = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i"}
_PLACEHOLDERS = ("", "na", "n a", "nan", "null", "none", "unknown", "not available", "not known", "missing")

MISSING = -1
Aspect = Literal["value", "cosine", "codes", "details", "source"]


@dataclass(frozen=True)
class Field:
    column: str
    slot: str
    """Its column name in the records, which cannot clash with a name of the user's."""
    form: Form
    role: Role = "other"
    has_numbers: bool = False
    swaps_with: str | None = None
    """The slot of a field whose values are sometimes entered in this one, as first and last names are."""
    has_variants: bool = False
    """Whether two of its texts that differ in one word may be two things from one catalogue."""

    @property
    def sql(self) -> Sql:
        return name(self.slot)

    @property
    def commonness(self) -> str:
        """The records' column that says how frequent a value is, relative to the field's average."""
        return f"common_{self.slot}"

    def comparable(self, column: Column) -> Sql:
        """The value without the case, accents and punctuation in which sources differ."""
        if self.form == "amount":
            return (
                column.finite if column.kind is Kind.NUMBER else sql("TRY_CAST({x} AS DOUBLE)", x=column.sql)
            )
        text = _as_text(column)
        lowered, value = sql("lower({x})", x=text), _folded(text)
        if self.form == "email":
            return sql("replace({x}, ' ', '')", x=value)
        if self.form in ("code", "date"):
            plain, quick = "[A-Za-z0-9-]+", sql("replace({x}, '-', '')", x=lowered)
            value = _replaced(value, r"[^\pL\pM\pN]+", "")
        else:
            plain, quick = "[A-Za-z0-9]+( [A-Za-z0-9]+)*", lowered
            # In long text a hyphen mostly stands inside a model number, which others write without it.
            value = _replaced(value, "['’`-]" if self.form == "text" else "['’`]", "")
            value = sql("trim({x})", x=_replaced(value, r"[^\pL\pM\pN]+", " "))
        # Most values have nothing to remove, and to see that is four times as fast.
        return case([(sql("regexp_full_match({x}, {plain})", x=text, plain=plain), quick)], value)


def unless_placeholder(value: Sql) -> Sql:
    """Two values that both say "unknown" are no agreement."""
    return case([(sql("{x} NOT IN ({words})", x=value, words=list(_PLACEHOLDERS)), value)])


def choose_fields(sample: Relation, columns: Sequence[Column], link_only: bool) -> list[Field]:
    fields = [
        Field(column.name, f"c{index}", form, _role(column.name), has_numbers)
        for index, column in enumerate(columns)
        for form, has_numbers in [_form(sample, column)]
    ]
    # Variants are sought in the title field. `link_only` needs none, as the true match outscores a variant.
    naming = [field for field in fields if field.role == "name"] or fields
    title = next((field for field in naming if field.form == "text" and not link_only), None)
    return [replace(field, has_variants=field is title) for field in fields]


def _form(sample: Relation, column: Column) -> tuple[Form, bool]:
    """The form, and whether more values hold a digit than typing errors would explain."""
    if column.kind is Kind.TIME:
        return "date", True
    if column.kind is Kind.NUMBER:
        (fractions,) = sample.aggregate([count_where(sql("{x} <> round({x})", x=column.finite))])
        return "amount" if fractions else "code", True
    x = name("x")
    values = sample.project({"x": _as_text(column)}).where(sql("trim(x) <> ''"))
    count, length, words, digits, letters, emails, dates, numbered = values.aggregate(
        [
            sql("count(*)"),
            sql("sum(length(x))"),
            sql("sum(len(regexp_extract_all(x, {word})))", word=r"[^\s,]+"),
            sql("sum(length({x}))", x=_replaced(x, r"\PN", "")),
            sql("sum(length({x}))", x=_replaced(x, r"\PL", "")),
            count_where(sql("x LIKE '%_@_%._%'")),
            count_where(sql("regexp_matches(x, {iso})", iso=r"^\s*\d{4}-\d\d-\d\d")),
            count_where(sql("regexp_matches(x, '[0-9]')")),
        ]
    )
    form: Form
    if not count:
        form = "word"
    elif max(emails, dates) > count / 2:
        form = "email" if emails > dates else "date"
    elif digits > letters * 0.9 and _role(column.name) != "name":
        form = "code"
    elif words >= 4 * count and length >= 25 * count:
        form = "text"
    else:
        form = "words" if words >= 1.2 * count else "word"
    return form, numbered > count * 0.02


def _role(column: str) -> Role:
    spelled = normalise(column)
    return next(
        (role for role, words in _ROLES.items() if re.search(f"(^|_)({words})(_|$)", spelled)), "other"
    )


def _as_text(column: Column) -> Sql:
    """The same text for 17 and 17.0, and for a date and its midnight."""
    text = cast(column.value, "VARCHAR")
    if column.kind is Kind.NUMBER and not column.is_whole:
        return _replaced(text, r"\.0*$", "")
    if column.kind is Kind.TIME:
        return _replaced(text, r" 00:00:00(\+00)?$", "")
    return sql("substr({x}, 1, {most})", x=text, most=LONGEST_VALUE)


def _folded(text: Sql) -> Sql:
    plain = sql("strip_accents(lower({x}))", x=text)
    for letter, spelled in _ASCII_FOR.items():
        plain = sql("replace({x}, {letter}, {spelled})", x=plain, letter=letter, spelled=spelled)
    return case([(expr("strlen({x}) = length({x})", x=text), sql("lower({x})", x=text))], plain)


def _replaced(text: Sql, pattern: str, by: str) -> Sql:
    return sql("regexp_replace({x}, {pattern}, {by}, 'g')", x=text, pattern=pattern, by=by)


@dataclass(frozen=True)
class Level:
    label: str
    test: Sql
    expected: float
    """The prior share of matches at this level, relative to the other levels."""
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
        """The relative frequency of the pair's more common value."""
        if self.aspect != "value":
            return literal(1.0)
        return sql("greatest({l}, {r})", **{side: name(f"{self.field.commonness}_{side}") for side in "lr"})

    @property
    def level(self) -> Sql:
        """The index of the first level that holds, over a pair's `_l` and `_r` columns."""
        tests = [(level.test, index) for index, level in enumerate(self.levels[:-1])]
        return case([(self.missing, MISSING), *tests], len(self.levels) - 1)


class _Row(NamedTuple):
    """A level whose test is a template over `{l}` and `{r}`."""

    label: str
    test: str
    expected: float
    alike: bool = True
    by_frequency: float = 0


def _edits(most: str, jaro: float) -> str:
    """Edit distance is ten times as slow as Jaro similarity, so length and that similarity are tested first."""
    return (
        f"abs(length({{l}}) - length({{r}})) <= {most.replace(_ONE, '1')} "
        f"AND jaro_similarity({{l}}, {{r}}) >= {jaro} AND levenshtein({{l}}, {{r}}) <= {most}"
    )


_LENGTH = "greatest(length({l}), length({r}))"
# Two letters that changed places are one error, but two edits.
_ONE = "CASE WHEN length({l}) = length({r}) AND jaccard({l}, {r}) = 1 THEN 2 ELSE 1 END"
_WINKLER = "jaro_winkler_similarity({l}, {r})"
_WORDS_L, _WORDS_R = "string_split({l}, ' ')", "string_split({r}, ' ')"
_SHORTENED = " OR ".join(
    f"contains(' ' || {whole}, ' ' || {part}) OR (starts_with({whole}, split_part({part}, ' ', 1)) "
    f"AND ends_with({whole}, ' ' || split_part({part}, ' ', -1)))"
    for whole, part in (("{l}", "{r}"), ("{r}", "{l}"))
)

_EQUAL = _Row("equal", "{l} = {r}", 60, by_frequency=1)
_SWAPPED = _Row("in the other column", "{l} = {other_r} OR {r} = {other_l}", 3)
_DIFFERENT = _Row("different", "TRUE", 5, alike=False)
# Flat 12 and flat 14 are no typing error.
_OTHER_NUMBER = _Row(
    "the same but for a number",
    f"{_WINKLER} >= 0.75 AND regexp_matches({{l}}, '[0-9]') AND regexp_matches({{r}}, '[0-9]') "
    "AND regexp_replace({l}, '[0-9 ]+', '', 'g') = regexp_replace({r}, '[0-9 ]+', '', 'g') "
    "AND replace({l}, ' ', '') <> replace({r}, ' ', '')",
    1,
    alike=False,
)

_LEVELS: dict[str, list[_Row]] = {
    "word": [
        _Row("one typing error", f"{_LENGTH} > 2 AND {_edits(_ONE, 0.7)}", 15, by_frequency=0.7),
        _Row("very close", f"{_WINKLER} >= 0.9", 5, by_frequency=0.5),
        _Row("shortened", "starts_with({l}, {r}) OR starts_with({r}, {l})", 3),
        _Row("close", f"{_WINKLER} >= 0.8", 3),
        _Row("somewhat alike", f"{_WINKLER} >= 0.68", 2, alike=False),
    ],
    "words": [
        _Row("one typing error", _edits(_ONE, 0.8), 15, by_frequency=0.7),
        _Row(
            "same words",
            f"length({{l}}) = length({{r}}) AND list_sort({_WORDS_L}) = list_sort({_WORDS_R})",
            3,
            by_frequency=0.7,
        ),
        _Row("very close", _edits(f"0.17 * {_LENGTH}", 0.82), 6, by_frequency=0.5),
        _Row("shortened", _SHORTENED, 6),
        _Row("close", _edits(f"0.3 * {_LENGTH}", 0.78), 2, alike=False),
        _Row("somewhat alike", f"{_WINKLER} >= 0.85 OR list_has_any({_WORDS_L}, {_WORDS_R})", 2, alike=False),
    ],
    "code": [
        _Row(
            "the same but for a prefix",
            "abs(length({l}) - length({r})) BETWEEN 1 AND 5 AND (ltrim({l}, '0') = ltrim({r}, '0') "
            "OR length(ltrim({r}, '0')) >= 7 AND ends_with({l}, ltrim({r}, '0')) "
            "OR length(ltrim({l}, '0')) >= 7 AND ends_with({r}, ltrim({l}, '0')))",
            3,
            by_frequency=1,
        ),
        # Numbers that are given out in sequence are one digit apart.
        _Row("one typing error", f"{_LENGTH} > 2 AND {_edits(_ONE, 0.7)}", 8, alike=False),
        _Row("two typing errors", f"{_LENGTH} > 5 AND {_edits('2', 0.7)}", 2, alike=False),
    ],
    "date": [
        _Row(
            "one typing error, or day and month swapped",
            f"{_edits(_ONE, 0.8)} OR {{l}} = substr({{r}}, 1, 4) || substr({{r}}, 7, 2) || substr({{r}}, 5, 2)",
            10,
        ),
        _Row("two typing errors", _edits("2", 0.72), 3, alike=False),
        _Row("same year", "substr({l}, 1, 4) = substr({r}, 1, 4)", 1, alike=False),
        _Row("same day and month", "substr({l}, 5, 4) = substr({r}, 5, 4)", 1, alike=False),
    ],
    "email": [
        _Row("one typing error", _edits(_ONE, 0.9), 8),
        _Row("same mailbox", "starts_with({l}, split_part({r}, '@', 1) || '@')", 4),
        # Addresses are made from names, so a looser level would count similar names twice.
        _Row("two typing errors", _edits(f"{_ONE} + 1", 0.88), 3, alike=False),
    ],
    "amount": [
        _Row(
            f"within {share:.0%}",
            f"abs({{l}} - {{r}}) <= {share} * greatest(abs({{l}}), abs({{r}}))",
            8,
            share < 0.1,
        )
        for share in (0.01, 0.1, 0.3, 0.5)
    ],
}
_COSINES = {0.9: 20, 0.8: 14, 0.7: 10, 0.6: 7, 0.5: 4, 0.4: 2, 0.3: 1, 0.2: 0.5, 0.1: 0.3}
_TEXT = [
    _Row("equal", "{l} = {r} AND NOT {frequent}", 40),
    *(
        _Row(f"cosine from {low}", f"{{l}} <> {{r}} AND {{cosine}} >= {low}", share, alike=low >= 0.8)
        for low, share in _COSINES.items()
    ),
    _Row("equal, but frequent", "{l} = {r}", 2),
    _Row("different", "TRUE", 0.3, alike=False),
]
_CODES = [
    _Row("a rare code in both", "{shares_code} AND NOT {other_code}", 70),
    _Row("a rare code within a longer one", "{within_code} AND NOT {other_code}", 15, alike=False),
    _Row("a rare code in both, and others that differ", "{shares_code} OR {within_code}", 4, alike=False),
    _Row("a frequent code in both", "NOT {other_code}", 4, alike=False),
    _DIFFERENT,
]
_DETAILS = [
    _Row("a rare code in both", "{shares_code} AND NOT {other_code}", 30),
    _Row("no word replaced", "NOT {replaced} AND {other_code} IS NOT TRUE", 60),
    _Row("a rare code within a longer one", "{within_code} AND NOT {other_code}", 3, alike=False),
    _Row("a word replaced", "{other_code} IS NOT TRUE", 3, alike=False),
    _Row("a code replaced", "TRUE", 1, alike=False),
]
_SOURCES = [_Row("same source", "{l} = {r}", 1), _Row("different sources", "TRUE", 1, alike=False)]
TEXT_MEASURES = ("cosine", "frequent", "shares_code", "within_code", "other_code", "replaced")
_NULL = "{l} IS NULL OR {r} IS NULL"


def comparisons_of(fields: Sequence[Field], by_source: bool) -> list[Comparison]:
    found = [comparison for field in fields for comparison in _of_field(field)]
    source = _comparison(Field(SOURCE, "source", "source"), "source", _NULL, _SOURCES)
    return [*found, source] if by_source else found


def _of_field(field: Field) -> list[Comparison]:
    if field.form != "text":
        levels = list(_LEVELS[field.form])
        if field.swaps_with:
            levels.insert(1, _SWAPPED)
        if field.has_numbers and field.form in ("word", "words", "email"):
            levels.insert(0, _OTHER_NUMBER)
        return [_comparison(field, "value", _NULL, [_EQUAL, *levels, _DIFFERENT])]
    cosine = _comparison(field, "cosine", _NULL, _TEXT)
    if field.has_variants:
        return [cosine, _comparison(field, "details", _NULL, _DETAILS)]
    return [cosine, _comparison(field, "codes", "{other_code} IS NULL", _CODES)]


def _comparison(field: Field, aspect: Aspect, missing: str, rows: Sequence[_Row]) -> Comparison:
    parts = {
        **{side: name(f"{field.slot}_{side}") for side in "lr"},
        **{f"other_{side}": name(f"{field.swaps_with}_{side}") for side in "lr"},
        **{measure: name(f"{measure}_{field.slot}") for measure in TEXT_MEASURES},
    }
    levels = [Level(row.label, expr(row.test, **parts), *row[2:]) for row in rows]
    label = f"{field.slot}_{aspect}" if aspect in ("codes", "details") else field.slot
    return Comparison(label, field, aspect, expr(missing, **parts), levels)
