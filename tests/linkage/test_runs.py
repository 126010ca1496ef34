"""Ids, learned values and verdicts from one run to the next."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from people import COLUMNS, people
from support import relation

from prepline.engines.duck import DuckEngine
from prepline.errors import DataError
from prepline.execution import Dataset, Executor, Mode
from prepline.linkage.clusters import Groups, Verdicts, assign_ids, updated_register
from prepline.steps.integration.match import Match
from prepline.steps.scope import Catalog

MIRA, IAN, ZOE, TOM = (
    ("Mira Holt", "5550101"),
    ("Ian Pace", "5557342"),
    ("Zoe Brandt", "5559816"),
    ("Tom Ruiz", "5552678"),
)


class Loads(Catalog):
    """Runs of one table, each of which sees what the last one left."""

    def __init__(self, engine, key=("id",)):
        self.engine, self.key, self.kept, self.marked, self.warnings = engine, key, {}, [], []

    def state(self, name):
        return self.kept.get(name)

    def file(self, path):
        left, right, verdict = zip(*self.marked, strict=True)
        return relation({"left_row": left, "right_row": right, "verdict": verdict}, self.engine)

    def run(self, rows):
        """`rows` maps `source:id` to a name and a phone. Gives the entity of each."""
        cells = [(*label.split(":"), *values) for label, values in rows.items()]
        columns = dict(zip(["_source", "id", "name", "phone"], zip(*cells, strict=True), strict=True))
        step = Match(columns=["name", "phone"], verdicts="marked.csv" if self.marked else None)
        executor = Executor(catalog=self, warn=self.warnings.append)
        self.execution = executor.execute(Dataset.of(relation(columns, self.engine), self.key), [step])
        self.kept = {name: table.store() for name, table in self.execution.state.items()}
        found = self.execution.data.rows.fetch("SELECT _entity FROM {rows} ORDER BY _order")
        return {label: entity for label, (entity,) in zip(rows, found, strict=True)}


@pytest.mark.parametrize("key", [["id"], []])
def test_ids_last_as_rows_arrive_and_leave(engine, key):
    loads = Loads(engine, key)
    first = loads.run({"crm:1": MIRA, "crm:2": IAN, "shop:1": ZOE})
    assert sorted(first.values()) == [1, 2, 3]
    second = loads.run({"app:9": ("IAN PACE", "555-7342"), "app:1": TOM, "crm:2": IAN, "crm:1": MIRA})
    assert second == {"app:9": first["crm:2"], "app:1": 4, "crm:2": first["crm:2"], "crm:1": first["crm:1"]}
    assert loads.run({"shop:1": ZOE, "crm:2": IAN}) == {"shop:1": first["shop:1"], "crm:2": first["crm:2"]}


def test_entities_that_join_take_the_older_id_and_the_other_is_retired(engine):
    loads = Loads(engine)
    assert list(loads.run({"a:1": MIRA, "a:2": IAN, "a:3": ZOE}).values()) == [1, 2, 3]
    assert list(loads.run({"a:1": MIRA, "a:2": IAN, "a:3": MIRA}).values()) == [1, 2, 1]
    assert list(loads.run({"a:1": MIRA, "a:2": IAN, "a:3": MIRA, "a:4": TOM}).values()) == [1, 2, 1, 4]


@settings(max_examples=12)
@given(st.lists(st.dictionaries(st.integers(1, 6), st.integers(0, 3), min_size=1), min_size=2, max_size=4))
def test_an_id_is_new_or_was_a_members_own(runs):
    with DuckEngine() as engine:
        register, last, given_out = None, {}, set()
        for run in runs:
            roots = [min(other for other in run if run[other] == run[member]) for member in run]
            groups = relation({"id": list(run), "member": list(map(str, run)), "root": roots}, engine)
            entities = assign_ids(groups, register)
            register = updated_register(entities, register).store()
            found = dict(entities.fetch("SELECT id, entity FROM {rows}"))
            assert len(set(found.values())) == len(set(roots)) == len({(run[m], found[m]) for m in run})
            for entity in set(found.values()) & given_out:
                assert entity in [last.get(member) for member in run if found[member] == entity]
            last, given_out = last | found, given_out | set(found.values())


def test_verdicts_hold_through_clustering(engine):
    loads = Loads(engine)
    rows = {"a:1": MIRA, "a:2": MIRA, "a:3": MIRA, "a:4": IAN, "b:1": ZOE, "b:2": (None, None)}
    loads.marked = [
        ("a:1", "a:3", "Different"),
        ("b:1", "a:4", "same"),
        ("b:2", "b:1", "yes"),
        ("a:1", "a:4", None),
        ("a:1", "a:77", "same"),
    ]
    found = loads.run(rows)
    assert found["a:1"] == found["a:2"] != found["a:3"]
    assert found["a:4"] == found["b:1"] == found["b:2"] != found["a:1"]
    assert "1 verdict could not be applied" in loads.warnings[0]
    judged = "SELECT left_row, right_row, verdict, matched FROM {rows} WHERE verdict IS NOT NULL ORDER BY 1"
    assert loads.execution.beside["pairs"].fetch(judged) == [
        ("a:1", "a:3", "different", False),
        ("a:4", "b:1", "same", True),
        ("b:1", "b:2", "same", True),
    ]


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ([("a:1", "a:2", "perhaps")], "marked.csv: 'perhaps' is no verdict"),
        ([("a:1", "a:2", "same"), ("a:2", "a:3", "same"), ("a:3", "a:1", "no")], "'a:3', 'a:1' are marked"),
    ],
)
def test_bad_verdicts_are_refused(engine, marked, message):
    loads = Loads(engine)
    loads.marked = marked
    with pytest.raises(DataError, match=message):
        loads.run({"a:1": MIRA, "a:2": IAN, "a:3": ZOE})


def test_a_link_does_not_join_two_groups_that_contradict_each_other():
    groups = Groups(Verdicts())
    groups.join(1, 2)
    assert not groups.may_join(2, 3, {(2, 3): 5, (1, 3): -12})
    assert groups.may_join(2, 4, {(2, 4): 5, (1, 4): -1})


def fit_people(rows, threads, key):
    with DuckEngine(threads=threads) as engine:
        data = Dataset.of(relation({c: [row[c] for row in rows] for c in ["id", *COLUMNS]}, engine), key)
        result = Executor().run_one(data, Match(columns=COLUMNS))
        return (
            dict(result.data.rows.fetch("SELECT id, _entity FROM {rows}")),
            result.data.learned,
            result.report.details,
        )


@pytest.mark.parametrize("key", [["id"], []])
@pytest.mark.slow
def test_the_same_at_any_thread_count_and_row_order(key):
    rows = list(people(500))
    assert fit_people(rows, 1, key) == fit_people(rows[::-1], 2, key)


def test_learned_values_are_used_as_they_are(engine, monkeypatch):
    _, (learned,), _ = fit_people(list(people(300)), 1, ["id"])
    monkeypatch.setattr("prepline.linkage.resolve.fit", None)
    rows = list(people(60, seed=5))
    data = Dataset.of(relation({c: [row[c] for row in rows] for c in COLUMNS}, engine))
    result = Executor(Mode("apply", new_data=True)).run_one(data, learned)
    found = [entity for (entity,) in result.data.rows.fetch("SELECT _entity FROM {rows} ORDER BY _order")]
    truth = [row["person"] for row in rows]
    assert len(set(found)) == len(set(truth)) == len(set(zip(found, truth, strict=True)))
    assert result.data.learned == [learned]
