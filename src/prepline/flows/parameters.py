"""What may be set for a run that is started from Prefect. The file is not among it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prepline.errors import UsageError, suggest
from prepline.runner.declaration import load_pipeline
from prepline.runner.run import Options, Run
from prepline.spec.pipeline import PipelineSpec
from prepline.variables import Value


class Parameters(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    dry_run: bool = Field(default=False, description="Do everything but publish.")
    refit: bool = Field(default=False, description="Learn again, also for incremental loads.")
    keep_going: bool = Field(default=False, description="Publish every branch that passed.")
    select: list[str] | str | None = Field(default=None, description="Only these tables, such as orders+.")
    vars: dict[str, Value] | None = Field(default=None, description="Values for the file's `vars`.")


def run_options(*, dry_run: bool, refit: bool, keep_going: bool, select: list[str] | str | None) -> Options:
    # A field that is left empty in Prefect's form selects everything.
    selectors = [select] if select and isinstance(select, str) else list(select or ())
    return Options(dry_run=dry_run, refit=refit, keep_going=keep_going, select=selectors)


def served_run(file: str, given: Mapping[str, Any]) -> Run:
    """Only declared variables may be set, so that the server cannot replace a value from the environment."""
    try:
        parameters = Parameters.model_validate(given)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        if name not in Parameters.model_fields:
            raise UsageError(
                f"there is no parameter {name!r}. {suggest(name, Parameters.model_fields)}"
            ) from None
        forms = {"select": "a list of names", "vars": "a mapping of names to texts, numbers, true or false"}
        raise UsageError(f"the parameter `{name}` must be {forms.get(name, 'true or false')}.") from None
    if parameters.vars:
        declared = load_pipeline(file, PipelineSpec, judge_checks=False).vars
        if unknown := [name for name in parameters.vars if name not in declared]:
            raise UsageError(
                f"the parameter `vars` sets {unknown[0]!r}, which the file's `vars` do not declare. "
                f"{suggest(unknown[0], declared)}"
            )
    spec = load_pipeline(file, PipelineSpec, overrides=parameters.vars)
    return Run(spec, run_options(**parameters.model_dump(exclude={"vars"})))
