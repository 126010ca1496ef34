"""Puts the parts of a source together: names, types, places, and the rows that are turned away."""

from collections.abc import Collection, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import DataError
from prepline.names import FILE, ORDER, REASON, ROW, SOURCE
from prepline.sources import remarks
from prepline.sources.limits import check_columns
from prepline.sources.naming import Naming
from prepline.sources.parts import Holds, Job, Misjudged, Part, places
from prepline.sources.places import located
from prepline.sources.proofs.forms import Form
from prepline.sources.reading import Reading
from prepline.sources.spelling.conversion import MISFIT, Converted, convert
from prepline.sources.spelling.marks import with_one_mark
from prepline.sources.spelling.rules import TEXT, Asked
from prepline.sql import Sql, case, cast, literal, name, sql

LINE_TEXT = "_text"


def assemble(job: Job, parts: Sequence[Part], source_name: str, settled: Mapping[str, Any]) -> Reading:
    earlier = settled.get("columns", {})
    if not parts and not earlier:
        raise DataError("there is nothing to read: neither rows nor a header.")
    naming = Naming(job.source.rename, earlier)
    if job.files and any(span.size for part in parts for span in part.spans):
        # A header without rows may be only half written, and its last name no column's.
        parts = [part for part in parts if any(span.size for span in part.spans)]
    ordered = sorted(parts, key=lambda part: part.spans[:1]) or [_no_rows(job, list(earlier))]
    rows, holds, forms, named = _stacked(job, ordered, naming)
    delimiters = {part.delimiter for part in ordered}
    columns = _asked(job, naming, holds, forms, earlier, delimiters.pop() if len(delimiters) == 1 else None)
    if partial := job.head is not None and sum(s.size for part in parts for s in part.spans) >= job.head:
        rows = rows.query("SELECT * FROM {rows} LIMIT {head}", head=job.head)
    converted = convert(rows, columns, partial=partial)
    spans = [span for part in ordered for span in part.spans]
    if job.trusted:
        _check_trust(job, converted.stored, sum(span.size for span in spans))
    placed = located(job, converted.stored, spans).with_columns({SOURCE: literal(source_name)})
    sound = placed.where(sql("{misfit} IS NULL", misfit=name(MISFIT))) if converted.failed else placed
    filled = remarks.filled_columns(job, sound, columns)
    kept = [
        each for each in columns if each.column in filled or not _is_padding(job, each, naming)
    ] or columns
    remarks.remark(job, naming, converted.verdicts)
    result = sound.select([*(asked.column for asked in kept), SOURCE, FILE, ROW, ORDER])
    now = {asked.column: _settled(asked, converted, asked.column in filled) for asked in kept}
    rejected = _rejected(job, placed, columns, converted, source_name)
    rows, headers = _from_cursor(job, result, naming), _headers(job, ordered, named, now)
    return Reading(rows, rejected, {"columns": {**earlier, **now}}, job.details, headers)


def _headers(
    job: Job, parts: Sequence[Part], named: Sequence[Relation], read: Collection[str]
) -> dict[str | None, list[str]]:
    headers = {}
    for part, rows in zip(parts, named, strict=True):
        columns = [column for column in rows.types if column in read]
        headers |= {
            span.file: columns for span in part.spans if part.all_named and (span.size or not job.files)
        }
    return {job.labels[file] if job.files else None: headers[file] for file in sorted(headers)}


def _no_rows(job: Job, columns: list[str]) -> Part:
    gaps = [sql("CAST(NULL AS VARCHAR) AS {column}", column=name(column)) for column in columns]
    rows = job.engine.query("SELECT {gaps} WHERE FALSE", gaps=gaps)
    return Part(rows, columns, [Holds.WRITTEN] * len(columns), [])


def _stacked(
    job: Job, ordered: Sequence[Part], naming: Naming
) -> tuple[Relation, dict[str, Holds], dict[str, Form], list[Relation]]:
    holds: dict[str, Holds] = {}
    forms: dict[str, Form] = {}
    named = []
    for part in ordered:
        columns = naming.names(part.headers)
        for column, held, form in zip(columns, part.holds, part.forms or repeat(Form.ANY), strict=False):
            holds[column] = max(held, holds.get(column, held))
            forms[column] = form.joined(forms.get(column, form))
        values = dict(zip(columns, map(name, part.rows.data_columns), strict=True))
        named.append(part.rows.project(values | places(part.rows)))
    check_columns(len(holds))
    naming.check_renames(holds)
    remarks.name_absent_columns(job, ordered, named, naming)

    if job.source.decimal is None:
        named, rewritten = with_one_mark(named, [part.delimiter for part in ordered])
        holds |= dict.fromkeys(rewritten, Holds.PRINTED)
        forms |= dict.fromkeys(rewritten, Form.ANY)

    def as_text(column: str, types: list[str]) -> None:
        holds[column] = Holds.PRINTED

    rows = stack(named, as_text)
    # A text column of gaps takes the type that other files give it.
    holds = {column: held if rows.types[column] == TEXT else Holds.TYPED for column, held in holds.items()}
    return rows, holds, forms, named


def _asked(
    job: Job,
    naming: Naming,
    holds: Mapping[str, Holds],
    forms: Mapping[str, Form],
    earlier: Mapping[str, Any],
    delimiter: str | None,
) -> list[Asked]:
    source = job.source
    types = naming.by_column("types", source.types, holds)
    each_format = source.date_format if isinstance(source.date_format, dict) else {}
    formats = naming.by_column("date_format", each_format, holds)
    each_missing = source.missing if isinstance(source.missing, dict) else {}
    missing = naming.by_column("missing", each_missing, holds)
    chosen = list(naming.resolved("columns", source.columns, holds)) if source.columns else list(holds)
    if not chosen:
        raise DataError("none of the `columns` is there.")
    return [
        Asked(
            column,
            holds[column],
            declared=types.get(column),
            decimal=source.decimal,
            date_format=source.date_format if isinstance(source.date_format, str) else formats.get(column),
            own_format=column in formats,
            timezone=source.timezone,
            missing=source.missing if isinstance(source.missing, list) else missing.get(column, ()),
            earlier=earlier.get(column, {}),
            delimiter=delimiter,
            form=forms[column],
        )
        for column in chosen
    ]


def _check_trust(job: Job, stored: Relation, size: int) -> None:
    state = attrgetter("st_ino", "st_size", "st_mtime_ns")
    if stored.count() != size or any(state(path.stat()) != state(was) for path, was in job.trusted.items()):
        raise Misjudged


def _is_padding(job: Job, asked: Asked, naming: Naming) -> bool:
    return asked.column in naming.unnamed and not asked.wanted and not job.source.columns


def _settled(asked: Asked, converted: Converted, filled: bool) -> dict[str, Any]:
    if not filled:
        return dict(asked.settled)
    verdict = converted.verdicts.get(asked.column)
    found = {"type": converted.stored.types[asked.column], "options": asked.options}
    return {**asked.settled, **found, **(verdict.settles if verdict else {})}


def _rejected(
    job: Job, placed: Relation, columns: Sequence[Asked], converted: Converted, source_name: str
) -> Relation | None:
    parts = []
    if converted.failed:
        misfit = name(MISFIT)
        failing = sql("string_split({misfit}[1], ' ')", misfit=misfit)
        reasons = [
            case(
                [
                    (
                        sql("list_contains({failing}, {n})", failing=failing, n=str(n)),
                        _reason(columns[n], placed),
                    )
                ]
            )
            for n in converted.failed
        ]
        values = {each.column: sql("{misfit}[{n}]", misfit=misfit, n=n) for n, each in enumerate(columns, 2)}
        values[REASON] = sql("concat_ws('; ', {reasons})", reasons=reasons)
        values |= {column: name(column) for column in (SOURCE, FILE, ROW)}
        parts.append(placed.where(sql("{misfit} IS NOT NULL", misfit=misfit)).project(values))
    if lines := job.malformed.rows() if job.malformed.spans else job.malformed_on_spark:
        file, row, reason, text = map(name, ("c0", "c1", "c2", "c3"))
        line = {
            LINE_TEXT: text,
            REASON: reason,
            SOURCE: literal(source_name),
            FILE: file,
            ROW: cast(row, "BIGINT"),
        }
        parts.append(lines.project(line))
    return stack(parts).store() if parts else None


def _reason(asked: Asked, placed: Relation) -> str:
    spelling = {Kind.TIME: " and `date_format`", Kind.NUMBER: " and `decimal`"}
    options = f"`types`{spelling.get(placed.column(asked.column).kind, '')}"
    origin = "" if asked.declared or not asked.settled else f", as an earlier release settled; see {options}"
    return f"{asked.column} cannot be read as {placed.types[asked.column]}{origin}"


def _from_cursor(job: Job, rows: Relation, naming: Naming) -> Relation:
    """A database is asked for a little more than is wanted, as it may not compare as prepline does."""
    column = job.source.cursor and naming.find(job.source.cursor, rows.data_columns)
    if job.since is None or not job.source.url or not column or column not in rows.types:
        return rows
    cursor = Column(column, rows.types[column])
    since: Sql = literal(job.since)
    if isinstance(job.since, str) or cursor.kind is Kind.TEXT or cursor.type == "DATE":
        since = cursor.typed(since)
    return rows.where(sql("{x} IS NULL OR {x} >= {since}", x=cursor.value, since=since))
