"""The guides' code runs as it is printed. It carries its own assertions."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_iris
from support import ROOT, public_data

pytestmark = pytest.mark.slow


def blocks(page, heading):
    section = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)


def run(language, code, folder):
    """Each block has a process of its own, so that a step which it defines stays out of other tests."""
    if language == "yaml":
        (folder / code.split()[1]).write_text(code)
        return ""
    command = {"bash": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [*command, code], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def iris_folder(tmp_path):
    iris = load_iris(as_frame=True)
    flowers = iris.data.rename(columns=lambda name: name.removesuffix(" (cm)").replace(" ", "_"))
    flowers.assign(species=iris.target_names[iris.target]).to_csv(tmp_path / "iris.csv", index=False)
    return tmp_path


def test_iris_trains_a_network_under_cross_validation(iris_folder):
    outputs = [run(*block, iris_folder) for block in blocks("training.md", "Iris")]
    assert outputs[-1].count("setosa") == 5


def test_adult_runs_from_its_raw_files_to_scored_rows(tmp_path):
    for name in ("adult.data", "adult.test"):
        (tmp_path / name).symlink_to(public_data(f"adult/{name}"))
    for block in blocks("training.md", "Adult"):
        run(*block, tmp_path)
    assert len((tmp_path / "new.csv").read_text().splitlines()) == 1 + 16_281


def test_a_recipe_is_cross_validated_and_saved(iris_folder):
    [block] = blocks("training.md", "Recipe")
    run(*block, iris_folder)
    assert (iris_folder / "recipe.json").exists()


def test_a_step_of_ones_own_works_in_a_pipeline_and_a_recipe(tmp_path):
    (_, plugin), pipeline, (_, use) = blocks("writing-steps.md", "A column step")
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks" / "winsorize.py").write_text(plugin)
    (tmp_path / "orders.csv").write_text("price\n1\n10\n11\n12\n900\n")
    run(*pipeline, tmp_path)
    run("python", plugin + use, tmp_path)
    run("bash", "prepline run sales.yaml --direct", tmp_path)
    total = run("bash", "prepline query sales.yaml 'SELECT sum(price) FROM sales' --format csv", tmp_path)
    assert float(total.split()[-1]) == 55
