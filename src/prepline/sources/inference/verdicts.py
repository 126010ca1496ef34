"""From what a survey saw to a column's type, and from that to the SQL that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from prepline.columns import Kind, kind_of
from prepline.privacy import examples
from prepline.sources.cells import FALSE_WORDS, TRUE_WORDS, Form
from prepline.sources.inference import datetimes, numbers
from prepline.sources.inference.rules import TEXT, ColumnSpec, DecimalHint, Parser, Seen, Verdict, is_among
from prepline.sources.inference.survey import Survey
from prepline.sources.options import SERIAL
from prepline.sources.parts import Holds
from prepline.sql import Sql, case, name, sql

# These are also countries, grades and counts, so they are booleans only in a column that is declared so.
_ALSO_TRUE, _ALSO_FALSE = (
    ("yes", "y", "t", "1", "1.0", "on", "ja", "oui"),
    ("no", "n", "f", "0", "0.0", "off", "nein", "non"),
)


def verdicts(columns: Sequence[ColumnSpec], surveys: Mapping[str, Survey]) -> dict[str, Verdict]:
    hint = _decimal_hint(columns, surveys)
    return {spec.column: _verdict(spec, surveys[spec.column], hint) for spec in columns}


def _decimal_hint(columns: Sequence[ColumnSpec], surveys: Mapping[str, Survey]) -> DecimalHint | None:
    separators: set[str] = set()
    sure = False
    for spec in columns:
        seen = surveys[spec.column].values
        if spec.holds is Holds.WRITTEN and spec.wanted != TEXT and _are_numbers(seen):
            shown = (
                {spec.inferred["decimal"]} if "decimal" in spec.inferred else numbers.separators_shown(seen)
            )
            separators |= shown
            sure |= any(numbers.proves(separator, seen, spec.delimiter) for separator in shown)
    return DecimalHint(separators.pop(), sure) if len(separators) == 1 else None


def _verdict(spec: ColumnSpec, survey: Survey, hint: DecimalHint | None) -> Verdict:
    verdict = _as_wanted(spec, survey, hint) if spec.wanted else _as_found(spec, survey, hint)
    if verdict.parser.type == TEXT:
        return verdict
    features = set(verdict.parser.features)
    # A declared type also takes what would otherwise be text, such as `007`.
    lenient = spec.declared and any(each.shape in ("code", "word") for each in survey.seen)
    if spec.missing or lenient or any(each.unusual for each in survey.seen):
        features.add("careful")
    if errors := [each.example for each in survey.seen if each.shape == "error"]:
        features.add("errors")
        verdict = verdict.warned(f"has spreadsheet errors such as {errors[0]}, which are read as missing.")
    return replace(verdict, parser=replace(verdict.parser, features=frozenset(features)))


def _as_wanted(spec: ColumnSpec, survey: Survey, hint: DecimalHint | None) -> Verdict:
    wanted, seen = spec.wanted or TEXT, survey.values
    if kind_of(wanted) is Kind.NUMBER:
        shapes = numbers.NUMBER_SHAPES | ({"code"} if spec.declared else set())
        fitting = [each for each in seen if each.shape in shapes and (spec.declared or each.sign is None)]
        verdict = numbers.number_verdict(spec, fitting, hint)
        if not spec.declared and numbers.may_be_dotted_codes(spec, fitting, verdict.parser):
            verdict = _warned_of_codes(spec, survey, verdict)
        return verdict
    if kind_of(wanted) is Kind.TIME:
        dates = datetimes.datetime_verdict(spec, seen, survey.text(spec))
        assert dates
        return dates
    return Verdict(Parser(wanted))


def _as_found(spec: ColumnSpec, survey: Survey, hint: DecimalHint | None) -> Verdict:
    seen = survey.values
    shapes = {each.shape for each in seen}
    if not seen:
        return Verdict(Parser(TEXT), sure=False)
    dated = (
        spec.date_format or _share(seen, {shape for shape in shapes if datetimes.is_datetime(shape)}) >= 0.5
    )
    if dated and (verdict := datetimes.datetime_verdict(spec, seen, survey.text(spec))):
        return verdict
    if spec.holds is Holds.MAYBE_DATES:
        return Verdict(Parser(TEXT))
    if shapes == {"boolean"}:
        return Verdict(Parser("BOOLEAN"))
    if shapes <= datetimes.TIME_SHAPES:
        return datetimes.time_verdict(spec, seen)
    if not _are_numbers(seen):
        return Verdict(Parser(TEXT), warnings=_strays(spec, seen))
    if signed := [each.example for each in seen if each.sign is not None]:
        warning = (
            f"stays text, as it holds amounts or shares, such as {examples(spec.column, signed, 1)}. "
            f"To read them (5% as 0.05), declare `types: {{{spec.column}: DOUBLE}}`."
        )
        return Verdict(Parser(TEXT), warnings=[warning])
    if numbers.looks_like_codes(seen):
        return Verdict(Parser(TEXT), sure=False)
    verdict = numbers.number_verdict(spec, seen, hint)
    if numbers.may_be_dotted_codes(spec, seen, verdict.parser):
        verdict = _codes_or_fractions(spec, survey, verdict)
    if datetimes.look_like_serials(spec.column, seen):
        verdict = verdict.warned(
            "may hold a spreadsheet's day numbers, which are read as numbers. To read them as dates, set "
            f"`date_format: {{{spec.column}: {SERIAL}}}`."
        )
    return verdict


def _codes_or_fractions(spec: ColumnSpec, survey: Survey, fractions: Verdict) -> Verdict:
    """As codes, 1.1 and 1.10 differ. A column in one style cannot have both, so it may be read as numbers."""
    places = numbers.common_places(survey.values)
    if spec.is_key:
        reason = "it is a key, in which 1.1 and 1.10 would differ"
    elif places is not None:
        return replace(fractions, parser=replace(fractions.parser, places=None if survey.whole else places))
    elif spec.quoted:
        reason = "its values are strings such as 1.9 and 1.10, which may be codes"
    elif pair := _two_spellings(spec, survey):
        reason = f"it has values that would become the same number: {pair}"
    else:
        return replace(fractions, sure=False)
    warning = f"stays text, as {reason}. If they are numbers, declare `types: {{{spec.column}: DOUBLE}}`."
    return Verdict(Parser(TEXT), warnings=[warning])


def _warned_of_codes(spec: ColumnSpec, survey: Survey, verdict: Verdict) -> Verdict:
    if numbers.common_places(survey.values) is None and (pair := _two_spellings(spec, survey)):
        return verdict.warned(
            f"holds numbers, as an earlier release inferred, so these become one: {pair}. If they are codes, "
            f"declare `types: {{{spec.column}: VARCHAR}}`."
        )
    return verdict


def _two_spellings(spec: ColumnSpec, survey: Survey) -> str | None:
    template = (
        r"SELECT min({x}), max({x}) FROM {rows} WHERE regexp_matches({x}, '\.0*[1-9]') "
        "GROUP BY rtrim({x}, '0') HAVING min({x}) <> max({x}) ORDER BY 1 LIMIT 1"
    )
    found = survey.text(spec).fetch(template, x=name(spec.column))
    return examples(spec.column, found[0]) if found else None


def _are_numbers(seen: Sequence[Seen]) -> bool:
    return all(each.shape in numbers.NUMBER_SHAPES for each in seen)


def _share(seen: Sequence[Seen], shapes: frozenset[str] | set[str]) -> float:
    return sum(each.count for each in seen if each.shape in shapes) / sum(each.count for each in seen)


def _strays(spec: ColumnSpec, seen: Sequence[Seen]) -> list[str]:
    if any(each.shape == "code" for each in seen):
        return []
    for kind, shapes in (("numbers", numbers.NUMBER_SHAPES), ("booleans", frozenset({"boolean"}))):
        if _share(seen, shapes) >= 0.5:
            odd = examples(spec.column, (each.example for each in seen if each.shape not in shapes))
            return [
                f"holds mostly {kind}, but stays text because of values such as {odd}. Declare it under "
                "`types` to quarantine those rows, or list such values under `missing`."
            ]
    return []


def plainly(x: Sql, parser: Parser, form: Form) -> Sql | None:
    """The value of text in that form, if the parser would accept all such text."""
    exact = {
        "BIGINT": [Form.WHOLE],
        "DOUBLE": [Form.WHOLE, Form.POINT if parser.decimal == "." else Form.COMMA],
        "DATE": [Form.DAY] if "iso date" in parser.features else [],
        "TIMESTAMP": [Form.SECONDS] if "iso seconds" in parser.features else [],
        "BOOLEAN": [Form.TRUTH],
    }
    if parser.formats or form not in exact.get(parser.type, ()):
        return None
    digits = sql("replace({x}, ',', '.')", x=x) if form is Form.COMMA else x
    return sql("TRY_CAST({x} AS {type})", x=digits, type=Sql(parser.type))


def quickly(x: Sql, parser: Parser, spec: ColumnSpec) -> Sql | None:
    """The value of untidied text in the plainest notation, where there is such a short cut."""
    if parser == Parser("BOOLEAN"):
        usual = [(sql("{x} = {word}", x=x, word=str(truth).lower()), truth) for truth in (False, True)]
        return case(usual, carefully(x, parser, spec))
    return numbers.quick_number(x, parser) or datetimes.quick_datetime(x, parser)


def carefully(x: Sql, parser: Parser, spec: ColumnSpec) -> Sql:
    """The value of tidied text; NULL if it does not fit."""
    declared = spec.declared is not None
    match kind_of(parser.type):
        case Kind.NUMBER:
            return numbers.number(x, parser, declared=declared)
        case Kind.TIME:
            return datetimes.datetime_value(x, parser, spec.timezone, declared=declared)
        case Kind.BOOLEAN:
            true, false = (_ALSO_TRUE, _ALSO_FALSE) if spec.wanted else ((), ())
            word = sql("lower({x})", x=x)
            return case(
                [(is_among(word, TRUE_WORDS + true), True), (is_among(word, FALSE_WORDS + false), False)]
            )
    if parser.type == "TIME":
        return datetimes.time_of_day(x, parser)
    value = sql("TRY_CAST({x} AS {type})", x=x, type=Sql(parser.type))
    if parser.type == "INTERVAL":
        # The cast would cut off what is finer than a microsecond.
        return case([(sql(r"NOT regexp_matches({x}, '\.\d{{6}}0*[1-9]')", x=x), value)])
    return value
