from datetime import UTC, datetime

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from prepline.report import CheckReport, RunReport, StageReport, TableReport


def report_with(checks, **fields):
    table = TableReport(read=1200, kept=1200, stages=[StageReport(name="clean", checks=checks)])
    return RunReport(run_id="1", started_at=datetime.now(UTC), tables={"t": table}, **fields)


def texts(page):
    """The page's pieces of text. It fails on any markup but a heading, paragraphs and tables."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(page)
    assert {token.tag for token in tokens} <= {"", "h1", "p", "table", "thead", "tbody", "tr", "th", "td"}
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} <= {"text"}
    return ["".join(child.content for child in children) for children in inlines]


@given(st.text(" \n\\`*_[]()<>|~&#!$@:;-+=.1aw/", max_size=30))
@example("![x](http://127.0.0.1/x) <img src=x> | `a` &amp; \\|")
@example("- one")
@example("1. one")
@example("    code")
def test_text_from_users_stays_text(text):
    from prepline.flows.artifacts import gates_page, ledger_page

    check = CheckReport(name="c", description=text, observed=text, verdict="fail")
    report = report_with([check], error=text, warnings=[text], pipeline=text, status="blocked")
    plain = text.replace("\n", " ").strip()
    assert texts(gates_page(report))[-6:] == ["t", "clean", plain, "fail (block)", plain, ""]
    assert texts(ledger_page(report))[-1] == plain


def test_failed_checks_come_first_without_their_rows_and_a_long_list_is_cut():
    from prepline.flows.artifacts import MOST_ROWS, gates_page

    passed = [CheckReport(name="c", description="fine", verdict="pass")] * (MOST_ROWS + 1)
    failed = CheckReport(name="c", description="broken", verdict="fail", sample=[{"name": "Ada"}])
    page = gates_page(report_with([*passed, failed]))
    assert page.index("broken") < page.index("fine")
    assert page.endswith("And 2 more.")
    assert "Ada" not in page
