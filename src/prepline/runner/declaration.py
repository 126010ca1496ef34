"""A pipeline with all its faults found, those that only Great Expectations knows included."""

from contextlib import suppress
from pathlib import Path

from prepline import expectations
from prepline.spec import loading
from prepline.spec.loading import Spec
from prepline.spec.pipeline import PipelineSpec
from prepline.state.fingerprints import of_checks


def load_pipeline(file: Path | str, model: type[Spec], judge_checks: bool = True) -> Spec:
    """Judging the checks takes Great Expectations' import, which work without gates can spare."""
    return loading.load(
        Path(file), model, expectations.faults, lambda spec: not judge_checks or _has_sound_checks(spec)
    )


def verify_pipeline(spec: PipelineSpec) -> None:
    loading.verify(spec, expectations.faults)


def note_sound_checks(spec: PipelineSpec) -> None:
    """Once a run has come through them, they need no judging until they are edited."""
    with suppress(OSError):
        spec.own_file("checks").write_text(of_checks(spec))


def _has_sound_checks(spec: PipelineSpec) -> bool:
    with suppress(OSError, ValueError):
        return spec.own_file("checks").read_text() == of_checks(spec)
    return False
