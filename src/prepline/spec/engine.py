"""Which engine runs the pipeline."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, SecretStr, field_validator

from prepline.engines.spark.session import FIXED, is_local
from prepline.errors import UsageError, suggest
from prepline.model import Model

EngineName = Literal["duckdb", "spark"]
_MASTER = r"local(\[(\*|[1-9]\d*)(, ?\d+)?\])?|local-cluster\[\d+, ?\d+, ?\d+\]|yarn|(spark|k8s)://\S+"


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


Setting = Annotated[SecretStr, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]


def _a_folder(storage: Any) -> Any:
    if "://" in str(storage):
        raise ValueError("expected a folder. Mount the bucket or share under one path on every machine")
    if isinstance(storage, str) and not storage.strip():
        raise ValueError("expected a folder, such as `tables`")
    return storage


Folder = Annotated[Path, BeforeValidator(_a_folder)]


def folder_in(root: Path, folder: Path) -> Path:
    return (root.expanduser() / folder.expanduser()).resolve()


class Spark(Model):
    master: str = "local[*]"
    """Such as `local[4]`, `spark://host:7077` or `yarn`."""
    config: dict[str, Setting] = Field(default_factory=dict)
    """Spark's own properties, such as `spark.executor.memory`. Their values are kept out of all reports."""
    storage: Folder | None = None
    """The same as the pipeline's `storage`. Without either, `parquet` in the folder beside the warehouse."""

    @field_validator("master")
    @classmethod
    def _known_master(cls, master: str) -> str:
        if not re.fullmatch(_MASTER, master):
            raise ValueError("expected local[*], local[N], spark://host:port, k8s://address or yarn")
        return master

    @field_validator("config")
    @classmethod
    def _free_settings(cls, config: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for key, value in config.items():
            if key == "spark.master":
                raise ValueError("give spark.master as `master`")
            if not key.startswith("spark."):
                raise ValueError(f"{key!r} is not a property of Spark. Their names start with `spark.`")
            if key in FIXED and value.get_secret_value() != FIXED[key]:
                raise ValueError(f"{key} must stay {FIXED[key]}, or rows would differ from DuckDB's")
        return config

    def check_storage(self, storage: Path | None, root: Path) -> None:
        """`storage` is the pipeline's own option."""
        folders = {folder_in(root, folder) for folder in (storage, self.storage) if folder}
        if len(folders) > 1:
            raise ValueError(
                f"`storage` is {storage}, but `engine.spark.storage` is {self.storage}. They mean the same, "
                "so remove one"
            )
        if not folders and not is_local(self.master):
            raise ValueError("a cluster needs `storage`: a folder that all its machines share")


class OnSpark(Model):
    spark: Spark

    @field_validator("spark", mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any) -> Any:
        return {} if value is None else value


def _spelled_out(engine: Any) -> Any:
    if not isinstance(engine, str):
        return engine
    if engine not in get_args(EngineName):
        raise ValueError(_unknown(engine))
    return {"spark": {}} if engine == "spark" else None


def _unknown(engine: str) -> str:
    return f"there is no engine {engine!r}. {suggest(engine, get_args(EngineName))}"


EngineChoice = Annotated[
    OnSpark | None, BeforeValidator(_spelled_out, json_schema_input_type=EngineName | OnSpark | None)
]


def chosen_spark(declared: OnSpark | None, asked: str | None) -> Spark | None:
    """None for DuckDB. An engine that is asked for by name goes before the file's."""
    if asked not in (None, *get_args(EngineName)):
        raise UsageError(_unknown(str(asked)))
    if asked == "duckdb":
        return None
    return declared.spark if declared else Spark() if asked else None
