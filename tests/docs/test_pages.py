"""Every example in the README and under docs/ runs as it is printed."""

import json
import random
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import product

import pytest
import typer
from guides import IN_CI, PAGES, SHORTENED, Reader, blocks, prose
from support import ROOT, public_data
from web import Site, serving

from prepline.cli import COMMANDS, build_app

MARKS = {
    **dict.fromkeys(
        ["README.md", "commands.md", "prefect.md", "scheduling.md", "training.md"], pytest.mark.slow
    ),
    **dict.fromkeys(
        ["connectors.md", "dashboard.md", "gates.md", "matching.md", "warehouse.md"], pytest.mark.slow
    ),
    "spark.md": [pytest.mark.spark, pytest.mark.long],
}


# What a page takes for granted comes before each `yield`, and what it must have achieved after it.
def sample(reader):
    reader.prepline("init", "--example")
    reader.setenv("CRM_URL", "sqlite:///data/crm.sqlite")
    reader.setenv("ALERT_URL", "http://127.0.0.1/unused")
    reader.setenv("SPARK_SECRET", "unused")
    yield


def loaded(reader):
    reader.prepline("init", "--example")
    reader.prepline("run", "flows/retail.yaml", "--direct")
    yield


def readme(reader):
    yield from sample(reader)
    assert (reader.folder / "warehouse" / "retail.duckdb").exists()
    assert (reader.folder / "shop" / "quality.html").exists()
    assert int(reader.enter("prepline cube pipeline.yaml sales_cube --measures orders").split()[-1]) > 400


def commands(reader):
    reader.write("orders.csv", "id,price,qty\n1,10,1\n2,,2\n3,20,1\n")
    steps = "clean: [impute: {columns: [price], method: mean}], transform: [derive: {amount: price * qty}]"
    table = f"sales: {{from: orders, key: [id], {steps}}}"
    reader.write("pipeline.yaml", f"sources: {{orders: orders.csv}}\ntables: {{{table}}}")
    reader.prepline("run", "pipeline.yaml", "--direct")
    yield


def connectors(reader):
    items = [{"id": n, "updated_at": f"2024-01-0{n}T00:00:00"} for n in (1, 2, 3)]
    with serving(Site()) as site:
        site.files = {
            "orders": json.dumps({"items": items[:2], "next": "/more"}),
            "more": json.dumps({"items": items[2:], "next": None}),
        }
        for name in ("SHOP_URL", "S3_URL"):
            reader.setenv(name, site.url)
        reader.setenv("SHOP_TOKEN", "unused")
        reader.setenv("ERP_URL", "mysql://127.0.0.1/unused")
        yield
        assert reader.enter("prepline query pipeline.yaml 'SELECT sum(id) FROM orders'").split()[-1] == "6"
        reader.prepline("run", "pipeline.yaml", "--direct")
        assert "updated_since=2024-01-02T23" in site.requests[-2][1]
        site.files["tickets"] = json.dumps(items)
        shown = reader.prepline(
            "preview", "tasks/desk.py:tickets", "--set", f"args={{base_url: '{site.url}'}}"
        )
        assert "2024-01-03" in shown


def deliveries(reader):
    reader.setenv("BI_URL", "postgresql://127.0.0.1/unused")
    yield


def pipeline(reader):
    reader.write("orders.csv", "order_id,price\n1,4\n2,\n3,8\n")
    yield


def loads(reader):
    (reader.folder / "data").mkdir()
    reader.write("data/orders/1.csv", "order_id\n1\n")
    with closing(sqlite3.connect(reader.folder / "crm.sqlite")) as crm:
        now = f"{datetime.now(UTC):%F %T}"
        crm.execute("CREATE TABLE customers AS SELECT 1 AS customer_id, ? AS updated_at", [now])
    reader.setenv("CRM_URL", "sqlite:///crm.sqlite")
    yield


def reduction(reader):
    rows = product(["north", "south"], "xy", "uv", ["web", "shop"])
    reader.write("visits.csv", "a,b,c,d\n" + "".join(",".join(row) + "\n" for row in rows))
    yield


def training(reader):
    for name in ("adult.data", "adult.test"):
        try:
            shutil.copy(public_data(f"adult/{name}"), reader.folder)
        except pytest.skip.Exception:
            reader.write(name, made_up_census(name))
    yield from sample(reader)
    assert reader.printed["prepline apply iris.yaml iris predicted.csv --inverse"].count("setosa") == 5
    given, scored = ((reader.folder / name).read_text() for name in ("adult.test", "new.csv"))
    assert len(scored.splitlines()) - 1 == given.count("50K")


def made_up_census(name):
    chance, end = random.Random(name), "." if name == "adult.test" else ""
    return "".join(
        f"{20 + row % 50}, {chance.choice(['Private', 'State', '?'])}, {row}, School, {years}, Married, Sales, "
        f"Wife, White, Female, {row % 7}, {row % 3}, {30 + row % 20}, Peru, {'>' if years > 9 else '<='}50K{end}\n"
        for row, years in enumerate(chance.choices(range(1, 17), k=300))
    )


def writing_steps(reader):
    reader.write("orders.csv", "price\n1\n10\n11\n12\n900\n")
    yield
    assert float(reader.enter("prepline query sales.yaml 'SELECT sum(price) FROM sales'").split()[-1]) == 55


PREPARED = {
    "README.md": readme,
    "commands.md": commands,
    "connectors.md": connectors,
    "dashboard.md": loaded,
    "deliveries.md": deliveries,
    "loads.md": loads,
    "matching.md": loaded,
    "pipeline.md": pipeline,
    "reduction.md": reduction,
    "training.md": training,
    "warehouse.md": loaded,
    "writing-steps.md": writing_steps,
}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


# The examples of steps.md are only validated here. tests/steps/test_reference.py checks what they give.
@pytest.mark.parametrize("page", [pytest.param(page, marks=MARKS.get(page, ())) for page in PAGES])
def test_the_page_can_be_followed(page, tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("slow"):
        shutil.copytree(request.getfixturevalue("migrated_prefect_home"), tmp_path / ".prefect")
    with Reader(tmp_path, monkeypatch) as reader, contextmanager(PREPARED.get(page, sample))(reader):
        reader.follow(text_of(page))


@pytest.mark.parametrize(
    "block",
    [
        "```\nprepline run flows/retail.yaml\n```",
        "~~~ruby\nputs 1\n~~~",
        "```console\nprepline --version\n```",
        "```console\n$ prepline --version\nprepline 0\n```",
        "```sh\nprepline runs --newest\n```",
        "- In a list:\n  ```sh\n  false\n  ```",
        "```python\nassert False\n```",
    ],
)
def test_a_block_that_is_wrong_or_cannot_be_run_fails(block, tmp_path, monkeypatch):
    with Reader(tmp_path, monkeypatch) as reader, pytest.raises(AssertionError):
        reader.follow(block)


def test_every_command_has_an_example_and_no_exception_is_left_over():
    lines = {line for page in PAGES for block in blocks(text_of(page)) for line, _ in block.commands()}
    assert set(COMMANDS) <= {line.split()[1] for line in lines if line.startswith("prepline ")}
    assert {*IN_CI, *SHORTENED} <= lines


@pytest.mark.parametrize("page", PAGES)
def test_commands_within_the_text_exist(page):
    text, known = prose(text_of(page)), typer.main.get_command(build_app()).commands
    for name, rest in re.findall(rf"`(?:prepline |(?=(?:{'|'.join(COMMANDS)}) --))(\w+)([^`]*)`", text):
        options = {option for parameter in known[name].params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= options, f"{name}{rest}"
    assert [file for file in re.findall(r"`python (\S+\.py)", text) if not (ROOT / file).exists()] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", prose(text_of(page)))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target.read_text(encoding="utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
