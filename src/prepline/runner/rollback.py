"""A rollback from the pipeline file's few settings, so that it works when the rest of the file does not."""

from pathlib import Path

from prepline.spec.document import Document, warehouse_of
from prepline.spec.pipeline import Keep
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.session import Session


def session_of(file: Path) -> Session:
    keep = Keep.model_validate(Document.read(file).values(["keep"])[0].get("keep") or {})
    return Session(Warehouse(warehouse_of(file)), file.stem, keep_releases=keep.releases, keep_runs=keep.runs)
