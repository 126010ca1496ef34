"""Giving rare misspellings the frequent spelling."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from prepline.columns import Column, Kind
from prepline.model import Names
from prepline.privacy import examples
from prepline.sql import Sql, all_of, case, cast, sql
from prepline.stats.asks import Learning, query
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.spellings import LEAST_FREQUENT, find_spellings, known_neighbours, long_words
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
        x, corrections = cast(column.sql, "VARCHAR"), learned["corrections"]
        fixes = [lookup([x], corrections, "VARCHAR")]
        change = Change(per_value=[column.name], slow=[column.name], costly=True)
        if right := learned["right"]:
            seen = [*self.keep, *(value for value, _ in [*right, *corrections])]
            unseen = sql("NOT {seen}", seen=is_among([x], zip(seen)))
            frequent = [value for value, count in right if count >= LEAST_FREQUENT]
            fixes.append(case([(unseen, _meant(x, frequent))]))
            change.counts[column.name, "unseen"] = all_of([unseen, _is_plain(x)])
        change.columns[column.name] = sql("coalesce({fixes}, {x})", fixes=fixes, x=x)
        if not corrections:
            return change
        such_as = examples(column.name, map(tuple, corrections), 10)
        return replace(change, details={"spellings": len(corrections), "such_as": such_as})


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
    # The lambda gives the long expression a name, so that it stands once.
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
