"""A source as the command line gives it: DATA, and `--set OPTION=VALUE`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prepline.errors import UsageError, suggest
from prepline.spec.source import Source


def source_options(data: str, settings: Sequence[str]) -> dict[str, Any]:
    options: dict[str, Any] = {"url" if "://" in data else "path": data}
    for setting in settings:
        option, equals, value = setting.partition("=")
        if not equals or option not in Source.model_fields:
            raise UsageError(
                f"--set takes OPTION=VALUE. {suggest(option, Source.model_fields.keys() - {'frame'})}"
            )
        options[option] = (
            _parsed(option, value) if value.startswith(("[", "{")) or option == "header" else value
        )
    return options


def checked_source(options: Mapping[str, Any]) -> Source:
    try:
        return Source.model_validate(options)
    except ValidationError as error:
        fault = error.errors()[0]
        place = f"--set {fault['loc'][0]}: " if fault["loc"] else ""
        raise UsageError(f"{place}{fault['msg'].removeprefix('Value error, ')}.") from None


def root_for(data: str) -> Path:
    """Messages name files from the root, which for a file elsewhere would be a long way round."""
    return Path(data).parent if Path(data).is_absolute() and Path(data).parent.is_dir() else Path()


def _parsed(option: str, text: str) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        raise UsageError(f"--set {option}: write a list as [a, b] and a mapping as {{a: b}}.") from None
