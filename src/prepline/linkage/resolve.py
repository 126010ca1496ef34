"""Entity resolution from end to end."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prepline.columns import Column
from prepline.engines import Relation
from prepline.errors import DataError, listing
from prepline.linkage.blocking import (
    ALL_PAIRS_UP_TO,
    Key,
    Rule,
    all_pairs,
    choose_rules,
    declared_pairs,
    found_pairs,
)
from prepline.linkage.clusters import cluster
from prepline.linkage.comparisons import Field, choose_fields, unless_placeholder
from prepline.linkage.mixture import fit
from prepline.linkage.model import LinkModel, score, weight_of
from prepline.linkage.records import Records, records_of, sample_of, with_swaps
from prepline.linkage.review import BORDERLINE_WEIGHT, as_pairs
from prepline.linkage.text import TextIndex
from prepline.linkage.training import sample_pairs
from prepline.sql import name, sql

# With fewer rows, agreement by chance cannot be distinguished from duplicates.
_ROWS_TO_JUDGE_COLUMNS = 20
_MOST_STRANGERS_ALIKE = 10
_ROWS_TO_INFER_FORMS = 5_000


@dataclass(frozen=True)
class Request:
    columns: Sequence[Column]
    block_by: Sequence[Sequence[Column]]
    threshold: float
    link_only: bool
    seed: int
    warn: Callable[[str], None]

    @property
    def read(self) -> list[Column]:
        """The columns that `members` must hold, in this order."""
        return list(dict.fromkeys([*self.columns, *(column for rule in self.block_by for column in rule)]))


@dataclass(frozen=True)
class Resolution:
    groups: Relation
    """`id`, `member`, `_order`, and `root`: the least id in the member's entity."""
    scored: Relation
    """The pairs that are likely or borderline."""
    model: LinkModel
    blocking: list[str]
    compared: int


def resolve(
    members: Relation, request: Request, model: LinkModel | None, verdicts: Relation | None
) -> Resolution:
    """Learns the model unless one is given."""
    records = _records(members, request, model, verdicts)
    texts = [TextIndex(records, field) for field in records.fields if field.form == "text"]
    pairs, blocking = _candidates(members, records, request, texts)
    if model is None:
        model = fit(records, sample_pairs(records, pairs, texts))
    cut = weight_of(request.threshold)
    scored = score(records, pairs, model, texts, cut - BORDERLINE_WEIGHT)
    roots = cluster(records, scored, cut, as_pairs(verdicts), lambda more: score(records, more, model, texts))
    groups = members.query(
        """SELECT m.id, member, _order, coalesce(own.root, copied.root, m.id) AS root
        FROM {rows} AS m LEFT JOIN {roots} AS own USING (id) LEFT JOIN (
            SELECT c.id, a.root FROM {copies} AS c
            JOIN {roots} AS a ON a.id = c.first JOIN {roots} AS b ON b.id = c.second AND a.root = b.root
        ) AS copied ON copied.id = m.id""",
        roots=roots.sql,
        copies=records.copies.sql,
    )
    return Resolution(groups.store(), scored, model, blocking, pairs.count())


def _records(
    members: Relation, request: Request, model: LinkModel | None, verdicts: Relation | None
) -> Records:
    count = members.count()
    judged = verdicts and verdicts.query("SELECT l AS id FROM {rows} UNION SELECT r FROM {rows}")
    fields = model.fields if model else _fields(members, request, count)
    records = records_of(members, fields, link_only=request.link_only, seed=request.seed, judged=judged)
    if model is None:
        _refuse_poor_columns(records, count, request.warn)
        return with_swaps(records)
    return records


def _fields(members: Relation, request: Request, count: int) -> list[Field]:
    values = {column.name: name(f"v{index}") for index, column in enumerate(request.columns)}
    sample = sample_of(members, count, request.seed, _ROWS_TO_INFER_FORMS).project(values)
    return choose_fields(sample, request.columns, request.link_only)


def _refuse_poor_columns(records: Records, count: int, warn: Callable[[str], None]) -> None:
    columns = listing(repr(field.column) for field in records.fields)
    if not records.count:
        warn(f"there are no values in {columns} to match on, so each row is its own entity.")
        return
    agreement = math.prod(records.random_agreement)
    if count >= _ROWS_TO_JUDGE_COLUMNS and (agreement * count > _MOST_STRANGERS_ALIKE or agreement > 0.1):
        raise DataError(
            f"{columns} cannot tell rows apart: by chance alone, a row agrees in all of that with about "
            f"{agreement * count:,.0f} others. Add `columns` that identify, such as a name, an address or a date of "
            "birth. To merge rows that are simply equal, use `dedupe`."
        )
    present = records.rows.aggregate([sql("count({x})", x=field.sql) for field in records.fields])
    for field, values in zip(records.fields, present, strict=True):
        if not values:
            warn(f"{field.column!r} has no values, so it plays no part.")


def _candidates(
    members: Relation, records: Records, request: Request, texts: Sequence[TextIndex]
) -> tuple[Relation, list[str]]:
    rules: list[Rule]
    if request.block_by:
        rules = [[_declared_key(column, request) for column in rule] for rule in request.block_by]
        pairs, by_text = declared_pairs(records, rules, members), []
    elif records.pair_count <= ALL_PAIRS_UP_TO:
        return all_pairs(records), ["all pairs"]
    else:
        rules = choose_rules(records)
        pairs = found_pairs(records, rules, texts)
        by_text = [f"rare words of {text.field.column}" for text in texts]
    return pairs, [*(" + ".join(key.label for key in rule) for rule in rules), *by_text]


def _declared_key(column: Column, request: Request) -> Key:
    held = Column(f"v{request.read.index(column)}", column.type)
    return Key(column.name, unless_placeholder(Field(column.name, held.name, "code").comparable(held)))
