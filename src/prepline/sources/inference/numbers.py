"""Numbers: their shapes, which decimal separator a column uses, and reading them exactly."""

from collections.abc import Sequence

from prepline.columns import FLOAT_TYPES, WHOLE_TYPES
from prepline.privacy import examples
from prepline.sources.inference import TEXT, ColumnSpec, DecimalHint, InferredType, Parser, ShapeGroup
from prepline.sources.parts import Holds
from prepline.sql import Sql, all_of, case, expr, sql

_SEPARATORS = {".": "point", ",": "comma"}
_SPACE = "[ '’\xa0\u2009\u202f]"
_SIGN, _WHOLE, _LEAD, _POWER = "[-+−]?", r"(?:0|[1-9]\d*)", r"[1-9]\d{0,2}", r"(?:[eE][-+]?\d+)?"
# A longer number after a plus is a telephone's.
_BARE_WHOLE = rf"[-−]?{_WHOLE}|\+(?:0|[1-9]\d{{0,5}})"
_SPACED = rf"{_LEAD}(?:{_SPACE}\d{{3}})+"
_GROUPED = {
    ".": rf"(?:{_LEAD}(?:,\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}|{_SPACED})",
    ",": rf"(?:{_LEAD}(?:\.\d{{3}})+|{_SPACED})",
}
_FRACTION = {
    ".": rf"(?:{_WHOLE}(?:\.\d*)?|\.\d+){_POWER}",
    ",": rf"(?:{_WHOLE}(?:,\d+)?|,\d+){_POWER}",
}
_UNIT = r"(?:[A-Z]{0,2}\p{Sc}|EUR|USD|GBP|CHF|JPY|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr\.?|zł|%)"
_DIGITS = "[.,]?\\d(?:[\\d.,'’ \xa0\u2009\u202f]*\\d)?"
_BEFORE, _AFTER = rf"{_SIGN}{_UNIT}{_SPACE}?[-−]?", f"{_SPACE}?{_UNIT}"
_AMOUNT = (
    rf"{_BEFORE}{_DIGITS}-?|{_SIGN}{_DIGITS}{_AFTER}|{_DIGITS}-|"
    rf"(?:{_BEFORE})?\((?:{_BEFORE})?{_DIGITS}(?:{_AFTER})?\)"
)
USUAL = rf"-?{_WHOLE}(?:\.\d+)?(?:e[-+]\d\d?)?"
_CODE_PLACES = 3
INFINITE = "(?i:[-+]?inf(?:inity)?)"

# The first that matches counts.
SHAPES = {
    "whole": _BARE_WHOLE,
    "code": rf"{_SIGN}\d+|\+[\d ]+",
    "point or group": rf"{_SIGN}{_LEAD}\.\d{{3}}",
    "comma or group": rf"{_SIGN}{_LEAD},\d{{3}}",
    "power or code": r"[1-9]\d*E\d+",
    "power": rf"{_SIGN}{_WHOLE}[eE][-+]?\d+",
    "point fraction": _SIGN + _FRACTION["."],
    "comma fraction": _SIGN + _FRACTION[","],
    "spaced": _SIGN + _SPACED,
    "address or group": rf"{_LEAD}(?:\.[012]\d\d){{3}}",
    "point whole": _SIGN + _GROUPED["."],
    "comma whole": _SIGN + _GROUPED[","],
    "point grouped": rf"{_SIGN}{_GROUPED['.']}\.\d*",
    "comma grouped": rf"{_SIGN}{_GROUPED[',']},\d+",
}
NUMBER_SHAPES = frozenset({*SHAPES, "infinite"}) - {"code"}
_SHOWING = {
    separator: {f"{word} {form}" for form in ("fraction", "whole", "grouped")}
    for separator, word in _SEPARATORS.items()
}
_EITHER = {"point or group", "comma or group"}
# A point that is read as the decimal separator needs no warning.
_NEEDS_WARNING = {".": {"comma or group"}, ",": _EITHER}
_UNGROUPED = {"whole", "power", "power or code", "point fraction", "comma fraction", "infinite", "code"}


def matches(x: Sql, pattern: str) -> Sql:
    return sql("regexp_matches({x}, {pattern})", x=x, pattern=f"^(?:{pattern})$")


def is_amount(x: Sql) -> Sql:
    return matches(x, _AMOUNT)


def digits_of(x: Sql) -> Sql:
    return sql("regexp_extract({x}, {digits}, 0)", x=x, digits=_DIGITS)


def bare(x: Sql, separator: str) -> Sql:
    """With a point for the separator, and without grouping."""
    groups = ("." if separator == "," else ",") + _SPACE[1:-1]
    return sql("translate({x}, {old}, '.-')", x=x, old=f"{separator}−{groups}")


def is_long(x: Sql) -> Sql:
    return expr(r"length({x}) > 15 OR regexp_matches({x}, '[eE][-+]?\d\d\d')", x=x)


def fits_double(x: Sql) -> Sql:
    """Whether a double gives the digits of the bare number back."""
    return sql(
        r"CASE WHEN CAST({d} AS VARCHAR) = {x} THEN TRUE WHEN regexp_matches({x}, '[eE]') "
        r"THEN isfinite({d}) AND ({d} <> 0 OR NOT regexp_matches({x}, '^[^eE]*[1-9]')) "
        r"ELSE trim(printf('%.*f', CAST(least({scale}, 400) AS INTEGER), abs({d})), '0.') "
        r"= trim({x}, '+-0.') END",
        x=x,
        d=sql("TRY_CAST({x} AS DOUBLE)", x=x),
        scale=scale_of(x),
    )


def scale_of(x: Sql) -> Sql:
    return sql("length(rtrim(split_part({x}, '.', 2), '0'))", x=x)


def separators_shown(seen: Sequence[ShapeGroup]) -> set[str]:
    shapes = {each.shape for each in seen}
    return {separator for separator, showing in _SHOWING.items() if shapes & showing}


def proves(separator: str, seen: Sequence[ShapeGroup], delimiter: str | None) -> bool:
    """Whether a column decides the separator for the others.

    If that is not the usual one for the delimiter, the column must have both, as in `1.234,50`.
    """
    customary = {",": ".", ";": ","}.get(delimiter or "", separator)
    return separator == customary or any(each.shape == f"{_SEPARATORS[separator]} grouped" for each in seen)


def looks_like_codes(seen: Sequence[ShapeGroup]) -> bool:
    """Part numbers such as `12E3`, telephone numbers and addresses have the shape of numbers too."""
    shapes = {each.shape for each in seen}
    one_length = len({length for each in seen for length in (each.shortest, each.longest)}) == 1
    if shapes == {"spaced"}:
        return one_length and seen[0].longest > 8
    return shapes in ({"power or code"}, {"power or code", "whole"}, {"address or group"}, {"infinite"})


def may_be_dotted_codes(spec: ColumnSpec, seen: Sequence[ShapeGroup], parser: Parser) -> bool:
    """Versions, sections and diagnoses are written as `1.10` too."""
    shapes = {each.shape for each in seen} - {"whole"}
    return (
        (spec.holds, parser.type, parser.decimal) == (Holds.WRITTEN, "DOUBLE", ".")
        and bool(shapes)
        and shapes <= {"point fraction", "point or group"}
        and all(each.most_places <= _CODE_PLACES and each.example[0].isdigit() for each in seen)
    )


def common_places(seen: Sequence[ShapeGroup]) -> int | None:
    """0 if no fraction ends in a needless zero, or else the number of places if all fractions have the same."""
    places = {count for each in seen for count in (each.fewest_places, each.most_places)} - {0}
    if not any(each.zero_padded for each in seen):
        return 0
    return places.pop() if len(places) == 1 else None


def is_zero_padded(x: Sql) -> Sql:
    """As `1.10` is, but not `10` or `1.0`."""
    return case([(sql("suffix({x}, '0')", x=x), sql(r"regexp_matches({x}, '\.\d*[1-9]0+$')", x=x))], False)


def breaks_style(x: Sql, places: int) -> Sql:
    """Whether the value is at odds with what `common_places` gave for the first rows."""
    if not places:
        return is_zero_padded(x)
    return expr("strpos({x}, '.') NOT IN (0, strlen({x}) - {places})", x=x, places=places)


def infer_number(spec: ColumnSpec, seen: Sequence[ShapeGroup], hint: DecimalHint | None) -> InferredType:
    """`seen` has only the shapes of numbers."""
    shown, shapes = separators_shown(seen), {each.shape for each in seen}
    given = spec.decimal or ("." if spec.holds is Holds.PRINTED else spec.stored.get("decimal"))
    own = given or (min(shown) if len(shown) == 1 else None)
    separator = own or (hint.separator if hint else ".")
    other = _SHOWING["," if separator == "." else "."]
    fitting = [each for each in seen if each.shape not in other]
    if len(fitting) < len(seen) and not spec.wanted:
        odd = examples(spec.column, (each.example for each in seen if each.shape in other), 1)
        warning = f"stays text, as it mixes decimal separators, such as in {odd}. Set `decimal` and `types` to read it."
        return InferredType(Parser(TEXT), warnings=[warning])
    type_name = spec.declared or _type(spec.stored.get("type"), fitting, separator)
    if type_name == TEXT:
        return InferredType(Parser(TEXT))
    parser = Parser(type_name, separator, features=_features(spec, fitting, separator))
    inferred = InferredType(parser, notation={"decimal": separator} if own or shapes & _EITHER else {})
    # The point in a sheet's number cells is the reader's own, and says nothing about cells that were typed.
    only_printed = spec.holds is Holds.PRINTED and not (spec.decimal or "decimal" in spec.stored)
    if not own:
        inferred = _check_separator(inferred, spec, seen, hint)
    elif only_printed and "comma or group" in shapes and not shapes & {"point whole", "point grouped"}:
        inferred = _check_separator(inferred, spec, seen, None)
    signs = sorted({each.sign for each in seen if each.sign})
    if spec.declared and len(signs) > 1:
        inferred = inferred.with_warning(
            f"mixes the signs {', '.join(signs)}, which are dropped without converting."
        )
    return inferred


def _check_separator(
    inferred: InferredType, spec: ColumnSpec, seen: Sequence[ShapeGroup], hint: DecimalHint | None
) -> InferredType:
    """With a error or a warning, where the column itself does not show its decimal separator."""
    example = {each.shape: examples(spec.column, [each.example]) for each in seen}
    remedy = 'Set `decimal` to "," or ".".'
    if len(separators_shown(seen)) > 1 and not hint:
        return inferred.with_error(
            f"has numbers with a decimal point and others with a decimal comma. {remedy}"
        )
    if "comma or group" in example and not (hint and hint.sure):
        return inferred.with_error(
            f"has numbers such as {example['comma or group']}, whose comma may be a decimal separator or may "
            f"separate thousands. {remedy}"
        )
    if "point or group" in example and hint and hint.separator == "," and not hint.sure:
        return inferred.with_error(
            f"has numbers such as {example['point or group']}, and other columns may have decimal commas. "
            f"{remedy}"
        )
    if hint and (doubtful := [s for s in example if s in _NEEDS_WARNING[hint.separator]]):
        word = _SEPARATORS[hint.separator]
        reading = "fractions" if doubtful[0].startswith(word) else "thousands"
        return inferred.with_warning(
            f"has numbers such as {example[doubtful[0]]}, read as {reading} because other columns have "
            f"decimal {word}s. Set `decimal` to confirm it."
        )
    if "point or group" in example and not hint and spec.delimiter == ";":
        return inferred.with_warning(
            f"has numbers such as {example['point or group']}, read as fractions. In a file with semicolons "
            f"the point may separate thousands. {remedy}"
        )
    return inferred


def _type(earlier: str | None, seen: Sequence[ShapeGroup], separator: str) -> str:
    word = _SEPARATORS[separator]
    fractional = {
        f"{word} fraction",
        f"{word} grouped",
        f"{word} or group",
        "power",
        "power or code",
        "infinite",
    }
    if earlier in FLOAT_TYPES:
        return "DOUBLE"
    was_decimal = earlier is not None and earlier.startswith("DECIMAL")
    if not was_decimal and not any(each.shape in fractional for each in seen):
        return earlier if earlier in ("UBIGINT", "HUGEINT") else "BIGINT"
    if not was_decimal and all(each.precision != "inexact" for each in seen):
        return "DOUBLE"
    scale = max([scale_of_type(earlier or ""), *(each.scale for each in seen)])
    unbounded = any(each.shape == "infinite" for each in seen)
    if not unbounded and max((each.whole_digits for each in seen), default=0) + scale <= 38:
        return f"DECIMAL(38,{scale})"
    return TEXT if earlier is None else earlier if was_decimal else "DOUBLE"


def scale_of_type(type_name: str) -> int:
    return int(type_name.rstrip(")").rpartition(",")[2]) if type_name.startswith("DECIMAL") else 0


def _features(spec: ColumnSpec, seen: Sequence[ShapeGroup], separator: str) -> frozenset[str]:
    ungrouped = _UNGROUPED | {f"{_SEPARATORS[separator]} or group"}
    present = {
        "grouped": any(each.shape not in ungrouped for each in seen),
        "long": any(each.precision != "short" for each in seen),
        "infinite": any(each.shape == "infinite" for each in seen),
        "amounts": bool(spec.declared) and any(each.sign is not None for each in seen),
        "fractions": bool(spec.declared) and any(each.shape != "whole" for each in seen),
    }
    return frozenset(feature for feature, is_present in present.items() if is_present)


def fast_number(x: Sql, parser: Parser) -> Sql | None:
    """The engine's own cast, for the plainest notations. It takes `1.6` for 2, so `miscast` must follow."""
    if parser.type == "BIGINT" and parser.features <= {"long"}:
        return sql("TRY_CAST({x} AS BIGINT)", x=x)
    if parser.type == "DOUBLE" and parser.decimal == "." and parser.features <= {"fractions"}:
        return sql("CASE WHEN {x} < 'A' THEN TRY_CAST({x} AS DOUBLE) END", x=x)
    return None


def miscast(x: Sql, value: Sql, type_name: str) -> Sql:
    """Whether `fast_number` went wrong. A cheap test clears most values, and the exact one sees the rest."""
    if type_name == "BIGINT":
        # Any other notation is longer than its value's digits, or has an exponent and so ends in zeros.
        powers = [10**power for power in range(19)]
        cheap = sql(
            "{x} >= '1' AND {v} >= [{powers}][strlen({x})] AND {v} % 100 <> 0", x=x, v=value, powers=powers
        )
        exact = sql("CAST({v} AS VARCHAR) IS DISTINCT FROM {x}", x=x, v=value)
    else:
        begins = sql("{x} >= '1' AND {v} >= 1 OR {x} > '0.' AND {x} < '0/' AND {v} > 1e-99", x=x, v=value)
        template = "({begins}) AND {v} < 1e99 AND strlen({x}) < 16 AND NOT contains({x}, '_')"
        cheap = sql(template, begins=begins, x=x, v=value)
        exact = sql("strlen({x}) >= 16 OR NOT {usual}", x=x, usual=matches(x, USUAL))
    return case([(cheap, False)], exact)


def number(x: Sql, parser: Parser, *, declared: bool) -> Sql:
    """The value, or NULL where the type cannot give it back."""
    if "amounts" in parser.features:
        minus = sql("CASE WHEN regexp_matches({x}, '[-−(]') THEN '-' ELSE '' END", x=x)
        percent = sql("CASE WHEN contains({x}, '%') THEN 'e-2' ELSE '' END", x=x)
        plain = expr("{minus} || {digits} || {percent}", minus=minus, digits=digits_of(x), percent=percent)
        x = case([(is_amount(x), plain)], x)
    type_name, features = parser.type, parser.features
    if "grouped" in features:
        # Rewriting is slow, and most values need none.
        digits = case([(matches(x, r"[-\d]*"), x)], bare(x, parser.decimal))
    else:
        pointed = x if parser.decimal == "." else sql("replace({x}, ',', '.')", x=x)
        digits = sql("replace({x}, '−', '-')", x=pointed)
    value = sql("TRY_CAST({x} AS {type})", x=digits, type=Sql(type_name))
    tests = [matches(x, _pattern(parser, declared))]
    if type_name not in FLOAT_TYPES:
        kept = matches(digits, rf"[-+]?\d*(?:\.\d{{0,{scale_of_type(type_name)}}}0*)?")
        same = "regexp_matches({x}, '[eE]') AND CAST({value} AS DOUBLE) = TRY_CAST({x} AS DOUBLE)"
        tests.append(expr("{kept} OR " + same, kept=kept, x=digits, value=value))
    elif not declared:
        exact = fits_double(digits) if "long" in features else False
        tests.append(case([(is_long(digits), exact)], True))
    elif "infinite" not in features:
        tests.append(sql("isfinite({value})", value=value))
    branches = [(all_of(tests), value)]
    if type_name == "DOUBLE" and parser.decimal == "." and "long" in features:
        # Most programs print a double as the engine does.
        own = sql("TRY_CAST({x} AS DOUBLE)", x=x)
        printed = "{x} < 'A' AND {x} NOT IN ('-inf', '-nan') AND CAST({own} AS VARCHAR) = {x}"
        branches.insert(0, (sql(printed, x=x, own=own), own))
    return case(branches)


def _pattern(parser: Parser, declared: bool) -> str:
    separator, point = parser.decimal, f"[{parser.decimal}]"
    fractions = declared or parser.type not in WHOLE_TYPES
    forms = [_BARE_WHOLE]
    if declared:
        forms.append(rf"{_SIGN}(?:\d+{point}?\d*|{point}\d+){_POWER}")
    elif fractions:
        forms.append(
            rf"(?:[-−]?{_FRACTION[separator]}|\+{_WHOLE}(?:{point}\d*{_POWER}|[eE][-+]?\d+)|\+{point}\d+)"
        )
    if "grouped" in parser.features:
        forms.append(_SIGN + _GROUPED[separator] + (rf"(?:{point}\d*)?(?:e-2)?" if fractions else ""))
    if "infinite" in parser.features:
        forms.append(INFINITE)
    return "|".join(forms)
