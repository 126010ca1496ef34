"""What holds for every step and method. A new one fails here until it has a case in `step_cases`."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from step_cases import CASES, KEY, TARGET, Lent, orders, other_tables, step_of, title
from support import Fitted, relation, values

from prepline.errors import DataError, PreplineError
from prepline.execution import Dataset, Executor
from prepline.execution.learned import dump_steps, load_steps
from prepline.names import ENTITY, ORDER, SPLIT
from prepline.recipe import Recipe
from prepline.sql import name as quoted
from prepline.steps.registry import built_in_modules, step_class

ROWS, NEW = orders(200), orders(30, seed=1)
FEATURES = ["amount", "weight", "hour", "city", "state", "tags"]
AWKWARD_NAMES = {
    "id": "Row #",
    "amount": 'a"b {x} %s',
    "weight": "select",
    "hour": "v",
    "city": "名前'; --",
    "state": "a.b\\c",
    "tags": "size",
    "label": "y",
}
AWKWARD_TEXTS = [
    "",
    " ",
    "O'Neil",
    '"',
    "{x}",
    "%_\\",
    "a\0b",
    "line\nbreak",
    "NULL",
    "ÄÖ🙂",
    "a" * 3000,
    "A",
    "a",
]

every_case = pytest.mark.parametrize("case", CASES, ids=title)


def on_new_data(but=lambda step: False):
    cases = [case for case in CASES if not (step_of(case).reshapes or but(step_of(case)))]
    return pytest.mark.parametrize("case", cases, ids=title)


def fit(case, table, engine, names=None):
    key, target, amount = ((names or {}).get(column, column) for column in (*KEY, TARGET, "amount"))
    outside = Lent(lambda columns: relation(columns, engine), other_tables(key, amount))
    return Fitted(step_of(case), table, engine, key=[key], target=target, outside=outside)


def changed(table, **columns):
    for column, new in columns.items():
        place = table.column_names.index(column)
        table = table.set_column(place, column, pa.array(new, table[column].type))
    return table


def leaves(value):
    if isinstance(value, dict):
        return [leaf for item in value.items() for leaf in leaves(item)]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def assert_same(found, expected):
    """Sums of floats may differ in their last digits."""
    for one, other in zip(leaves(found), leaves(expected), strict=True):
        assert one == other or (isinstance(other, float) and one == pytest.approx(other, rel=1e-9, abs=1e-9))


def assert_sound(fitted, rows_in):
    """Every row is accounted for, no value is NaN, and JSON holds what was learned."""
    [report] = fitted.reports
    left = rows_in + report.added - report.quarantined - report.merged - report.filtered
    assert fitted.data.rows.count() == left == len(fitted.data.rows.few([ORDER], left + 1))
    assert_no_nan(fitted.rows)
    assert json.loads(json.dumps(fitted.learned, allow_nan=False)) == fitted.learned


def assert_no_nan(rows):
    assert not any(isinstance(leaf, float) and math.isnan(leaf) for leaf in leaves(rows))


@pytest.mark.parametrize("name", built_in_modules())
def test_every_step_and_method_has_a_case(name):
    cases = [case[name] for case in CASES if name in case]
    method = step_class(name).model_json_schema()["properties"].get("method", {})
    methods = {choice for shape in method.get("anyOf", [method]) for choice in shape.get("enum", ())}
    assert cases
    assert methods <= {fields.get("method") for fields in cases}


@every_case
def test_ordinary_rows_in_any_order(case, engine):
    fitted = fit(case, ROWS, engine)
    assert_sound(fitted, len(ROWS))
    shuffled = fit(case, ROWS.take(np.random.default_rng(0).permutation(len(ROWS))), engine)
    assert_same(shuffled.learned, fitted.learned)

    def as_a_set(rows):
        # Entities are numbered as they arrive, and a fused row keeps the key of its first member.
        by_arrival = KEY if "fuse" in case else [ENTITY]
        columns = [data for column, data in rows.items() if column not in by_arrival]
        return sorted(zip(*columns, strict=True), key=repr)

    assert_same(as_a_set(shuffled.rows), as_a_set(fitted.rows))


@pytest.mark.slow
@every_case
@pytest.mark.parametrize("kind", ["empty", "one row", "all missing", "constant"])
def test_degenerate_rows_give_a_defined_result(case, kind, engine):
    table = {
        "empty": ROWS[:0],
        "one row": ROWS[:1],
        "all missing": changed(ROWS[:20], **{column: [None] * 20 for column in FEATURES}),
        "constant": changed(ROWS[:20], **{column: [ROWS[column][0].as_py()] * 20 for column in FEATURES}),
    }[kind]
    if "match" in case and kind == "constant":
        # Any answer but a refusal would make one entity of all rows, or pretend to have compared them.
        with pytest.raises(DataError, match="cannot tell rows apart"):
            fit(case, table, engine)
        return
    fitted = fit(case, table, engine)
    assert_sound(fitted, len(table))
    step = step_of(case)
    if step.learns and not step.learns_before_split and kind == "all missing":
        assert fitted.warnings
    if not step.reshapes:
        rows, _ = fitted.apply(NEW)
        assert len(rows["id"]) == len(NEW)
        assert_no_nan(rows)


@every_case
def test_infinities_and_nan_spoil_no_other_row(case, engine):
    amounts = [math.inf, -math.inf, math.nan, *ROWS["amount"].to_pylist()[3:]]
    fitted = fit(case, changed(ROWS, amount=amounts), engine)
    json.dumps(fitted.learned, allow_nan=False)
    if not step_of(case).reshapes:
        rows = list(zip(*fitted.rows.values(), fitted.rows["id"], strict=True))
        assert all(
            math.isfinite(leaf) for row in rows if row[-1] > 3 for leaf in row if isinstance(leaf, float)
        )
        assert_no_nan([row for row in rows if row[-1] < 2])


@pytest.mark.slow
@every_case
def test_awkward_names_change_nothing(case, engine):
    def renamed(value):
        if isinstance(value, dict):
            return {renamed(key): renamed(item) for key, item in value.items()}
        if not isinstance(value, str):
            return list(map(renamed, value)) if isinstance(value, list) else value
        return AWKWARD_NAMES.get(value) or re.sub(r"\bamount\b", quoted(AWKWARD_NAMES["amount"]).text, value)

    awkward = fit(renamed(case), ROWS.rename_columns(AWKWARD_NAMES), engine, AWKWARD_NAMES)
    plain = fit(case, ROWS, engine)
    # `unpivot` writes names as values.
    expected = [renamed(data) if column == "measure" else data for column, data in plain.rows.items()]
    assert_same(list(awkward.rows.values()), expected)


@pytest.mark.slow
@every_case
def test_awkward_values_stay_values(case, engine):
    texts = (AWKWARD_TEXTS * 5)[:60]
    table = changed(ROWS[:60], city=texts, state=sorted(texts), weight=[5e-324, -0.0, 1e15, 3] * 15)
    assert_sound(fit(case, table, engine), len(table))


@pytest.mark.slow
@every_case
def test_the_type_of_a_number_changes_nothing(case, engine):
    whole = pc.round(pc.divide(ROWS["amount"], 4)).cast(pa.int8())
    doubles, *others = (
        fit(case, ROWS.set_column(1, "amount", whole.cast(kind)), engine)
        for kind in (pa.float64(), pa.int8(), pa.decimal128(12, 4))
    )
    for fitted in others:
        assert_sound(fitted, len(ROWS))
    assert_same(others[0].rows, doubles.rows)


@pytest.mark.slow
@on_new_data(but=lambda step: step.step_name() in ("derive", "correct"))
def test_a_new_column_of_gaps_may_have_any_type(case, engine):
    fitted, gaps = fit(case, ROWS, engine), changed(NEW[:2], amount=[None] * 2, city=[None] * 2)
    # This is how a file, or a frame, gives a column in which it found no value.
    guessed = gaps.set_column(1, "amount", pa.nulls(2, pa.string())).set_column(
        4, "city", pa.nulls(2, pa.float64())
    )
    assert_same(fitted.apply(guessed)[0], fitted.apply(gaps)[0])


@every_case
def test_a_column_of_the_wrong_type_is_refused_by_name_or_works(case, engine):
    table = ROWS.set_column(1, "amount", pa.array(["1", "plenty"] * (len(ROWS) // 2)))
    try:
        assert_sound(fit(case, table, engine), len(table))
    except PreplineError as error:
        assert f"step {next(iter(case))}" in str(error)
        # The user's own SQL is judged by the engine, in its own words.
        if not {"filter", "derive"} & case.keys():
            assert isinstance(error, DataError)
            assert "'amount'" in str(error)
            assert "plenty" in str(error)


@on_new_data()
def test_new_rows_with_unseen_values_and_no_target_after_saving(case, engine):
    fitted = fit(case, ROWS, engine)
    new = changed(
        NEW, city=["Gotham", *NEW["city"].to_pylist()[1:]], state=["Ohio", *NEW["state"].to_pylist()[1:]]
    )
    rows, _ = fitted.apply(new.drop_columns(TARGET))
    assert list(rows) == [column for column in fitted.rows if column != TARGET]
    assert rows["id"] == NEW["id"].to_pylist()
    assert_no_nan(rows)

    fitted.steps = load_steps(json.loads(json.dumps(dump_steps(fitted.steps), allow_nan=False)))
    with_target, _ = fitted.apply(new)
    assert {column: with_target[column] for column in rows} == rows


@pytest.mark.slow
@on_new_data()
def test_new_rows_that_lack_a_needed_column_are_refused_by_name(case, engine):
    fitted = fit(case, ROWS, engine)
    whole, _ = fitted.apply(NEW)
    for column in {"amount", "weight", "city", "state"}.intersection(leaves(case)):
        try:
            rows, _ = fitted.apply(NEW.drop_columns(column))
        except DataError as error:
            assert repr(column) in str(error)
        else:
            assert rows == {other: data for other, data in whole.items() if other != column}


@pytest.mark.slow
@on_new_data(but=lambda step: step.learns_before_split)
def test_test_rows_shape_nothing_that_training_sees(case, engine):
    step, tests = step_of(case), 50
    split = pa.array(["train"] * (len(ROWS) - tests) + ["test"] * tests)
    train, test = ROWS[:-tests], ROWS[-tests:]
    relabelled = changed(test, label=["other"] * tests)
    altered = changed(
        relabelled, amount=pc.multiply(test["amount"], 9), weight=[-1] * tests, city=["Gotham"] * tests
    )
    first, second, third = (
        fit(case, pa.concat_tables([train, part]).append_column(SPLIT, split), engine)
        for part in (test, relabelled, altered)
    )
    assert_same(second.rows | {TARGET: None}, first.rows | {TARGET: None})
    if step.learns:
        assert_same(third.learned, first.learned)
    if step.row_wise:
        count = first.rows[SPLIT].count("train")
        assert_same(*([data[:count] for data in fitted.rows.values()] for fitted in (third, first)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::prepline.recipe.RecipeWarning")
@on_new_data(but=lambda step: step.inputs() or step.files())
def test_a_recipe_gives_the_rows_of_the_plan(case, engine):
    step = step_of(case)
    expected, _ = fit(case, ROWS, engine).apply(NEW)
    assert_same(Recipe([step], key=KEY, target=TARGET).fit(ROWS).transform(NEW).to_pydict(), expected)


@pytest.mark.slow
@every_case
def test_one_thread_and_two_agree(case, engine_with):
    # Rows in many small batches, which threads share out as they come.
    table = pa.Table.from_batches(relation(orders(1500), engine_with(1)).arrow().to_batches(50))
    results = []
    for engine in (engine_with(1), engine_with(2)):
        outside = Lent(lambda columns, engine=engine: relation(columns, engine), other_tables())
        data = Dataset.of(replace(engine.from_arrow(table), stored=True), KEY, TARGET)
        result = Executor(catalog=outside).run_one(data, step_of(case))
        results.append([result.learned.values, values(result.data.rows)])
    assert_same(*results)
