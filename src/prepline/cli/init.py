from pathlib import Path
from typing import Annotated

import typer


def init(
    example: Annotated[bool, typer.Option("--example", help="Write the sample project.")] = False,
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where to write it.")] = Path(),
) -> None:
    """Write a new project. Nothing is overwritten."""
    from prepline.errors import UsageError, counted
    from prepline.scaffold.project import example_files, write_project

    if not example:
        raise UsageError("say `--example` for the sample project.")
    written = write_project(folder, example_files())
    print(f"Wrote {counted(len(written), 'file')}. Next:\n  prepline run {folder / 'flows' / 'retail.yaml'}")
