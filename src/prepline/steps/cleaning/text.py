"""Rewriting text by fixed rules."""

from typing import Literal

from prepline.columns import Column, Kind
from prepline.sql import Sql, case, cast, sql
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.scope import Scope

# Common letters and signs that are visible and no space, and that NFC leaves alone whatever stands before them.
_PLAIN = (
    r"[!-~\x{A1}-\x{AC}\x{AE}-\x{2FF}\x{38E}-\x{3A1}\x{3A3}-\x{482}\x{2010}-\x{2027}\x{20AC}"
    r"\x{3001}-\x{3029}\x{3041}-\x{3096}\x{30A1}-\x{30FF}\x{4E00}-\x{9FFF}\x{AC00}-\x{D7A3}]"
)
_ALREADY_TIDY = f"^{_PLAIN}+( {_PLAIN}+)*$"
_ALREADY_NORMAL = rf"^(?:{_PLAIN}|\s)*$"
# Not the joiners U+200C and U+200D, which carry meaning in Persian, in Indic scripts and in emoji.
_INVISIBLE = r"[\x00-\x08\x0E-\x1F\x7F\x{AD}\x{200B}\x{2060}\x{FEFF}]"
# A single plain space is left alone: most of the time goes into replacing.
_SPACE = r"[\x09-\x0D\x{85}\p{Z}]{2,}|[\x09-\x0D\x{85}]|[^\P{Z} ]"
_BLANK = rf"^(?:{_INVISIBLE}|[\x09-\x0D\x{{85}}\p{{Z}}])*$"
_WORD_OR_OTHER = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}'’]*|[^\p{L}\p{N}]+"


class TidyText(ColumnStep):
    """Normalise Unicode (NFC), white space and letter case. Text that is only space becomes missing.

    ```yaml
    step: {tidy_text: {columns: [city], case: title}}
    rows: {city: ["  new   york ", "NEW YORK", " "]}
    gives: {city: [New York, New York, null]}
    ```
    """

    case: Literal["keep", "lower", "upper", "title"] = "keep"
    """`title` gives each word a capital and lowers the rest."""

    accepts = (Kind.TEXT,)

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Sql | Change:
        x = cast(column.sql, "VARCHAR")

        def matches(pattern: str) -> Sql:
            return sql("regexp_matches({x}, {pattern})", x=x, pattern=pattern)

        composed = sql("nfc_normalize(regexp_replace({x}, {invisible}, '', 'g'))", x=x, invisible=_INVISIBLE)
        normal = case([(matches(_ALREADY_NORMAL), x)], composed)
        tidied = sql("trim(regexp_replace({x}, {space}, ' ', 'g'))", x=normal, space=_SPACE)
        # Blank text is found first, as `nullif` would work out the rest twice.
        spaced = case([(matches(_ALREADY_TIDY), x), (matches(_BLANK), None)], tidied)
        return Change({column.name: self._cased(spaced)}, per_value=[column.name])

    def _cased(self, x: Sql) -> Sql:
        if self.case == "title":
            return sql(
                """list_aggregate(list_transform(regexp_extract_all({x}, {words}, 0),
                    lambda _word: upper(substr(_word, 1, 1)) || lower(substr(_word, 2))), 'string_agg', '')""",
                x=x,
                words=_WORD_OR_OTHER,
            )
        return sql({"keep": "{x}", "lower": "lower({x})", "upper": "upper({x})"}[self.case], x=x)
