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
from prepline.steps.integration.join import Join
from prepline.variables import salted

NOT_SHAPING_ROWS = {"path", "url", "lookback", "freshness", "overlap"}
_NOT_SHAPING_A_TABLE = {
    "max_quarantined",
    "allow_empty",
    "sensitive",
    "publish",
    "description",
    "columns",
    "tests",
}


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


def of_table(spec: PipelineSpec, name: str, joined: Sequence[str], sensitive: Sequence[str]) -> str:
    """Covers all that affects a table or its checks, except the rows of `from`.

    `joined` are the versions of its other inputs.
    """
    table = spec.tables[name]
    limits = [table.max_quarantined, table.allow_empty, sensitive, spec.feeds_others(name)]
    limits += [] if table.publish else ["unpublished"]
    # A history from before there were ids gets them, even if its sources are the same.
    limits += ["version ids"] if table.load == "history" else []
    joins_as_of = any(isinstance(step, Join) and step.as_of for step in table.steps())
    limits += ["feeds a split"] if joins_as_of and spec.dag.feeds_a_split(name) else []
    plugins = files_version([spec.folder / file for file in spec.plugins])
    read = spec.dag.tables[name].fingerprint(joined, spec.folder, files_version)
    # The last item was once the store. It stays, so that what earlier runs recorded still matches.
    return salted(fingerprint([__version__, _definition(spec, name), limits, plugins, read, None]))


def of_origin(spec: PipelineSpec, name: str, origin: str) -> str:
    """Covers how the rows are made that a table reads from its query or from another table."""
    if (query := spec.tables[name].sql) is None:
        return definition(spec, spec.maker(origin, name) or origin)
    inputs = _inputs(spec, name, spec.dag.tables[name].queried(), _definitions(spec, name))
    return salted(fingerprint([query, inputs]))


def of_output(spec: PipelineSpec, kind: str, name: str, version_of: Callable[[str], str]) -> str:
    """Covers all that affects a cube, a sample or a summary."""
    node = spec.dag.outputs[kind, name]
    versions = [(version_of(n), None if spec.is_table(n) else source_options(spec, n)) for n in node.inputs()]
    read = node.fingerprint(versions, spec.folder, files_version)
    return salted(fingerprint([__version__, spec.outputs(kind)[name].model_dump(), read, spec.seed]))


def _source_options(source: Source) -> str:
    return fingerprint(source.model_dump(exclude_defaults=True, exclude=NOT_SHAPING_ROWS))


def _place(source: Source, address: str) -> str:
    return fingerprint([address, *source.selection])


def _definition(spec: PipelineSpec, name: str) -> str:
    return _definitions(spec, name)[name]


def _definitions(spec: PipelineSpec, last: str) -> dict[str, str]:
    """Of a table and of all that it is built from."""
    found: dict[str, str] = {}
    ancestors = spec.dag.ancestors([last])
    for name in (name for name in spec.build_order() if name in ancestors):
        table, node = spec.tables[name], spec.dag.tables[name]
        settings = table.model_dump(exclude_defaults=True, exclude=_NOT_SHAPING_A_TABLE)
        inputs = _inputs(spec, name, [*table.from_, *node.queried(), *node.joined()], found)
        modules = dict.fromkeys(type(step).__module__ for step in table.steps())
        found[name] = fingerprint([settings, inputs, spec.seed, [_code_of(module) for module in modules]])
    return found


def _inputs(
    spec: PipelineSpec, reader: str, names: Sequence[str], definitions: dict[str, str]
) -> list[object]:
    return [
        definitions[maker]
        if (maker := spec.maker(name, reader))
        else [_source_options(spec.sources[name]), spec.sources[name].learning_place]
        for name in names
    ]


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
