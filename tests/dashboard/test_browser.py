"""Every view in Chromium: no console error, no request, no markup from the data."""

import csv
import re
import shutil

import pytest
from dashboard_support import VIEWS, prepline, serving
from playwright.sync_api import expect, sync_playwright
from support import ROOT

pytestmark = pytest.mark.slow
MARKUP = '</script><img src=x onerror="alert(1)"><!--'
FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@A1", '=HYPERLINK("x","y")']


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH; install Debian's `chromium`")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It fails the test on anything in the console, and on any request but for the page and its news."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        own = ("/page.html", "/", "/updates")
        page.on(
            "request",
            lambda asked: asked.url.split("?")[0].split("#")[0].endswith(own) or faults.append(asked.url),
        )
        yield page
        assert not faults


@pytest.fixture(scope="module")
def retail(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retail")
    for part in ("flows", "data", "tasks", "expectations", "warehouse/models"):
        shutil.copytree(ROOT / part, folder / part)
    file = folder / "flows" / "retail.yaml"
    for command in (
        ["run", file, "--direct"],
        ["run", file, "--direct"],
        ["dashboard", file, "--out", folder / "page.html"],
    ):
        called = prepline(*command)
        assert called.status == 0, called.err
    return (folder / "page.html").as_uri()


def show(page, address, view):
    page.goto(f"{address}#{view}")
    expect(page.locator("h1")).to_have_text(view.split("?")[0].title())
    return page.locator("main")


def tour(page, address):
    """The text of each view, with all that can be unfolded."""
    texts = {}
    for view in VIEWS:
        main = show(page, address, view)
        page.evaluate("""async () => {
            for (let closed; (closed = document.querySelectorAll("details:not([open])")).length; ) {
                closed.forEach((details) => (details.open = true));
                await new Promise((done) => setTimeout(done, 30));
            }
        }""")
        texts[view] = main.inner_text()
        assert not any(word in texts[view] for word in ("undefined", "NaN", "[object", "Invalid Date")), (
            texts[view]
        )
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{view} is too wide"
    return texts


@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (375, "dark")])
def test_every_view_of_the_example_opens(page, retail, width, scheme):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    texts = tour(page, retail)
    expected = [
        "passed its gates",
        "Unchanged; shown as",
        "price is at least 0",
        "by rule",
        "As read",
        "Column matches",
        "class balance",
    ]
    assert all(words in texts[view] for view, words in zip(VIEWS, expected, strict=True)), texts


def test_it_works_by_keyboard(page, retail):
    def tab_to(words):
        for _ in range(40):
            page.keyboard.press("Tab")
            if words in page.evaluate("document.activeElement.closest('a')?.innerText ?? ''"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {words}")

    show(page, retail, "overview")
    tab_to("Outputs")
    expect(page.locator("h1")).to_have_text("Outputs")
    tab_to("2025-Q2")
    expect(page.locator(".crumbs")).to_contain_text("quarter 2025-Q2")
    expect(page.get_by_role("link", name="2025-05")).to_be_visible()
    tab_to("All")
    expect(page.locator(".crumbs")).to_have_text("All")

    show(page, retail, "overview")
    page.locator(".strip [tabindex='0']").focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(page.locator("main h2").first).to_contain_text("Published")


def test_each_state_of_a_pipeline_opens(page, shop):
    def visit():
        page.goto("about:blank")
        return tour(page, shop.page().as_uri())

    def load(prices, *options, ends):
        shop.rows("orders.csv", {"id": range(len(prices)), "price": prices})
        shop.run(*options, ends=ends)
        return visit()

    gates = {"extract": [{"check": {"where": "price > 0"}}], "clean": [{"check": {"where": "id < 100"}}]}
    table = {"load": "merge", "key": ["id"], "clean": [{"impute": {"columns": ["price"]}}], "expect": gates}
    shop.declare(table)
    assert "Nothing has run yet" in visit()["overview"]
    assert "Nothing has been published yet" in load([1, -1], ends="blocked")["overview"]
    assert "was not published" in load([1, None], "--dry-run", ends="passed")["columns"]
    load([1, 2], ends="published")
    assert "1 new row" in load([1, 2, 3], ends="published")["run"]
    texts = load([1, 2, 3, -4], ends="blocked")
    assert "Readers still see the release" in texts["overview"] and "stopped here" in texts["run"]
    assert texts["checks"].index("price > 0 New") < texts["checks"].index("Not run\nid < 100")
    assert prepline("rollback", shop.file).status == 0
    assert "rolled back" in visit()["overview"]
    shop.declare(table, sensitive=["price"])
    assert "withheld" in visit()["columns"]


def hostile(shop):
    file = '<img src=x onerror="alert(2)">.csv'
    notes = [MARKUP, *FORMULAS, "-3.5", "__proto__"] * 3
    shop.rows(file, {"id": range(24), "note": notes, "constructor": notes, "who": ["zqx"] * 24})
    shop.declare(
        {
            "integrate": [{"derive": {f"={MARKUP}": "note"}}],
            "clean": [{"impute": {"columns": ["note"]}}],
            "expect": {
                "integrate": [{"check": {"where": f"id >= 8 OR note = '{MARKUP}x'", "on_fail": "quarantine"}}]
            },
        },
        sources={"web": file},
        sensitive=["who"],
        cubes={"cube": {"from": "orders", "dimensions": {"note": ["note"]}, "measures": {"n": "count(*)"}}},
    )
    shop.run()
    return shop.page().as_uri()


def test_markup_and_formulas_stay_text(page, shop):
    address = hostile(shop)
    texts = tour(page, address)
    assert all(MARKUP in texts[view] for view in ("overview", "checks", "quarantine", "columns", "outputs"))
    assert 'alert(2)">.csv' in texts["quarantine"] and not page.locator("img").count()

    show(page, address, "quarantine")
    with page.expect_download() as started:
        page.get_by_role("button", name="Download CSV").click()
    with started.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["note"] for row in rows] == [
        MARKUP,
        *(f"'{formula}" for formula in FORMULAS),
        "-3.5",
        "__proto__",
    ]
    assert f"'={MARKUP}" in rows[0] and {row["who"] for row in rows} == {"(hidden)"}


def test_a_served_page_follows_new_runs(page, shop):
    shop.rows("orders.csv", {"id": [1, 2]})
    shop.declare()
    with serving(shop) as server:
        expect(show(page, server.url, "overview")).to_contain_text("Nothing has run yet")
        shop.run()
        expect(page.locator("main")).to_contain_text("The data passed its gates", timeout=30_000)
        page.goto("about:blank")


def test_tables_that_are_held_back_or_not_selected_keep_their_last_real_state(page, shop):
    checks = [
        {"check": "id <> 2", "on_fail": "quarantine"},
        {"references": {"column": "id", "to": "known.id"}},
    ]
    tables = {
        "known": {"from": "ids"},
        "facts": {"sql": "FROM orders -- " + MARKUP, "max_quarantined": 1, "expect": {"integrate": checks}},
        "total": {"sql": "SELECT count(*) AS n FROM facts", "description": MARKUP},
    }
    shop.rows("orders.csv", {"id": [1, 2], "note": ["a", "released"]})
    shop.rows("ids.csv", {"id": [1, 2]})
    shop.declare(tables=tables, sources={"web": "orders.csv", "ids": "ids.csv"})
    shop.run()
    shop.rows("orders.csv", {"id": [1, 2, 3], "note": ["a", "attempted", "c"]})
    shop.run("--keep-going", ends="partial")
    address = shop.page().as_uri()
    texts = tour(page, address)
    assert "published in part" in texts["overview"] and "Held back" in texts["run"]
    assert "attempted" in texts["quarantine"] and "not in the release's quarantine" in texts["quarantine"]
    expect(show(page, address, "checks").locator("summary").first).to_contain_text(
        re.compile("Failed.*known.id")
    )
    expect(show(page, address, "columns?table=facts").locator("pre")).to_contain_text(MARKUP)
    expect(show(page, address, "columns?table=total").locator(".card").first).to_contain_text("SkippedStale")

    shop.rows("ids.csv", {"id": [1, 2, 4]})
    shop.run("--select", "known")
    shop.page()
    page.reload()
    texts = tour(page, address)
    assert "1 table failed and has not run since" in texts["overview"]
    assert "released" in texts["quarantine"] and "attempted" not in texts["quarantine"]
    titles = show(page, address, "run").locator(".card h2").all_inner_texts()[1:]
    assert [" ".join(title.split()) for title in titles] == [
        "known",
        "orders Not selected",
        "facts Not selected Stale",
        "total Not selected Stale",
    ]


def test_a_failed_delivery_shows_until_it_is_made_up_for(page, shop):
    shop.rows("orders.csv", {"id": [1, 2]})
    shop.declare(deliver={"lake": {"path": "lake"}})
    obstacle = shop.folder / "lake"
    obstacle.write_text("a file where the folder belongs")
    assert prepline("run", shop.file, "--direct").status != 0
    main = show(page, shop.page().as_uri(), "overview")
    expect(main).to_contain_text(re.compile("The release is not delivered.*Readers of lake", re.DOTALL))
    obstacle.unlink()
    assert prepline("deliver", shop.file).status == 0
    shop.page()
    page.reload()
    expect(main).to_contain_text("orders")
    expect(main).not_to_contain_text("not delivered")
