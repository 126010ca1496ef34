"""Small random pipelines, and a plain model of the rows that their tables hold.

Every row is `id: (k, v)`, and `k` never changes. A table gets only a `load` that cannot miss anything when runs
are left out, so its rows follow from those of its inputs.
"""

from collections import Counter
from dataclasses import dataclass, field

# How the rows of a source or a table change from night to night.
GROWS, CHANGES, SHRINKS = range(3)
SOURCES = {"files": GROWS, "events": GROWS, "items": CHANGES, "kinds": SHRINKS}
WITH_CURSOR = ("events", "items")
LOADS = {
    GROWS: ["replace", "append", "append", "append by key", "merge", "history", "deletes"],
    CHANGES: ["replace", "merge", "merge", "history", "deletes"],
    SHRINKS: ["replace", "deletes", "history with deletes"],
}
OPTIONS = {
    "replace": {},
    "append": {"load": "append"},
    "append by key": {"load": "append", "key": ["id"]},
    "merge": {"load": "merge", "key": ["id"]},
    "history": {"load": "history", "key": ["id"]},
    "deletes": {"load": "merge", "key": ["id"], "deletes": True},
    "history with deletes": {"load": "history", "key": ["id"], "deletes": True},
}
QUERIES = {
    "filter": "SELECT id, k, v FROM {0} WHERE id % 3 <> 0",
    "total": "SELECT k AS id, k, sum(v)::BIGINT AS v FROM {0} GROUP BY k",
    "join": "SELECT a.id, a.k, a.v + coalesce(b.v, 0) AS v FROM {0} AS a LEFT JOIN {1} AS b ON a.k = b.id",
    "union": "SELECT 2 * id AS id, k, v FROM {0} UNION ALL SELECT 2 * id + 1, k, v FROM {1}",
}


@dataclass
class Table:
    name: str
    shape: str
    origins: list[str]
    load: str
    publish: bool = True
    gate: str | None = None
    """Where a negative `v` blocks."""
    quarantines: bool = False
    refers_to: str | None = None
    on_fail: str = "block"
    joins: str | None = None
    """The table from whose row with the id `k` it adds the size of `v`."""

    @property
    def inputs(self):
        return [*self.origins, *filter(None, [self.on_fail == "quarantine" and self.refers_to, self.joins])]

    @property
    def follows_a_cursor(self):
        incremental = self.load != "replace" and "deletes" not in self.load
        return incremental and self.shape == "from" and self.origins[0] in WITH_CURSOR

    def declaration(self):
        origin = (
            {"from": self.origins}
            if self.shape == "from"
            else {"sql": QUERIES[self.shape].format(*self.origins)}
        )
        expect = {gate: [] for gate in ("extract", "clean", "integrate")}
        if self.gate:
            expect[self.gate].append({"check": {"where": "v >= 0"}})
        if self.quarantines:
            expect["clean"].append({"check": {"where": "id % 7 <> 0"}, "on_fail": "quarantine"})
        if self.refers_to:
            reference = {"column": "k", "to": f"{self.refers_to}.id"}
            expect["integrate"].append({"references": reference, "on_fail": self.on_fail})
        limits = {"max_quarantined": 1, "allow_empty": True, "publish": self.publish}
        if self.joins:
            join = {"with": self.joins, "on": {"k": "id"}, "columns": ["v"], "prefix": "their_"}
            total = {"v": "v + abs(coalesce(their_v, 0))"}
            origin["integrate"] = [{"join": join}, {"derive": total}, {"drop": {"columns": ["their_v"]}}]
        return origin | OPTIONS[self.load] | limits | {"expect": expect}

    def as_read(self, known):
        first, last = known[self.origins[0]], known[self.origins[-1]]
        if self.shape == "filter":
            return {id: row for id, row in first.items() if id % 3}
        if self.shape == "total":
            return {k: (k, sum(v for own, v in first.values() if own == k)) for k, _ in first.values()}
        if self.shape == "join":
            return {id: (k, v + last.get(k, (0, 0))[1]) for id, (k, v) in first.items()}
        if self.shape == "union":
            return {2 * id + odd: row for odd, rows in enumerate([first, last]) for id, row in rows.items()}
        return dict(first)

    def rows(self, known):
        """From the rows of its inputs, by name."""
        rows = {id: row for id, row in self.as_read(known).items() if id % 7 or not self.quarantines}
        if self.joins:
            rows = {id: (k, v + abs(known[self.joins].get(k, (0, 0))[1])) for id, (k, v) in rows.items()}
        if self.on_fail == "quarantine":
            return {id: (k, v) for id, (k, v) in rows.items() if k in known[self.refers_to]}
        return rows


def random_tables(chance):
    """In the order of building. The first has a row for each `k` that there should be."""
    tables = {"t0": Table("t0", "from", ["kinds"], chance.choice(LOADS[SHRINKS]))}
    changes = SOURCES | {"t0": SHRINKS}
    sources = [*chance.sample(list(SOURCES), 2), chance.choice(WITH_CURSOR)]
    for name in (f"t{number}" for number in range(1, chance.randint(4, 6))):
        shape = chance.choice(["from"] * 4 + list(QUERIES))
        origins = [
            chance.choice(sources if chance.random() < 0.5 or name == "t1" else list(tables)[-3:])
            for _ in range(2 if shape in ("join", "union") else 1)
        ]
        changes[name] = max(CHANGES * (shape in ("total", "join")), *(changes[origin] for origin in origins))
        table = Table(name, shape, origins, chance.choice(LOADS[changes[name]]))
        table.publish, table.quarantines = chance.random() < 0.8, chance.random() < 0.25
        table.gate = chance.choice([None, "extract", "clean", "integrate"])
        if chance.random() < 0.4:
            table.refers_to, table.on_fail = "t0", chance.choice(["block", "block", "quarantine"])
        if chance.random() < 0.4:
            table.joins, changes[name] = chance.choice(list(tables)), max(changes[name], CHANGES)
        changes[name] = SHRINKS if table.on_fail == "quarantine" else changes[name]
        tables[name] = table
    return tables


@dataclass(frozen=True)
class Built:
    """A table as a run left it."""

    rows: dict = field(default_factory=dict)
    sources: dict = field(default_factory=dict)
    """The rows that it has from each source."""
    cursor: int = 0


def build(table, before, tables, sources, positions, reload):
    """`positions` has the cursor's value of each id, by source."""
    seen, cursor = {name: dict(sources[name]) for name in table.origins if name in sources}, 0
    if table.follows_a_cursor:
        [source] = table.origins
        asked, at = reload.get(source, (before.cursor, None)), positions[source]
        first, last = asked or (0, None)
        read = {id: row for id, row in seen[source].items() if first <= at[id] <= (last or at[id])}
        seen[source] = before.sources.get(source, {}) | read
        cursor = before.cursor if reload.get(source) else max([before.cursor, *(at[id] for id in read)])
    return Built(table.rows({name: built.rows for name, built in tables.items()} | seen), seen, cursor)


def cube_of(rows):
    counts = Counter(k for k, _ in rows.values())
    return {k: (count, sum(v for own, v in rows.values() if own == k)) for k, count in counts.items()}
