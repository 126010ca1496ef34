"""Fingerprints of what the pipeline declares, which tell whether it was edited."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from secrets import token_hex

from prepline import __version__
from prepline.model import variables_of
from prepline.plain import fingerprint
from prepline.sources import Source
from prepline.sources.files import content_digest, files_version
from prepline.spec.pipeline import PipelineSpec
from prepline.variables import salted

NOT_SHAPING_ROWS = {"path", "url", "lookback", "freshness", "overlap"}


def source_options(spec: PipelineSpec, name: str) -> str:
    """Covers the options that affect the rows as they are read."""
    return salted(_source_options(spec.sources[name]))


def place_of(source: Source) -> str:
    """Covers where the rows are, without credentials. It identifies a source that was renamed."""
    return salted(_place(source, source.address))


def format_1_place_of(source: Source) -> str:
    """`place_of` as format 1 stored it: without a salt, and with the database's user."""
    return _place(source, source.place)


def definition(spec: PipelineSpec, name: str) -> str:
    """Covers what a table's learned values depend on. If it changes, the steps learn again."""
    return salted(_definition(spec, name))


def of_table(
    spec: PipelineSpec, name: str, joined: Sequence[str], sensitive: Sequence[str], storage: Path | None
) -> str:
    """Covers all that affects a table or its checks, except the rows of `from`.

    `joined` are the versions of its other inputs.
    """
    table = spec.tables[name]
    limits = [table.max_quarantined, table.allow_empty, sensitive, feeds_others(spec, name)]
    plugins = files_version([spec.folder / file for file in spec.plugins])
    read = spec.graph.tables[name].fingerprint(joined, spec.folder, files_version)
    return salted(fingerprint([__version__, _definition(spec, name), limits, plugins, read, storage]))


def feeds_others(spec: PipelineSpec, name: str) -> bool:
    """Whether another table has this one in its `from`."""
    return any(name in table.from_ for other, table in spec.tables.items() if other != name)


def of_output(spec: PipelineSpec, kind: str, name: str, version_of: Callable[[str], str]) -> str:
    """Covers all that affects a cube, a sample or a summary."""
    node = spec.graph.outputs[kind, name]
    versions = [(version_of(n), None if spec.is_table(n) else source_options(spec, n)) for n in node.inputs()]
    read = node.fingerprint(versions, spec.folder, files_version)
    return salted(fingerprint([__version__, spec.outputs(kind)[name].model_dump(), read, spec.seed]))


def _source_options(source: Source) -> str:
    return fingerprint(source.model_dump(exclude_defaults=True, exclude=NOT_SHAPING_ROWS))


def _place(source: Source, address: str) -> str:
    return fingerprint([address, *source.selection])


def _definition(spec: PipelineSpec, name: str) -> str:
    table = spec.tables[name]
    settings = table.model_dump(
        exclude_defaults=True, exclude={"max_quarantined", "allow_empty", "sensitive"}
    )
    origins = [
        _definition(spec, maker)
        if (maker := spec.maker(other, name))
        else [_source_options(spec.sources[other]), spec.sources[other].learning_place]
        for other in (*table.from_, *spec.graph.tables[name].joined())
    ]
    modules = dict.fromkeys(type(step).__module__ for step in table.steps())
    return fingerprint([settings, origins, spec.seed, [_code_of(module) for module in modules]])


def of_checks(spec: PipelineSpec) -> str:
    tables = spec.tables.values()
    files = [*spec.plugins, *(file for table in tables for file in table.suite_files())]
    # This fingerprint has no salt, so a check with variables is left out of it and validated every time.
    checks = [
        token_hex() if variables_of(check) else check.model_dump()
        for table in tables
        for check in table.checks()
    ]
    return fingerprint([__version__, repr(checks), files_version([spec.folder / file for file in files])])


def _code_of(module: str) -> str | None:
    file = None if module.startswith("prepline.") else getattr(sys.modules.get(module), "__file__", None)
    return content_digest(Path(file)) if file and Path(file).is_file() else None
