import re
import shlex
import shutil

import pytest
from projects import Project, command
from support import ROOT

README = (ROOT / "README.md").read_text()


def test_the_pipeline_in_the_readme_runs(tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    project = Project(tmp_path, re.search(r"```yaml\n(.*?)```", README, re.DOTALL)[1])
    kept = project.publish().tables["sales"].kept
    assert project.pipeline.cube("sales_cube")["orders"][0] == kept > 400


@pytest.mark.slow
def test_the_commands_in_the_readme_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    command("init", "--example", cwd=tmp_path)
    shell = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL))
    lines = re.findall(r"^(?:uv run )?prepline (.*?)(?: +#.*)?$", shell, re.MULTILINE)
    results = [command(*shlex.split(line), cwd=tmp_path) for line in lines]
    assert [result.stderr for result in results if result.returncode] == []
    assert (tmp_path / "warehouse" / "retail.duckdb").exists() and (
        tmp_path / "shop" / "quality.html"
    ).exists()


def test_the_python_in_the_pipeline_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "pipeline.md").read_text(), re.DOTALL)[1], {})
    assert (tmp_path / "orders.duckdb").exists()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
