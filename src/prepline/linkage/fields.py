"""What each column holds, which decides how its values are made comparable and how they are compared."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.names import normalise
from prepline.sql import Sql, case, cast, count_where, expr, name, sql

LONGEST_VALUE = 400
"""Characters of a value that are compared. Edit distance takes time in the square of the length."""

Form = Literal["word", "words", "text", "code", "email", "date", "amount", "source"]
Role = Literal["name", "family", "personal", "edition", "other"]

# Statistics cannot tell two people in one home from one person in two homes. Column names can.
_ROLES: dict[Role, str] = {
    "family": r"(last|family|sur|maiden|l)_?name|surname|nachname|apellidos?|cognome|achternaam",
    "other": r"(city|town|street|state|country|county|region|file|user|brand|category|middle)_?name",
    "name": r"(first|given|fore|full|f|vor)?_?name|first|given|title|pr[eé]nom|nombre|nome|voornaam",
    "personal": r"dob|birth_?(date|day)|date_of_birth|birth_dt|born|geburtsdatum|ssn|soc_sec|passport",
    "edition": r"year|edition|volume|version",
}
_ASCII_FOR = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i"}
_PLACEHOLDERS = ("", "na", "n a", "nan", "null", "none", "unknown", "not available", "not known", "missing")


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
        """The records' column that says how frequent a value is, against the field's typical value."""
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
    # The text that names the thing, if a text does. With `link_only`, a variant loses to the true partner.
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
