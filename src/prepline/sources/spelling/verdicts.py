"""From what a survey saw to a column's type, and from that to the SQL that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from prepline.columns import Kind, kind_of
from prepline.privacy import examples
from prepline.sources.cells import FALSE_WORDS, TRUE_WORDS
from prepline.sources.parts import Holds
from prepline.sources.proofs.forms import Form
from prepline.sources.spelling import moments, numbers
from prepline.sources.spelling.rules import TEXT, Asked, FileMark, Seen, Spelling, Verdict, is_among
from prepline.sources.spelling.survey import Survey
from prepline.spec.source import SERIAL
from prepline.sql import Sql, case, sql

# These are also countries, grades and counts, so they are booleans only in a column that is declared so.
_ALSO_TRUE, _ALSO_FALSE = (
    ("yes", "y", "t", "1", "1.0", "on", "ja", "oui"),
    ("no", "n", "f", "0", "0.0", "off", "nein", "non"),
)


def verdicts(columns: Sequence[Asked], surveys: Mapping[str, Survey]) -> dict[str, Verdict]:
    file_mark = _file_mark(columns, surveys)
    return {asked.column: _verdict(asked, surveys[asked.column], file_mark) for asked in columns}


def _file_mark(columns: Sequence[Asked], surveys: Mapping[str, Survey]) -> FileMark | None:
    marks: set[str] = set()
    sure = False
    for asked in columns:
        seen = surveys[asked.column].values
        if asked.holds is Holds.WRITTEN and asked.wanted != TEXT and _are_numbers(seen):
            shown = {asked.settled["decimal"]} if "decimal" in asked.settled else numbers.marks_shown(seen)
            marks |= shown
            sure |= any(numbers.proves(mark, seen, asked.delimiter) for mark in shown)
    return FileMark(marks.pop(), sure) if len(marks) == 1 else None


def _verdict(asked: Asked, survey: Survey, file_mark: FileMark | None) -> Verdict:
    verdict = _as_wanted(asked, survey, file_mark) if asked.wanted else _as_found(asked, survey, file_mark)
    if verdict.spelling.type == TEXT:
        return verdict
    features = set(verdict.spelling.features)
    # A declared type also takes what would otherwise be text, such as `007`.
    lenient = asked.declared and any(each.shape in ("code", "word") for each in survey.seen)
    if asked.missing or lenient or any(each.unusual for each in survey.seen):
        features.add("careful")
    if errors := [each.example for each in survey.seen if each.shape == "error"]:
        features.add("errors")
        verdict.warnings.append(f"has spreadsheet errors such as {errors[0]}, which are read as missing.")
    verdict.spelling = replace(verdict.spelling, features=frozenset(features))
    return verdict


def _as_wanted(asked: Asked, survey: Survey, file_mark: FileMark | None) -> Verdict:
    wanted, seen = asked.wanted or TEXT, survey.values
    if kind_of(wanted) is Kind.NUMBER:
        shapes = numbers.NUMBER_SHAPES | ({"code"} if asked.declared else set())
        fitting = [each for each in seen if each.shape in shapes and (asked.declared or each.sign is None)]
        return numbers.number_verdict(asked, fitting, file_mark)
    if kind_of(wanted) is Kind.TIME:
        verdict = moments.moment_verdict(asked, seen, survey.text(asked))
        assert verdict
        return verdict
    return Verdict(Spelling(wanted))


def _as_found(asked: Asked, survey: Survey, file_mark: FileMark | None) -> Verdict:
    seen = survey.values
    shapes = {each.shape for each in seen}
    if not seen:
        return Verdict(Spelling(TEXT), sure=False)
    dated = asked.date_format or _share(seen, {shape for shape in shapes if moments.is_moment(shape)}) >= 0.5
    if dated and (verdict := moments.moment_verdict(asked, seen, survey.text(asked))):
        return verdict
    if asked.holds is Holds.MAYBE_DATES:
        return Verdict(Spelling(TEXT))
    if shapes in ({"boolean"}, {"time"}):
        return Verdict(Spelling(shapes.pop().upper()))
    if not _are_numbers(seen):
        return Verdict(Spelling(TEXT), warnings=_strays(asked, seen))
    if signed := [each.example for each in seen if each.sign is not None]:
        warning = (
            f"stays text, as it holds amounts or shares, such as {examples(asked.column, signed, 1)}. "
            f"To read them (5% as 0.05), declare `types: {{{asked.column}: DOUBLE}}`."
        )
        return Verdict(Spelling(TEXT), warnings=[warning])
    if numbers.looks_like_codes(seen):
        return Verdict(Spelling(TEXT), sure=False)
    verdict = numbers.number_verdict(asked, seen, file_mark)
    if moments.look_like_serials(asked.column, seen):
        verdict.warnings.append(
            "may hold a spreadsheet's day numbers, which are read as numbers. To read them as dates, set "
            f"`date_format: {{{asked.column}: {SERIAL}}}`."
        )
    return verdict


def _are_numbers(seen: Sequence[Seen]) -> bool:
    return all(each.shape in numbers.NUMBER_SHAPES for each in seen)


def _share(seen: Sequence[Seen], shapes: frozenset[str] | set[str]) -> float:
    return sum(each.count for each in seen if each.shape in shapes) / sum(each.count for each in seen)


def _strays(asked: Asked, seen: Sequence[Seen]) -> list[str]:
    if any(each.shape == "code" for each in seen):
        return []
    for kind, shapes in (("numbers", numbers.NUMBER_SHAPES), ("booleans", frozenset({"boolean"}))):
        if _share(seen, shapes) >= 0.5:
            odd = examples(asked.column, (each.example for each in seen if each.shape not in shapes))
            return [
                f"holds mostly {kind}, but stays text because of values such as {odd}. Declare it under "
                "`types` to quarantine those rows, or list such values under `missing`."
            ]
    return []


def plainly(x: Sql, spelling: Spelling, form: Form) -> Sql | None:
    """The value of text in that form, if all such text fits the spelling."""
    exact = {
        "BIGINT": [Form.WHOLE],
        "DOUBLE": [Form.WHOLE, Form.POINT if spelling.decimal == "." else Form.COMMA],
        "DATE": [Form.DAY] if "iso date" in spelling.features else [],
        "TIMESTAMP": [Form.SECONDS] if "iso seconds" in spelling.features else [],
        "BOOLEAN": [Form.TRUTH],
    }
    if spelling.formats or form not in exact.get(spelling.type, ()):
        return None
    digits = sql("replace({x}, ',', '.')", x=x) if form is Form.COMMA else x
    return sql("TRY_CAST({x} AS {type})", x=digits, type=Sql(spelling.type))


def quickly(x: Sql, spelling: Spelling, asked: Asked) -> Sql | None:
    """The value of untidied text in the plainest spelling, where there is such a short cut."""
    if spelling == Spelling("BOOLEAN"):
        usual = [(sql("{x} = {word}", x=x, word=str(truth).lower()), truth) for truth in (False, True)]
        return case(usual, carefully(x, spelling, asked))
    return numbers.quick_number(x, spelling) or moments.quick_moment(x, spelling)


def carefully(x: Sql, spelling: Spelling, asked: Asked) -> Sql:
    """The value of tidied text; NULL if it does not fit."""
    declared = asked.declared is not None
    match kind_of(spelling.type):
        case Kind.NUMBER:
            return numbers.number(x, spelling, declared=declared)
        case Kind.TIME:
            return moments.moment(x, spelling, asked.timezone, declared=declared)
        case Kind.BOOLEAN:
            true, false = (_ALSO_TRUE, _ALSO_FALSE) if asked.wanted else ((), ())
            word = sql("lower({x})", x=x)
            return case(
                [(is_among(word, TRUE_WORDS + true), True), (is_among(word, FALSE_WORDS + false), False)]
            )
    if spelling.type == "TIME":
        return moments.time_of_day(x)
    return sql("TRY_CAST({x} AS {type})", x=x, type=Sql(spelling.type))
