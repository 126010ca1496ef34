"""Manual corrections to rows and cells: read from a file, and applied as SQL."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from prepline.columns import Column, Kind
from prepline.errors import DataError, UsageError, at, counted, listing
from prepline.names import OWN, normalise
from prepline.privacy import examples
from prepline.sql import Sql, all_of, any_of, case, expr, names, sql
from prepline.stats.asks import Learning, query
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.cleaning.values import read_as, type_holding, widened
from prepline.steps.lookup import is_among, lookup
from prepline.steps.review_files import ReviewFile
from prepline.steps.scope import Scope

COLUMN, FOUND, VERDICT, VALUE = "column", "found", "verdict", "value"
KEEP, DROP, BLANK, CORRECT = "keep", "drop", "blank", "correct"
_VERDICTS = {KEEP: KEEP, "accept": KEEP, DROP: DROP, "reject": DROP, BLANK: BLANK, CORRECT: CORRECT}
_HEADINGS = (COLUMN, FOUND, "low", "high", VERDICT, VALUE)
# A spreadsheet saves no more digits than it shows.
_SAME_WITHIN = 1e-6


@dataclass(frozen=True)
class Correction:
    line: int
    key: tuple[Any, ...]
    column: str | None
    """None for a verdict on the whole row."""
    found: Any
    """The correction applies only while the cell has this value, if one is given."""
    verdict: str | None
    value: Any = None

    @property
    def writes(self) -> bool:
        return self.verdict in (BLANK, CORRECT)

    def is_about(self, number: Any) -> bool:
        return self.found is None or math.isclose(float(self.found), float(number), rel_tol=_SAME_WITHIN)


class Corrections:
    """The lines of one file, those without a verdict too."""

    def __init__(self, file: ReviewFile | None, scope: Scope) -> None:
        self.keys = key_columns(scope)
        self.all = list(_read(file, self.keys, scope)) if file and file.rows else []
        self._judged: dict[str | None, dict[tuple[Any, ...], Correction]] = {}
        for correction in self.all:
            if correction.verdict:
                self._take(correction)

    @property
    def columns(self) -> list[str]:
        return [column for column in self._judged if column is not None]

    def on(self, column: str | None, *verdicts: str) -> list[Correction]:
        return [
            correction
            for correction in self._judged.get(column, {}).values()
            if correction.verdict in verdicts
        ]

    def holds(self, column: Column | None, *verdicts: str) -> Sql:
        """Whether the cell, or with None the row, has one of the verdicts."""
        corrections = self.on(column.name if column else None, *verdicts)
        conditions = [
            is_among(self.keys, (correction.key for correction in corrections if correction.found is None))
        ]
        if column and (
            seen := [
                (*correction.key, correction.found)
                for correction in corrections
                if correction.found is not None
            ]
        ):
            conditions.append(self._equals(column, seen))
        return any_of(conditions)

    def is_reviewed(self, column: Column) -> Sql:
        """Whether a person has dealt with the cell, or `correct` has already written their value into it."""
        written = [(*correction.key, correction.value) for correction in self.on(column.name, CORRECT)]
        own = self.holds(column, KEEP, DROP, BLANK, CORRECT)
        return any_of([self.holds(None, KEEP, DROP), own, self._equals(column, written)])

    def corrected(self, column: Column) -> Sql:
        entries = [(*correction.key, correction.value) for correction in self.on(column.name, BLANK, CORRECT)]
        written = type_holding(column, (entry[-1] for entry in entries))
        given = lookup(self.keys, entries, written)
        return case([(self.holds(column, BLANK, CORRECT), given)], widened(column, written))

    def dropped(self, columns: Iterable[Column]) -> Sql | None:
        judged = [column for column in [None, *columns] if self.on(column.name if column else None, DROP)]
        return any_of(self.holds(column, DROP) for column in judged) if judged else None

    def _equals(self, column: Column, entries: Sequence[Sequence[Any]]) -> Sql:
        if column.kind is not Kind.NUMBER:
            return is_among([*self.keys, column], entries)
        x, then = column.number, lookup(self.keys, entries, "DOUBLE")
        near = all_of(
            [
                sql("isfinite({x})", x=x),
                sql("abs({then} / nullif({x}, 0) - 1) <= {share}", x=x, then=then, share=_SAME_WITHIN),
            ]
        )
        return expr("coalesce({x} = {then} OR {near}, FALSE)", x=x, then=then, near=near)

    def _take(self, correction: Correction) -> None:
        """A later line about another `found` value supersedes an earlier one."""
        judged = self._judged.setdefault(correction.column, {})
        earlier = judged.get(correction.key, correction)
        if earlier.found == correction.found and (earlier.verdict, earlier.value) != (
            correction.verdict,
            correction.value,
        ):
            raise DataError(
                f"lines {earlier.line} and {correction.line} contradict each other. Remove one of them."
            )
        judged[correction.key] = correction


def load_corrections(path: str, scope: Scope, *, needs: Sequence[str] = ()) -> Corrections | None:
    """None if there is no such file."""
    with at(path):
        if (file := scope.outside.review_file(path)) is None:
            return None
        if file.warning:
            scope.warn(f"{path} {file.warning}")
        for heading in [*(_heading_in(file, key, scope) for key in key_columns(scope)), *needs]:
            if file.header and heading not in file.header:
                raise DataError(f"it has no column {heading!r}, only {listing(file.header)}. Add it.")
        return Corrections(file, scope)


def key_columns(scope: Scope) -> list[Column]:
    if not scope.key:
        raise UsageError("corrections name rows by their key. Give the table a `key`.")
    return [scope.column(key) for key in scope.key]


def lacks_key(scope: Scope) -> bool:
    """New data may come without the key, and then no correction applies."""
    return scope.new_data and not (scope.key and all(key in scope.types for key in scope.key))


def heading_of(key: Column) -> str:
    plain = normalise(key.name)
    return f"key_{plain}" if plain in _HEADINGS else plain


def _heading_in(file: ReviewFile, key: Column, scope: Scope) -> str:
    by_role = len(scope.key) == 1 and heading_of(key) not in file.header and "key" in file.header
    return "key" if by_role else heading_of(key)


def _read(file: ReviewFile, keys: Sequence[Column], scope: Scope) -> Iterable[Correction]:
    if VERDICT not in file.header and VALUE not in file.header:
        raise DataError(f"it needs a column `{VALUE}` or `{VERDICT}`, and has only {listing(file.header)}.")
    headings = [_heading_in(file, key, scope) for key in keys]
    for line, cells in file.rows.items():
        with at(f"line {line}"):
            if COLUMN in cells and scope.lacks_target(cells[COLUMN]):
                continue
            if empty := [heading for heading in headings if heading not in cells]:
                raise DataError(f"its {empty[0]!r} is empty. Say which row is meant.")
            key = tuple(_cell(cells[h], column, file) for h, column in zip(headings, keys, strict=True))
            yield _correction(line, key, cells, file, scope)


def _correction(
    line: int, key: tuple[Any, ...], cells: dict[str, str], file: ReviewFile, scope: Scope
) -> Correction:
    verdict = _verdict(cells, file)
    if COLUMN not in cells:
        if verdict in (BLANK, CORRECT):
            raise DataError(f"its `{COLUMN}` is empty. Say which cell is meant.")
        return Correction(line, key, None, None, verdict)
    column = scope.column(cells[COLUMN])
    if column.name in OWN:
        raise DataError(f"{column.name!r} is a column that prepline writes, so it cannot be corrected.")
    found, value = (_cell(cells[h], column, file) if h in cells else None for h in (FOUND, VALUE))
    return Correction(line, key, column.name, found, verdict, value)


def _verdict(cells: dict[str, str], file: ReviewFile) -> str | None:
    if VERDICT not in cells:
        return CORRECT if VALUE in cells else None if VERDICT in file.header else BLANK
    if (verdict := _VERDICTS.get(cells[VERDICT].lower())) is None:
        raise DataError(
            f"{examples(VERDICT, [cells[VERDICT]])} is no verdict. Write `keep`, `drop` or `blank`, or "
            f"leave it empty and give the right `{VALUE}`."
        )
    if (verdict == CORRECT) != (VALUE in cells):
        raise DataError(f"its verdict `{verdict}` and its `{VALUE}` do not agree. Give one of the two.")
    return verdict


def _cell(text: str, column: Column, file: ReviewFile) -> Any:
    try:
        return read_as(
            text.replace(",", ".") if file.decimal_comma and column.kind is Kind.NUMBER else text, column
        )
    except ValueError:
        spelling = ", such as 2024-03-31" if column.kind is Kind.TIME else ""
        raise DataError(
            f"{examples(column.name, [text])} does not suit {column.name!r}. Write a {column.kind}{spelling}."
        ) from None


class Correct(RowStep):
    """Apply a person's corrections and verdicts, which are read again on every run. The table needs a `key`.

    ```yaml
    step: {correct: {path: fixes.csv}}
    key: [id]
    inputs: {fixes.csv: {id: [2, 3], column: [age, null], value: [41, null], verdict: [null, drop]}}
    rows: {id: [1, 2, 3], age: [30, 410, 52]}
    gives: {id: [1, 2], age: [30, 41]}
    ```
    """

    path: str
    """A file with the key, `column`, and `value` or `verdict`: `keep`, `drop` or `blank`."""

    def column_lineage(self) -> list[effects.Effect]:
        return []

    def files(self) -> list[str]:
        return [self.path]

    def change(self, scope: Scope, learned: Learned) -> Change:
        if lacks_key(scope):
            return Change()
        if (corrections := load_corrections(self.path, scope)) is None:
            scope.warn(f"there is no file {self.path}, so nothing is corrected.")
            return Change()
        columns = [scope.column(column) for column in corrections.columns]
        corrected, counts = {}, {}
        for column in columns:
            if written := corrections.on(column.name, BLANK, CORRECT):
                corrected[column.name] = corrections.corrected(column)
                listed = is_among(corrections.keys, (correction.key for correction in written))
                unreviewed = sql("NOT {reviewed}", reviewed=corrections.is_reviewed(column))
                present = column.is_present
                counts[column.name, "outdated"] = all_of([listed, unreviewed, present])
        # `outliers` may already have removed a reviewed row whose verdict is `drop`.
        expected = [m for m in corrections.all if m.writes or (m.verdict == DROP and m.column is None)]
        all_rows = not (scope.new_data or scope.some_rows)
        inspect = self._warn_of_absent(expected, corrections, scope) if expected and all_rows else None
        return Change(corrected, remove=corrections.dropped(columns), counts=counts, inspect=inspect)

    def _warn_of_absent(
        self, expected: Sequence[Correction], corrections: Corrections, scope: Scope
    ) -> Learning[None]:
        found = yield from query(
            "SELECT DISTINCT {keys} FROM {rows} WHERE {listed}",
            keys=names(key.name for key in corrections.keys),
            listed=is_among(corrections.keys, {correction.key: None for correction in expected}),
        )
        present = {tuple(map(read_as, key, corrections.keys)) for key in found}
        if lines := [str(correction.line) for correction in expected if correction.key not in present]:
            scope.warn(
                f"{self.path}: no row has the key of {counted(len(lines), 'correction')}, in line {listing(lines)}."
            )
