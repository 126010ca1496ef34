"""With steps that learn, gates, a split and a cube, the fast path and a rebuild both give a model's table."""

import os
import shutil
import tempfile
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from projects import OneTable, entries

# A row is its key, a value, a shop and a version, and then a serial number that no other row has.
ROWS = st.lists(
    st.tuples(
        st.integers(1, 7),
        st.sampled_from([None, "bad", 0, 1, 2, 5, 8, 9]),
        st.integers(1, 3),
        st.integers(1, 3),
    ),
    min_size=1,
    max_size=4,
)
SOME = st.integers(0, 9)


@dataclass
class Release:
    """What the warehouse should know."""

    rows: list = field(default_factory=list)
    """Every readable row that was loaded, as it came."""
    unreadable: dict = field(default_factory=dict)
    """By file."""
    loaded: set = field(default_factory=set)
    mean: float | None = None
    learned_under: tuple = ()
    sides: dict = field(default_factory=dict)
    table: list = field(default_factory=list)


class Loads(RuleBasedStateMachine):
    ways = Counter()

    @initialize(load=st.sampled_from(["merge", "append", "history"]), cursor=st.booleans(), rows=ROWS)
    def start(self, load, cursor, rows):
        self.load, self.by_cursor, self.limit, self.serial = load, cursor and load != "append", 8, 0
        self.cities, self.files, self.releases = {1: "Ulm", 2: "Bern"}, {}, [Release()]
        self.rule = {"where": "v < 8"}
        self.p = p = OneTable(
            Path(tempfile.mkdtemp()),
            {"path": "in/*.csv", "types": {"v": "bigint"}, **({"cursor": "version"} if cursor else {})},
            load=load,
            key=["id"],
            allow_empty=True,
            integrate=[
                *([{"dedupe": {"by": ["id"], "keep": "last"}}] if load == "append" else []),
                {"join": {"with": "shops", "using": ["shop"]}},
            ],
            split={"test": 0.3},
            clean=[{"impute": {"columns": ["v"], "method": "mean"}}, {"filter": {"where": "v <> 1"}}],
            expect={
                "extract": [{"check": self.rule, "on_fail": "quarantine"}],
                "integrate": [{"check": {"where": "count(*) <> 5"}, "on_fail": "warn"}],
            },
        )
        p.spec["sources"]["shops"] = "shops.csv"
        measures = {"n": "count(*)", "total": "sum(serial)"}
        p.spec["cubes"] = {"c": {"from": "t", "dimensions": {"place": ["city"]}, "measures": measures}}
        self._write_shops()
        # Rows that no event touches, so that there is always something to learn from.
        self.new_file([(key, 2 * key - 40, 1, 1) for key in (21, 22, 23)])
        self.files[0]["fixed"] = True
        self.new_file(rows)

    def teardown(self):
        if hasattr(self, "p"):
            shutil.rmtree(self.p.folder)

    def _numbered(self, rows):
        self.serial += len(rows)
        return [(*row, self.serial - back) for back, row in enumerate(rows)]

    def _write(self, file):
        lines = (",".join("" if cell is None else str(cell) for cell in row) for row in file["rows"])
        self.p.write(file["name"], "id,v,shop,version,serial", *lines)

    def _write_shops(self):
        self.p.write("shops.csv", "shop,city", *(f"{shop},{city}" for shop, city in self.cities.items()))

    def _pick(self, choice):
        files = [file for file in self.files.values() if not (file.get("gone") or file.get("fixed"))]
        return files[choice % len(files)] if files else None

    @rule(rows=ROWS, place=SOME)
    def new_file(self, rows, place=0):
        file = {"rows": self._numbered(rows), "name": f"in/{place}-{self.serial}.csv"}
        self.files[len(self.files)] = file
        self._write(file)
        self.run()

    @rule(choice=SOME, rows=ROWS, now=st.booleans())
    def grow(self, choice, rows, now):
        if file := self._pick(choice):
            file["rows"] += self._numbered(rows)
            self._write(file)
            if now:
                self.run()

    @rule(choice=SOME, rows=ROWS)
    def rewrite(self, choice, rows):
        """The rows of some keys are taken out, and others put in front. Under `append`, that blocks."""
        self.run()
        if (file := self._pick(choice)) and len(self.releases) > 1:
            before, rows = file["rows"], self._numbered(rows)
            if self.load == "append":
                kept = [row for row in before if row[1] != "bad" and (row[1] or 0) < self.limit]
                if len(kept) > 1:
                    self._write({**file, "rows": [row for row in before if row != kept[0]]})
                    assert "rewritten in part" in self.p.run("blocked").error
                    self._write(file)
                return
            file["rows"] = rows + [row for row in before if row[0] not in {new[0] for new in rows}]
            self._write(file)
            self.run()
            # No rollback could bring the file's earlier content back.
            del self.releases[:-1]

    @rule(choice=SOME, place=SOME)
    def rename(self, choice, place):
        if file := self._pick(choice):
            self.serial += 1
            earlier, file["name"] = file["name"], f"in/{place}-{self.serial}.csv"
            (self.p.folder / earlier).rename(self.p.folder / file["name"])

    @rule(choice=SOME)
    def remove(self, choice):
        if file := self._pick(choice):
            file["gone"] = True
            (self.p.folder / file["name"]).unlink()

    @rule(limit=st.sampled_from([7, 8, 9, 10]))
    def edit_the_rule(self, limit):
        self.limit, self.rule["where"] = limit, f"v < {limit}"
        self.run()

    @rule()
    def edit_the_source(self):
        self.p.source["missing"] = [f"nothing {self.serial}"]
        self.run()

    @rule(shop=st.integers(1, 3), city=st.sampled_from(["Ulm", "Graz"]))
    def change_the_joined_table(self, shop, city):
        self.cities[shop] = city
        self._write_shops()
        self.run()

    @rule()
    def blocked_run(self):
        self.p.table["expect"]["reduce"] = [{"check": {"where": "id < 0"}}]
        self.p.run("blocked")
        del self.p.table["expect"]["reduce"]
        assert self._published() == self.releases[-1].table

    @rule()
    def roll_back(self):
        if len(self.releases) > 2:
            self.p.pipeline().rollback()
            self.releases = self.releases[-3:-1]
            assert self._published() == self.releases[-1].table

    @rule(refit=st.booleans())
    def run(self, refit=False):
        report, release = self.p.run(None, refit=refit), self._after_reading()
        assert report.ok, report.error
        self.ways[report.tables["t"].details.get("way")] += 1
        sides = dict(self.p.query('SELECT id, _part = 1 FROM _prepline."t/sides"'))
        assert release.sides.items() <= sides.items()
        release.sides = sides
        counts, passed = self._step(release, refit)
        assert self._published() == release.table
        assert entries(report) == {entry: count for entry, count in counts.items() if count}
        self._check_the_rest(release, counts)
        if report.status == "published":
            assert any("count(*)" in warning for warning in report.warnings) == (passed == 5)
            self.releases.append(release)
        else:
            assert release.rows == self.releases[-1].rows

    def _after_reading(self):
        release = deepcopy(self.releases[-1])
        present = [(number, file) for number, file in self.files.items() if not file.get("gone")]
        for number, file in sorted(present, key=lambda item: item[1]["name"]):
            release.unreadable[number] = sum(row[1] == "bad" for row in file["rows"])
            release.rows += [row for row in file["rows"] if row[1] != "bad" and row not in release.loaded]
            release.loaded |= set(file["rows"])
        return release

    def _latest(self, rows):
        ranked = sorted(rows, key=lambda row: row[3]) if self.by_cursor else rows
        return list({row[0]: row for row in ranked}.values())

    def _step(self, release, refit):
        """Work out the table and its ledger from all rows, with no regard to what the last run did."""
        merged = release.rows if self.load == "append" else self._latest(release.rows)
        sound = [row for row in merged if (row[1] or 0) < self.limit]
        rows = self._latest(sound)
        setting = (self.limit, self.p.source.get("missing"))
        if refit or release.learned_under != setting:
            known = [row[1] for row in rows if release.sides[row[0]] and row[1] is not None]
            release.mean, release.learned_under = sum(known) / len(known), setting
        filled = [(key, release.mean if v is None else v, shop, serial) for key, v, shop, _, serial in rows]
        release.table = sorted(
            (key, round(v, 6), self.cities.get(shop), serial, release.sides[key])
            for key, v, shop, serial in filled
            if v != 1
        )
        quarantined = len(merged) - len(sound) + sum(release.unreadable.values())
        counts = {
            "kept": len(release.table),
            "quarantined": quarantined,
            "filtered": len(rows) - len(release.table),
        }
        read = len(release.rows) + sum(release.unreadable.values())
        return {**counts, "read": read, "merged": read - sum(counts.values())}, len(rows)

    def _published(self):
        return self.p.rows("id, round(v, 6), city, serial, _split = 'train'")

    def _check_the_rest(self, release, counts):
        assert self.p.rows("count(*)", "quarantine.t") == [(counts["quarantined"],)]
        cells = {}
        for _, _, city, serial, _ in release.table:
            n, total = cells.get(city, (0, 0))
            cells[city] = (n + 1, total + serial)
        assert {city: (n, total) for city, n, total in self.p.rows("city, n, total", "c.by_city")} == cells
        if self.load == "history":
            serials = self.p.rows("serial", "t_history WHERE _valid_to IS NULL")
            assert serials == sorted((row[3],) for row in release.table)
            assert self.p.rows("count(*) - count(DISTINCT serial)", "t_history") == [(0,)]


@pytest.mark.slow
def test_every_way_gives_the_table_of_the_model():
    """PREPLINE_COURSES asks for more courses, and for new ones."""
    more = int(os.environ.get("PREPLINE_COURSES", 0))
    chosen = settings(
        max_examples=more or 4, stateful_step_count=14, derandomize=not more, phases=[Phase.generate]
    )
    run_state_machine_as_test(Loads, settings=chosen)
    assert min(Loads.ways["difference"], Loads.ways["rebuild"]) > 5
