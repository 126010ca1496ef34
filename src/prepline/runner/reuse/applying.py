"""The learned steps on new data: one row out for each row in."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from prepline.columns import Kind, kind_of
from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at, counted, listing, suggest
from prepline.names import SOURCE, find
from prepline.report import StepReport
from prepline.runner.reuse.published import Published
from prepline.sources import Reading
from prepline.spec.source import Source

_ROWS_FOR_A_HEADER = 20
_NOTEWORTHY = {"unseen": "of a category that was not learned", "out_of_range": "outside the learned range"}


def apply_steps(
    published: Published, table: str, data: Any, *, source: str | None = None, inverse: bool = False
) -> Relation:
    """`data` is a file or a frame. A table that is built from other tables gets their steps first."""
    origin, tables = _route(published, table, source)
    location = {"path": str(Path(data).absolute())} if isinstance(data, str | Path) else {"frame": data}
    with at(Path(data).name if "path" in location else "the data"):
        if inverse:
            reading = published.read(origin, Source.model_validate(location))
        else:
            reading = _read_like(published, origin, tables[0], location, as_source=source is not None)
        rows = _all_rows(reading)
    for name in reversed(tables) if inverse else tables:
        plan = published.plan(name, rows, new_data=True, counting=not inverse)
        with at(f"table {name}"):
            if inverse:
                for learned in reversed(published.steps(name)):
                    plan.undo(learned)
            else:
                for learned in published.steps(name):
                    _warn_of_strays(plan.apply(learned), published)
        rows = plan.rows
    return rows.drop([SOURCE]).in_order()


def _route(published: Published, table: str, source: str | None) -> tuple[str, list[str]]:
    """The source that new data stands in for, and the tables from there to this one."""
    routes = list(_routes(published, table))
    sources = list(dict.fromkeys(origin for origin, _ in routes))
    if source is not None and source not in sources:
        raise UsageError(f"table {table} is not built from a source {source!r}. {suggest(source, sources)}")
    chosen = [route for route in routes if source in (None, route[0])]
    if any(tables != chosen[0][1] for _, tables in chosen):
        raise UsageError(f"rows reach {table} through different steps. Give `--source`: {listing(sources)}.")
    return chosen[0]


def _routes(published: Published, table: str) -> Iterator[tuple[str, list[str]]]:
    for origin in published.learned(table)["from"]:
        if published.spec.is_table(origin, table):
            yield from ((source, [*tables, table]) for source, tables in _routes(published, origin))
        else:
            yield origin, [table]


def _read_like(
    published: Published, origin: str, table: str, location: dict[str, Any], *, as_source: bool
) -> Reading:
    """What values mean is taken from the source. How the file is laid out is, only where that is asked for."""
    declared, learned = published.spec.sources.get(origin) or Source(path=origin), published.learned(table)
    layout = (
        ["sheet", "range", "records", "header", "names", "delimiter", "encoding"]
        if "path" in location
        else []
    )
    spelling = ["decimal", "date_format"]
    options = {
        **location,
        **{key: getattr(declared, key) for key in ([*layout, *spelling] if as_source else [])},
    }
    options["timezone"] = declared.timezone
    header = _header(published, origin, options, learned["target"])
    options["rename"] = _about(declared.rename, header)
    columns = [*header, *options["rename"].values()]
    options |= {key: _about(options[key], columns) for key in ["date_format"] if options.get(key)}
    # A code such as 731 is text, if training held 00731 beside it.
    texts = {column: "VARCHAR" for column, kind in learned["columns"].items() if kind_of(kind) is Kind.TEXT}
    declared_types = {
        find(c, [*options["rename"].values(), *header]) or c: t for c, t in declared.types.items()
    }
    options |= {
        "types": _about(texts | declared_types, columns),
        "missing": _about(declared.missing, columns),
    }
    if as_source and declared.columns:
        options["columns"] = [column for column in declared.columns if find(column, columns)]
    return _settling(published, origin, Source.model_validate(options), as_source)


def _settling(
    published: Published, origin: str, source: Source, as_source: bool, head: int | None = None
) -> Reading:
    """A few new rows often leave a date ambiguous that the source has long settled."""
    if not as_source:
        try:
            return published.read(origin, source, head=head)
        except DataError:
            pass
    return published.read(origin, source, settled=published.settled(origin), head=head)


def _header(published: Published, origin: str, options: dict[str, Any], target: str | None) -> list[str]:
    """The data's own column names. Where the source lists them, the target's may be one too many."""
    if names := options.get("names"):
        width = len(_columns(published, origin, {**options, "names": None}))
        if width == len(names) - 1 and target:
            options["names"] = [name for name in names if not find(target, [name])]
    return _columns(published, origin, options)


def _columns(published: Published, origin: str, options: dict[str, Any]) -> list[str]:
    formats = options.get("date_format")
    source = Source.model_validate({**options, "date_format": None if isinstance(formats, dict) else formats})
    return _settling(published, origin, source, as_source=False, head=_ROWS_FOR_A_HEADER).rows.data_columns


def _about(option: Any, columns: Collection[str]) -> Any:
    """A per-column option, less the columns that the data lacks."""
    return {c: v for c, v in option.items() if find(c, columns)} if isinstance(option, dict) else option


def _all_rows(reading: Reading) -> Relation:
    if reading.rejected is not None and (count := reading.rejected.count()):
        [(row, reason)] = reading.rejected.few(["_row", "_reason"], 1)
        raise DataError(
            f"{counted(count, 'row')} cannot be read, first row {row}: {reason}. Mend or remove them."
        )
    return reading.rows


def _warn_of_strays(report: StepReport, published: Published) -> None:
    for column, counts in report.counts.items():
        for label, wording in _NOTEWORTHY.items():
            if counts.get(label):
                published.warn(
                    f"step {report.step}: {column} has {counted(counts[label], 'value')} {wording}."
                )
