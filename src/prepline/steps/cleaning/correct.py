"""A person's corrections."""

from collections.abc import Sequence
from dataclasses import replace

from prepline.errors import counted, listing
from prepline.sql import all_of, names, sql
from prepline.stats.asks import Learning, query
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.cleaning.corrections import (
    BLANK,
    CORRECT,
    DROP,
    Correction,
    Corrections,
    lacks_key,
    load_corrections,
)
from prepline.steps.cleaning.values import read_as
from prepline.steps.lookup import is_among
from prepline.steps.scope import Scope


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
        change = Change(remove=corrections.dropped(columns))
        for column in columns:
            if written := corrections.on(column.name, BLANK, CORRECT):
                change.columns[column.name] = corrections.corrected(column)
                listed = is_among(corrections.keys, (correction.key for correction in written))
                unreviewed = sql("NOT {reviewed}", reviewed=corrections.is_reviewed(column))
                present = column.is_present
                change.counts[column.name, "outdated"] = all_of([listed, unreviewed, present])
        # `outliers` may already have removed a reviewed row whose verdict is `drop`.
        expected = [m for m in corrections.all if m.writes or (m.verdict == DROP and m.column is None)]
        if expected and not (scope.new_data or scope.some_rows):
            return replace(change, inspect=self._warn_of_absent(expected, corrections, scope))
        return change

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
