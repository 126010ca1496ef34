"""Asking for statistics without seeing rows.

A `Learning` is a generator that yields questions and receives their answers. Many of them advance side by
side, so each round of aggregates costs one scan however many columns and steps take part:

    def span(x):
        low, high = yield from aggregate(sql("min({x})", x=x), sql("max({x})", x=x))
        return high - low

    spans = answer(together(span(x) for x in columns), rows)
"""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from prepline.engines import Relation
from prepline.sql import Sql

if TYPE_CHECKING:
    import pyarrow as pa

# With more separate queries than this in a round, storing the rows once is cheaper than deriving them again.
_QUERIES_WORTH_STORING = 12


@dataclass(frozen=True)
class _Query:
    template: str
    parts: Mapping[str, object]
    as_arrow: bool


T = TypeVar("T")
Ask: TypeAlias = Sql | _Query
Learning: TypeAlias = Generator[list[Ask], list[Any], T]


def aggregate(*aggregates: Sql) -> Learning[list[Any]]:
    """The value of each aggregate over the rows."""
    return (yield list(aggregates))


def query(template: str, /, **parts: object) -> Learning[list[tuple[Any, ...]]]:
    """The result of a query over `{rows}`. It comes into Python, so keep it bounded."""
    return (yield [_Query(template, parts, as_arrow=False)])[0]


def query_arrow(template: str, /, **parts: object) -> Learning["pa.Table"]:
    return (yield [_Query(template, parts, as_arrow=True)])[0]


def known(value: T) -> Learning[T]:
    """A learning that needs no query."""
    yield from ()
    return value


def together(learnings: Iterable[Learning[T]]) -> Learning[list[T]]:
    """Advance independent learnings in step."""
    running = dict(enumerate(learnings))
    results: list[Any] = [None] * len(running)
    replies: dict[int, Any] = dict.fromkeys(running)
    while True:
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = running[index].send(reply)
            except StopIteration as finished:
                results[index] = finished.value
        if not asked:
            return results
        answers = iter((yield [ask for asks in asked.values() for ask in asks]))
        replies = {index: [next(answers) for _ in asks] for index, asks in asked.items()}


def answer(learning: Learning[T], rows: Relation) -> T:
    """Run a learning to its end on these rows."""
    reply: Any = None
    # Learnings that build on each other ask again for the same, such as a column's extent.
    values: dict[Sql, Any] = {}
    while True:
        try:
            asks = learning.send(reply)
        except StopIteration as finished:
            return finished.value
        if sum(isinstance(ask, _Query) for ask in asks) > _QUERIES_WORTH_STORING:
            rows = rows.store()
        new = [ask for ask in asks if isinstance(ask, Sql) and ask not in values]
        values.update(zip(new, rows.aggregate(new), strict=True))
        reply = [values[ask] if isinstance(ask, Sql) else _result(ask, rows) for ask in asks]


def _result(ask: _Query, rows: Relation) -> Any:
    return (rows.arrow if ask.as_arrow else rows.fetch)(ask.template, **ask.parts)
