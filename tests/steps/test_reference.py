"""The reference page is current, and its examples are true."""

import inspect
import re
import runpy
from datetime import date
from decimal import Decimal

import pytest
from ruamel.yaml import YAML
from step_cases import Lent, step_of
from support import ROOT, Fitted, relation

from prepline.steps.registry import built_in_modules, step_class


def test_the_page_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_steps.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run `python docs/make_steps.py`"


def as_printed(value, expected):
    if isinstance(value, float | Decimal) and isinstance(expected, int | float):
        return round(float(value), 4)
    return str(value) if isinstance(value, date) and isinstance(expected, str) else value


@pytest.mark.parametrize("name", built_in_modules())
def test_the_example_gives_what_it_says(name, engine):
    examples = re.findall(r"```yaml\n(.*?)```", inspect.getdoc(step_class(name)), re.DOTALL)
    assert examples
    for example in map(YAML(typ="safe").load, examples):
        assert list(example["step"]) == [name]
        fitted = Fitted(
            step_of(example["step"]),
            example["rows"],
            engine,
            key=example.get("key", ()),
            target=example.get("target"),
            outside=Lent(lambda columns: relation(columns, engine), example.get("inputs", {})),
        )
        for column, expected in example["gives"].items():
            assert [as_printed(*pair) for pair in zip(fitted.rows[column], expected, strict=True)] == expected
