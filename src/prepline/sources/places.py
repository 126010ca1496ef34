"""Gives each stored row its file, its row and its place in the order of reading."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from prepline.engines import Relation
from prepline.names import FILE, ORDER, ROW
from prepline.sources.parts import Job, Span, Spool
from prepline.sources.spelling.conversion import INDEX
from prepline.sql import NULL, Sql, case, cast, expr, literal, name, sql

# Up to this many spans are told apart by an expression, which costs nothing until it is used.
_FEW_SPANS = 32


def located(job: Job, stored: Relation, spans: Sequence[Span]) -> Relation:
    """`stored` holds the rows of the spans, in that order."""
    if ORDER in stored.types:
        return stored
    spans = [span for span in spans if span.size] or [Span(0, 1, 0)]
    in_order = sorted(spans)
    orders = dict(zip(in_order, accumulate((span.size for span in in_order), initial=0), strict=False))
    if len(spans) > _FEW_SPANS:
        return _joined(job, stored, spans, orders)
    starts = list(accumulate((span.size for span in spans), initial=0))

    def by_span(value: Callable[[Span, int], Sql]) -> Sql:
        values = [value(span, start) for span, start in zip(spans, starts, strict=False)]
        changes = [n for n in range(1, len(spans)) if values[n] != values[n - 1]]
        return case(
            [(sql("{i} < {end}", i=name(INDEX), end=starts[n]), values[n - 1]) for n in changes], values[-1]
        )

    file = by_span(lambda span, _: literal(job.labels[span.file]) if job.files else NULL)
    row = by_span(lambda span, start: _shifted(span.row - start))
    order = by_span(lambda span, start: _shifted(orders[span] - start))
    return stored.with_columns({FILE: cast(file, "VARCHAR"), ROW: row, ORDER: order})


def _shifted(shift: int) -> Sql:
    return expr("{i} + {shift}", i=name(INDEX), shift=shift) if shift else name(INDEX)


def _joined(job: Job, stored: Relation, spans: Sequence[Span], orders: dict[Span, int]) -> Relation:
    spool = Spool(job, 4)
    spool.write_rows((job.labels[span.file], span.row, span.size, orders[span]) for span in spans)
    places = spool.rows().query(
        "SELECT c0 AS {file}, CAST(c1 AS BIGINT) + n AS {row}, CAST(c3 AS BIGINT) + n AS {order} "
        "FROM (SELECT *, unnest(range(CAST(c2 AS BIGINT))) AS n FROM {rows})",
        file=name(FILE),
        row=name(ROW),
        order=name(ORDER),
    )
    return stored.query("SELECT * FROM {rows} POSITIONAL JOIN {places}", places=places.sql).store()
