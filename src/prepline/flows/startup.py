"""Imports Prefect without what recording a run never uses. For processes that run none of a user's code."""

from functools import cached_property
from typing import Any

from prepline.imports import Sparing

_LATER = {
    "asyncpg": "prefect",
    "jsonschema": "prefect",
    "key_value.aio.protocols.key_value": "docket",
    "key_value.aio.stores.redis": "docket",
}


def for_recording_alone() -> None:
    # httpx has a command line, and Prefect's blocks are services to send notices through.
    Sparing(("prefect", "docket", "httpx"), ["._main"], _LATER, ["prefect.blocks"]).install()


def build_validators_on_first_use() -> None:
    """A run meets a few of the server's hundreds of models and routes."""
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
    from fastapi._compat.v2 import ModelField

    def adapter(field: ModelField) -> Any:
        build(field)
        return vars(field)["_type_adapter"]

    build, on_first_use = ModelField.__post_init__, cached_property(adapter)
    on_first_use.__set_name__(ModelField, "_type_adapter")
    for name, value in {"__post_init__": lambda field: None, "_type_adapter": on_first_use}.items():
        setattr(ModelField, name, value)
