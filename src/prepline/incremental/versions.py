"""`<table>_history`: the log's entries, put through the table's steps and grouped into numbered versions.

Each entry keeps the id of the version that it joined, so a later edit of `track` or of the steps regroups none.
"""

from collections.abc import Collection, Sequence

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.errors import NameClash, at
from prepline.execution.executor import Action
from prepline.execution.matching import among, without
from prepline.incremental.replay import Replay, is_step
from prepline.incremental.staging import StagingTable
from prepline.names import ORDER, VALID_FROM, VALID_TO, VERSION_ID, find, resolve
from prepline.sql import FALSE, NULL, Sql, aliased, all_of, cast, name, names, sql
from prepline.steps.base import Step

EVENT = "_event"
HISTORY_COLUMNS = {VALID_FROM: "TIMESTAMPTZ", VALID_TO: "TIMESTAMPTZ", VERSION_ID: "BIGINT"}

_SO_FAR = "ORDER BY _valid_from ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
# A stretch is a run of entries that may be one version. Each of these queries reads the one before.
_GROUPING = (
    """SELECT {key}, _order, _valid_from, _valid_to, _version_id, lag(_valid_to) OVER ({in_time}) = _valid_from
        AND (lag(_version_id) OVER ({in_time}) = _version_id OR {unchanged}) AS _continues FROM {rows}""",
    """SELECT *, max(CASE WHEN _continues IS NOT TRUE THEN _valid_from END)
        OVER (PARTITION BY {key} {so_far}) AS _stretch FROM {rows}""",
    # A new entry takes the id before it in its stretch, or else the first one there.
    """SELECT *, greatest(1, count(_version_id) OVER (PARTITION BY {key}, _stretch {so_far})) AS _part
        FROM {rows}""",
    "SELECT *, max(_version_id) OVER (PARTITION BY {key}, _stretch, _part) AS _id FROM {rows}",
    """SELECT *, _stretch = _valid_from OR _id <> lag(_id) OVER ({in_time}) AS _starts FROM {rows}""",
    """SELECT {key}, _order, _valid_from, _valid_to, _id, max(CASE WHEN _starts THEN _valid_from END)
        OVER (PARTITION BY {key} {so_far}) AS _start FROM {rows}""",
)
# When a late entry cuts a version in two, the part that was known first keeps the id.
_VERSIONS = """SELECT {key}, _start, _first, _last,
    CASE WHEN row_number() OVER (PARTITION BY coalesce(_id, -_first) ORDER BY _first) = 1 THEN _id END AS _id
FROM (
    SELECT {key}, _start, max(_id) AS _id, min(_order) AS _first, max(_valid_from) AS _last
    FROM {rows} GROUP BY {key}, _start
)"""
_MEMBERS = """SELECT e._order, v._id AS _version_id, e._start AS _valid_from, e._valid_to,
    e._valid_from = v._last AS _shown
FROM {rows} AS e JOIN {versions} AS v ON {same} AND e._start = v._start"""


class VersionIds(StagingTable):
    """The `_version_id` of each entry of the log, by its `_order`. No entry is ever removed."""

    def last_entry(self) -> int:
        return self.rows.aggregate([sql("coalesce(max(_order), 0)")])[0] if self.rows else 0

    def start_with(self, entries: Relation) -> None:
        """Gives each entry an id of its own."""
        numbered = self._numbered(entries.project({"_first": name(ORDER), "_id": cast(NULL, "BIGINT")}))
        self.overwrite(numbered.project({ORDER: name("_first"), VERSION_ID: name("_id")}))

    def added_to(self, entries: Relation) -> Relation:
        """With a `_version_id`, which is null for a new entry."""
        if self.rows is None:
            return entries.with_columns({VERSION_ID: cast(NULL, "BIGINT")})
        template = "SELECT e.*, i._version_id FROM {rows} AS e LEFT JOIN {ids} AS i ON e._order = i._order"
        return entries.query(template, ids=among(self.rows, entries, [ORDER]).sql)

    def assign(self, entries: Relation, key: Sequence[str], tracked: Sequence[str]) -> Relation:
        """For each version: its id, its period, and the `_order` of its latest entry."""
        in_time = sql("PARTITION BY {key} ORDER BY _valid_from", key=names(key))
        template = "lag({x}) OVER ({in_time}) IS NOT DISTINCT FROM {x}"
        unchanged = all_of(sql(template, x=x, in_time=in_time) for x in names(tracked)) if tracked else FALSE
        for query in _GROUPING:
            entries = entries.query(
                query, key=names(key), in_time=in_time, so_far=Sql(_SO_FAR), unchanged=unchanged
            )
        entries = entries.store()
        versions = self._numbered(entries.query(_VERSIONS, key=names(key)).store())
        same = all_of(sql("{a} IS NOT DISTINCT FROM {b}", a=name("e", c), b=name("v", c)) for c in key)
        members = entries.query(_MEMBERS, versions=versions.sql, same=same).store()
        ids = members.select([ORDER, VERSION_ID])
        known = among(self.conformed_to(ids), ids, [ORDER]).store()
        changed = among(ids, known, [ORDER, VERSION_ID], absent=True).store()
        self.patch(changed, among(known, changed, [ORDER]).store())
        return members.where(name("_shown"))

    def _numbered(self, versions: Relation) -> Relation:
        """The count is no document of the table, since a rollback would take it back with the table."""
        documents, place = self.context.draft.documents, (f"history:{self.table}", "last version id")
        new, last = versions.where(sql("_id IS NULL")), documents.current(*place) or 0
        documents.put(*place, last + new.count())
        number = cast(sql("{last} + row_number() OVER (ORDER BY _first)", last=last), "BIGINT")
        return stack([versions.where(sql("_id IS NOT NULL")), new.with_columns({"_id": number})])


def inherited_ids(entries: Relation, tied: Relation, key: Sequence[str]) -> Relation:
    """A correction takes the id of the entry that it replaces, unless another entry still has it.

    `tied` are the entries of all keys that may have corrections, with the replaced ones and each one's `_time`.
    """
    replaced = without(tied, entries).where(sql("_version_id IS NOT NULL"))
    heirs = among(tied, entries, [ORDER]).where(sql("_version_id IS NULL"))
    claims = heirs.query(
        """SELECT max(_order) AS _order, _version_id FROM (
            SELECT a._order, max(b._version_id) AS _version_id FROM {rows} AS a JOIN {freed} AS b ON {same}
            GROUP BY a._order
        ) GROUP BY _version_id""",
        freed=among(replaced, entries, [VERSION_ID], absent=True).sql,
        same=all_of(sql("{a} = {b}", a=name("a", c), b=name("b", c)) for c in (*key, VALID_FROM, "_time")),
    )
    columns = {column: name("e", column) for column in entries.types}
    return entries.query(
        "SELECT {columns} FROM {rows} AS e LEFT JOIN {claims} AS c ON e._order = c._order",
        columns=aliased(columns | {VERSION_ID: sql("coalesce(e._version_id, c._version_id)")}),
        claims=claims.sql,
    )


def history_rows(entries: Relation, replay: Replay, ids: VersionIds) -> Relation:
    """The versions as the table would show them: through its steps and quarantine rules.

    Steps that compare rows make no sense across versions. Those that only remove rows are skipped, and
    any other ends the replay.
    """
    as_read = entries.drop(HISTORY_COLUMNS)
    actions = replay.actions(as_long_as=reaches_history)
    row_wise = [action for action in actions if not is_skipped_in_history(action)]
    rows = replay.executor.execute(replay.dataset(as_read), row_wise).data.rows
    rows = rows.select([*rows.published().columns, ORDER]).store()
    refuse_history_columns(rows.types)
    key = {f"_key_{i}": name("e", as_read.column(column).name) for i, column in enumerate(replay.table.key)}
    with at("track"):
        track = tracked_columns(replay.table.track or (), rows.types, as_read.types)
    tracked = {
        f"_tracked_{i}": name("r" if column in rows.types else "e", column) for i, column in enumerate(track)
    }
    narrow = rows.query(
        "SELECT {columns} FROM {rows} AS r JOIN {entries} AS e ON r._order = e._order",
        columns=aliased(key | tracked | {column: name("e", column) for column in (ORDER, *HISTORY_COLUMNS)}),
        entries=entries.sql,
    )
    return rows.query(
        "SELECT r.*, {added} FROM {rows} AS r JOIN {versions} AS v ON r._order = v._order",
        added=[name("v", column) for column in HISTORY_COLUMNS],
        versions=ids.assign(narrow, list(key), list(tracked)).sql,
    )


def tracked_columns(track: Sequence[str], shown: Collection[str], as_read: Collection[str]) -> list[str]:
    """A name means the history's column, or else one that was read and that a step renames or drops."""
    return [find(column, shown) or resolve(column, dict.fromkeys([*shown, *as_read])) for column in track]


def refuse_history_columns(columns: Collection[str]) -> None:
    if taken := [column for column in columns if column.lower() in (*HISTORY_COLUMNS, EVENT)]:
        raise NameClash(
            f"the table has the column {taken[0]!r}, but its own history needs that name. Read the rows with "
            "`sql`, and rename it there or leave it out. If a join brings it, give the join a `prefix`."
        )


def reaches_history(step: Step) -> bool:
    """Whether the history's rows go on past this step."""
    return _row_by_row(step) or step.only_removes_rows


def is_skipped_in_history(action: Action) -> bool:
    return is_step(action, lambda step: not _row_by_row(step))


def _row_by_row(step: Step) -> bool:
    return step.row_wise and not step.reshapes
