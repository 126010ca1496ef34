"""The whole pipeline."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import models_json_schema

from prepline.errors import UsageError
from prepline.model import Model, Names
from prepline.sources import AnySource
from prepline.sources.cache import FileCache
from prepline.spec.cube import Cube
from prepline.spec.delivery import Delivery
from prepline.spec.document import (
    Document,
    SpecError,
    described,
    local_path,
    warehouse_in,
    warehouse_named_in,
)
from prepline.spec.engine import EngineChoice, Folder, OnSpark
from prepline.spec.filling import with_queries
from prepline.spec.graph import OUTPUT_SECTIONS, Graph
from prepline.spec.schedule import Notify, Schedule
from prepline.spec.summary import Sample, Summary
from prepline.spec.table import STEP_STAGES, Table
from prepline.steps.registry import built_in_modules, step_class
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.objects import Address, Claim
from prepline.warehouse.release import OWN_SCHEMA

_OWNER_SECTIONS = {"source": "sources", "table": "tables", **OUTPUT_SECTIONS}


class Keep(Model):
    releases: int = Field(default=3, ge=1)
    """Earlier releases that `rollback` can return to."""
    runs: int = Field(default=1000, ge=1)
    """Run records."""


class PipelineSpec(Model):
    declared_name: str | None = Field(default=None, alias="name", min_length=1)
    """Whose tables these are in a shared warehouse. By default, the file's path from the warehouse."""
    root: Path = Path()
    """Paths are relative to this folder. By default, the pipeline file's own."""
    warehouse: Path | None = None
    """The DuckDB file. By default `<file stem>.duckdb` in `root`."""
    vars: dict[str, Any] = Field(default_factory=dict)
    """Values for `${name}`, which `--var` overrides. In SQL each is a literal."""
    include: Names = Field(default_factory=list)
    """Files or globs that declare more sources, tables, cubes, samples and summaries."""
    seed: int = 0
    plugins: Names = Field(default_factory=list)
    """Python files that define the project's own steps."""
    memory_limit: str | None = None
    """Such as `4GB`. Beyond it the engine works on disk."""
    storage: Folder | None = None
    """A folder for the tables' rows, as Parquet files. By default they are inside the warehouse file."""
    engine: EngineChoice = None
    """`duckdb`, `spark`, or `{spark: {master: …, config: …}}`."""
    schedule: Schedule | None = None
    notify: Notify | None = None
    keep: Keep = Field(default_factory=Keep)
    sensitive: Names = Field(default_factory=list)
    """Columns, of any table, whose values appear in no page, log, artifact or notice."""
    sources: dict[str, AnySource] = Field(min_length=1)
    tables: dict[str, Table] = Field(min_length=1)
    cubes: dict[str, Cube] = Field(default_factory=dict)
    samples: dict[str, Sample] = Field(default_factory=dict)
    summaries: dict[str, Summary] = Field(default_factory=dict)
    deliver: dict[str, Delivery] = Field(default_factory=dict)
    """Where the tables are sent after each release."""

    _document: Document | None = PrivateAttr(default=None)
    _file: Path | None = PrivateAttr(default=None)

    @model_validator(mode="wrap")
    @classmethod
    def _as_a_file_is_read(
        cls, data: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        """For a pipeline that is made in Python. Its texts stay as they are, unless it has `vars` or `include`."""
        if info.context or not isinstance(data, dict):
            return handler(data)
        if not data.keys() & {"vars", "include"}:
            tables = with_queries(data.get("tables"), Path(data.get("root") or "").expanduser())
            return handler(data | {"tables": tables} if tables else data)
        return cls._filled(Document(Path("pipeline"), data), handler)

    @classmethod
    def _filled(cls, document: Document, validate: Callable[[Any], Self]) -> Self:
        values, errors = document.values()
        if errors:
            raise SpecError("the pipeline", [described(*found) for found in errors])
        spec = validate(values)
        spec._document = document
        return spec

    @field_validator(*OUTPUT_SECTIONS.values(), "deliver", mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("root", "warehouse")
    @classmethod
    def _is_local(cls, value: Path | None) -> Path | None:
        try:
            return value and local_path(value)
        except UsageError as error:
            raise ValueError(error.message) from None

    @field_validator("engine")
    @classmethod
    def _fits_the_storage(cls, engine: OnSpark | None, info: ValidationInfo) -> OnSpark | None:
        if engine and {"root", "storage"} <= info.data.keys():
            engine.spark.check_storage(info.data["storage"], info.data["root"])
        return engine

    @field_validator("memory_limit")
    @classmethod
    def _is_a_size(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"(?i)[0-9]+(\.[0-9]+)? ?[KMGT]i?B", value):
            raise ValueError("expected a size with its unit, such as 500MB or 4GB")
        return value

    @classmethod
    def of_file(cls, document: Document, values: Mapping[str, Any]) -> Self:
        spec = cls.model_validate(values, context=document)
        spec._document, spec._file = document, document.path.resolve()
        return spec

    def with_vars(self, overrides: Mapping[str, Any]) -> Self:
        """For a pipeline that was made in Python."""
        if self._document is None:
            raise UsageError(
                f"the pipeline has no `vars`, so {min(overrides)!r} cannot be set. Declare it there."
            )
        document = Document(self._document.path, self._document.tree, overrides)
        return self._filled(document, lambda values: self.model_validate(values, context=document))

    @property
    def overrides(self) -> Mapping[str, Any]:
        """The variables that were set for this run."""
        return self._document.overrides if self._document else {}

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def name(self) -> str:
        """What messages, notices and Prefect call the pipeline. Two pipelines may have the same."""
        return self.declared_name or self._stem

    @property
    def identity(self) -> str:
        """Tells the pipeline from all others that publish to its warehouse."""
        return self.claim.pipeline.identity

    @property
    def claim(self) -> Claim:
        return Claim(self.warehouse_path, self._file, self._stem, self.declared_name, _owners(vars(self)))

    @property
    def _stem(self) -> str:
        return (self._file or self.warehouse or Path("pipeline")).stem

    @property
    def folder(self) -> Path:
        return self.root.expanduser().resolve()

    @property
    def warehouse_path(self) -> Path:
        return warehouse_in(self.folder, self.warehouse, self._stem)

    def own_file(self, ending: str) -> Path:
        """In the folder beside the warehouse, which other pipelines may share."""
        return Warehouse(self.warehouse_path).own_file(self.claim.pipeline, ending)

    def cache(self, *, for_a_run: bool = False) -> FileCache:
        """Of its remote files and unpacked members."""
        return FileCache(self.own_file("cache"), self.warehouse_path if for_a_run else None)

    def outputs(self, kind: str) -> dict[str, Any]:
        return getattr(self, OUTPUT_SECTIONS[kind])

    @cached_property
    def dag(self) -> Graph:
        return Graph.of(self, self.folder)

    def listed_as_sensitive(self) -> list[str]:
        return [*self.sensitive, *(column for table in self.tables.values() for column in table.sensitive)]

    def maker(self, name: str, reader: str | None = None) -> str | None:
        """The table that publishes this name; None for a source."""
        return self.dag.maker(name, reader)

    def is_table(self, name: str, reader: str | None = None) -> bool:
        return self.maker(name, reader) is not None

    def is_source(self, origin: str, reader: str) -> bool:
        """For one of the `origins` of the table `reader`."""
        return self.tables[reader].sql is None and not self.is_table(origin, reader)

    def feeds_others(self, table: str) -> bool:
        return any(table in other.from_ for name, other in self.tables.items() if name != table)

    def address(self, name: str, maker: str | None = None) -> Address:
        """Where the warehouse holds a table, or one that stands beside it."""
        hidden = (maker := maker or self.maker(name)) and not self.tables[maker].publish
        return Address(OWN_SCHEMA, f"{name}/unpublished") if hidden else Address("main", name)

    def build_order(self) -> list[str]:
        return self.dag.order()


def claim_in(document: Document) -> Claim:
    """From the names in a pipeline file alone, so it needs neither its secrets nor its plugins."""
    data, unset = document.values(["name", *_OWNER_SECTIONS.values()])
    if errors := [found for found in unset if found[0] == ("name",)]:
        raise document.error(errors)
    file, name = document.path.resolve(), None if data.get("name") is None else str(data["name"])
    return Claim(local_path(warehouse_named_in(document)), file, file.stem, name, _owners(data))


def _owners(pipeline: Mapping[str, Any]) -> frozenset[str]:
    sections = {kind: pipeline.get(section) for kind, section in _OWNER_SECTIONS.items()}
    return frozenset(
        f"{kind}:{n}" for kind, names in sections.items() if isinstance(names, dict) for n in names
    )


def json_schema() -> dict[str, Any]:
    """Of the pipeline file, for editors."""
    steps = {name: step_class(name) for name in built_in_modules()}
    declared: list[type[Model]] = [PipelineSpec, *steps.values()]
    references, schema = models_json_schema([(model, "validation") for model in declared])
    models = schema["$defs"]
    for model in models.values():
        # A step's example is for the reference page.
        if "description" in model:
            model["description"] = model["description"].partition("```")[0].strip()
    by_name = {
        name: {"anyOf": [references[cls, "validation"], {"type": "null"}]} for name, cls in steps.items()
    }
    # Any other name may be a plugin's.
    one_step = {"type": "object", "properties": by_name, "minProperties": 1, "maxProperties": 1}
    models["Step"] = {"anyOf": [{"type": "string"}, one_step]}
    for stage in STEP_STAGES:
        models["Table"]["properties"][stage] = {"type": ["array", "null"], "items": {"$ref": "#/$defs/Step"}}
    pipeline = models.pop("PipelineSpec")
    pipeline["properties"]["sources"]["additionalProperties"] = {
        "anyOf": [{"type": "string", "description": "A file or glob."}, {"$ref": "#/$defs/Source"}]
    }
    for model in (pipeline, *(models[name] for name in ("Source", "Table", "Cube"))):
        model["patternProperties"] = {"^x-": {}}
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A prepline pipeline"}
    return {**pipeline, **heading, "$defs": models}
