"""What a new project calls its tables and sources: free names, paths that can move, and no passwords."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from prepline.names import distinct_names, normalise
from prepline.remote.credentials import may_be_credential
from prepline.scaffold.yaml_text import Variable
from prepline.sources.connectors.catalog import CatalogTable
from prepline.sources.options import Options, Source

PASSWORD_VARIABLE = "PREPLINE_SOURCE_URL"
_NEAR = 2
_LONGEST_NAME = 48


def portable_sources(
    sources: Mapping[str, tuple[Options, Source]], folder: Path, warn: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    secrets = _secrets(sources.values(), warn)
    portable = {name: _portable(*source, folder, secrets) for name, source in sources.items()}
    for options in portable.values():
        for key in options.keys() & {"storage_options", "args"}:
            options[key] = _with_variables(options[key], warn)
    return portable


def _with_variables(options: Any, warn: Callable[[str], None]) -> Any:
    """In place of credentials."""
    if not isinstance(options, Mapping):
        return options
    variables = {
        key: Variable(f"PREPLINE_{normalise(key).upper()}") for key in options if may_be_credential(key)
    }
    for key, variable in variables.items():
        warn(
            f"no credential is written to a file. Before a run, set {variable.name} to the value of `{key}`."
        )
    return {key: variables.get(key) or _with_variables(value, warn) for key, value in options.items()}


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


def table_name(text: str) -> str:
    name = normalise(text)[:_LONGEST_NAME].strip("_") or "data"
    return f"data_{name}" if name[0].isdigit() else name


def names_in_database(
    tables: Sequence[CatalogTable], taken: Sequence[str], warn: Callable[[str], None]
) -> list[str]:
    """A table whose own name needs no change keeps it, and every table can be given a history later."""
    wanted = [table_name(name) for name in _with_schemas(tables)]
    order = sorted(range(len(tables)), key=lambda n: wanted[n] != tables[n].name)
    histories = {f"{name}_history": name for name in (*wanted, *taken)}
    names = dict(zip(order, distinct_names((wanted[n] for n in order), [*taken, *histories]), strict=True))
    for n, table in enumerate(tables):
        if names[n] != wanted[n]:
            owner = f"the history of {histories[wanted[n]]}" if wanted[n] in histories else "another table"
            warn(f"{table.schema}.{table.name} is named {names[n]}, because {wanted[n]} is for {owner}.")
    return [names[n] for n in range(len(tables))]


def _with_schemas(tables: Sequence[CatalogTable]) -> list[str]:
    """A name that several schemas have gets the schema before it, unless that schema comes first on the path."""
    schemas = Counter(name for name, _ in {(normalise(table.name), table.schema) for table in tables})
    default = next((table.schema for table in tables if table.is_on_path), None)
    return [
        table.name
        if schemas[normalise(table.name)] == 1 or table.schema == default
        else f"{table.schema} {table.name}"
        for table in tables
    ]
