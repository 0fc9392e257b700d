"""The JSON Schema of backstop.yaml: `python -m gpu_backstop_config.schema > docs/backstop.schema.json`."""

import json
from datetime import timedelta
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gpu_backstop.core.durations import write_duration
from gpu_backstop.settings import Settings


class _AsPeopleTypeIt(GenerateJsonSchema):
    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        """Every list may be one value, or left empty."""
        many = super().tuple_schema(schema)
        return {"anyOf": [many, many["items"], {"type": "null"}]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        if isinstance(default := schema.get("default"), timedelta):
            described["default"] = write_duration(default)
        return described


def file_schema() -> dict[str, Any]:
    settings = Settings.model_json_schema(schema_generator=_AsPeopleTypeIt)
    keys = settings["properties"]
    entry = {
        "type": "object",
        "properties": {key: {"$ref": f"#/properties/{key}"} for key in keys},
        "required": ["cluster"],
        "additionalProperties": False,
    }
    clusters = {
        "description": "Several clusters, a stack each. The keys at the top level are shared.",
        "type": "array",
        "minItems": 1,
        "items": {"anyOf": [keys["cluster"], entry]},
    }
    # Nothing is required: `-c cluster=... -c email=...` may supply what the file leaves out.
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "backstop.yaml",
        "type": "object",
        "properties": keys | {"clusters": clusters},
        "additionalProperties": False,
        "not": {"required": ["cluster", "clusters"]},
        "$defs": settings["$defs"],
    }


if __name__ == "__main__":
    print(json.dumps(file_schema(), indent=2))
