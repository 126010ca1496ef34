"""Writing a new project: the sample project's files, and putting files on disk without overwriting any."""

import json
from collections.abc import Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path

from prepline.errors import UsageError, listing
from prepline.spec.pipeline import json_schema

FOLDERS = ("flows", "tasks", "expectations", "warehouse", "data")
SCHEMA_FILE = "flows/pipeline.schema.json"
# Editors with a YAML language server complete and check the file against the schema beside it.
SCHEMA_COMMENT = "# yaml-language-server: $schema=pipeline.schema.json\n"


def example_files() -> dict[str, bytes]:
    package = Path(__file__).parent.parent
    # A wheel carries the project inside the package. In a checkout it is the repository itself.
    root = package / "example" if (package / "example").is_dir() else package.parent.parent
    paths = (path for folder in FOLDERS for path in sorted((root / folder).rglob("*")) if path.is_file())
    files = {path.relative_to(root).as_posix(): path for path in paths}
    return {
        name: (SCHEMA_COMMENT.encode() if fnmatch(name, "flows/*.yaml") else b"") + path.read_bytes()
        for name, path in files.items()
        if ".duckdb" not in name and "__pycache__" not in name
    }


def refuse_to_overwrite(folder: Path, names: Iterable[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder as --dir.")
    if taken := [name for name in names if (folder / name).exists() or (folder / name).is_symlink()]:
        raise UsageError(
            f"{folder} already has {listing(taken, 3)}, and nothing is overwritten. Choose another --dir."
        )


def write_project(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """If one of the files exists, none is written."""
    refuse_to_overwrite(folder, files)
    extras = {
        SCHEMA_FILE: json.dumps(json_schema(), indent=1).encode(),
        "warehouse/.gitignore": b"*.duckdb*\n",
    }
    everything = {
        **files,
        **{name: content for name, content in extras.items() if not (folder / name).exists()},
    }
    for name, content in everything.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(content)
    return sorted(everything)
