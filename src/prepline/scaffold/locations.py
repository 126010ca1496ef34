"""Sources as a new project declares them: with paths that can move with it, and without passwords."""

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from prepline.names import distinct_names
from prepline.scaffold.yaml_text import Variable
from prepline.sources.options import Options, Source

PASSWORD_VARIABLE = "PREPLINE_SOURCE_URL"
_NEAR = 2


def portable_sources(
    sources: Mapping[str, tuple[Options, Source]], folder: Path, warn: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    secrets = _secrets(sources.values(), warn)
    return {name: _portable(*source, folder, secrets) for name, source in sources.items()}


def _secrets(sources: Iterable[tuple[Options, Source]], warn: Callable[[str], None]) -> dict[str, Variable]:
    shown = {options[source.key]: source.place for options, source in sources}
    secret = [url for url in shown if shown[url] != url]
    secrets = dict(zip(secret, map(Variable, distinct_names(PASSWORD_VARIABLE for _ in secret)), strict=True))
    for url, variable in secrets.items():
        warn(f"no password is written to a file. Before a run, set {variable.name} to {shown[url]}")
    return secrets


def _portable(options: Options, source: Source, folder: Path, secrets: dict[str, Variable]) -> dict[str, Any]:
    given, local = options[source.key], source.with_local_path(lambda path: _from_project(path, folder))
    return {**options, source.key: local or secrets.get(given, given)}


def _from_project(given: str, folder: Path) -> str:
    """Relative for data in or beside the project, so that the two can move together."""
    path = Path(given).expanduser()
    if not (path.is_absolute() or path.is_file()):
        path = Path(glob.escape(str(Path.cwd()))) / path
    path = path.parent.resolve() / path.name
    relative = Path(os.path.relpath(path, folder.resolve()))
    if relative.parts.count("..") >= _NEAR or os.path.commonpath([path, folder.resolve()]) == path.anchor:
        return path.as_posix()
    return ("./" if relative.parts[0].startswith("~") else "") + relative.as_posix()
