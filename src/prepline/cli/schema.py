def schema() -> None:
    """Print the pipeline file's JSON Schema, for editors."""
    import json

    from prepline.spec.schema import json_schema

    print(json.dumps(json_schema(), indent=1))
