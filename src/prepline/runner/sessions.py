"""The session in which a pipeline runs or rolls back."""

from pathlib import Path

from prepline.spec.document import Document, warehouse_named_in
from prepline.spec.pipeline import Keep, PipelineSpec
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.session import Session


def session_for(spec: PipelineSpec) -> Session:
    return _session(spec.warehouse_path, spec.name, spec.keep)


def session_of(file: Path) -> Session:
    """From the file's few settings, so that a rollback works when the rest of the file does not."""
    document = Document.read(file)
    keep = Keep.model_validate(document.values(["keep"])[0].get("keep") or {})
    return _session(warehouse_named_in(document), file.stem, keep)


def _session(warehouse: Path, pipeline: str, keep: Keep) -> Session:
    return Session(Warehouse(warehouse), pipeline, keep_releases=keep.releases, keep_runs=keep.runs)
