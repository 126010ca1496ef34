"""What the page shows of the release: tables, learned values, quarantined rows and outputs.

The warehouse file is open only while this is read.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, takewhile, zip_longest
from typing import Any

from prepline.dashboard.cubes import explorer
from prepline.dashboard.history import CheckKeys, Presenter, reasons
from prepline.dashboard.project import Project
from prepline.dashboard.redactor import Budget, PageRedactor, shortened
from prepline.engines import Relation
from prepline.names import ORDER, normalise
from prepline.privacy import HIDDEN
from prepline.report import OutputReport, TableReport
from prepline.sql import Sql, case, cast, literal, name, sql
from prepline.stats.distributions import is_drift
from prepline.warehouse.release import Address, Release, open_release

_BYTES_OF_COLUMNS = 2_000_000
_BYTES_OF_LEARNED = 600_000
_BYTES_OF_QUARANTINE = 2_000_000
_BYTES_OF_CUBES = 1_000_000

MOST_ROWS = 5000
LONGEST_VALUE = 500
_MOST_CELLS = 100_000
_MOST_REASONS = 300
_REASONS_WITH_OWN_ROWS = 10
_BEFORE_AND_AFTER = ("before", "after")
_WITHOUT_VALUES = ("type", "form", "rows", "gaps")
# What these steps learn is shown in other views.
_SHOWN_ELSEWHERE = ("align", "match", "drop_redundant", "select_features")
_LONGEST_QUERY = 20_000
_MASK = "…"


def shown_query(query: str | None, columns: Iterable[str], redactor: PageRedactor) -> str | None:
    """A query that names or gives a sensitive column loses its literals and comments, which may hold values."""
    if query is None or redactor.withholds_all:
        return None
    if redactor.hidden:
        query = _without_values(query, any(map(redactor.hides, columns)), redactor)
    return redactor.text(query, _LONGEST_QUERY)


def _without_values(query: str, gives_sensitive: bool, redactor: PageRedactor) -> str | None:
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(query, read="duckdb")
    except TokenError:
        return None
    # `COLUMNS(…)` may stand for any column.
    if not (gives_sensitive or any(redactor.hides(t.text) or t.text.upper() == "COLUMNS" for t in tokens)):
        return query
    parts, position = [], 0
    for token in tokens:
        between = query[position : token.start]
        if between.strip():
            between = "\n" + " " * (len(between) - len(between.rstrip(" "))) if "\n" in between else " "
        is_literal = token.token_type is TokenType.NUMBER or token.token_type.name.endswith("STRING")
        parts += [between, _MASK if is_literal else query[token.start : token.end + 1]]
        position = token.end + 1
    return "".join(parts).strip()


def read_release(project: Project, keys: CheckKeys) -> dict[str, Any] | None:
    """None where this pipeline has published nothing."""
    if not project.warehouse.path.exists():
        return None
    with open_release(project.warehouse.path) as release:
        return _Published(project, release, keys).content()


class _Published:
    def __init__(self, project: Project, release: Release, keys: CheckKeys) -> None:
        self.project, self.release, self.keys = project, release, keys
        self.objects = {at: owned.owner for at, owned in project.claim.objects_among(release.objects).items()}
        documents = {name: release.document(f"table:{name}", "snapshot") for name in self._owners("table")}
        self.snapshots = {name: snapshot for name, snapshot in documents.items() if snapshot}
        self._states = {
            owner: release.document(owner, "memory") or {} for owner in set(self.objects.values())
        }
        self._stale: dict[str, bool] = {}
        # Each snapshot lists the columns that were hidden by the run that built its table.
        recorded = {column for snapshot in self.snapshots.values() for column in snapshot["sensitive"]}
        self.redactor = PageRedactor.of(project.sensitive, recorded)
        self._columns, self._learned = Budget(_BYTES_OF_COLUMNS), Budget(_BYTES_OF_LEARNED)

    def content(self) -> dict[str, Any] | None:
        if not self.objects:
            return None
        return {
            "id": self.release.run_id,
            "published_at": self.release.published_at,
            "withheld": self.redactor.withholds_all,
            "tables": [self._table(name, snapshot) for name, snapshot in self.snapshots.items()],
            "quarantine": self._quarantine(),
            "outputs": [
                self._output(kind, n) for kind in ("cube", "sample", "summary") for n in self._owners(kind)
            ],
        }

    def _owners(self, kind: str) -> list[str]:
        return [name for name in self.release.owners(kind) if f"{kind}:{name}" in self.objects.values()]

    def _redactor_of(self, owner: str) -> PageRedactor:
        """What is not selected, held back or no longer declared is not rebuilt, and may predate a sensitive column."""
        kind, _, name = owner.partition(":")
        recorded = (self.snapshots.get(name, {}) if kind == "table" else self._states[owner]).get("sensitive")
        if recorded is not None and PageRedactor.of(self.project.sensitive, recorded).withholds_all:
            return replace(self.redactor, withholds_all=True)
        return self.redactor

    def _is_stale(self, owner: str) -> bool:
        """Whether a table that it was built from has changed since, or is stale itself."""
        if owner not in self._stale:
            # Tables that were built from different versions of the file may read each other.
            self._stale[owner] = False
            read = {
                f"table:{name}": version for name, version in self._states[owner].get("parents", {}).items()
            }
            self._stale[owner] = any(
                self._states[parent].get("version") != version or self._is_stale(parent)
                for parent, version in read.items()
                if parent in self._states
            )
        return self._stale[owner]

    def _table(self, name: str, snapshot: dict[str, Any]) -> dict[str, Any]:
        redactor, learned = self._redactor_of(f"table:{name}"), self.release.learned(name)
        report = TableReport.model_validate(snapshot["report"])
        names = [column["name"] for column in snapshot["columns"]]
        comments = self.release.document(f"table:{name}", "comments") or {"text": None, "columns": {}}
        return {
            **Presenter(redactor, self.keys, in_full=True).table(name, report),
            "built_by": snapshot["run_id"],
            "withheld": redactor.withholds_all,
            "stale": self._is_stale(f"table:{name}"),
            "published": Address("main", name) in self.objects,
            "query": shown_query(snapshot.get("query"), names, redactor),
            "reads": snapshot.get("reads", list(report.sources)),
            "description": redactor.text(comments["text"]),
            "comments": {
                c: text for c, given in comments["columns"].items() if (text := redactor.text(given))
            },
            "quarantine": None,
            "whole": snapshot["whole"],
            "sampled": snapshot["sampled"],
            "columns": shown_columns(snapshot["columns"], redactor, self._columns),
            "learned": learned_values(learned, names, redactor, self._learned),
        }

    def _quarantine(self) -> list[dict[str, Any]]:
        tables = {at: self.release.table(at) for at in self.objects if at.schema == "quarantine"}
        filled = {at: count for at, rows in tables.items() if (count := rows.count())}
        return [
            {
                "name": at.name,
                "joined": not self.objects[at].startswith("table:"),
                "count": count,
                **quarantined(
                    tables[at],
                    self._redactor_of(self.objects[at]),
                    Budget(_BYTES_OF_QUARANTINE // len(filled)),
                ),
            }
            for at, count in filled.items()
        ]

    def _output(self, kind: Any, name: str) -> dict[str, Any]:
        owner = f"{kind}:{name}"
        memory, redactor = self._states[owner], self._redactor_of(owner)
        report = OutputReport(kind=kind, name=name, table="", rows=memory["rows"], details=memory["details"])
        shown = Presenter(redactor, self.keys, in_full=True).output(report)
        shown["stale"] = self._is_stale(owner)
        if kind == "cube":
            budget = Budget(_BYTES_OF_CUBES // len(self._owners(kind)))
            # The cube's own joins may have brought a sensitive column under another name.
            redactor = replace(redactor, hidden=redactor.hidden.union(memory["sensitive"]))
            shown["cube"] = explorer(self.release, name, redactor, budget)
        return shown


def shown_columns(
    columns: Sequence[dict[str, Any]], redactor: PageRedactor, budget: Budget
) -> list[dict[str, Any]]:
    def counts_only(column: dict[str, Any], why: str) -> dict[str, Any]:
        sides = {
            side: {key: column[side][key] for key in _WITHOUT_VALUES}
            for side in _BEFORE_AND_AFTER
            if side in column
        }
        return {"name": column["name"], "same": column["same"], **sides, "left_out": why}

    def shown(column: dict[str, Any]) -> dict[str, Any]:
        column = {**column, "before": column["after"]} if column["same"] else column
        if redactor.hides(column["name"]):
            return counts_only(column, "hidden")
        # The snapshot calls the distance from the previous load `moved`.
        moved, as_read = column.get("moved"), column.get("before") or column["after"]
        column = {
            **column,
            "drifted": bool(moved and is_drift(moved["distance"], as_read["rows"], moved["rows"])),
        }
        return column if budget.takes(column) else counts_only(column, "size")

    named = set(redactor.names(column["name"] for column in columns))
    return [shown(column) for column in columns if column["name"] in named]


def learned_values(
    document: dict[str, Any], columns: Sequence[str], redactor: PageRedactor, budget: Budget
) -> list[dict[str, Any]]:
    """For each step in order, its method, and what it learned by column or as a whole.

    The other settings stay out, as they may list a column's values.
    """
    known = {*columns, *document["columns"]}
    secret = [column for column in known if redactor.hides(column)]
    # Any step may have learned from the target.
    barred = redactor.withholds_all or redactor.hides(document["target"] or "")
    names = [json.dumps(column) for column in {*secret, *redactor.hidden}]

    def shown(value: Any) -> Any:
        if barred or (names and any(map(json.dumps(value).__contains__, names))):
            return None
        return short if budget.takes(short := shortened(value)) else None

    steps = []
    for step in document["steps"]:
        settings, learned = step["settings"], step["learned"]
        entry: dict[str, Any] = {"method": shortened(settings.get("method")), "columns": {}, "whole": None}
        # A variable may name a sensitive column.
        reads = _reads(settings, redactor) or ("variables" in step and redactor.hidden)
        if isinstance(learned, dict) and step["step"] not in _SHOWN_ELSEWHERE and not reads:
            if 2 * len(known & learned.keys()) >= len(learned):
                entry["columns"] = {
                    c: shown(learned[c]) for c in learned if c in known and not redactor.hides(c)
                }
            elif not redactor.hidden:
                entry["whole"] = shown(learned)
        steps.append(entry)
    return steps


def _reads(settings: dict[str, Any], redactor: PageRedactor) -> bool:
    """Whether a setting other than `columns`, such as `by` or `using`, names a sensitive column."""
    others = f"_{normalise(str([value for key, value in settings.items() if key != 'columns']))}_"
    return any(f"_{column}_" in others for column in redactor.hidden)


def quarantined(rows: Relation, redactor: PageRedactor, budget: Budget) -> dict[str, Any]:
    counts = rows.fetch(
        "SELECT _reason, _source, count(*) FROM {rows} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT {most}",
        most=_MOST_REASONS,
    )
    columns = redactor.names(column for column in rows.types if column != ORDER)
    cells = [literal(HIDDEN) if redactor.hides(column) else _text(column) for column in columns]
    most = min(MOST_ROWS, _MOST_CELLS // len(columns))
    parts = [rows] if rows.count() <= most else _by_reason(rows, [reason for reason, *_ in counts])
    found = [
        part.fetch("SELECT {cells} FROM {rows} LIMIT {most}", cells=cells, most=most // len(parts))
        for part in parts
    ]
    # Interleaved, so that every reason has rows even if the budget cuts the list short.
    in_turns = filter(None, chain.from_iterable(zip_longest(*found)))
    return {
        "reasons": reasons(counts, redactor),
        "columns": columns,
        "rows": list(takewhile(budget.takes, in_turns)),
    }


def _by_reason(rows: Relation, ranked: list[str]) -> list[Relation]:
    distinct = list(dict.fromkeys(ranked))
    own = distinct[:_REASONS_WITH_OWN_ROWS]
    others = [rows.where(sql("_reason NOT IN ({own})", own=own))] if distinct != own else []
    return [*(rows.where(sql("_reason = {reason}", reason=reason)) for reason in own), *others]


def _text(column: str) -> Sql:
    parts = {"text": cast(name(column), "VARCHAR"), "most": LONGEST_VALUE}
    return case(
        [(sql("length({text}) > {most}", **parts), sql("left({text}, {most}) || '…'", **parts))],
        parts["text"],
    )
