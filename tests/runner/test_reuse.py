import gzip
import tempfile
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import Project
from support import public_data

from prepline import Pipeline, Recipe
from prepline.errors import DataError, UsageError
from prepline.steps import Discretize, Encode, Impute, Outliers, Scale, TidyText

STEPS = [
    TidyText(columns="kind", case="lower"),
    Impute(columns="kind"),
    Impute(columns="x", method="mean", by="kind"),
    Outliers(columns="x", action="clip"),
    Discretize(columns="x", method="entropy", suffix="_class"),
    Discretize(columns="x", method="depth", bins=3, suffix="_bin"),
    Scale(columns="x", method="zscore"),
    Encode(columns="kind"),
]
ROW = st.tuples(
    st.none() | st.floats(-100, 100),
    st.sampled_from([None, "bus", "Bus ", "car", "o'tram"]),
    st.sampled_from("ab"),
)
TRAIN = st.lists(ROW, min_size=1, max_size=25).map(lambda rows: [(1.5, "bus", "a"), (2.5, "car", "b"), *rows])
TEST = st.lists(ROW, min_size=3, max_size=3)


def loaded(folder, train, test, steps=STEPS):
    frame = pd.DataFrame([*train, *test], columns=["x", "kind", "y"]).reset_index(names="id")
    frame.to_parquet(Path(folder) / "rows.parquet")
    table = {
        "from": "s",
        "key": "id",
        "target": "y",
        "split": {"test_where": f"id >= {len(train)}"},
        "clean": steps,
    }
    pipeline = Pipeline(root=Path(folder), sources={"s": "rows.parquet"}, tables={"t": table})
    pipeline.run(direct=True)
    return pipeline, frame


@settings(max_examples=6)
@given(TRAIN, TEST, TEST)
@pytest.mark.slow
def test_test_rows_shape_no_learned_value_and_no_training_row(train, test, other):
    steps = [Impute(columns="x", by="y", suffix="_by_class"), *STEPS]
    with tempfile.TemporaryDirectory() as a, tempfile.TemporaryDirectory() as b:
        one, two = loaded(a, train, test, steps)[0], loaded(b, train, other, steps)[0]
        assert one.learned("t") == two.learned("t")
        pd.testing.assert_frame_equal(one.table("t", split="train"), two.table("t", split="train"))


@settings(max_examples=6)
@given(TRAIN, TEST)
@pytest.mark.slow
def test_a_load_apply_a_recipe_and_the_sql_give_the_same_rows(train, test):
    with tempfile.TemporaryDirectory() as folder:
        pipeline, frame = loaded(folder, train, test)
        table = pipeline.table("t").drop(columns=["id", "y", "_source", "_split"])
        features = frame[["x", "kind"]]
        recipe = Recipe(STEPS).fit(features[: len(train)], frame["y"][: len(train)])
        applied = pipeline.apply("t", features, warn=lambda message: None)
        for rows in (applied, recipe.transform(features), duckdb.connect().sql(pipeline.sql("t")).df()):
            pd.testing.assert_frame_equal(rows[table.columns], table, check_dtype=False)


PEOPLE = "id,zip,born,age,y\n" + "".join(
    f"{n},{['00731', '731'][n % 2]},{n + 10}/03/2000,{'' if n == 3 else n * 2},{'ab'[n % 2]}\n"
    for n in range(1, 21)
)
PIPELINE = """
    sources: {people: {path: people.csv, missing: [-1]}}
    tables:
      people: {from: people, key: id, target: y, split: {folds: 4}, integrate: [dedupe: {}]}
      model:
        from: people
        target: y
        clean: [filter: {where: id <> 20}, impute: {columns: age, method: max}]
        transform: [scale: {columns: age}, encode: {columns: zip}]
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, PIPELINE, people_csv=PEOPLE)
    project.publish()
    return project


def test_new_data_is_understood_as_training_was_and_keeps_every_row(project):
    project.write("new.csv", "id,zip,born,age\n20,731,03/04/2001,20\n20,731,03/04/2001,-1\n")
    rows = project.records("apply", "model", "new.csv")
    assert [(row["zip_731"], row["born"], row["age"]) for row in rows] == [
        (1, "2001-04-03", 0.5),
        (1, "2001-04-03", 1),
    ]


def test_inverse_undoes_scaling_and_encoding(project):
    project.pipeline.export("model", project.folder / "out.csv")
    back = project.pipeline.apply("model", project.folder / "out.csv", inverse=True)
    assert (list(back["zip"][:2]), list(back["age"][:2])) == (["731", "00731"], pytest.approx([2, 4]))


def test_new_data_without_a_needed_column_is_refused_by_name(project):
    with pytest.raises(DataError, match="no column 'age'"):
        project.pipeline.apply("model", pd.DataFrame({"zip": ["731"]}))


def test_a_fold_is_learned_without_its_rows(project):
    whole = project.pipeline.table("model")
    for fold in range(1, 5):
        rows = project.pipeline.table("model", fold=fold)
        assert list(rows["_split"] == "test") == list(whole["_fold"] == fold)
        train, ids = rows[rows["_split"] == "train"], set(rows["id"][rows["_split"] == "train"]) - {3}
        known = train[train["id"] != 3]
        assert list(known["age"]) == pytest.approx(
            [(n - min(ids)) / (max(ids) - min(ids)) for n in known["id"]]
        )


def test_a_fold_says_when_the_rows_are_no_longer_to_be_had(project):
    project.write("people.csv", PEOPLE + "21,731,13/03/2000,1,a\n")
    with pytest.raises(DataError, match="cannot be read again"):
        project.pipeline.table("model", fold=1)
    with pytest.raises(UsageError, match="folds 1 to 4"):
        project.pipeline.table("model", fold=5)


def test_exports_hold_the_table_and_report_their_ratio(project):
    pipeline = project.pipeline
    packed = pipeline.export("people", project.folder / "out.csv.gz")
    plain = gzip.decompress(packed.path.read_bytes())
    assert (packed.rows, packed.ratio) == (20, pytest.approx(len(plain) / packed.path.stat().st_size))
    written = pipeline.export("people", project.folder / "out.parquet", compression="snappy")
    assert list(pd.read_parquet(written.path)["zip"]) == list(pipeline.table("people")["zip"])
    with pytest.raises(UsageError, match="'zstd'"):
        pipeline.export("people", project.folder / "out.parquet", compression="zsdt")


def test_a_workbook_keeps_formulas_and_long_ids_as_text(tmp_path):
    project = Project(
        tmp_path, "sources: {s: s.csv}\ntables: {t: {from: s}}", s_csv="id,n,note\n9007199254740993,2,=1+1\n"
    )
    project.publish()
    sheet = openpyxl.load_workbook(project.pipeline.export("t", tmp_path / "t.xlsx").path).active
    assert [(cell.value, cell.data_type) for cell in sheet[2][:3]] == [
        ("9007199254740993", "s"),
        (2, "n"),
        ("=1+1", "s"),
    ]


def test_the_sql_holds_for_rows_that_the_load_never_saw(tmp_path):
    text = """
        sources: {a: a.csv, b: b.csv}
        tables: {t: {from: a, integrate: [dedupe: {by: id}, join: {with: b, using: id, how: inner}]}}
    """
    project = Project(tmp_path, text, a_csv="id,x\n1,5\n", b_csv="id,z\n1,7\n")
    project.publish()
    query = project.command("show", "t", "--sql").stdout
    project.write("a.csv", "id,x\n1,6\n1,8\n2,9\n")
    assert duckdb.connect().sql(query).fetchall() == [(1, 6, 7, "a")]


@pytest.mark.slow
def test_adult_goes_from_its_raw_files_to_scored_new_rows(tmp_path):
    from sklearn.linear_model import LogisticRegression

    names = "[age, work, weight, school, years, marital, job, family, race, sex, gain, loss, hours, country, income]"
    options = f"header: false, names: {names}, missing: ['?']"
    text = f"""
        sources:
          old: {{path: {public_data("adult/adult.data")}, {options}}}
          new: {{path: {public_data("adult/adult.test")}, {options}}}
        tables:
          adult:
            from: [old, new]
            target: income
            integrate: [replace: {{columns: income, pattern: '\\.$', with: ''}}]
            split: {{test_where: _source = 'new'}}
            clean: [impute: {{columns: text}}]
            transform: [scale: {{columns: numeric, method: zscore}}, encode: {{columns: text}}]
    """
    project = Project(tmp_path, text)
    project.publish()
    train, test = (project.pipeline.table("adult", split=side) for side in ("train", "test"))
    features = [column for column in train if column != "income" and not column.startswith("_")]
    model = LogisticRegression(max_iter=300).fit(train[features], train["income"])
    lines = [
        line.rpartition(",")[0]
        for line in public_data("adult/adult.test").read_text().splitlines()
        if "," in line
    ]
    unlabelled = project.write("new.csv", "\n".join(lines))
    scored = project.pipeline.apply("adult", unlabelled, source="new", warn=lambda message: None)
    pd.testing.assert_frame_equal(scored[features], test[features])
    assert (len(train), len(test)) == (32561, 16281)
    assert model.score(scored[features], test["income"]) > 0.84


def test_a_workbook_keeps_every_digit_of_a_double(tmp_path):
    text = "sources: {s: s.csv}\ntables: {t: {from: s, transform: [derive: {x: x * 0.1e0 + 0.2e0}]}}"
    project = Project(tmp_path, text, s_csv="x\n1\n")
    project.publish()
    sheet = openpyxl.load_workbook(project.pipeline.export("t", tmp_path / "t.xlsx").path).active
    assert sheet["A2"].value == 0.1 + 0.2


def test_strays_in_many_columns_make_one_warning(tmp_path):
    text = "sources: {s: s.csv}\ntables: {t: {from: s, transform: [scale: {columns: numeric}]}}"
    project, warnings = Project(tmp_path, text, s_csv="x,y\n1,1\n2,2\n"), []
    project.publish()
    project.pipeline.apply("t", pd.DataFrame({"x": [9, 9], "y": [1, 9]}), warn=warnings.append)
    assert warnings == ["step scale: x has 2 values, y has 1 value outside the learned range."]


def test_a_workbook_has_nanoseconds_as_text_and_never_a_cut_value(tmp_path):
    text = """
        sources: {s: s.csv}
        tables: {t: {from: s}, long: {from: s, transform: [derive: {x: "repeat('😀', 16384)"}]}}
    """
    project = Project(tmp_path, text, s_csv="seen\n2024-01-01 10:00:00.000000001\n")
    project.publish()
    sheet = openpyxl.load_workbook(project.pipeline.export("t", tmp_path / "t.xlsx").path).active
    assert sheet["A2"].value == "2024-01-01 10:00:00.000000001"
    with pytest.raises(DataError, match="row 1 of 'x' is too long"):
        project.pipeline.export("long", tmp_path / "long.xlsx")
