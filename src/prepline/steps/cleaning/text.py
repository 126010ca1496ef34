"""Rewriting text by fixed rules."""

from typing import Literal

from prepline.columns import Column, Kind
from prepline.sql import Sql, case, cast, sql
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.scope import Scope

_ALREADY_TIDY = "^[!-~]+( [!-~]+)*$"
# Not the joiners U+200C and U+200D, which carry meaning in Persian, in Indic scripts and in emoji.
_INVISIBLE = r"[\x00-\x08\x0E-\x1F\x7F\x{AD}\x{200B}\x{2060}\x{FEFF}]"
# A single plain space is left alone: most of the time goes into replacing.
_SPACE = r"[\x09-\x0D\x{85}\p{Z}]{2,}|[\x09-\x0D\x{85}]|[^\P{Z} ]"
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
        tidied = sql(
            """nullif(trim(regexp_replace(
                nfc_normalize(regexp_replace({x}, {invisible}, '', 'g')), {space}, ' ', 'g')), '')""",
            x=x,
            invisible=_INVISIBLE,
            space=_SPACE,
        )
        spaced = case([(sql("regexp_matches({x}, {tidy})", x=x, tidy=_ALREADY_TIDY), x)], tidied)
        return Change({column.name: self._cased(spaced)}, per_value=[column.name])

    def _cased(self, x: Sql) -> Sql:
        if self.case == "title":
            return sql(
                """array_to_string(list_transform(regexp_extract_all({x}, {words}, 0),
                    lambda _word: upper(substr(_word, 1, 1)) || lower(substr(_word, 2))), '')""",
                x=x,
                words=_WORD_OR_OTHER,
            )
        return sql({"keep": "{x}", "lower": "lower({x})", "upper": "upper({x})"}[self.case], x=x)
