"""Clerical review: the table of borderline pairs, and the verdicts that a person enters in it."""

from collections.abc import Callable, Sequence

from prepline.columns import Column
from prepline.engines import Relation
from prepline.errors import DataError, counted
from prepline.linkage.clusters import Groups, Verdicts
from prepline.names import distinct_names
from prepline.privacy import examples
from prepline.sql import aliased, cast, name, sql

MOST_BORDERLINE = 1_000
MOST_VERDICTS = 1_000_000
BORDERLINE_WEIGHT = 6.6
"""A pair is borderline within this weight of the threshold: from 1% to 99% around 50%."""
LEFT, RIGHT, VERDICT = "left_row", "right_row", "verdict"
OWN_COLUMNS = (LEFT, RIGHT, VERDICT, "matched", "probability")

_SAME = ("same", "match", "yes", "y", "true", "1", "1.0")
_DIFFERENT = ("different", "no match", "no", "n", "false", "0", "0.0")


def read_verdicts(
    marked: Relation, members: Relation, key: Sequence[str], warn: Callable[[str], None]
) -> Relation:
    """`l`, `r` and `same`, for the marked pairs whose rows are both there."""
    if absent := [column for column in (LEFT, RIGHT, VERDICT) if column not in marked.types]:
        raise DataError(
            f"it has no column {absent[0]!r}. Export the table of pairs to review, and fill in its `{VERDICT}`."
        )
    text = {column: sql("trim({x})", x=cast(name(column), "VARCHAR")) for column in (LEFT, RIGHT, VERDICT)}
    given = marked.project({"a": text[LEFT], "b": text[RIGHT], "word": sql("lower({x})", x=text[VERDICT])})
    given = given.where(sql("word <> ''")).store()
    if unknown := given.where(sql("word NOT IN ({words})", words=[*_SAME, *_DIFFERENT])).few(["word"]):
        raise DataError(
            f"{examples(VERDICT, unknown)} is no verdict. Write `same` or `different`, or nothing."
        )
    if (count := given.count()) > MOST_VERDICTS:
        raise DataError(
            f"it has {count:,} verdicts, and the limit is {MOST_VERDICTS:,}. Keep the doubtful pairs."
        )
    found = given.query(
        """SELECT least(x.id, y.id) AS l, greatest(x.id, y.id) AS r, word IN ({same}) AS same, a, b
        FROM {rows} JOIN {members} AS x ON x.member = a JOIN {members} AS y ON y.member = b""",
        members=members.sql,
        same=list(_SAME),
    ).store()
    if stale := count - found.count():
        warn(f"{counted(stale, 'verdict')} could not be applied: a row that is named is not in the table.")
    _refuse_contradictions(found, key)
    return found.query("SELECT DISTINCT l, r, same FROM {rows}").store()


def as_pairs(verdicts: Relation | None) -> Verdicts:
    rows = verdicts.fetch("SELECT l, r, same FROM {rows} ORDER BY l, r") if verdicts else []
    return Verdicts([row[:2] for row in rows if row[2]], [row[:2] for row in rows if not row[2]])


def _refuse_contradictions(found: Relation, key: Sequence[str]) -> None:
    groups = Groups(Verdicts())
    for left, right, same, *labels in found.fetch("SELECT * FROM {rows} ORDER BY same DESC, l, r"):
        if same:
            groups.join(left, right)
        elif groups.head(left) == groups.head(right):
            raise DataError(
                f"the rows {examples(key, labels)} are marked `different`, but the verdicts `same` make them one. "
                "Change one of those verdicts."
            )


def borderline_pairs(scored: Relation, entities: Relation, cut: float) -> Relation:
    """Pairs near the threshold, and those above it that clustering did not merge."""
    return scored.query(
        """SELECT l, r, weight, CASE WHEN weight < {cut} THEN {cut} - weight
            WHEN a.entity = b.entity THEN weight - {cut} ELSE least(weight - {cut}, {doubt}) END AS distance
        FROM {rows} JOIN {entities} AS a ON a.id = l JOIN {entities} AS b ON b.id = r
        WHERE a.entity - b.entity <> 0 OR weight < {cut} + {doubt}""",
        entities=entities.sql,
        cut=cut,
        doubt=BORDERLINE_WEIGHT,
    ).store()


def review_table(
    doubtful: Relation,
    verdicts: Relation | None,
    entities: Relation,
    members: Relation,
    columns: Sequence[Column],
) -> Relation:
    """The most doubtful pairs with their values, and all that were judged, so that an export loses no verdict."""
    judged = verdicts or doubtful.query("SELECT l, r, TRUE AS same FROM {rows} WHERE FALSE")
    shown = {
        f"{side}_{column.name}": name(alias, f"v{index}")
        for index, column in enumerate(columns)
        for side, alias in (("left", "a"), ("right", "b"))
    }
    return doubtful.query(
        """SELECT a.member AS left_row, b.member AS right_row, verdict, x.entity = y.entity AS matched,
            round(1 / (1 + pow(2, -weight)), 4) AS probability, {shown}
        FROM (
            (SELECT l, r, weight, CAST(NULL AS VARCHAR) AS verdict FROM {rows} AS d
            WHERE NOT EXISTS (SELECT 1 FROM {judged} AS j WHERE j.l = d.l AND j.r = d.r)
            ORDER BY distance, l, r LIMIT {most})
            UNION ALL
            SELECT l, r, weight, CASE WHEN same THEN 'same' ELSE 'different' END
            FROM {judged} LEFT JOIN {rows} USING (l, r)
        )
        JOIN {members} AS a ON a.id = l JOIN {members} AS b ON b.id = r
        JOIN {entities} AS x ON x.id = l JOIN {entities} AS y ON y.id = r
        ORDER BY l, r""",
        shown=aliased(dict(zip(distinct_names(shown, OWN_COLUMNS), shown.values(), strict=True))),
        judged=judged.sql,
        members=members.sql,
        entities=entities.sql,
        most=MOST_BORDERLINE,
    ).store()
