"""Sources as the command line gives them, as DATA and `--set OPTION=VALUE`, and the tables that they hold."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prepline.engines.duck import DuckEngine
from prepline.errors import DataError, UsageError, suggest
from prepline.sources.connectors import (
    CONNECTORS,
    AllOptions,
    connect,
    connector_for,
    long_form,
    parse_source,
)
from prepline.sources.connectors.catalog import CatalogTable
from prepline.sources.formats.encoding import first_bytes
from prepline.sources.options import Options, Source
from prepline.sources.parts import Reading


@dataclass
class FoundTable:
    options: Options
    """The source, as a pipeline file would declare it."""
    source: Source
    reading: Reading

    @property
    def title(self) -> str:
        options = self.options
        place = Path(self.source.place).name if "path" in options else "query"
        place = self.source.place.rpartition(":")[2] if "python" in options else place
        return str(options.get("table") or options.get("sheet") or place)


def read_tables(
    options: Options, engine: DuckEngine, root: Path, warn: Callable[[str], None]
) -> Iterator[FoundTable]:
    """A file, each sheet of a workbook or each table of a database.

    Of several, one that cannot be read is left out with a warning.
    """
    options = _as_url_if_database(options, root)
    connector = connector_for(options)
    tables, errors = connector.tables(options, engine, root) if connector else [options], []
    for table in tables:
        try:
            source = checked_source(table)
            yield FoundTable(table, source, connect(source, root).read(engine, name="data", warn=warn))
        except DataError as error:
            errors.append(error)
            if len(errors) == len(tables):
                raise errors[0] from None
            warn(f"{table.get('table') or table.get('sheet')} is left out: {error}")


def catalog_of(options: Options, engine: DuckEngine, root: Path) -> list[tuple[Options, CatalogTable]]:
    """Empty unless the options name a whole database."""
    options = _as_url_if_database(options, root)
    connector = connector_for(options)
    return connector.catalog(options, engine, root) if connector else []


def source_options(data: str, settings: Sequence[str]) -> dict[str, Any]:
    options: dict[str, Any] = long_form(data)
    for setting in settings:
        option, equals, value = setting.partition("=")
        if not equals or option not in AllOptions.model_fields:
            raise UsageError(
                f"--set takes OPTION=VALUE. {suggest(option, AllOptions.model_fields.keys() - {'frame'})}"
            )
        options[option] = (
            _parsed(option, value) if value.startswith(("[", "{")) or option == "header" else value
        )
    return options


def checked_source(options: Options) -> Source:
    try:
        return parse_source(options)
    except ValidationError as error:
        first = error.errors()[0]
        place = f"--set {first['loc'][0]}: " if first["loc"] else ""
        raise UsageError(f"{place}{first['msg'].removeprefix('Value error, ').removesuffix('.')}.") from None


def root_for(data: str) -> Path:
    """Messages name files from the root, which for a file elsewhere would be a long way round."""
    return Path(data).parent if Path(data).is_absolute() and Path(data).parent.is_dir() else Path()


def _as_url_if_database(options: Options, root: Path) -> Options:
    if "path" in options and (path := root / Path(options["path"]).expanduser()).is_file():
        for connector in CONNECTORS:
            if connector.signature and re.match(connector.signature, first_bytes(path, 16)):
                others = {key: value for key, value in options.items() if key != "path"}
                return {"url": f"{connector.url_prefix}{options['path']}", **others}
    return options


def _parsed(option: str, text: str) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        raise UsageError(f"--set {option}: write a list as [a, b] and a mapping as {{a: b}}.") from None
