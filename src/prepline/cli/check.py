from prepline.cli.options import File


def check(file: File) -> None:
    """Validate the pipeline file and its column names, loading nothing."""
    from prepline.commands.check import column_errors
    from prepline.errors import DataError, counted
    from prepline.pipeline import Pipeline
    from prepline.spec.document import Document

    pipeline = Pipeline.from_file(file)
    if faults := column_errors(pipeline):
        raise DataError(Document.read(file).error(faults).message)
    steps = sum(len(list(table.steps())) for table in pipeline.tables.values())
    parts = {"source": len(pipeline.sources), "table": len(pipeline.tables), "step": steps}
    print(f"{file} is valid: {', '.join(counted(count, noun) for noun, count in parts.items())}.")
