"""Puts the parts of a source together: names, types, row positions and rejected rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from itertools import accumulate, groupby, repeat
from operator import attrgetter, itemgetter
from typing import Any

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import DataError
from prepline.names import FILE, ORDER, REASON, ROW, SOURCE
from prepline.privacy import is_known_sensitive
from prepline.sources import reporting
from prepline.sources.cells import Form
from prepline.sources.inference import TEXT, ColumnSpec
from prepline.sources.inference.conversion import CAST_FAILURES, INDEX, Converted, convert
from prepline.sources.inference.survey import with_one_separator
from prepline.sources.naming import SCHEMA_VERSION, Naming, first_release_type
from prepline.sources.options import Source
from prepline.sources.parts import (
    Holds,
    InPlaceReadFailed,
    Job,
    Part,
    Reading,
    Span,
    Spool,
    check_columns,
    places,
    too_fine,
)
from prepline.sql import Sql, case, cast, expr, literal, name, sql

LINE_TEXT = "_text"


def assemble(job: Job[Source], parts: Sequence[Part], source_name: str) -> Reading:
    earlier = job.schema.get("columns", {})
    if not parts and not earlier:
        raise DataError("there is nothing to read: neither rows nor a header.")
    naming = Naming(job.source.rename, job.schema)
    if job.files and any(span.size for part in parts for span in part.spans):
        # A file with only a header may be half written, so its last name could be cut off.
        parts = [part for part in parts if any(span.size for span in part.spans)]
    ordered = sorted(parts, key=lambda part: part.spans[:1]) or [_no_rows(job, list(earlier))]
    rows, holds, forms, named = _stacked(job, ordered, naming)
    columns = _column_specs(job, naming, holds, forms, {part.delimiter for part in ordered})
    if partial := job.head is not None and sum(s.size for part in parts for s in part.spans) >= job.head:
        rows = rows.query("SELECT * FROM {rows} LIMIT {head}", head=job.head)
    converted = convert(rows, columns, partial=partial)
    spans = [span for part in ordered for span in part.spans]
    if job.trusted:
        _check_in_place_read(job, converted.stored, sum(span.size for span in spans))
    placed = located(job, converted.stored, spans).with_columns(
        {SOURCE: literal(source_name)}, {SOURCE: "VARCHAR"}
    )
    valid = placed.where(sql("{failed} IS NULL", failed=name(CAST_FAILURES))) if converted.failed else placed
    filled = reporting.filled_columns(job, valid, columns)
    kept = [
        each for each in columns if each.column in filled or not _is_padding(job, each, naming)
    ] or columns
    job.warn(*map(too_fine, converted.too_fine))
    reporting.report_reading(job, naming, converted.inferred_types)
    result = valid.select([*(spec.column for spec in kept), SOURCE, FILE, ROW, ORDER])
    now = {spec.column: _schema_entry(spec, converted, spec.column in filled) for spec in kept}
    rejected = _rejected(job, placed, columns, converted, source_name)
    rows, headers = _from_cursor(job, result, naming), _headers(job, ordered, named, now)
    schema = {"columns": {**earlier, **now}, "headers": naming.map.headers}
    return Reading(rows, rejected, schema, headers=headers)


def _headers(
    job: Job[Source], parts: Sequence[Part], named: Sequence[Relation], read: Collection[str]
) -> dict[str | None, list[str]]:
    headers: dict[int, list[str]] = {}
    for part, rows in zip(parts, named, strict=True):
        columns = [column for column in rows.types if column in read]
        headers |= {
            span.file: columns for span in part.spans if part.all_named and (span.size or not job.files)
        }
    return {job.labels[file] if job.files else None: headers[file] for file in sorted(headers)}


def _no_rows(job: Job[Source], columns: list[str]) -> Part:
    nulls = [sql("CAST(NULL AS VARCHAR) AS {column}", column=name(column)) for column in columns]
    rows = job.engine.query("SELECT {nulls} WHERE FALSE", nulls=nulls)
    return Part(rows, columns, [Holds.WRITTEN] * len(columns), [])


def _stacked(
    job: Job[Source], ordered: Sequence[Part], naming: Naming
) -> tuple[Relation, dict[str, Holds], dict[str, Form], list[Relation]]:
    holds: dict[str, Holds] = {}
    forms: dict[str, Form] = {}
    named = []
    for part in ordered:
        columns = naming.names(part.headers, job.header_rows.get(tuple(part.headers), ()))
        for column, held, form in zip(columns, part.holds, part.forms or repeat(Form.ANY), strict=False):
            holds[column] = max(held, holds.get(column, held))
            forms[column] = form.joined(forms.get(column, form))
        values = dict(zip(columns, map(name, part.rows.data_columns), strict=True))
        named.append(part.rows.project(values | places(part.rows)))
    check_columns(len(holds))
    _refuse_rows_as_headers(job, ordered, named, naming.known_before)
    naming.check_renames(holds)
    reporting.name_absent_columns(job, ordered, named, naming)

    if job.source.decimal is None:
        named, rewritten = with_one_separator(named, [part.delimiter for part in ordered])
        holds |= dict.fromkeys(rewritten, Holds.PRINTED)
        forms |= dict.fromkeys(rewritten, Form.ANY)

    def as_text(column: str, types: list[str]) -> None:
        holds[column] = Holds.PRINTED

    rows = stack(named, as_text)
    # A text column of nulls takes the type that other files give it.
    holds = {column: held if rows.types[column] == TEXT else Holds.TYPED for column, held in holds.items()}
    return rows, holds, forms, named


def _refuse_rows_as_headers(
    job: Job[Source], parts: Sequence[Part], named: Sequence[Relation], earlier: Collection[str]
) -> None:
    """In a file that lacks its header, sensitive values would become column names, which every report shows."""
    headers = [earlier, *(rows.data_columns for rows in named)]
    expected = {column for header in headers if any(map(is_known_sensitive, header)) for column in header}
    for part, rows in zip(parts, named, strict=True):
        if (
            expected
            and job.files
            and part.spans
            and part.all_named
            and expected.isdisjoint(rows.data_columns)
        ):
            raise DataError(
                f"{job.labels[part.spans[0].file]} shares no column name with the source's other files, so its "
                "header may be missing, and its first row may hold `sensitive` values. Add the header, map its "
                "names with `rename`, or read the file as a source of its own with `header: false` and `names`."
            )


def _column_specs(
    job: Job[Source],
    naming: Naming,
    holds: Mapping[str, Holds],
    forms: Mapping[str, Form],
    delimiters: set[str | None],
) -> list[ColumnSpec]:
    source = job.source
    keys = {naming.find(label, holds) for label in job.keys}
    quoted = {naming.find(header, holds) for header in job.quoted}
    types = naming.by_column("types", source.types, holds)
    each_format = source.date_format if isinstance(source.date_format, dict) else {}
    formats = naming.by_column("date_format", each_format, holds)
    each_missing = source.missing if isinstance(source.missing, dict) else {}
    missing = naming.by_column("missing", each_missing, holds)
    chosen = list(naming.resolved("columns", source.columns, holds)) if source.columns else list(holds)
    if not chosen:
        raise DataError("none of the `columns` is there.")
    return [
        ColumnSpec(
            column,
            holds[column],
            declared=types.get(column),
            decimal=source.decimal,
            date_format=source.date_format if isinstance(source.date_format, str) else formats.get(column),
            own_format=column in formats,
            timezone=source.timezone,
            missing=source.missing if isinstance(source.missing, list) else missing.get(column, ()),
            earlier=naming.known_before.get(column, {}),
            delimiter=next(iter(delimiters)) if len(delimiters) == 1 else None,
            form=forms[column],
            is_key=column in keys,
            # JSON and workbooks have numbers of their own, so text in them is a string.
            quoted=column in quoted or delimiters == {None},
        )
        for column in chosen
    ]


def _check_in_place_read(job: Job[Source], stored: Relation, size: int) -> None:
    state = attrgetter("st_ino", "st_size", "st_mtime_ns")
    if stored.count() != size or any(state(path.stat()) != state(was) for path, was in job.trusted.items()):
        raise InPlaceReadFailed


def _is_padding(job: Job[Source], spec: ColumnSpec, naming: Naming) -> bool:
    return spec.column in naming.unnamed and not spec.wanted and not job.source.columns


def _schema_entry(spec: ColumnSpec, converted: Converted, filled: bool) -> dict[str, Any]:
    if not filled:
        return dict(spec.stored)
    inferred = converted.inferred_types.get(spec.column)
    found: dict[str, Any] = {"type": converted.stored.types[spec.column], "options": spec.options}
    if first_release_type(spec.earlier, spec.declared) is None:
        found["version"] = SCHEMA_VERSION
    return {**spec.stored, **found, **(inferred.notation if inferred else {})}


def _rejected(
    job: Job[Source], placed: Relation, columns: Sequence[ColumnSpec], converted: Converted, source_name: str
) -> Relation | None:
    parts = []
    if converted.failed:
        failed = name(CAST_FAILURES)
        failing = sql("string_split({failed}[1], ' ')", failed=failed)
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
        values = {each.column: sql("{failed}[{n}]", failed=failed, n=n) for n, each in enumerate(columns, 2)}
        values[REASON] = sql("concat_ws('; ', {reasons})", reasons=reasons)
        values |= {column: name(column) for column in (SOURCE, FILE, ROW)}
        parts.append(placed.where(sql("{failed} IS NOT NULL", failed=failed)).project(values))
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


def _reason(spec: ColumnSpec, placed: Relation) -> str:
    reason = f"{spec.column} cannot be read as {placed.types[spec.column]}"
    if spec.declared or not spec.stored:
        return reason
    other = {Kind.TIME: ", or set `date_format`", Kind.NUMBER: ", or set `decimal`"}
    remedy = f"declare a type that fits, such as VARCHAR, in `types`{other.get(placed.column(spec.column).kind, '')}"
    return f"{reason}, as an earlier release inferred; {remedy}"


def _from_cursor(job: Job[Source], rows: Relation, naming: Naming) -> Relation:
    """A database is asked for a little more than is wanted, as it may not compare as prepline does."""
    column = job.source.cursor and naming.find(job.source.cursor, rows.data_columns)
    if not column or column not in rows.types:
        return rows
    cursor = Column(column, rows.types[column])
    for operator, end in job.cursor_bounds:
        if cursor.kind is Kind.TEXT and isinstance(end, datetime):
            # Text that holds times does not sort as they print.
            continue
        value: Sql = literal(end)
        if isinstance(end, str) or cursor.kind is Kind.TEXT or cursor.type == "DATE":
            value = cursor.typed(value)
        rows = rows.where(sql("{x} IS NULL OR {x} {op} {value}", x=cursor.value, op=operator, value=value))
    return rows


# A CASE gives each row's position, and costs nothing until it is used. But each query must plan all its branches,
# so for very many short spans it is quicker to store the positions.
_FEW_SPANS, _LONG_SPAN = 32, 2_000


def located(job: Job[Source], stored: Relation, spans: Sequence[Span]) -> Relation:
    """Adds each row's file, row number and order. `stored` holds the rows of the spans, in that order."""
    if ORDER in stored.types:
        return stored
    spans = [span for span in spans if span.size] or [Span(0, 1, 0)]
    in_order = sorted(spans)
    orders = dict(zip(in_order, accumulate((span.size for span in in_order), initial=0), strict=False))
    starts = list(accumulate((span.size for span in spans), initial=0))
    if len(spans) > max(_FEW_SPANS, starts[-1] // _LONG_SPAN):
        return _located_by_join(job, stored, spans, orders)

    def by_span(value: Callable[[Span, int], object]) -> Sql:
        values = [(start, value(span, start)) for span, start in zip(spans, starts, strict=False)]
        return _bisected([next(alike) for _, alike in groupby(values, key=itemgetter(1))])

    file = by_span(lambda span, _: job.labels[span.file] if job.files else None)
    row = _shifted(by_span(lambda span, start: span.row - start))
    order = _shifted(by_span(lambda span, start: orders[span] - start))
    types = {FILE: "VARCHAR", ROW: "BIGINT", ORDER: "BIGINT"}
    return stored.with_columns({FILE: cast(file, "VARCHAR"), ROW: row, ORDER: order}, types)


def _bisected(values: Sequence[tuple[int, object]]) -> Sql:
    """Each value holds for the rows from its index on."""
    if not (half := len(values) // 2):
        return literal(values[0][1])
    before = sql("{i} < {start}", i=name(INDEX), start=values[half][0])
    return case([(before, _bisected(values[:half]))], _bisected(values[half:]))


def _shifted(shift: Sql) -> Sql:
    return name(INDEX) if shift == literal(0) else expr("{i} + {shift}", i=name(INDEX), shift=shift)


def _located_by_join(
    job: Job[Source], stored: Relation, spans: Sequence[Span], orders: dict[Span, int]
) -> Relation:
    spool = Spool(job, 4)
    labels: Sequence[str | None] = job.labels or [None]
    spool.write_rows((labels[span.file], span.row, span.size, orders[span]) for span in spans)
    places = spool.rows().query(
        "SELECT c0 AS {file}, CAST(c1 AS BIGINT) + n AS {row}, CAST(c3 AS BIGINT) + n AS {order} "
        "FROM (SELECT *, unnest(range(CAST(c2 AS BIGINT))) AS n FROM {rows})",
        file=name(FILE),
        row=name(ROW),
        order=name(ORDER),
    )
    return stored.query("SELECT * FROM {rows} POSITIONAL JOIN {places}", places=places.sql).store()
