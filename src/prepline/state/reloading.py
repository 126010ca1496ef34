"""`--reload`: checks the sources and the ranges that are asked for, before any table is built."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

from prepline.columns import Column, Kind
from prepline.errors import UsageError, at, suggest
from prepline.names import find
from prepline.sources import connect
from prepline.spec.nodes import Node
from prepline.spec.pipeline import PipelineSpec
from prepline.state.context import Range
from prepline.state.inputs import stored_schema
from prepline.warehouse.draft import Draft

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ROWS_TO_INFER_A_TYPE = 1000


def check_sources(spec: PipelineSpec, reload: Mapping[str, Range], selected: Collection[Node]) -> None:
    read = {name for node in selected for name in spec.dag.own_sources(node)}
    for name, asked in reload.items():
        if name in spec.tables and name not in spec.sources:
            advice = suggest("", sorted(spec.dag.sources_of(name)))
            raise UsageError(f"`--reload` takes a source, and {name!r} is a table. {advice}")
        if name not in spec.sources:
            raise UsageError(f"`--reload`: there is no source {name!r}. {suggest(name, spec.sources)}")
        if name not in read:
            used = spec.dag.below([spec.dag.sources[name]])
            remedy = f"Add `--select {name}+`." if used else "Name it in a table's `from`."
            raise UsageError(f"`--reload {name}`: no selected table reads that source. {remedy}")
        if not (asked.is_everything or spec.sources[name].cursor):
            raise UsageError(
                f"`--from` and `--to` are values of a `cursor`, and the source {name} has none. "
                "Give it one, or leave them out to read all of it."
            )


def typed_ranges(spec: PipelineSpec, reload: Mapping[str, Range], draft: Draft) -> dict[str, Range]:
    """With each end as a value of its cursor's type."""
    ranges = dict(reload)
    for name, asked in reload.items():
        if not asked.is_everything:
            with at(f"source {name}"):
                zone = ZoneInfo(spec.sources[name].timezone or "UTC")
                ranges[name] = typed_range(asked, _cursor(spec, name, draft), zone)
    return ranges


def typed_range(asked: Range, cursor: Column, zone: ZoneInfo) -> Range:
    """`zone` is that of a time without an offset."""
    if cursor.kind is Kind.TEXT and all(_DAY.match(str(end)) for end in asked if end is not None):
        # Text that holds ISO times is compared as times, whatever separates the date from the time.
        cursor = Column(cursor.name, "TIMESTAMP")
    ends = []
    for option, end, time_of_day in (("--from", asked.first, time.min), ("--to", asked.last, time.max)):
        try:
            ends.append(None if end is None else _value(str(end).strip(), cursor, time_of_day, zone))
        except (ValueError, ArithmeticError):
            raise UsageError(
                f"`{option} {end}` does not fit the cursor {cursor.name!r}, which is {cursor.type}. "
                f"Write it like {_example(cursor)}."
            ) from None
    if None not in ends and ends[0] > ends[1]:  # type: ignore[operator]
        raise UsageError(f"`--from {asked.first}` lies after `--to {asked.last}`. Swap them.")
    return Range(*ends)


def _value(text: str, cursor: Column, time_of_day: time, zone: ZoneInfo) -> object:
    if cursor.kind is Kind.NUMBER:
        if not (number := Decimal(text)).is_finite():
            raise ValueError(text)
        return int(text) if cursor.is_whole else number
    if cursor.kind is not Kind.TIME:
        return text
    if not _DAY.match(text):
        raise ValueError(text)
    whole_day = _DAY.fullmatch(text)
    moment = (
        datetime.combine(date.fromisoformat(text), time_of_day) if whole_day else datetime.fromisoformat(text)
    )
    if cursor.type == "DATE":
        if not whole_day and moment.time() != time.min:
            raise ValueError(text)
        return moment.date()
    if cursor.type == "TIMESTAMP WITH TIME ZONE":
        return moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _example(cursor: Column) -> str:
    if cursor.kind is Kind.NUMBER:
        return "1000"
    return "2024-03-31" if cursor.type == "DATE" else "2024-03-31 or 2024-03-31T18:00"


def _cursor(spec: PipelineSpec, name: str, draft: Draft) -> Column:
    """Its type is that of the last release, or else that of the source's first rows."""
    source, schema = spec.sources[name], stored_schema(draft.previous, spec, name)
    columns, cursor = (schema or {}).get("columns", {}), source.cursor or ""
    if (found := find(cursor, columns)) and "type" in columns[found] and not find(cursor, source.types):
        return Column(found, columns[found]["type"])
    reading = connect(source, spec.folder, cache=spec.cache()).read(
        draft.engine, name=name, warn=lambda message: None, schema=schema, head=_ROWS_TO_INFER_A_TYPE
    )
    with at("cursor"):
        return reading.rows.column(cursor)
