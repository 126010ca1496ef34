"""Keeps a command that writes a file away from those that the pipeline rests on."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prepline.errors import DataError, UsageError
from prepline.sources import connect
from prepline.spec.pipeline import PipelineSpec
from prepline.warehouse.folder import Warehouse


def refuse_overwriting(spec: PipelineSpec, out: Path, data: Path | None = None) -> None:
    """`data` is a further file that the command reads."""
    if out.is_dir():
        raise UsageError(f"{out} is a folder. Name a file in it.")
    if out.resolve().is_relative_to(Warehouse(spec.warehouse_path).folder):
        raise UsageError(f"{out} is in the warehouse's own folder. Name another file.")
    if not out.exists():
        return
    for path, role in (*_needed(spec), (data, "the file that is read")):
        if path and path.exists() and path.samefile(out):
            raise UsageError(f"{out} is {role}, and would be overwritten. Name another file.")


def readers_of(spec: PipelineSpec, out: Path) -> Iterator[str]:
    """A warning for each glob that matches a file just written."""
    for path, role in _needed(spec):
        if path and path.name == out.name and path.exists() and path.samefile(out):
            yield f"{out} is now {role}, so the next run would load it. Move it elsewhere."


def _needed(spec: PipelineSpec) -> Iterator[tuple[Path | None, str]]:
    yield spec.warehouse_path, "the warehouse"
    yield spec.file, "the pipeline file"
    for name, source in spec.sources.items():
        role = f"a file of the source {name!r}"
        # A release can be exported although a source is gone.
        with suppress(DataError):
            yield from ((path, role) for path in connect(source, spec.folder).local_files())
    for table in spec.tables.values():
        for step in table.steps():
            yield from ((spec.folder / file, f"read by the step {step.step_name()}") for file in step.files())
