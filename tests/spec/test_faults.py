import jsonschema
import pytest
from projects import Project
from ruamel.yaml import YAML
from support import ROOT

from prepline import Pipeline
from prepline.errors import UsageError
from prepline.spec.document import SpecError
from prepline.spec.pipeline import json_schema
from prepline.steps import Impute


def faults(tmp_path, text, **files):
    with pytest.raises(SpecError) as caught:
        Pipeline.from_file(Project(tmp_path, text, **files).file)
    return [(int(fault.split(":")[1]), fault.split(":", 2)[2]) for fault in caught.value.faults]


def test_all_faults_come_at_once_with_lines_and_nearest_names(tmp_path):
    found = faults(
        tmp_path,
        """
        sources:
          web: {path: web.csv, delimeter: ";"}
        tables:
          sales:
            from: [wbe]
            load: marge
            clean:
              - imptue: {columns: [price]}
              - scale: {colums: [price]}
              - scale: {columns: [price], method: zcore}
              - filter: {where: "price >"}
              - cast: {price: integr}
            expect:
              clean:
                - expect_column_values_to_be_betwen: {column: price}
        samples:
          audit: {from: sale, size: 5}
        """,
    )
    wanted = {2: "'delimiter'", 5: "'web'", 6: "'merge'", 8: "'impute'", 9: "'columns'", 10: "'zscore'"}
    wanted |= {
        11: "not a valid SQL",
        12: "not a type",
        15: "'expect_column_values_to_be_between'",
        17: "'sales'",
    }
    assert [line for line, _ in found] == list(wanted)
    assert all(wanted[line] in message for line, message in found)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is a mapping"),
        ("- a\n", "is a mapping"),
        ("sources:\n\tweb: a.csv\n", "spaces, not tabs"),
        ("sources:\n  web:\u00a0a.csv\n  crm: b.csv\n", "no-break space"),
        ("sources: {a: a.csv}\nsources: {b: b.csv}\n", "each name once"),
        ('sources:\n  a: "C:\\data\\a.csv"\n', "single quotes"),
        ("sources: {a: a.csv}\n", "`tables` is required"),
        ("sources: {a: '${NOT_SET_ANYWHERE}'}\ntables: {t: {from: a}}", "NOT_SET_ANYWHERE is not set"),
        ("sources: {s: s.csv}\ntables: {a: {from: b}, b: {from: a}}", "built from each other"),
        ("sources: {s: s.csv}\ntables: {a: {from: [s, s]}}", "listed twice"),
        ("sources: {s: s.csv}\ntables: {a: {from: s}, A: {from: s}}", "also publishes"),
        ("sources: {s: s.csv}\ntables: {a: {from: s, load: merge}}", "needs a `key`"),
        ("sources: {s: s.csv}\ntables: {a: {from: s, split: {test: 0.3, folds: 3}}}", "exactly one"),
        ("sources: {s: s.csv}\ntables: {a: {from: s, split: {test: 30}}}", "less than 1"),
        ("plugins: [gone.py]\nsources: {s: s.csv}\ntables: {a: {from: s}}", "is not a Python file"),
        (
            "sources: {s: s.csv}\ntables: {a: {from: s, clean: [filter: {where: 'a; DROP TABLE b'}]}}",
            "single SQL",
        ),
    ],
)
def test_a_fault_names_its_cause(tmp_path, text, cause):
    [(_, message)] = faults(tmp_path, text)
    assert cause in message


@pytest.mark.parametrize(
    "tables",
    [
        "{a: {from: s, split: {test: 0.3}, integrate: [impute: {columns: x}]}}",
        "{a: {from: s, clean: [impute: {columns: x}]}, b: {from: a, split: {folds: 3}}}",
        "{a: {from: s, clean: [scale: {columns: x}]}, b: {from: a}, c: {from: b, split: {folds: 3}}}",
    ],
)
def test_learning_before_the_split_is_refused(tmp_path, tables):
    [(_, message)] = faults(tmp_path, f"sources: {{s: s.csv}}\ntables: {tables}")
    assert "leak" in message


def test_a_pipeline_made_in_python_is_held_to_the_same_rules():
    table = {"from": "s", "split": {"test": 0.3}, "integrate": [Impute(columns=["x"])]}
    with pytest.raises(SpecError, match="leak"):
        Pipeline(sources={"s": "s.csv"}, tables={"t": table}).run(direct=True)


def test_no_fault_shows_a_password(tmp_path):
    for source in ("{url: 'postgresql://u:hunter2@h/d'}", "{url: 'postgresql://u:hunter2@h/d', url: x}"):
        assert "hunter2" not in str(faults(tmp_path, f"sources: {{s: {source}}}\ntables: {{t: {{from: s}}}}"))


def test_aliases_cannot_multiply_without_limit(tmp_path):
    levels = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10))
    with pytest.raises(UsageError, match="aliases"):
        Pipeline.from_file(Project(tmp_path, f"a0: &a0 [x]\n{levels}").file)


def test_yaml_1_2_keeps_no_and_on_as_text_and_reads_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", "in")
    text = "sources: {s: {path: '${FOLDER}/$${x}.csv', missing: [no, on]}}\ntables: {t: {from: s}}"
    source = Project(tmp_path, text).pipeline.sources["s"]
    assert (source.path, source.missing) == ("in/${x}.csv", ["no", "on"])


@pytest.mark.parametrize(
    "file", [*(ROOT / "flows").glob("*.yaml"), ROOT / "benchmarks" / "job.yaml"], ids=str
)
def test_the_schema_accepts_the_projects_files_and_not_a_misspelt_one(file):
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.validate(YAML(typ="safe", pure=True).load(file.read_text()))
    assert not validator.is_valid(
        YAML(typ="safe", pure=True).load(file.read_text().replace("method:", "metod:"))
    )


@pytest.mark.parametrize(
    ("entry", "remedy"),
    [
        ("clean: [{derive: {a: coalesce(price, 0)}}]", "Put it in quotes"),
        ("clean: [{derive: {a: sum(price)}}]", "`aggregate`"),
        ("clean: [{derive: {a: unnest(tags)}}]", "`unnest`"),
        ("clean: [{derive: {a: unlist(tags)}}]", "`unnest`"),
        ("clean: [{filter: price > 0}]", "{where: …}"),
        ("clean: {impute: {columns: price}}", "`- `"),
        ("max_quarantined: 5%", "0.05"),
    ],
)
def test_a_common_slip_gets_one_fault_with_its_remedy(tmp_path, entry, remedy):
    [(line, message)] = faults(tmp_path, f"sources: {{s: s.csv}}\ntables:\n  t:\n    from: s\n    {entry}")
    assert line == 5
    assert remedy in message


def test_a_password_in_the_address_of_a_database_file_is_not_repeated(tmp_path):
    text = "sources: {s: {url: 'sqlite://bob:hush@host/db', table: a}}\ntables: {t: {from: s}}"
    [(_, message)] = faults(tmp_path, text)
    assert "hush" not in message
