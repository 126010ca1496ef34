import csv
import json
import random
import re
import sqlite3
from datetime import date, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import command
from ruamel.yaml import YAML
from support import public_data

from prepline import Pipeline
from prepline.errors import DataError, UsageError
from prepline.scaffold import write_project
from prepline.scaffold.starter import PIPELINE, starter_project
from prepline.scaffold.yaml_text import comment, flow

pytestmark = pytest.mark.slow

SUGGESTION = re.compile(r"(?m)^( +)# (?=- |\w+_cube: )")


def init(folder, *data, target=None, settings=()):
    files, _ = starter_project(list(map(str, data)), settings, folder, target, lambda message: None)
    write_project(folder, files)
    return folder / PIPELINE


def run(file):
    return Pipeline.from_file(file).run(direct=True, raise_on_failure=False)


def publish(file):
    pipeline = Pipeline.from_file(file)
    pipeline.run(direct=True)
    for query in (file.parent.parent / "warehouse").glob("*.sql"):
        pipeline.query(query.read_text())
    return pipeline


def switch_on(file):
    file.write_text(SUGGESTION.sub(r"\1", file.read_text()))
    return file


def orders(start=0, rows=400):
    draw = random.Random(start)
    days = [date(2024, 1, 1) + timedelta(i // 10) for i in range(start, start + rows)]
    return pd.DataFrame(
        {
            "order_id": range(start, start + rows),
            "month": [day.month for day in days],
            "ordered": days,
            "shipped": [day + timedelta(draw.randint(1, 5)) for day in days],
            "email": [f"user{draw.randrange(9999)}@example.org" for _ in days],
            "channel": draw.choices(["web", "store", "phone"], k=rows),
            "city": draw.choices(["Leeds", "York", "Bath", "Hull"], k=rows),
            "weight": [None if draw.random() < 0.1 else round(draw.gauss(20, 4), 1) for _ in days],
            "price": [round(draw.lognormvariate(4.5, 0.5), 2) for _ in days],
            "meter": [1000.5 + 7 * i for i in range(start, start + rows)],
        }
    )


def swapped(a, b):
    return lambda frame: frame.rename(columns={a: b, b: a})[frame.columns]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    orders().to_csv(folder / "orders.csv", index=False)
    return folder / "orders.csv", publish(init(folder, folder / "orders.csv"))


@pytest.mark.parametrize(
    ("spoil", "passes"),
    [
        (lambda frame: frame, True),
        (lambda frame: frame.sort_values("price").assign(more=1), True),
        (lambda frame: frame.assign(price=frame.price * 100), False),
        (lambda frame: frame.assign(weight=frame.weight * 2.2), False),
        (lambda frame: frame.assign(city=frame.city.where(frame.index % 3 > 0)), False),
        (lambda frame: frame.assign(weight=frame.weight.where(frame.index % 3 > 0)), False),
        (swapped("channel", "city"), False),
        (swapped("email", "channel"), False),
        (swapped("weight", "price"), False),
        (swapped("ordered", "shipped"), False),
    ],
)
def test_the_suite_judges_a_much_later_batch(loaded, spoil, passes):
    data, pipeline = loaded
    spoil(orders(9_000)).to_csv(data, index=False)
    report = pipeline.run(direct=True, dry_run=True, raise_on_failure=False)
    assert report.status == ("passed" if passes else "blocked")


def test_the_upper_half_of_a_sorted_table_passes(tmp_path):
    frame, data = orders().sort_values("price"), tmp_path / "orders.csv"
    frame["tax"] = frame.price / 5 + frame.order_id % 7
    frame["boxes"] = (frame.price // 100 + 1).astype(int)
    frame[:200].to_csv(data, index=False)
    file = init(tmp_path, data)
    frame[200:].to_csv(data, index=False)
    assert run(file).status == "published"


def dirty_orders():
    frame = orders(rows=200).assign(shop="main", size=[*map(str, range(199)), "big"])
    frame["county"] = frame.city.map({"Leeds": "West", "York": "North", "Bath": "South", "Hull": "North"})
    frame.loc[[1, 2], "channel"], frame.loc[3, "channel"], frame.loc[4, "channel"] = "?", "WEB", "stroe"
    frame.loc[5, "county"], frame.loc[[6, 7], "price"] = "Elsewhere", 99999
    return pd.concat([frame, frame.tail(1)])


def test_nothing_is_lost_until_a_suggestion_is_switched_on_and_each_works(tmp_path):
    frame = dirty_orders()
    frame.to_csv(tmp_path / "orders.csv", index=False)
    file = init(tmp_path, tmp_path / "orders.csv")
    kept = publish(file).table("orders")
    assert (len(kept), list(kept.channel), kept.weight.isna().sum()) == (
        201,
        list(frame.channel),
        frame.weight.isna().sum(),
    )
    text = file.read_text()
    steps = {re.match(r"[- ]*(\w+)", text[found.end() :])[1] for found in SUGGESTION.finditer(text)}
    assert steps == {
        "dedupe",
        "replace",
        "derive",
        "fix_spelling",
        "repair",
        "outliers",
        "impute",
        "drop",
        "orders_cube",
    }
    for found in SUGGESTION.finditer(text):
        file.write_text(text[: found.start()] + found[1] + text[found.end() :])
        assert run(file).status == "published"
    file.write_text(text)
    clean = publish(switch_on(file)).table("orders")
    assert (len(clean), set(clean.channel), clean.weight.isna().sum()) == (200, {"web", "store", "phone"}, 0)
    assert "Elsewhere" not in set(clean.county)
    assert "shop" not in clean


def test_a_training_set_is_numeric_and_does_not_leak(tmp_path):
    frame = dirty_orders()
    frame["returned"] = ["yes" if order % 4 == 0 else "no" for order in frame.order_id]
    frame["refund"] = frame.returned.map({"yes": "paid", "no": "none"})
    frame["text"], frame["gift"] = frame.city, frame.order_id % 3 == 0
    pd.concat([frame, frame.head(40)]).to_csv(tmp_path / "orders.csv", index=False)
    file = init(tmp_path, tmp_path / "orders.csv", target="Returned")
    table = publish(file).table("orders_training")
    features = table.drop(columns=["returned", "_split", "_source"])
    assert not features.filter(regex="refund|email|order_id").columns.size
    assert features.astype(float).notna().all(axis=None)
    assert table[table._split == "train"].price.mean() == pytest.approx(0, abs=1e-9)
    assert table.price.mean() != pytest.approx(0, abs=1e-9)
    assert table.groupby("meter")._split.nunique().max() == 1
    assert run(switch_on(file)).status == "published"


@pytest.mark.parametrize(
    ("target", "fault"), [("prize", UsageError), ("order_id", DataError), ("email", DataError)]
)
def test_a_wrong_target_writes_nothing(tmp_path, target, fault):
    orders().to_csv(tmp_path / "orders.csv", index=False)
    with pytest.raises(fault, match="--target"):
        init(tmp_path / "new", tmp_path / "orders.csv", target=target)
    assert not (tmp_path / "new").exists()


def test_awkward_names_and_values_stay_text(tmp_path):
    odd = ["it's: #1\n- drop", '${HOME} "x"', "a\u2028b {c}", '${HOME} "X"']
    data = tmp_path / "2024 [a] ${HOME} 'x' #.csv"
    with data.open("w", newline="") as file:
        rows = ([odd[i % 7 % 4], i % 5, i * 1.5, odd[i % 2], "null", i % 2] for i in range(80))
        csv.writer(file).writerows(
            [["select", "true", "1", 'a"; DROP TABLE x; --', "Größe (m)", "numeric"], *rows]
        )
    for target in (None, "true"):
        file = init(tmp_path / str(target), data, target=target)
        pipeline = publish(file)
        assert set(pipeline.table(next(iter(pipeline.tables)))["select"]) == set(odd)
        assert run(switch_on(file)).status == "published"


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.text(max_size=30).filter(lambda text: "$" not in text))
def test_any_text_survives_yaml(text):
    document = "\n".join([*comment(text), flow({text: [text]})])
    assert YAML(typ="safe", pure=True).load(document) == {text: [text]}


def test_a_folder_of_files_sheets_and_databases(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    orders(0, 30).to_csv(data / "sales_2024.csv", index=False)
    orders(30, 30).to_csv(data / "sales_2025.csv", index=False)
    (data / "events.json").write_text(
        json.dumps([{"id": i, "tags": ["a"], "who": {"n": i}} for i in range(5)])
    )
    (data / "bare.csv").write_text("a,b\n")
    with pd.ExcelWriter(data / "book.xlsx") as book:
        pd.DataFrame({"a": [1, 2], "q": ["x", "y"]}).to_excel(book, sheet_name="One", index=False)
        pd.DataFrame().to_excel(book, sheet_name="Blank")
        pd.DataFrame({"b": [3]}).to_excel(book, sheet_name="2", index=False)
    with sqlite3.connect(data / "shop.db") as database:
        database.executescript(
            """CREATE TABLE "pet owners" (id, name); INSERT INTO "pet owners" VALUES (1, 'Al'), (2, 'Bo');
            CREATE TABLE pets (id, pet_owner_id); INSERT INTO pets VALUES (1, 2), (2, 2), (3, 1)"""
        )
    database.close()
    file = init(tmp_path / "project", data)
    kept = {name: table.kept for name, table in run(file).tables.items()}
    assert kept == {"bare": 0, "one": 2, "data_2": 1, "events": 5, "sales": 60, "pet_owners": 2, "pets": 3}
    assert list(publish(switch_on(file)).table("pets").pet_owners_name) == ["Bo", "Bo", "Al"]


def test_the_command_overwrites_nothing_and_its_project_can_move(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "t.csv").write_text("1,x\n2,y\n")
    arguments = ("init", "t.csv", "--dir", "project", "--set", "header=false", "--set", "names=[id, v]")
    assert command(*arguments, cwd=tmp_path / "a").returncode == 0
    again = command(*arguments, cwd=tmp_path / "a")
    assert (again.returncode, "nothing is overwritten" in again.stderr) == (2, True)
    project = (tmp_path / "a").rename(tmp_path / "b") / "project"
    pipeline = publish(project / PIPELINE)
    assert (pipeline.tables["t"].key, list(pipeline.table("t").v)) == (["id"], ["x", "y"])
    assert "retail" not in (project / "flows" / "nightly.py").read_text()


@pytest.mark.parametrize(
    ("files", "target"),
    [
        (["adult/adult.test"], "column_15"),
        (["ames/housing.csv"], "SalePrice"),
        (["chinook/Chinook_Sqlite.sqlite"], None),
        (["xlsx_titled", "iris/iris.data", "bank_marketing/bank.csv"], "y"),
        (["raha_hospital/dirty.csv", "country_codes/country-codes.csv"], None),
    ],
)
@pytest.mark.long
def test_public_tables_run_unedited_and_with_all_suggestions(tmp_path, files, target):
    file = init(tmp_path, *map(public_data, files), target=target)
    publish(file)
    assert run(switch_on(file)).status == "published"


@pytest.mark.parametrize(
    ("file", "measure"),
    [
        ("iris/iris.csv", "sepal_length"),
        ("titanic/titanic.csv", "Age"),
        ("ames/housing.csv", "Lot Area"),
        ("weka_mdlp/glass.csv", None),
        ("northwind/order-details.csv", "unitPrice"),
    ],
)
def test_second_halves_of_public_tables_pass_unless_spoilt(tmp_path, file, measure):
    frame, data = pd.read_csv(public_data(file), dtype=str, keep_default_na=False), tmp_path / "half.csv"
    first, second = frame[: len(frame) // 2], frame[len(frame) // 2 :]
    measure = measure or frame.columns[1]
    first.to_csv(data, index=False)
    pipeline = init(tmp_path, data)
    batches = {
        "blocked": [
            second.assign(**{measure: pd.to_numeric(second[measure]) * 10}),
            second.assign(**{measure: second[measure].where(second.index % 2 == 0)}),
            second.shift(1, axis="columns"),
        ],
        "published": [second],
    }
    assert run(pipeline).status == "published"
    for status, alike in batches.items():
        for batch in alike:
            batch.to_csv(data, index=False)
            assert run(pipeline).status == status


def test_a_long_series_of_files_is_one_glob_unless_their_columns_differ(tmp_path, monkeypatch):
    monkeypatch.setattr("prepline.scaffold.tables.MOST_LISTED", 2)
    (data := tmp_path / "data").mkdir()
    for number in range(3):
        (data / f"day_{number}.csv").write_text(f"id,v\n{number},1\n")
        (data / f"other_{number}.csv").write_text(f"id,v{number}\n{number},1\n")
    pipeline = publish(init(tmp_path, data))
    assert list(pipeline.sources) == ["day", "other_0", "other_1", "other_2"]
    assert sorted(pipeline.table("day")["id"]) == [0, 1, 2]


def test_a_file_is_no_folder_for_a_project(tmp_path):
    (data := tmp_path / "data.csv").write_text("id\n1\n")
    with pytest.raises(UsageError, match="is a file"):
        init(data, data)
