"""Which connector reads a source. To add one, write it in this package and list it in `CONNECTORS`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, SerializeAsAny, ValidationError, create_model
from pydantic_core import InitErrorDetails, PydanticCustomError

from prepline.model import Model
from prepline.remote.location import is_file_system, scheme_of
from prepline.sources.cache import FileCache
from prepline.sources.connectors.alchemy import AlchemyConnector
from prepline.sources.connectors.base import Connector, Snapshots
from prepline.sources.connectors.cached import CachedFileConnector
from prepline.sources.connectors.delta import DeltaConnector
from prepline.sources.connectors.duck import DuckDbConnector
from prepline.sources.connectors.files import FileConnector
from prepline.sources.connectors.frames import FrameConnector, is_frame
from prepline.sources.connectors.postgres import PostgresConnector
from prepline.sources.connectors.python import PythonConnector
from prepline.sources.connectors.sqlite import SqliteConnector
from prepline.sources.options import Options, Source

# The first that accepts a source reads it, so one without `schemes` comes after the others of its `key`.
CONNECTORS: tuple[type[Connector[Any]], ...] = (
    DeltaConnector,
    CachedFileConnector,
    FileConnector,
    SqliteConnector,
    DuckDbConnector,
    PostgresConnector,
    AlchemyConnector,
    PythonConnector,
    FrameConnector,
)


def connector_for(options: Options) -> type[Connector[Any]] | None:
    """None unless the options give exactly one location, and a connector accepts it."""
    accepting = (connector for connector in CONNECTORS if connector.accepts(options))
    return next(accepting, None) if len(_location_keys(options)) == 1 else None


def connect(
    source: Source, root: Path, snapshots: Snapshots | None = None, cache: FileCache | None = None
) -> Connector[Any]:
    """Opens nothing yet. Relative paths start from `root`. Without `snapshots`, each read has its own."""
    connector = connector_for(dict(source))
    assert connector
    return connector(source, root, snapshots, cache)


def long_form(declared: Any) -> Any:
    """The options of a source that is declared by its location alone."""
    if isinstance(declared, str) and "://" in declared:
        is_database = any(scheme_of(declared) in connector.schemes for connector in CONNECTORS)
        return {"url" if is_database or not is_file_system(declared) else "path": declared}
    if isinstance(declared, str) and re.search(r"\.py:[\w.]+$", declared):
        return {"python": declared}
    if isinstance(declared, str | os.PathLike):
        return {"path": declared}
    return {"frame": declared} if is_frame(declared) else declared


def parse_source(declared: Any) -> Source:
    """Validates a source with the options model of its connector."""
    if isinstance(declared, Source):
        return declared
    options = long_form(declared)
    if not isinstance(options, Mapping) or not (connector := connector_for(options)):
        # A misspelt `path` is best reported as the unknown option that it is.
        AllOptions.model_validate(options)
        raise _invalid("a source has one of `path`, `url` and `python`")
    foreign = [key for key in options if key in _OWNERS and key not in connector.options.model_fields]
    source = connector.options.model_validate({k: v for k, v in options.items() if k not in foreign})
    if misplaced := [key for key in foreign if options[key] is not None]:
        raise _invalid(_OWNERS[misplaced[0]].misplaced(misplaced[0]))
    return source


def _location_keys(options: Options) -> set[str]:
    return {each.options.key for each in CONNECTORS if options.get(each.options.key) is not None}


def _invalid(message: str) -> ValidationError:
    error = InitErrorDetails(type=PydanticCustomError("value_error", message), input=None)
    return ValidationError.from_exception_data("Source", [error], hide_input=True)


def _optional_field(model: type[Source], option: str) -> Any:
    field = model.model_fields[option]
    if not field.is_required():
        return field.annotation, field
    annotation: Any = field.rebuild_annotation()
    return annotation | None, Field(None, description=field.description)


def _location_first(entry: tuple[str, type[Source]]) -> tuple[bool, bool]:
    option, model = entry
    return option != model.key, option in Source.model_fields


_OWNERS = {option: connector.options for connector in CONNECTORS for option in connector.options.model_fields}
AllOptions = create_model(
    "Source",
    __base__=Model,
    __doc__="Where rows come from: files, a table or query of a database, a function or, in Python, a frame.",
    **{
        option: _optional_field(model, option)
        for option, model in sorted(_OWNERS.items(), key=_location_first)
    },
)
"""The options of all connectors in one model, for the JSON Schema and for suggestions."""
AnySource = Annotated[SerializeAsAny[Source], PlainValidator(parse_source, json_schema_input_type=AllOptions)]
