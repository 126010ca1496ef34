"""The session in which a pipeline runs or rolls back."""

from pathlib import Path

from prepline.spec.document import Document
from prepline.spec.pipeline import Keep, PipelineSpec, claim_in
from prepline.warehouse.session import Session


def session_for(spec: PipelineSpec) -> Session:
    return Session(spec.claim, keep_releases=spec.keep.releases, keep_runs=spec.keep.runs)


def session_of(file: Path) -> Session:
    """From the file's few settings, so that a rollback works when the rest of the file does not."""
    document = Document.read(file)
    keep = Keep.model_validate(document.values(["keep"])[0].get("keep") or {})
    return Session(claim_in(document), keep_releases=keep.releases, keep_runs=keep.runs)
