"""Loads and validates a pipeline, including the checks that only Great Expectations can validate."""

from contextlib import suppress
from pathlib import Path

from prepline import expectations
from prepline.spec import loading
from prepline.spec.loading import Spec
from prepline.spec.pipeline import PipelineSpec
from prepline.state.fingerprints import of_checks


def load_pipeline(file: Path | str, model: type[Spec], judge_checks: bool = True) -> Spec:
    """`judge_checks=False` saves the import of Great Expectations, for work that runs no gate."""
    return loading.load(
        Path(file), model, expectations.errors_in, lambda spec: not judge_checks or _has_sound_checks(spec)
    )


def verify_pipeline(spec: PipelineSpec) -> None:
    loading.verify(spec, expectations.errors_in)


def note_sound_checks(spec: PipelineSpec) -> None:
    """Checks that a run has used need not be validated again until they are edited."""
    with suppress(OSError):
        spec.own_file("checks").write_text(of_checks(spec))


def _has_sound_checks(spec: PipelineSpec) -> bool:
    with suppress(OSError, ValueError):
        return spec.own_file("checks").read_text() == of_checks(spec)
    return False
