"""A pipeline in Python: the same models as the file, and what can be done with them."""

from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING, Self

from prepline.errors import PreplineError
from prepline.report import RunReport
from prepline.runner.declaration import load_pipeline, verify_pipeline
from prepline.runner.direct import drive
from prepline.runner.run import Options, Run
from prepline.spec.pipeline import PipelineSpec

if TYPE_CHECKING:
    pass


class Pipeline(PipelineSpec):
    """`Pipeline.from_file("flows/retail.yaml")`, or `Pipeline(sources={…}, tables={…})` with the file's fields."""

    @classmethod
    def from_file(cls, file: str | PathLike[str]) -> Self:
        return load_pipeline(str(file), cls)

    def run(
        self,
        *,
        direct: bool = False,
        dry_run: bool = False,
        refit: bool = False,
        raise_on_failure: bool = True,
        progress: Callable[[str], None] = lambda message: None,
    ) -> RunReport:
        """One load, as a Prefect flow: inside your own flow, a subflow. `direct` does without Prefect.

        A run that is blocked or fails raises a `PreplineError`, whose `report` is the run's.
        """
        if self.file is None:
            verify_pipeline(self)
        run = Run(self, Options(dry_run, refit, progress))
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
