"""Announcing that a pipeline file cannot be run, with whatever settings can still be read from it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from prepline.errors import UsageError, error_text
from prepline.notices import Notifier
from prepline.spec.document import MOST_BYTES, Document
from prepline.spec.pipeline import PipelineSpec

_LOCATION = ("name", "root", "warehouse")
# A pipeline needs a source and a table, which a notice never looks at.
_PLACEHOLDERS = {"sources": {"source": "none.csv"}, "tables": {"table": {"from": "source"}}}


@contextmanager
def announcing_errors(file: Path, warn: Callable[[str], None], *, silent: bool = False) -> Iterator[None]:
    """For the work before a run is open, such as reading its file."""
    try:
        yield
    except Exception as error:
        notifier = None if silent else notifier_of(file)
        if notifier and (warning := notifier.cannot_run(error_text(error))):
            warn(warning)
        raise


def notifier_of(file: Path) -> Notifier | None:
    """None if `notify` itself cannot be read."""
    try:
        with file.open("rb") as stream:
            text = stream.read(MOST_BYTES)
    except OSError:
        return None
    tree, unreadable = _parsed(text), []
    if not tree:
        # Each top-level key is parsed by itself, so that a syntax error spoils only its own section.
        for section in re.split(rb"(?m)^(?=\w)", text):
            tree |= (found := _parsed(section))
            unreadable += [key for key in _LOCATION if not found and section.startswith(key.encode())]
    document = Document(file, tree)
    if not unreadable and (spec := _settings(document, ["notify", *_LOCATION])):
        return Notifier(spec)
    spec = _settings(document, ["notify", "name"]) or _settings(document, ["notify"])
    return Notifier(spec, warehouse_known=False) if spec else None


def _parsed(text: bytes) -> dict[str, Any]:
    with suppress(YAMLError, ValueError, RecursionError):
        if isinstance(tree := YAML().load(text), dict):
            return dict(tree)
    return {}


def _settings(document: Document, keys: list[str]) -> PipelineSpec | None:
    with suppress(UsageError, ValueError):
        values, errors = document.values(keys)
        if not errors:
            return PipelineSpec.of_file(document.path, values | _PLACEHOLDERS)
    return None
