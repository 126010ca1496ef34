import unicodedata
from datetime import date

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support import Fitted, public_data

from prepline import privacy
from prepline.steps import DropMissing, FixSpelling, Repair, Replace, TidyText
from prepline.steps.cleaning.fix_spelling import find_spellings

HOSPITAL = [
    "name",
    "address_1",
    "city",
    "state",
    "zip",
    "county",
    "phone",
    "type",
    "owner",
    "emergency_service",
]
DEPENDENCIES = [
    Repair(determinant=["name"], dependent=["provider_number"]),
    Repair(determinant=["provider_number"], dependent=HOSPITAL),
    Repair(determinant=["measure_name"], dependent=["measure_code"]),
    Repair(determinant=["measure_code"], dependent=["measure_name", "condition"]),
    Repair(determinant=["state", "measure_code"], dependent=["state_average"]),
]


@pytest.fixture
def run(engine):
    return lambda step, x, **fields: Fitted(step(columns=["x"], **fields), {"x": x}, engine).rows["x"]


@given(x=st.lists(st.text("aBe\u0301 \t\n\u00a0\u2003'", max_size=8), min_size=1))
def test_tidy_text_agrees_with_python(run, x):
    expected = [" ".join(unicodedata.normalize("NFC", text).split()).lower() or None for text in x]
    assert run(TidyText, x, case="lower") == expected


def test_tidy_text_drops_what_is_invisible_and_keeps_what_has_meaning(run):
    assert run(TidyText, ["\ufeffa\u200bb", "m² ﬁ", "می\u200cخواهم", None]) == [
        "ab",
        "m² ﬁ",
        "می\u200cخواهم",
        None,
    ]
    assert run(TidyText, ["élan o'neil-SMITH 2nd", None], case="title") == ["Élan O'neil-Smith 2nd", None]


def test_tidy_text_passes_over_only_what_needs_no_change(run):
    letters = [chr(code) for code in range(0x21, 0xD800) if code < 0x3100 or code % 97 == 0]
    visible = [char for char in letters if unicodedata.category(char)[0] in "LMNPS"]
    texts = [f"{before}{char}" for char in visible for before in "eか"]
    assert run(TidyText, texts) == [unicodedata.normalize("NFC", text) for text in texts]
    assert run(TidyText, ["", "\u200b \u3000", "é\u00a0é", "é\u00adé"]) == [None, None, "é é", "éé"]


def test_replace_values(run):
    assert run(Replace, ["a", "b", "c", None], values={"a": "b", "b": "a", "c": None}) == [
        "b",
        "a",
        None,
        None,
    ]
    assert run(Replace, [1, 2, -999], values={-999: None, 1: 0.5, 1.5: 7, "n/a": 0}) == [0.5, 2, None]
    assert run(Replace, [0, 1, 2], values={0: "no", 1: "yes"}) == ["no", "yes", "2"]
    assert run(Replace, [True, False], values={True: False}) == [False, False]
    assert run(Replace, [date(1900, 1, 1)], values={date(1900, 1, 1): None}) == [None]


def test_replace_patterns(run):
    assert run(Replace, [">50K.", "a.b."], pattern=r"\.$", with_="") == [">50K", "a.b"]
    assert run(Replace, ["1-2 3-4", None], pattern=r"(\d)-(\d)", with_=r"\2\1") == ["21 43", None]
    assert run(Replace, ["??", "a?"], pattern=r"^\?+$", with_=None) == [None, "a?"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "either `values`"),
        ({"pattern": "a"}, "go together"),
        ({"values": {"a": "b"}, "with": "c"}, "go together"),
        ({"pattern": "(a", "with": ""}, "not a regular expression"),
        ({"pattern": "(a)", "with": r"\2"}, "names group 2"),
        ({"pattern": "a", "with": r"\n"}, "backslash"),
    ],
)
def test_replace_refuses_faulty_fields(fields, message):
    with pytest.raises(ValidationError, match=message):
        Replace(columns=["x"], **fields)


def test_drop_missing_warns_of_many_and_spares_new_data(engine):
    few = Fitted(DropMissing(columns=["x"]), {"x": [1.0] * 9 + [float("nan")]}, engine)
    assert (few.reports[0].filtered, few.warnings) == (1, [])
    assert few.apply({"x": [None]})[0] == {"x": [None]}
    many = Fitted(DropMissing(columns=["*"]), {"x": [1, None, 3], "y": [None, "b", "c"]}, engine)
    assert many.rows == {"x": [3], "y": ["c"]} and "2 of 3 rows" in many.warnings[0]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("Chicago", "Chicgo"),
        ("Chicago", "Chiccago"),
        ("Chicago", "Chicaog"),
        ("Chicago", "CHICAGO"),
        ("München", "Munchen"),
        ("New York", "NewYork"),
        ("New York", "New Yrok"),
        ("male", "mlae"),
        ("acute care hospitals", "acuxe care hoxpitalx"),
        ("Москва", "Масква"),
    ],
)
def test_slips_are_mended(right, wrong):
    assert find_spellings({right: 30, wrong: 2}).corrections == {wrong: right}


@pytest.mark.parametrize(
    "pair",
    [
        "Australia/Austria", "Iran/Iraq", "Nigeria/Niger", "Slovenia/Slovakia", "Zambia/Gambia",
        "northeast/northwest", "southeast/northeast", "typical/atypical", "hypertension/hypotension",
        "Plan A/Plan B", "type ii/type iii", "Grade A+/Grade A-", "USD/USA", "GOOGL/GOOG", "MW/mW",
        "Male/Female", "10018/10019",
        "scip-inf-1/scip-inf-2", "ABCDEF-1/ABCDEG-1", "room 101/room 102", "maria@x.io/marie@x.io",
    ],
)  # fmt: skip
def test_distinct_values_and_codes_are_left_alone(pair):
    frequent, rare = pair.split("/")
    assert find_spellings({frequent: 500, rare: 1}).corrections == {}


def test_a_misspelling_is_rare_and_has_one_reading():
    assert not find_spellings({"Ireland": 50, "Iceland": 10}).corrections
    assert not find_spellings({"Marta": 50, "Maria": 50, "Marxa": 1}).corrections
    assert find_spellings({"1 patients": 2, "2 patients": 1, "37 patixnts": 1}).corrections == {
        "37 patixnts": "37 patients"
    }


def test_among_many_rare_values_only_long_words_are_mended():
    names = {a + b + "ington": 1 for a in "bcdfghjklm" for b in "aeiouy"}
    counts = names | {"Maria": 50, "Marie": 1, "Christopher": 50, "Christpoher": 1}
    assert find_spellings(counts).corrections == {"Christpoher": "Christopher"}


def test_slips_that_training_lacked_are_mended_too(engine):
    step = FixSpelling(columns=["x"], keep=["Iceland"])
    fitted = Fitted(step, {"x": ["Chicago", "Ireland", "Plan A"] * 5 + ["Chicgo"]}, engine)
    new = ["Chicgo", "Chicagp", "Chiacgo", "Iceland", "Plan B", "Chicago1", "Urbana", None]
    rows, [report] = fitted.apply({"x": new})
    assert rows["x"] == ["Chicago"] * 3 + new[3:]
    assert report.counts["x"] == {"unseen": 4, "changed": 3}


def test_a_real_word_is_no_slip(engine):
    common = ["Ireland", "Colombia", "dairy farm"] * 9
    rare = ["Iceland", "Columbia", "diary farm", "Irelnad"]
    assert Fitted(FixSpelling(columns=["x"]), {"x": common + rare}, engine).rows["x"][-4:] == [
        *rare[:3],
        "Ireland",
    ]
    rows, _ = Fitted(FixSpelling(columns=["x"]), {"x": common}, engine).apply(
        {"x": [*rare, "Irel4nd", "Irel-and"]}
    )
    assert rows["x"] == [*rare[:3], "Ireland", "Irel4nd", "Irel-and"]


def test_repair_mends_against_a_clear_majority_and_reports_the_rest(engine):
    rows = {"zip": [1] * 5 + [2] * 5 + [None] * 3, "city": [*"aaab", None, *"cccdd", *"eef"]}
    fitted = Fitted(Repair(determinant=["zip"], dependent=["city"]), rows, engine)
    assert fitted.rows["city"] == [*"aaaa", None, *"cccdd", *"eef"]
    assert fitted.reports[0].counts["city"] == {"violations": 5, "unseen": 0, "changed": 1}
    assert "no clear majority in 1 group of zip, such as 2" in fitted.warnings[0]
    new, [report] = fitted.apply({"zip": [1, 3], "city": ["z", "z"]})
    assert (new["city"], report.counts["city"]["unseen"]) == (["a", "z"], 1)


def test_test_rows_have_no_vote_and_their_target_is_not_used(engine):
    rows = {"k": [1] * 7, "v": list("aabbbbb"), "_split": ["train"] * 2 + ["test"] * 5}
    step = Repair(determinant=["k"], dependent=["v"])
    assert Fitted(step, rows, engine).rows["v"] == ["a"] * 7
    for target, other in ("kv", "vk"):
        fitted = Fitted(step, rows, engine, target=target)
        assert fitted.rows["v"] == rows["v"]
        assert fitted.apply({other: rows[other]})[0] == {other: rows[other]}


def test_reports_hide_sensitive_values(engine):
    steps = [FixSpelling(columns=["x"]), Repair(determinant=["x"], dependent=["v"])]
    with privacy.hiding(["x"]):
        fitted = Fitted(steps, {"x": ["Secret"] * 3 + ["Secrte"], "v": [1, 1, 2, 2]}, engine)
    assert fitted.warnings and "Secr" not in str([fitted.reports, fitted.warnings])


def test_the_hospital_data_is_mended_and_its_clean_copy_left_alone(engine):
    dirty, clean = (
        pd.read_csv(public_data(f"raha_hospital/{name}.csv"), dtype=str) for name in ("dirty", "clean")
    )
    clean.columns = dirty.columns
    steps = [FixSpelling(columns=["text"]), *DEPENDENCIES]
    mended = pd.DataFrame(Fitted(steps, dict(dirty), engine).rows)
    changed, wrong = mended != dirty, dirty != clean
    hits = (changed & (mended == clean)).sum().sum()
    assert hits / changed.sum().sum() >= 0.95 and hits / wrong.sum().sum() >= 0.90
    assert (pd.DataFrame(Fitted(steps, dict(clean), engine).rows) != clean).sum().sum() == 0
