"""Random sequences of nights give the tables of a plain model of the rules.

PREPLINE_SEQUENCES asks for that many, from the seed PREPLINE_SEED or else from one that changes daily.
"""

import json
import os
import random
import shutil
from collections import defaultdict
from copy import deepcopy
from datetime import date
from itertools import count, groupby, pairwise

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from load_model import File, Model, Refused, Row, Rules, multiset

from prepline import Pipeline

MORE = int(os.environ.get("PREPLINE_SEQUENCES", 0))
FIRST_SEED = int(os.environ.get("PREPLINE_SEED", date.today().toordinal() * 10_000 if MORE else 0))
NIGHTS = 6
# Cut short, 12 is the key of another row, and 125 another row's value.
IDS, VALUES = (1, 2, 3, 12), (10, 12, 125)


class Project:
    """A `pipeline.yaml` with one table, the files that arrive for it, and its model."""

    def __init__(self, folder, name, chance):
        self.folder, self.name, self.chance = folder / name, name, chance
        load = chance.choice(["append"] * 6 + ["merge"] * 3 + ["history"] * 4 + ["replace"])
        merges = load in ("merge", "history")
        self.rules = Rules(load, merges or (load == "append" and chance.random() < 0.35))
        self.rules.cursor = merges and chance.random() < 0.3
        self.rules.deletes = merges and chance.random() < 0.25
        self.rules.overlap = chance.choice([None, "skip", "skip", "keep"]) if load == "append" else None
        self.parquet, self.id_last = chance.random() < 0.2, chance.random() < 0.4
        self.source, self.edits, self.factor, self.value_column = "s", 0, 1, "v"
        self.labels = {1: "one", 2: "two"}
        self.files, self.texts, self.archive, self.cut = {}, {}, [], {}
        self.clock, self.last_id = count(1_700_000_000), 12
        self.model, self.releases, self.published = Model(), [], None
        self.only_arrivals, self.storage = True, chance.choice([None, "../tables"])
        self.write(self._name(0), self._rows() or [Row(1, 10, 1)])
        # Without any rows a snapshot blocks, which other tests show.
        self.fixed = set(self.files) if self.rules.deletes or load == "replace" else set()

    def _name(self, number=None):
        number = self.chance.choice([next(self.clock) % 1000] * 3 + [0]) if number is None else number
        folder = f"day={self.chance.randint(1, 3)}/" if self.parquet else ""
        name = (
            f"in/{folder}{number:03}-{self.chance.randrange(100):02}.{'parquet' if self.parquet else 'csv'}"
        )
        return self._name() if name in self.files else name

    def _rows(self):
        size, pick = self.chance.choice([0, 1, 1, 2, 3, 4, 5]), self.chance.choice
        if self.rules.load == "append" and (self.rules.keyed or self.chance.random() < 0.4):
            self.last_id += size
            return [Row(self.last_id - back, pick(VALUES), 1) for back in range(size)]
        return [
            Row(pick(IDS), pick(VALUES), pick((1, 2, 3)) if self.rules.cursor else 1) for _ in range(size)
        ]

    def _line(self, row):
        return (
            f"2024-05-0{row.at},{row.v},{row.id}\n"
            if self.id_last
            else f"2024-05-0{row.at},{row.id},{row.v}\n"
        )

    def write(self, name, rows, cut=0, column=None):
        """`cut` is how many characters are still to be written."""
        column, path = column or self.value_column, self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        part = int(name.split("=")[1][0]) if self.parquet else None
        rows = [row._replace(part=part) for row in rows]
        self.texts[name] = rows, column
        self.cut.pop(name, None)
        if self.parquet:
            values = {"id": [row.id for row in rows], column: [row.v for row in rows]}
            days = pa.array([date(2024, 5, row.at) for row in rows], pa.date32())
            pq.write_table(
                pa.table({"at": days, **{c: pa.array(v, pa.int64()) for c, v in values.items()}}), path
            )
            content = f"{column}{[row[:3] for row in rows]}."
        else:
            content = (f"at,{column},id\n" if self.id_last else f"at,id,{column}\n") + "".join(
                map(self._line, rows)
            )
            if cut and rows:
                content, self.cut[name] = content[:-cut], True
                cells = [int(cell) if cell else None for cell in content.splitlines()[-1].split(",")[1:]]
                last = [Row(*cells[:: -1 if self.id_last else 1], rows[-1].at)] if len(cells) == 2 else []
                rows = rows[:-1] + last
            path.write_text(content)
        self.files[name] = File(content, rows, next(self.clock), part, column)
        os.utime(path, (self.files[name].modified,) * 2)

    def _some_file(self, *, whole=True):
        names = sorted(n for n in self.files.keys() - self.fixed if not (whole and n in self.cut))
        return self.chance.choice(names) if names else None

    def _cut(self):
        return self.chance.choice([0, 0, 0, 0, 1, 2, 2, 3, 4, 6])

    def new_file(self):
        self.write(self._name(), self._rows(), self._cut())

    def repeated_file(self):
        """All or part of an earlier file, perhaps with more rows before or after it."""
        rows, _ = self.chance.choice([*self.texts.values(), *(texts for _, _, texts, _ in self.archive)])
        some = self.chance.choice([rows, rows, rows[1:], rows[:-1], rows[-3:]])
        before, after = (self._rows() if self.chance.random() < 0.4 else [] for _ in range(2))
        self.write(self._name(), before + some + after, self._cut())

    def grow(self):
        if name := self._some_file(whole=False):
            rows, column = self.texts[name]
            more = self._rows()
            self.only_arrivals &= not self.parquet
            self.write(name, rows + more, self._cut() if more and not self._merged_twice(name) else 0, column)

    def finish_writing(self):
        for name in list(self.cut):
            self.write(name, self.texts[name][0], 0, self.texts[name][1])

    def rewrite(self):
        if name := self._some_file():
            rows, new = self.texts[name][0], self._rows()
            rows = self.chance.choice(
                [new, new + rows, rows[1:] + new, rows[::-1], rows[:1] + new + rows[1:]]
            )
            self.only_arrivals = False
            self.write(name, rows, 0 if self._merged_twice(name) else self._cut())

    def _merged_twice(self, name):
        """Where a cut line of a rewritten file meets another file's key, the rules leave the winner open."""
        others = self.archive or len(self.files) > 1 or len(self.model.known) > 1
        return self.rules.load != "append" and not self.only_arrivals and others

    def archive_a_file(self):
        if name := self._some_file():
            path = self.folder / f"archived-{next(self.clock)}"
            (self.folder / name).rename(path)
            self.archive.append((name, self.files.pop(name), self.texts.pop(name), path))

    def restore(self):
        if self.archive and self.archive[-1][0] not in self.files:
            name, self.files[name], self.texts[name], path = self.archive.pop()
            path.rename(self.folder / name)
            if self.rules.load != "append":
                # Its replaced rows were forgotten meanwhile, so a rewrite would merge them all again.
                self.fixed.add(name)

    def reuse_a_name(self):
        if self.archive and (name := self.archive[-1][0]) not in self.files:
            self.only_arrivals = False
            self.write(name, self.chance.choice([self.archive[-1][2][0], self._rows()]))

    def rename(self):
        if (old := self._some_file(whole=False)) and (new := self._name()) not in self.files:
            (self.folder / new).parent.mkdir(exist_ok=True)
            (self.folder / old).rename(self.folder / new)
            part, file = int(new.split("=")[1][0]) if self.parquet else None, self.files.pop(old)
            rows = [row._replace(part=part) for row in file.rows]
            self.files[new] = File(file.content, rows, file.modified, part, file.value_column)
            self.texts[new] = self.texts.pop(old)
            if self.cut.pop(old, None):
                self.cut[new] = True

    def touch(self):
        if name := self._some_file():
            self.write(name, self.texts[name][0], 0, self.texts[name][1])

    def rename_the_column(self):
        if self.rules.load != "replace":
            self.value_column = "w"
            self.new_file()

    def edit_the_source(self):
        self.edits += 1

    def rename_the_source(self):
        self.source = f"s{next(self.clock)}"

    def edit_a_step(self):
        self.factor += 1

    def change_the_lookup(self):
        self.labels[self.chance.choice(IDS)] = f"label {next(self.clock)}"

    def change_the_store(self):
        self.storage = None if self.storage else self.chance.choice(["../tables", "tables"])

    def settle(self, refusal):
        """What someone would do about the message."""
        if "rename" in refusal.args:
            self.rules.renames = True
        elif "the key (id)" not in refusal.args:
            self.rules.overlap = self.chance.choice(["skip", "skip", "keep"])
        elif self.cut:
            self.finish_writing()
        else:
            self.archive_a_file()

    def pipeline(self):
        rules, name = self.rules, self.name
        source = {"path": "in/*/*.parquet" if self.parquet else "in/*.csv", "missing": [f"edit {self.edits}"]}
        source["types"] = {"id": "bigint", "v": "bigint", "at": "date"}
        source |= {} if self.parquet else {"delimiter": ",", "header": 1}
        source |= {"overlap": rules.overlap, "cursor": "at" if rules.cursor else None}
        source["rename"] = {"w": "v"} if rules.renames else {}
        table = {"from": self.source, "load": rules.load, "deletes": rules.deletes, "max_quarantined": 1}
        table["key"] = ["id"] if rules.keyed else []
        table["integrate"] = [{"join": {"with": "labels", "using": ["id"]}}]
        table["transform"] = [{"derive": {"times": f"v * {self.factor}"}}]
        labels = {**self.labels, **{row.id: self.labels.get(row.id, "other") for row in self._first_rows()}}
        (self.folder / "labels.csv").write_text(
            "id,label\n" + "".join(f"{k},{v}\n" for k, v in labels.items())
        )
        self.labels = labels
        sources = {self.source: source, "labels": "labels.csv"}
        spec = {"warehouse": "../w.duckdb", "sources": sources, "tables": {name: table}}
        spec["storage"] = self.storage
        (self.folder / "pipeline.yaml").write_text(json.dumps(spec))
        return Pipeline.from_file(self.folder / "pipeline.yaml")

    def _first_rows(self):
        """A join that matches no row at all blocks."""
        return [Row(id, 0, 1) for id in range(60)]

    def night(self):
        model, refusal = deepcopy(self.model), None
        try:
            model.night(self.files, self.rules)
        except Refused as refused:
            refusal = refused
        report = self.pipeline().run(direct=True, raise_on_failure=False, refit=self.chance.random() < 0.05)
        if refusal:
            assert report.status == "blocked", (refusal, report.error)
            assert [word for word in refusal.args if word not in report.error] == [], report.error
            return self.settle(refusal)
        assert report.ok, report.error
        assert report.tables[self.name].kept == report.tables[self.name].expected
        self.model = model
        self.published = [
            (*row, row.v and row.v * self.factor, self.labels.get(row.id)) for row in model.table(self.rules)
        ]
        if report.status == "published":
            self.releases.append((model, self.published))
        return None

    def roll_back(self):
        if len(self.releases) > 1:
            self.pipeline().rollback()
            self.releases = [self.releases[-2]]
            self.model, self.published = self.releases[0]

    def check(self, connection):
        columns = f'id, v, day("at"), {"day" if self.parquet else "NULL"}'
        rows = connection.execute(f"SELECT {columns}, times, label FROM {self.name}").fetchall()
        assert multiset(rows) == multiset(self.published)
        if self.rules.load == "history":
            times = "epoch_us(_valid_from), epoch_us(_valid_to), day(_valid_from)"
            query = f"SELECT {columns}, {times} FROM {self.name}_history ORDER BY _valid_from"
            self._check_history(connection.execute(query).fetchall())

    def _check_history(self, versions):
        by_key, loaded = defaultdict(list), defaultdict(list)
        for *row, start, end, day in versions:
            by_key[row[0]].append((Row(*row), start, end, day))
        assert multiset(row[:4] for row in versions if row[5] is None) == multiset(
            r[:4] for r in self.published
        )
        for row in self.model.rows():
            loaded[row.id].append(row)
        for key, own in by_key.items():
            assert all(end is None or start < end for _, start, end, _ in own)
            assert all(a[2] <= b[1] if self.rules.deletes else a[2] == b[1] for a, b in pairwise(own))
            if self.rules.deletes or not self.only_arrivals or self.edits:
                continue
            if self.rules.cursor:
                assert [day for *_, day in own] == sorted({row.at for row in loaded[key]})
            else:
                assert [row for row, *_ in own] == [row for row, _ in groupby(loaded[key])]


EVENTS = {
    Project.new_file: 10,
    Project.repeated_file: 12,
    Project.grow: 5,
    Project.finish_writing: 8,
    Project.rewrite: 5,
    Project.archive_a_file: 5,
    Project.restore: 2,
    Project.reuse_a_name: 2,
    Project.rename: 3,
    Project.touch: 1,
    Project.rename_the_column: 1,
    Project.edit_the_source: 2,
    Project.rename_the_source: 1,
    Project.edit_a_step: 1,
    Project.change_the_lookup: 2,
    Project.change_the_store: 3,
    Project.roll_back: 2,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + (MORE or 12)))
def test_a_sequence_of_nights_gives_the_tables_of_the_model(tmp_path, seed):
    chance = random.Random(seed)
    projects = [Project(tmp_path, name, chance) for name in ("shop", "crm")[: chance.choice([1, 1, 1, 2])]]
    for night in range(NIGHTS + len(projects) - 1):
        project = projects[night] if night < len(projects) else chance.choice(projects)
        for event in chance.choices(
            [*EVENTS], EVENTS.values(), k=chance.randint(1, 3) if project.releases else 0
        ):
            event(project)
            print(f"  {event.__name__}")
        print(f"night {night} of {project.name}: {project.rules}", *project.files.items(), sep="\n    ")
        project.night()
        with duckdb.connect() as connection:
            connection.execute(
                f"SET TimeZone = 'UTC'; ATTACH '{tmp_path / 'w.duckdb'}' AS w (READ_ONLY); USE w"
            )
            for each in projects:
                if each.releases:
                    each.check(connection)
    shutil.rmtree(tmp_path)
