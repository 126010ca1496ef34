"""Warnings about a source, and its details for the report."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

from prepline.engines import Relation
from prepline.errors import counted, listing
from prepline.privacy import examples
from prepline.sources.cells import NULL_MARKERS
from prepline.sources.inference import TEXT, ZONED, ColumnSpec, InferredType, is_among
from prepline.sources.inference.datetimes import in_repeated_hour
from prepline.sources.naming import Naming
from prepline.sources.options import Source
from prepline.sources.parts import Holds, Job, Part
from prepline.sql import Sql, case, count_where, name, sql

_MOST_DETAILS, _MOST_SHOWN = 100, 8


def filled_columns(job: Job[Source], rows: Relation, columns: Sequence[ColumnSpec]) -> set[str]:
    """The columns with any value. The same scan finds the values that are worth a warning."""
    texts = [each for each in columns if rows.types[each.column] == TEXT and each.holds >= Holds.WRITTEN]
    zone = job.source.timezone
    local = [each.column for each in columns if zone and each.holds and rows.types[each.column] == ZONED]
    counts = {each.column: sql("count({x})", x=name(each.column)) for each in columns}
    markers = {each.column: count_where(_is_marker(name(each.column))) for each in texts}
    repeated = {column: count_where(in_repeated_hour(name(column), zone or "")) for column in local}
    asks = [*counts.values(), *markers.values(), *repeated.values()]
    found = dict(zip(asks, rows.aggregate(asks), strict=True))
    if marked := [each.column for each in texts if found[markers[each.column]] and not each.declared]:
        template = "SELECT DISTINCT {x} FROM {rows} WHERE {x} IN ({words}) ORDER BY 1"
        words = examples(marked[0], rows.fetch(template, x=name(marked[0]), words=NULL_MARKERS))
        job.warn(
            f"text such as {words} is kept as a value in {listing(map(repr, marked))}. If it means a "
            "missing value, list it under `missing`; if not, declare the column VARCHAR under `types`."
        )
    for column, ask in repeated.items():
        if found[ask]:
            job.warn(
                f"column {column!r} has {counted(found[ask], 'time')} in the hour that {zone} repeats when its "
                "clocks go back. Without an offset, such a time is taken for the later one."
            )
    only_markers = {column for column, ask in markers.items() if found[ask] == found[counts[column]]}
    return {column for column, ask in counts.items() if found[ask] and column not in only_markers}


def _is_marker(x: Sql) -> Sql:
    # Most text is ruled out by its first letter, which is much quicker to test.
    likely = sql("{x} < '0' OR {x} = '?' OR {x} BETWEEN 'N' AND 'NaN' OR {x} BETWEEN 'n/a' AND 'null'", x=x)
    return case([(likely, is_among(x, NULL_MARKERS))])


def name_absent_columns(
    job: Job[Source], parts: Sequence[Part], named: Sequence[Relation], naming: Naming
) -> None:
    """Files of a glob may lack columns by design, or because a name is written in two ways."""
    columns = dict.fromkeys(c for rows in named for c in rows.columns if c not in naming.unnamed)
    if not job.files:
        return
    absent = {
        job.labels[part.spans[0].file]: lacking
        for part, rows in zip(parts, named, strict=True)
        if part.spans and part.all_named and (lacking := [c for c in columns if c not in rows.types])
    }
    if absent:
        job.report(absent=dict(list(absent.items())[:_MOST_DETAILS]))
        file, lacking = next(iter(absent.items()))
        job.warn(
            f"{file} lacks {listing(map(repr, lacking))}, which other files have; there the values are "
            "missing. If a column has two names, join them with `rename`."
        )


def report_reading(job: Job[Source], naming: Naming, inferred_types: Mapping[str, InferredType]) -> None:
    job.warn(
        *(f"column {c!r} {text}" for c, inferred in inferred_types.items() for text in inferred.warnings)
    )
    if naming.changed:
        job.report(renamed=naming.changed)
    if naming.clashes:
        job.report(name_clashes=naming.clashes)
        pairs = listing(f"{header!r} is {column}" for column, header in naming.clashes.items())
        job.warn(f"some columns have the same name, so {pairs}.")
    if aside := job.details.get("set_aside"):
        total = sum(1 + entry.get("more", 0) for entry in aside)
        aside.sort(key=itemgetter("file", "row"))
        job.report(set_aside=aside[:_MOST_DETAILS], rows_set_aside=total)
        # Lost rows would hide behind a long preamble, so each kind is shown once before any comes again.
        entries = [entry for entry in aside if entry["file"] == aside[0]["file"]]
        firsts = list({entry["kind"]: entry for entry in reversed(entries)}.values())
        shown = [*firsts, *(entry for entry in entries if entry not in firsts)][:_MOST_SHOWN]
        rows = ", ".join(map(_described, sorted(shown, key=itemgetter("row"))))
        more = f", and {counted(total - len(shown), 'more row')}" if total > len(shown) else ""
        job.warn(f"set aside as not data: in {aside[0]['file']}, {rows}{more}. See `header` and `range`.")


def _described(entry: Mapping[str, str]) -> str:
    return f"row {entry['row']:,} ({entry['kind']}: {entry['text'][:40]!r})"
