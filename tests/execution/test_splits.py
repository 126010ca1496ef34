from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import relation, values

from prepline.engines.duck import DuckEngine
from prepline.errors import Blocked
from prepline.execution.splitting import Splitter, balance
from prepline.spec.table import Split
from prepline.steps import Scope

ENGINES = [DuckEngine(threads=1), DuckEngine(threads=2)]
LABELS = st.lists(st.sampled_from(["a", "a", "b", "c", None]), min_size=1, max_size=80)


def marked(columns, engine=ENGINES[0], seed=0, key=(), **split):
    rows = relation(columns, engine)
    scope = Scope(rows.types, key, "y" if "y" in columns else None, seed)
    return Splitter(Split(**split), scope).mark(rows)


def sides(columns, **options):
    found = values(marked(columns, **options))
    return found.get("_split") or found["_fold"]


@given(LABELS, st.floats(0.05, 0.95), st.integers(0, 9))
def test_each_class_is_within_a_row_of_its_share_and_trains(labels, share, seed):
    tests = Counter(
        y for y, side in zip(labels, sides({"y": labels}, test=share, seed=seed)) if side == "test"
    )
    for label, count in Counter(labels).items():
        assert abs(tests[label] - count * share) <= 1
        assert tests[label] < count or set(labels) == {None}


@given(LABELS.filter(any), st.integers(2, 7))
def test_folds_are_even_by_class_and_in_total(labels, folds):
    found = sides({"y": labels}, folds=folds)
    for chosen in (set(labels), *({label} for label in set(labels))):
        counts = Counter(fold for y, fold in zip(labels, found) if y in chosen)
        sizes = [counts[fold] for fold in range(1, folds + 1)]
        assert max(sizes) - min(sizes) <= 1


@given(st.permutations(range(40)), st.sampled_from([int, str]))
def test_keyed_sides_depend_on_neither_order_nor_threads(order, kind):
    def by_key(ids, engine):
        columns = {"id": [kind(i) for i in ids], "y": [i % 3 for i in ids]}
        return dict(zip(ids, sides(columns, engine=engine, key=["id"], test=0.3)))

    assert by_key(order, ENGINES[1]) == by_key(range(40), ENGINES[0])


def test_every_row_is_as_likely_to_be_tested():
    held = Counter(
        row
        for seed in range(60)
        for row, side in enumerate(sides({"x": range(10)}, test=0.5, seed=seed))
        if side == "test"
    )
    assert all(15 <= held[row] <= 45 for row in range(10))


def test_worked_answers():
    labels = ["a"] * 6 + ["b"] * 5 + ["c"]
    found = sides({"y": labels}, test=0.25)
    assert (found.count("test"), found[-1]) == (3, "train")
    species = [0] * 50 + [1] * 50 + [2] * 50
    assert set(Counter(zip(species, sides({"y": species}, test=0.3))).values()) == {35, 15}
    assert set(Counter(zip(species, sides({"y": species}, folds=10))).values()) == {5}


@given(st.lists(st.integers(0, 25), min_size=2, max_size=80), st.sampled_from([{"test": 0.3}, {"folds": 3}]))
def test_a_group_stays_on_one_side(groups, split):
    found = sides({"_entity": groups, "y": [row % 2 for row in range(len(groups))]}, **split)
    assert len(set(zip(groups, found))) == len(set(groups))


def test_groups_come_near_their_shares():
    columns = {"g": [row // 3 for row in range(900)], "y": [row // 450 for row in range(900)]}
    assert sides(columns, test=0.3, group="g").count("test") == 270
    assert set(Counter(sides(columns, folds=5, group="g")).values()) == {180}


def test_a_rule_takes_whole_groups_and_a_gap_trains():
    columns = {"_entity": [1, 1, 2, 3], "day": [1, 9, 2, None]}
    assert sides(columns, test_where="day > 5") == ["test", "test", "train", "train"]
    assert sides(columns, test_where="day > 5", group=False) == ["train", "test", "train", "train"]


def test_a_class_that_training_lacks_blocks_and_a_large_share_warns():
    with pytest.raises(Blocked, match="no training row has 'b'"):
        balance(marked({"y": ["a", "b"]}, test_where="y = 'b'"), ["y"], print)
    warnings = []
    balance(marked({"x": range(10)}, test=0.7), [], warnings.append)
    assert "70%" in warnings[0]
