"""Loads and validates a pipeline before a run, and sends the notice if it cannot be run."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from prepline import expectations
from prepline.errors import UsageError, error_text
from prepline.notices import Notifier
from prepline.spec import loading
from prepline.spec.document import MOST_BYTES, Document
from prepline.spec.loading import Spec
from prepline.spec.pipeline import PipelineSpec
from prepline.state.fingerprints import of_checks

_LOCATION = ("name", "root", "warehouse")
# A pipeline needs a source and a table, which a notice never looks at.
_PLACEHOLDERS = {"sources": {"source": "none.csv"}, "tables": {"table": {"from": "source"}}}


def load_pipeline(
    file: Path | str, model: type[Spec], judge_checks: bool = True, overrides: Mapping[str, Any] | None = None
) -> Spec:
    """`judge_checks=False` saves the import of Great Expectations, for work that runs no gate."""
    return loading.load(
        Document.read(Path(file), overrides),
        model,
        expectations.errors_in,
        lambda spec: not judge_checks or _checks_are_known_valid(spec),
    )


def verify_pipeline(spec: PipelineSpec) -> None:
    loading.verify(spec, expectations.errors_in)


def record_valid_checks(spec: PipelineSpec) -> None:
    """Checks that a run has used need no further validation until they are edited."""
    with suppress(OSError):
        spec.own_file("checks").write_text(of_checks(spec))


def _checks_are_known_valid(spec: PipelineSpec) -> bool:
    with suppress(OSError, ValueError):
        return spec.own_file("checks").read_text() == of_checks(spec)
    return False


def refuse_what_spark_cannot_run(spec: PipelineSpec) -> None:
    from prepline.engines.spark.limits import refuse_in_text
    from prepline.engines.spark.syntax import Untranslatable

    for name, table in spec.tables.items():
        declared = [table.model_dump(exclude={"sql", "description", "columns", "tests"})]
        for file in table.suite_files():
            # The gate reports a suite that cannot be read.
            with suppress(OSError, ValueError):
                declared.append(json.loads((spec.folder / file).read_bytes()))
        try:
            for text in _texts(declared):
                refuse_in_text(text)
        except Untranslatable as error:
            raise UsageError(f"table {name}: {error}") from None


def _texts(declared: object) -> Iterator[str]:
    if isinstance(declared, str):
        yield declared
    elif isinstance(declared, dict | list):
        for part in declared.values() if isinstance(declared, dict) else declared:
            yield from _texts(part)


@contextmanager
def announcing_errors(file: Path, warn: Callable[[str], None], *, silent: bool = False) -> Iterator[None]:
    """Sends a notice for an error that comes before a run is open, such as an invalid pipeline file."""
    try:
        yield
    except Exception as error:
        notifier = None if silent else notifier_of(file)
        if notifier and (warning := notifier.cannot_run(error_text(error))):
            warn(warning)
        raise


def notifier_of(file: Path) -> Notifier | None:
    """From the settings that can still be read in a broken file. None if `notify` is not among them."""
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
            return PipelineSpec.of_file(document, values | _PLACEHOLDERS)
    return None
