"""A pipeline with all its faults found, those that only Great Expectations knows included."""

from pathlib import Path

from prepline import expectations
from prepline.spec import loading
from prepline.spec.loading import Spec
from prepline.spec.pipeline import PipelineSpec


def load_pipeline(file: Path | str, model: type[Spec], judge_checks: bool = True) -> Spec:
    """Judging the checks takes Great Expectations' import, which work without gates can spare."""
    return loading.load(Path(file), model, expectations.faults if judge_checks else lambda check, root: [])


def verify_pipeline(spec: PipelineSpec) -> None:
    loading.verify(spec, expectations.faults)
