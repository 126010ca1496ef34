"""Random sequences of partial runs on small pipelines end as full runs alone would have.

PREPLINE_SEQUENCES and PREPLINE_SEED work as in `test_stateful.py`.
"""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from itertools import count

import duckdb
import pytest
from graph_model import SOURCES, WITH_CURSOR, Built, build, cube_of, random_tables

from prepline import Pipeline
from prepline.warehouse.release import OWN_SCHEMA

MORE = int(os.environ.get("PREPLINE_SEQUENCES", 0))
FIRST_SEED = int(os.environ.get("PREPLINE_SEED", date.today().toordinal() * 10_000 if MORE else 0))
NIGHTS = 6
KINDS = (1, 2, 3, 4)


class Sources:
    def __init__(self, folder, chance):
        self.folder, self.chance = folder, chance
        self.rows = {name: {} for name in SOURCES}
        self.positions = {name: {} for name in WITH_CURSOR}
        self.ids, self.clock, self.broken = count(1), count(100, 100), set()
        self.behind_a_cursor = set()
        (folder / "in").mkdir()
        for name in WITH_CURSOR:
            self._execute(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, k INTEGER, v INTEGER, ts INTEGER)")
        for k in KINDS:
            self._put("kinds", k, k)
        self.new_rows()

    def declaration(self):
        types = {"types": dict.fromkeys(["id", "k", "v"], "BIGINT")}
        databases = {
            name: {"url": "sqlite:///db.sqlite", "table": name, "cursor": "ts"} for name in WITH_CURSOR
        }
        declared = {"files": {"path": "in/*.csv"}, "kinds": {"path": "kinds.csv"}, **databases}
        return {name: options | types for name, options in declared.items()}

    def new_rows(self):
        for name in ("files", *WITH_CURSOR):
            self._put(name, next(self.ids), self.chance.choice(KINDS))

    def late_row(self):
        name = self.chance.choice(WITH_CURSOR)
        behind = self.chance.randrange(1, max(self.positions[name].values()))
        self._put(name, next(self.ids), self.chance.choice(KINDS), at=behind)

    def changed_row(self, v=None):
        name = self.chance.choice(["items", "kinds"])
        id, (k, _) = self.chance.choice(list(self.rows[name].items()))
        self._put(name, id, k, v)

    def bad_row(self):
        self.changed_row(-10_000)

    def fix_behind_the_cursor(self):
        id, (k, _) = self.chance.choice(list(self.rows["items"].items()))
        self._put("items", id, k, at=self.positions["items"][id])

    def lost_kind(self):
        if len(self.rows["kinds"]) > 1:
            del self.rows["kinds"][self.chance.choice(list(self.rows["kinds"]))]
            self._write("kinds.csv", self.rows["kinds"])

    def break_a_source(self):
        if not self.broken:
            self.broken = {self.chance.choice(["kinds", *WITH_CURSOR])}

    def repair(self):
        self.broken = set()
        for k in KINDS:
            if self.rows["kinds"].get(k, (k, -1))[1] < 0:
                self._put("kinds", k, k)
        for id, (k, v) in self.rows["items"].items():
            if v < 0:
                self._put("items", id, k)

    def move_broken(self, *, away):
        for name in self.broken:
            old, new = (name, "away") if away else ("away", name)
            if name == "kinds":
                (self.folder / f"{old}.csv").rename(self.folder / f"{new}.csv")
            else:
                self._execute(f"ALTER TABLE {old} RENAME TO {new}")

    def _put(self, name, id, k, v=None, at=None):
        row = self.rows[name][id] = (k, v or self.chance.randint(1, 99))
        if name in WITH_CURSOR:
            self.behind_a_cursor |= {name} if at else set()
            at = self.positions[name][id] = at or next(self.clock)
            self._execute(f"REPLACE INTO {name} VALUES {(id, *row, at)}")
        elif name == "files":
            self._write(f"in/{id:03}.csv", {id: row})
        else:
            self._write("kinds.csv", self.rows[name])

    def _write(self, file, rows):
        (self.folder / file).write_text(
            "id,k,v\n" + "".join(f"{id},{k},{v}\n" for id, (k, v) in rows.items())
        )

    def _execute(self, statement):
        with closing(sqlite3.connect(self.folder / "db.sqlite", isolation_level=None)) as connection:
            connection.execute(statement)


EVENTS = {
    Sources.new_rows: 8,
    Sources.changed_row: 4,
    Sources.late_row: 3,
    Sources.fix_behind_the_cursor: 1,
    Sources.bad_row: 3,
    Sources.lost_kind: 3,
    Sources.break_a_source: 1,
    Sources.repair: 4,
}


class Project:
    def __init__(self, folder, chance):
        self.chance, self.warehouse = chance, folder / "w.duckdb"
        self.sources, self.tables = Sources(folder, chance), random_tables(chance)
        self.cubed = chance.choice([name for name, table in self.tables.items() if table.publish])
        self.inputs = {name: table.inputs for name, table in self.tables.items()} | {"cube": [self.cubed]}
        cube = {
            "from": self.cubed,
            "dimensions": {"k": ["k"]},
            "measures": {"n": "count(*)", "total": "sum(v)"},
        }
        spec = {
            "warehouse": "w.duckdb",
            "sources": self.sources.declaration(),
            "tables": {name: table.declaration() for name, table in self.tables.items()},
            "cubes": {"cube": cube},
        }
        self.spec, self.file = spec, folder / "p.yaml"
        self.choose_a_store()
        self.released, self.stored, self.previous = {}, {}, None

    def choose_a_store(self):
        self.file.write_text(json.dumps(self.spec | {"storage": self.chance.choice([None, "tables"])}))
        self.pipeline = Pipeline.from_file(self.file)

    def random_options(self):
        chance, options = self.chance, {"keep_going": self.chance.random() < 0.7}
        if chance.random() < 0.55:
            forms = ["{}", "{}", "{}+", "+{}"] if self.released else ["+{}"]
            options["select"] = [chance.choice(forms).format(n) for n in chance.sample(list(self.inputs), 2)]
        read = [s for s in SOURCES if any(s in self.inputs[name] for name in self._selected(options))]
        if read and chance.random() < 0.4:
            source, ends = chance.choice(read), None
            if source in WITH_CURSOR and source not in self.sources.broken and chance.random() < 0.75:
                ends = tuple(sorted(chance.choices(list(self.sources.positions[source].values()), k=2)))
            options["reload"] = {source: ends}
        return options | {"dry_run": chance.random() < 0.1}

    def run(self, **options):
        self.sources.move_broken(away=True)
        report = self.pipeline.run(direct=True, raise_on_failure=False, **options)
        self.sources.move_broken(away=False)
        print(
            f"run {options}: {report.status} {report.failed} {report.skipped} {report.stale} {report.error}"
        )
        selected, held = self._selected(options), {*report.failed, *report.skipped}
        self._check_causes(report, selected)
        if report.status in ("blocked", "failed") or options.get("dry_run"):
            self._check_release(built=[])
            return report
        built = [name for name in selected if name not in held]
        self.previous, self.released = (self.released, self.stored), self._after(built, options)
        self._check_release(built)
        assert self._out_of_step() <= set(report.stale)
        return report

    def roll_back(self):
        print("rollback")
        self.pipeline.rollback()
        self.released, self.stored = self.previous
        self._check_release(built=[])

    def _selected(self, options):
        chosen = set()
        for selector in options.get("select", self.inputs):
            name = selector.strip("+")
            chosen |= {name, *(self._above(name) if selector.startswith("+") else ())}
            chosen |= {
                other for other in self.inputs if selector.endswith("+") and name in self._above(other)
            }
        for name in reversed(self.inputs):
            hidden = (p for p in self.inputs[name] if p in self.tables and not self.tables[p].publish)
            chosen |= set(hidden) if name in chosen else set()
        return [name for name in self.inputs if name in chosen]

    def _above(self, name):
        return {
            t for parent in self.inputs[name] if parent in self.tables for t in (parent, *self._above(parent))
        }

    def _after(self, built, options):
        after, sources = dict(self.released), self.sources
        for name in built:
            if name == "cube":
                after[name] = Built(cube_of(after[self.cubed].rows))
            else:
                before, reload = after.get(name, Built()), options.get("reload", {})
                after[name] = build(self.tables[name], before, after, sources.rows, sources.positions, reload)
        return after

    def _check_causes(self, report, selected):
        """Nothing fails or is held back without a cause that was planted."""
        held = {*report.failed, *report.skipped}
        if not held:
            assert report.ok or "neither selected nor in the release" in report.error
        referring = any(table.refers_to for table in self.tables.values())
        for name in held:
            table = self.tables.get(name)
            assert name in selected
            if self._above(name) & held or self.sources.broken & set(self.inputs[name]):
                continue
            if name == "t0" or (table and table.refers_to):
                assert referring or table.gate
            else:
                assert table.gate
                assert "v >= 0" in report.error

    def _check_release(self, built):
        before, self.stored = self.stored, self._stored()
        assert self.stored.keys() == self.released.keys()
        for name in self.stored.keys() - built:
            assert self.stored[name] == before[name], name
        for name, (rows, *beside) in self.stored.items():
            assert rows == sorted((id, *row) for id, row in self.released[name].rows.items()), name
            if not (table := self.tables.get(name)):
                continue
            assert not table.gate or all(v >= 0 for *_, v in rows), name
            if table.refers_to:
                assert {k for _, k, _ in rows} <= self.released[table.refers_to].rows.keys(), name
            if "history" in table.load:
                assert [version[:3] for version in beside[-1] if version[-1] is None] == rows, name

    def _stored(self):
        """For each table, its rows, its quarantined rows and its history."""
        if not self.warehouse.exists():
            return {}
        with duckdb.connect() as connection:
            connection.execute(f"SET TimeZone = 'UTC'; ATTACH '{self.warehouse}' AS w (READ_ONLY); USE w")
            listed = connection.execute(
                "SELECT table_schema, table_name FROM information_schema.tables"
            ).fetchall()

            def rows(columns, schema, table):
                return connection.execute(f'SELECT {columns} FROM {schema}."{table}" ORDER BY ALL').fetchall()

            stored = {}
            for name, table in self.tables.items():
                schema, ending = ("main", "") if table.publish else (OWN_SCHEMA, "/unpublished")
                if (schema, name + ending) in listed:
                    beside = {
                        ("quarantine", name): "COLUMNS(*)::VARCHAR",
                        (schema, f"{name}_history{ending}"): "id, k, v, epoch(_valid_from), epoch(_valid_to)",
                    }
                    stored[name] = [rows("id, k, v", schema, name + ending)]
                    stored[name] += [rows(beside[place], *place) for place in beside if place in listed]
        if any(schema == "cube" for schema, _ in listed):
            cells = self.pipeline.cube("cube", by="k")[["k", "n", "total"]]
            stored["cube"] = [sorted(cells.itertuples(index=False, name=None))]
        return stored

    def _out_of_step(self):
        """The tables that differ from what their released parents would give."""
        known = {name: built.rows for name, built in self.released.items()}
        return {
            name
            for name, built in self.released.items()
            if built.rows
            != (
                cube_of(known[self.cubed])
                if name == "cube"
                else self.tables[name].rows(known | built.sources)
            )
        }

    def is_complete(self):
        """Whether each table holds what follows from the sources as they are now."""
        known = dict(self.sources.rows)
        for name, table in self.tables.items():
            known[name] = table.rows(known)
        return all(self.released[name].rows == known[name] for name in self.tables)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + (MORE or 2)))
def test_a_full_run_after_partial_ones_gives_what_full_runs_would_have(tmp_path, seed):
    chance = random.Random(seed)
    project = Project(tmp_path, chance)
    print(*project.tables.values(), f"cube of {project.cubed}", sep="\n")
    published = (
        project.run(**(project.random_options() if chance.random() < 0.25 else {})).status == "published"
    )
    for _ in range(NIGHTS):
        for event in chance.choices([*EVENTS], EVENTS.values(), k=chance.randint(1, 3)):
            event(project.sources)
            print(f"  {event.__name__}")
        if chance.random() < 0.3:
            project.choose_a_store()
        report = project.run(**project.random_options())
        if report.status == "published" and published and chance.random() < 0.25:
            project.roll_back()
        published = published or report.status == "published"
    project.sources.repair()
    report = project.run()
    assert (report.ok, report.stale) == (True, [])
    # Full runs too would have missed the rows that came or were fixed behind a cursor.
    if behind := project.sources.behind_a_cursor & {
        name for read in project.inputs.values() for name in read
    }:
        assert project.run(reload=dict.fromkeys(behind)).ok
    assert project.is_complete()
    assert project.run().status == "unchanged"
    shutil.rmtree(tmp_path)
