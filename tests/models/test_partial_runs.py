"""`--select`, `--keep-going` and `references`."""

import json

import pytest

from prepline.errors import UsageError

pytestmark = pytest.mark.slow

STAR = """
    tables:
      customers: {from: crm, key: customer_id}
      facts: {from: orders, key: order_id, load: merge, expect: {extract: [check: total > 0]}}
      revenue: {sql: SELECT sum(total)::INT AS amount FROM facts}
      cities: {sql: SELECT count(DISTINCT city) AS n FROM customers}
    cubes:
      by_day: {from: facts, dimensions: {day: [day]}, measures: {n: count(*)}}
"""
HEADER = "order_id,customer_id,day,total,status\n"


def change_both(project, total=100):
    project.write("orders.csv", f"{HEADER}5,1,2024-01-04,{total},paid")
    project.write("crm.csv", "customer_id,city\n1,Bonn\n2,Lyon\n3,Rome")


def state(project):
    return project.rows("SELECT (SELECT count(*) FROM facts), (FROM revenue), (FROM cities)")[0]


@pytest.mark.parametrize(
    ("select", "after", "stale"),
    [
        ("facts", (5, 32, 2), ["revenue", "by_day"]),
        ("facts+", (5, 132, 2), []),
        ("+revenue", (5, 132, 2), ["by_day"]),
        ("revenue", (4, 32, 2), []),
        (["crm+"], (4, 32, 3), []),
        ("c*,facts", (5, 32, 3), ["revenue", "by_day"]),
    ],
)
def test_a_selection_builds_only_its_tables_and_a_full_run_catches_up(shop, select, after, stale):
    project = shop(STAR)
    project.publish()
    change_both(project)
    report = project.run(select=select)
    assert (report.ok, state(project), report.stale) == (True, after, stale)
    assert all(name in "".join(report.warnings) for name in stale)
    assert project.publish().stale == []
    assert state(project) == (5, 132, 3)
    assert project.pipeline.cube("by_day")["n"].tolist() == [5]


def test_a_table_stays_stale_until_it_is_built(shop):
    project = shop(STAR)
    project.publish()
    change_both(project)
    project.run(select="facts")
    assert project.run(select="customers+").stale == ["revenue", "by_day"]
    assert project.run(select="revenue").stale == ["by_day"]


def test_a_selection_that_cannot_be_built_is_refused(shop):
    project = shop(STAR)
    with pytest.raises(UsageError, match="Did you mean 'revenue'"):
        project.run(select="revenu+")
    assert "--select +facts" in project.run(select="revenue").error


def test_a_selection_drops_nothing_and_builds_the_unpublished_tables_that_it_reads(shop):
    project = shop(STAR)
    project.publish()
    project.edit(
        "  cities:",
        "  paid: {sql: FROM facts WHERE status = 'paid', publish: false}\n  n: {from: paid}\n  towns:",
    )
    assert list(project.run(select="n").tables) == ["paid", "n"]
    assert project.rows("SELECT count(*), (FROM cities) FROM n") == [(3, 2)]


def test_a_new_table_can_be_built_from_a_released_one(shop):
    project = shop(STAR)
    project.publish()
    project.edit("  cities:", "  copy: {from: customers}\n  cities:")
    assert project.run(select="copy").ok
    assert project.rows("SELECT count(*) FROM copy") == [(3,)]


def test_without_keep_going_nothing_is_published_and_every_failure_is_reported(shop):
    project = shop(STAR)
    project.publish()
    change_both(project, total=-1)
    project.write("crm.csv", "customer_id,city\n1,Bonn\n1,Rome")
    report = project.run()
    assert (report.status, report.failed) == ("blocked", ["customers", "facts"])
    assert sorted(report.skipped) == ["by_day", "cities", "revenue"]
    assert "table customers" in report.error
    assert "table facts" in report.error
    assert state(project) == (4, 32, 2)


def test_keep_going_publishes_the_branches_that_passed(shop):
    project = shop(STAR)
    project.publish()
    change_both(project, total=-1)
    result = project.command("run", "--direct", "--keep-going", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["status"]) == (1, "partial")
    assert (report["failed"], report["skipped"], report["stale"]) == (["facts"], ["revenue", "by_day"], [])
    assert state(project) == (4, 32, 3)
    change_both(project)
    assert project.publish().tables["facts"].read == 5
    assert state(project) == (5, 132, 3)
    project.pipeline.rollback()
    assert state(project) == (4, 32, 3)


def test_a_held_table_keeps_its_place_in_a_source_that_it_shares(shop):
    project = shop("""
        tables:
          everything: {from: orders, load: append}
          positive: {from: orders, load: append, expect: {extract: [check: total > 0]}}
    """)
    project.publish()
    with (project.folder / "orders.csv").open("a") as file:
        file.write("5,1,2024-01-04,-1,paid\n6,1,2024-01-04,1,paid\n")
    counts = "SELECT (SELECT count(*) FROM everything), (SELECT count(*) FROM positive)"
    assert (project.run(keep_going=True).status, project.rows(counts)) == ("partial", [(6, 4)])
    releases = project.rows("FROM _prepline.release")
    assert project.run(keep_going=True).status == "partial"
    assert project.rows("FROM _prepline.release") == releases
    project.edit("total > 0", "total > -5")
    project.publish()
    assert project.rows(counts) == [(6, 6)]


def test_if_every_branch_fails_the_run_is_not_partial(shop):
    project = shop("tables: {a: {from: orders}, b: {from: orders}}")
    (project.folder / "orders.csv").unlink()
    report = project.run(keep_going=True)
    assert (report.status, project.warehouse.exists()) == ("failed", False)
    assert "table a, table b, source orders: " in report.error


def referring(shop, on_fail="block", more=""):
    return shop(f"""
        tables:
          facts:
            from: orders
            max_quarantined: 1
            expect:
              extract: [check: total > 0]
              integrate: [references: {{column: customer_id, to: customers.customer_id, on_fail: {on_fail}}}]
          customers: {{from: crm{more}}}
          cities: {{sql: SELECT count(*) AS n FROM customers}}
          other: {{sql: SELECT count(*) AS n FROM crm}}
    """)


@pytest.mark.parametrize(
    ("on_fail", "status", "kept"),
    [("block", "blocked", 4), ("warn", "published", 4), ("quarantine", "published", 3)],
)
def test_a_reference_is_checked_when_only_its_target_changes(shop, on_fail, status, kept):
    project = referring(shop, on_fail)
    project.publish()
    project.write("crm.csv", "customer_id,city\n1,Bonn\n2,Lyon")
    report = project.run()
    [check] = [check for _, _, check in report.checks() if check.name == "references"]
    assert (report.status, check.failing_rows, check.sample[0]["customer_id"]) == (status, 1, 3)
    assert project.rows("SELECT count(*) FROM facts") == [(kept,)]


def test_references_pass_nulls_take_lists_and_may_be_mutual(shop):
    project = shop(
        """
        tables:
          a:
            from: orders
            expect: {clean: [references: {column: [x, y], to: [b.p, b.q]}, references: {column: boss, to: a.x}]}
          b: {from: crm, expect: {extract: [references: {column: p, to: a.x}]}}
        """,
        orders_csv="x,y,boss\n1,a,\n2,,1\n3,b,1",
        crm_csv="p,q\n001,a\n003,b",
    )
    project.publish()
    project.write("crm.csv", "p,q\n001,b\n003,a")
    assert "2 of 2 rows fail" in project.run().error


@pytest.mark.parametrize("options", [{"select": ["customers+", "other"]}, {}])
def test_a_table_that_would_break_a_left_out_tables_references_is_held_back(shop, options):
    project = referring(shop)
    project.publish()
    project.write("crm.csv", "customer_id,city\n1,Bonn\n2,Lyon")
    project.write("orders.csv", f"{HEADER}1,1,2024-01-01,-5,paid")
    counts = "SELECT (SELECT count(*) FROM customers), (FROM cities), (FROM other)"
    assert project.run(**options).status == "blocked"
    report = project.run(keep_going=True, **options)
    assert (report.status, report.skipped) == ("partial", ["customers", "cities"])
    assert project.rows(counts) == [(3, 3, 2)]
    project.write("orders.csv", f"{HEADER}1,1,2024-01-01,5,paid")
    project.publish()
    assert project.rows(counts) == [(2, 2, 2)]


def test_a_reference_is_checked_against_the_released_rows_of_a_table_that_failed(shop):
    project = referring(shop, more=", key: customer_id")
    project.publish()
    project.write("crm.csv", "customer_id,city\n9,Bonn\n9,Lyon")
    project.write("orders.csv", f"{HEADER}1,9,2024-01-01,5,paid")
    assert project.run(keep_going=True).failed == ["customers", "facts"]
    assert project.rows("SELECT count(*) FROM facts") == [(4,)]


def test_a_table_that_fails_while_it_is_written_is_held_back(shop):
    project = shop("""
        tables:
          lazy: {from: crm, transform: [derive: {n: "replace(city, 'Lyon', '1')::INT"}]}
          facts: {from: orders}
    """)
    assert project.run(keep_going=True).status == "partial"
    project.write("crm.csv", "customer_id,city\n1,Lyon")
    project.publish()
    change_both(project)
    assert project.run(keep_going=True).failed == ["lazy"]
    assert project.rows("SELECT n, (SELECT count(*) FROM facts) FROM lazy") == [(1, 1)]
