"""A training set, as a second table. The first keeps every column as it was, so this one may drop and fill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.columns import Kind
from prepline.errors import DataError, UsageError, counted, listing, suggest
from prepline.names import distinct_names, find
from prepline.profiling import ColumnProfile
from prepline.profiling.keys import is_named_as_id, is_numbering
from prepline.scaffold.suggestions import learning
from prepline.scaffold.tables import NewTable
from prepline.scaffold.yaml_text import Item
from prepline.sql import sql
from prepline.stats.asks import answer, together
from prepline.stats.association import MEASURED_KINDS, Variety, association

_TEST_SHARE = 0.2
_MOST_CATEGORIES = 50
_LEAKS_FROM = 0.99
_ROWS_TO_TELL = 30
_MOST_GROUPED = 100
_DATE_PARTS = {"year": "year", "month": "month", "weekday": "isodow"}


@dataclass
class TrainingSet:
    name: str
    table: NewTable
    target: str
    split: dict[str, Any]
    items: list[Item]
    leaks: list[str]


def training_set(tables: Sequence[NewTable], spelling: str, taken: Sequence[str]) -> TrainingSet:
    table, target = _table_with(tables, spelling)
    others = [one for one in table.profile.columns if one is not target and one.name not in table.key]
    unfit = {one.name: why for one in others if (why := _why_unfit(one))}
    leaks = _leaks(table, target, [one for one in others if one.name not in unfit])
    features = [one for one in others if one.name not in (*unfit, *leaks)]
    if not features:
        raise DataError(
            f"no column of {table.name} can predict {target.name}: all are ids, free text or copies."
        )
    items = [
        *_choosing(target, unfit, leaks),
        *learning(table, [one for one in features if one.kind is not Kind.TIME]),
        *_preparing(table, features),
    ]
    split: dict[str, Any] = {"test": _TEST_SHARE}
    if table.profile.duplicates:
        # Copies of one row in both sets would inflate the test score.
        varied = sorted(table.profile.columns, key=lambda one: -one.distinct)[:_MOST_GROUPED]
        split["group"] = [one.name for one in table.profile.columns if one in varied]
    [name] = distinct_names([f"{table.name}_training"], taken)
    return TrainingSet(name, table, target.name, split, items, leaks)


def _table_with(tables: Sequence[NewTable], spelling: str) -> tuple[NewTable, ColumnProfile]:
    """`spelling` is a column, or `table.column`."""
    found = [
        (table, table.columns[column])
        for table in tables
        if (column := find(spelling.removeprefix(f"{table.name}."), table.columns))
    ]
    if not found:
        known = [column for table in tables for column in table.columns]
        raise UsageError(f"--target: there is no column {spelling!r}. {suggest(spelling, known)}")
    if len(found) > 1:
        choices = listing(f"{table.name}.{column.name}" for table, column in found)
        raise UsageError(f"--target: several tables have that column. Choose from: {choices}.")
    table, target = found[0]
    if target.distinct < 2:
        raise DataError(
            f"--target: {target.name} has {counted(target.distinct, 'value')}, so there is nothing to learn."
        )
    if target.name in table.key or target.kind is Kind.OTHER or _is_identifier(target):
        raise DataError(
            f"--target: {target.name} is neither a class nor a number to predict. Choose another."
        )
    return table, target


def _is_identifier(one: ColumnProfile) -> bool:
    return Variety(one.present, one.distinct, one.kind is Kind.TEXT).is_identifier and not one.stray_words


def _why_unfit(one: ColumnProfile) -> str | None:
    if one.distinct < 2 and not (one.present and one.missing):
        return "never vary"
    if one.kind is Kind.OTHER:
        return "are neither numbers, categories nor dates"
    if (
        _is_identifier(one)
        or is_numbering(one)
        or (is_named_as_id(one.name) and one.distinct > _MOST_CATEGORIES)
    ):
        return "are ids or free text, which a model could only memorize"
    return None


def _leaks(table: NewTable, target: ColumnProfile, columns: Sequence[ColumnProfile]) -> list[str]:
    """Columns that nearly determine the target were most likely written down after it was known."""
    if target.kind not in MEASURED_KINDS or target.present < _ROWS_TO_TELL:
        return []
    measured = [one.column for one in columns if one.kind in MEASURED_KINDS]
    found = answer(together(association(column, target.column) for column in measured), table.rows)
    return [
        one.columns[0]
        for one in found
        if one and one.explains[0] >= _LEAKS_FROM and one.rows > target.present / 2
    ]


def _choosing(target: ColumnProfile, unfit: dict[str, str], leaks: list[str]) -> Iterator[Item]:
    yield _on(
        "integrate",
        "A model cannot learn from a row without a target.",
        {"drop_missing": {"columns": [target.name]}},
    )
    for why in dict.fromkeys(unfit.values()):
        columns = [column for column in unfit if unfit[column] == why]
        yield _on("clean", f"These {why}.", {"drop": {"columns": columns}})
    if leaks:
        why = f"These leak {target.name}. Keep one only if it is known before {target.name} is."
        yield _on("clean", why, {"drop": {"columns": leaks}})


def _preparing(table: NewTable, features: Sequence[ColumnProfile]) -> Iterator[Item]:
    def of(kind: Kind) -> list[ColumnProfile]:
        return [one for one in features if (Kind.NUMBER if one.stray_words else one.kind) is kind]

    derived = _derived(
        table, of(Kind.TIME), [one for one in features if one.stray_words or one.kind is Kind.BOOLEAN]
    )
    if derived:
        yield _on("clean", "Models take numbers.", {"derive": derived})
    if dates := [one.name for one in of(Kind.TIME)]:
        yield _on("clean", "Year, month and weekday replace these dates.", {"drop": {"columns": dates}})
    numbers = list(dict.fromkeys([*(one.name for one in of(Kind.NUMBER)), *derived]))
    texts = [one.name for one in of(Kind.TEXT)]
    incomplete = [
        one.name for one in of(Kind.NUMBER) if one.missing and f"{one.name}_missing" not in table.columns
    ]
    if incomplete:
        why = "The training rows' median fills missing values, and a new column flags them."
        yield _on("clean", why, {"impute": {"columns": incomplete, "indicator": True}})
    # A column named `numeric` or `text` would shadow that selector, so the columns are then listed.
    if numbers:
        numeric = numbers if "numeric" in table.columns else "numeric"
        yield _on("clean", "New data may have missing values anywhere.", {"impute": {"columns": numeric}})
        yield _on(
            "transform",
            "Mean 0 and deviation 1 in training.",
            {"scale": {"columns": numeric, "method": "zscore"}},
        )
    if texts:
        step = {
            "columns": texts if "text" in table.columns else "text",
            "max_categories": _MOST_CATEGORIES,
            "rare": "group",
        }
        yield _on("transform", "A column for each category in the training rows.", {"encode": step})


def _derived(
    table: NewTable, dates: Sequence[ColumnProfile], others: Sequence[ColumnProfile]
) -> dict[str, str]:
    parts = {
        f"{one.name}_{part}": sql(f"{function}({{x}})", x=one.column.sql).text
        for one in dates
        for part, function in _DATE_PARTS.items()
    }
    casts = {one.name: sql("TRY_CAST({x} AS DOUBLE)", x=one.column.sql).text for one in others}
    return dict(zip(distinct_names(parts, table.columns), parts.values(), strict=True)) | casts


def _on(stage: str, why: str, step: dict[str, Any]) -> Item:
    return Item(stage, why, step, suggested=False)
