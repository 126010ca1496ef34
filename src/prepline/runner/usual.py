"""The checks that compare a table's run with the published ones before it."""

from dataclasses import dataclass

from prepline.execution.checks import not_emptied_check, volume_check
from prepline.report import CheckReport
from prepline.state.tables import REMEMBERED_RUNS, TableState


@dataclass
class Usual:
    earlier: TableState
    memory: TableState
    allow_empty: bool

    def volume(self, what: str, count: int | None) -> list[CheckReport]:
        """None stands for a run that says nothing about the usual number."""
        if count is None:
            self.memory.volumes = self.earlier.volumes
            return []
        self.memory.volumes = [*self.earlier.volumes, count][-REMEMBERED_RUNS:]
        return volume_check(what, self.earlier.volumes, count)

    def inputs_have_rows(self, counts: dict[str, int]) -> list[CheckReport]:
        self.memory.input_rows = {**self.earlier.input_rows, **self.memory.input_rows, **counts}
        before = {} if self.allow_empty else self.earlier.input_rows
        return [
            not_emptied_check(name, before[name], now) for name, now in counts.items() if before.get(name)
        ]

    def table_has_rows(self, count: int) -> list[CheckReport]:
        before = self.earlier.ledger.get("kept", 0)
        return [] if self.allow_empty else [not_emptied_check("the table", before, count)]
