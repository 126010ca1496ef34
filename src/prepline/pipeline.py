"""A pipeline in Python: the same models as the file, and what can be done with them."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from prepline.commands.apply import apply_steps
from prepline.commands.as_sql import steps_as_sql
from prepline.commands.export import Exported, write_for
from prepline.commands.published import published, table_rows
from prepline.delivery.catching_up import Deliveries
from prepline.errors import PreplineError
from prepline.reader import Names, Reader, as_frame, cube_in_file
from prepline.report import RunReport
from prepline.runner.declaration import load_pipeline, verify_pipeline
from prepline.runner.run import Options, Run, drive
from prepline.spec.pipeline import PipelineSpec
from prepline.state.context import Range
from prepline.warehouse.release import open_release
from prepline.warehouse.rollback import roll_back
from prepline.warehouse.session import Session

if TYPE_CHECKING:
    import pandas as pd

    from prepline.commands.dependencies import Dependencies
    from prepline.commands.diff import Diff
    from prepline.commands.row_tracer import Explanation
    from prepline.commands.unit_tests import UnitTestReport

Warn = Callable[[str], None]


class Pipeline(PipelineSpec):
    """Read with `from_file`, or made with the file's fields: `Pipeline(sources={…}, tables={…})`."""

    @classmethod
    def from_file(
        cls, file: str | PathLike[str], *, judge_checks: bool = True, vars: Mapping[str, Any] | None = None
    ) -> Self:
        """Raises with all the file's errors. Without `judge_checks`, those in its checks are found by the run."""
        return load_pipeline(str(file), cls, judge_checks, vars)

    def run(
        self,
        *,
        direct: bool = False,
        dry_run: bool = False,
        refit: bool = False,
        engine: str | None = None,
        select: Names = (),
        keep_going: bool = False,
        reload: Names | Mapping[str, tuple[Any, Any] | None] = (),
        vars: Mapping[str, Any] | None = None,
        raise_on_failure: bool = True,
        progress: Callable[[str], None] = lambda message: None,
    ) -> RunReport:
        """One load, as a Prefect flow: inside your own flow, a subflow. `direct` does without Prefect.

        A run that is blocked or fails raises a `PreplineError`, whose `report` is the run's.
        """
        spec = self._ready(vars)
        ranges = reload if isinstance(reload, Mapping) else dict.fromkeys(_listed(reload))
        reloads = {source: Range.of(ends) for source, ends in ranges.items()}
        run = Run(spec, Options(dry_run, refit, progress, engine, _listed(select), keep_going, reloads))
        try:
            if direct:
                return drive(run)
            from prepline.flows.server import start_early

            start_early()
            from prepline.flows import run_in_flow

            return run_in_flow(run)
        except PreplineError as error:
            if raise_on_failure or error.report is None:
                raise
            return error.report

    def test(self, *, select: Names = (), vars: Mapping[str, Any] | None = None) -> "UnitTestReport":
        """Runs the tables' `tests`, and reads no source. The report is true if all passed."""
        from prepline.commands.unit_tests import run_unit_tests

        return run_unit_tests(self._ready(vars), _listed(select))

    def diff(
        self,
        against: str | None = None,
        *,
        select: Names = (),
        vars: Mapping[str, Any] | None = None,
        progress: Callable[[str], None] = lambda message: None,
    ) -> "Diff":
        """What a run would change, or what has changed since the kept release `against`.

        A run that would be blocked or would fail raises, as in `run`.
        """
        from prepline.commands.diff import diff_of_a_run, diff_since

        spec, chosen = self._ready(vars), _listed(select)
        return diff_since(spec, against, chosen) if against else diff_of_a_run(spec, chosen, progress)

    def graph(self, focus: str | None = None, *, vars: Mapping[str, Any] | None = None) -> "Dependencies":
        """All dependencies; with `focus`, those of one table, or the lineage of `table.column`."""
        from prepline.commands.dependencies import dependencies

        return dependencies(self._ready(vars), focus)

    def _ready(self, overrides: Mapping[str, Any] | None) -> Self:
        """Validated, and with these values for its variables."""
        overrides = {**self.overrides, **overrides} if overrides else None
        if self.file:
            return self.from_file(self.file, vars=overrides) if overrides else self
        spec = self.with_vars(overrides) if overrides else self
        verify_pipeline(spec)
        return spec

    @contextmanager
    def open(self) -> Iterator[Reader]:
        """The release, for several questions in a row. Meanwhile nobody can open the file for writing."""
        with open_release(self.warehouse_path, self.memory_limit) as release:
            yield Reader(release)

    def query(self, statement: str) -> "pd.DataFrame":
        with self.open() as reader:
            return reader.query(statement)

    def cube(
        self, name: str, by: Names = (), where: str | None = None, measures: Names = ()
    ) -> "pd.DataFrame":
        """As `Reader.cube`, of the release as it is now. Cuboids stay in memory until the file changes."""
        return cube_in_file(self.warehouse_path, self.memory_limit, name, by, where, measures)

    def learned(self, table: str) -> dict[str, Any]:
        with self.open() as reader:
            return reader.learned(table)

    def sql(self, table: str, *, warn: Warn = warnings.warn) -> str:
        """The table's learned steps as one query."""
        with published(self, warn) as release:
            return steps_as_sql(release, table)

    def apply(
        self,
        table: str,
        data: Any,
        *,
        source: str | None = None,
        inverse: bool = False,
        warn: Warn = warnings.warn,
    ) -> "pd.DataFrame":
        """The table's learned steps on a file or a frame: one row out for each row in."""
        with published(self, warn) as release:
            return as_frame(apply_steps(release, table, data, source=source, inverse=inverse))

    def table(
        self, name: str, *, split: str | None = None, fold: int | None = None, warn: Warn = warnings.warn
    ) -> "pd.DataFrame":
        """With `fold`, the steps learn again without that fold, which is marked `test` in `_split`."""
        with published(self, warn) as release:
            return as_frame(table_rows(release, name, split=split, fold=fold))

    def export(
        self,
        table: str,
        out: str | PathLike[str],
        *,
        compression: str | None = None,
        split: str | None = None,
        fold: int | None = None,
        warn: Warn = warnings.warn,
    ) -> Exported:
        with published(self, warn) as release:
            rows = table_rows(release, table, split=split, fold=fold)
            return write_for(release, rows, Path(out), compression)

    def explain(self, table: str, key: Any) -> "Explanation":
        """What each step did to one row. `key` is a value, a list of them, or values by column."""
        from prepline.commands.explain import explain_row

        with published(self, warnings.warn) as release:
            return explain_row(release, table, key)

    def rollback(self, *, to: str | None = None, undo: bool = False, warn: Warn = warnings.warn) -> str:
        """Returns the id of the release that is restored. A delivery that fails stays pending, with a warning."""
        session = Session(self.claim, keep_releases=self.keep.releases, keep_runs=self.keep.runs)
        restored = roll_back(session, to=to, undo=undo, deliver=Deliveries.of(self).send_after_rollback)
        for warning in session.report.warnings if session.report.undelivered else ():
            warn(warning)
        return restored


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
