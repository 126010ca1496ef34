"""A person's corrections."""

from collections.abc import Sequence

from prepline.steps import effects
from prepline.errors import counted, listing
from prepline.sql import all_of, names, sql
from prepline.stats.asks import Learning, query
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.cleaning.corrections import BLANK, CORRECT, DROP, Mark, Marks, lacks_key, load_marks
from prepline.steps.cleaning.values import read_as
from prepline.steps.lookup import is_among
from prepline.steps.scope import Scope


class Correct(RowStep):
    """Apply a person's corrections and verdicts, which are read anew on every run. The table needs a `key`.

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
        if (marks := load_marks(self.path, scope)) is None:
            scope.warn(f"there is no file {self.path}, so nothing is corrected.")
            return Change()
        columns = [scope.column(column) for column in marks.columns]
        change = Change(remove=marks.dropped(columns))
        for column in columns:
            if written := marks.on(column.name, BLANK, CORRECT):
                change.columns[column.name] = marks.corrected(column)
                marked = is_among(marks.keys, (mark.key for mark in written))
                unsettled = sql("NOT {settled}", settled=marks.is_settled(column))
                present = column.is_present
                change.counts[column.name, "outdated"] = all_of([marked, unsettled, present])
        # A reviewed row that is to go may have gone at `outliers`.
        expected = [m for m in marks.all if m.writes or (m.verdict == DROP and m.column is None)]
        if expected and not (scope.new_data or scope.some_rows):
            change.inspect = self._warn_of_absent(expected, marks, scope)
        return change

    def _warn_of_absent(self, expected: Sequence[Mark], marks: Marks, scope: Scope) -> Learning[None]:
        found = yield from query(
            "SELECT DISTINCT {keys} FROM {rows} WHERE {marked}",
            keys=names(key.name for key in marks.keys),
            marked=is_among(marks.keys, {mark.key: None for mark in expected}),
        )
        present = {tuple(map(read_as, key, marks.keys)) for key in found}
        if lines := [str(mark.line) for mark in expected if mark.key not in present]:
            scope.warn(
                f"{self.path}: no row has the key of {counted(len(lines), 'mark')}, in line {listing(lines)}."
            )
