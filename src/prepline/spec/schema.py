"""The JSON Schema of the pipeline file, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from prepline.model import Model
from prepline.spec.pipeline import PipelineSpec
from prepline.spec.table import STEP_STAGES
from prepline.steps.registry import built_in_modules, step_class


def json_schema() -> dict[str, Any]:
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
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A prepline pipeline"}
    return {**pipeline, **heading, "$defs": models}
