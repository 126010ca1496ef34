import pandas as pd
import pytest
from projects import Project, ledger
from support import public_data

from prepline import Pipeline
from prepline.errors import Blocked
from prepline.steps import Derive

ORDERS = "id,qty,note\n" + "".join(f"{n},{n % 5},ok\n" for n in range(1, 101))
PIPELINE = """
    sources: {orders: orders.csv}
    tables:
      sales:
        from: orders
        key: id
        integrate: [dedupe: {}]
        clean: [filter: {where: qty <> 4}]
        expect:
          extract: [check: {where: qty >= 0, on_fail: quarantine}]
          clean: [check: {where: qty < 100}]
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, PIPELINE, orders_csv=ORDERS)


def test_the_ledger_accounts_for_every_row(project):
    project.write("orders.csv", ORDERS + "1,1,ok\n101,-1,refund\n102,1,one,too many\n103,1,ok\n")
    assert ledger(project.publish().tables["sales"]) == (104, 0, 81, 2, 1, 20)
    assert project.rows("SELECT count(*) FROM sales") == [(81,)]
    assert project.rows("SELECT _source, _row FROM quarantine.sales ORDER BY _row") == [
        ("orders", 103),
        ("orders", 104),
    ]
    assert project.rows("SELECT read, kept FROM _prepline.ledgers") == [(104, 81)]


@pytest.mark.parametrize(
    ("orders", "status", "cause"),
    [
        (ORDERS + "101,500,ok\n", "blocked", "qty < 100"),
        (ORDERS + "1,2,other\n", "blocked", "1 key repeated, such as 1"),
        (ORDERS + ",2,ok\n", "blocked", "orders.csv row 102"),
        (ORDERS.replace(",1,ok", ",-1,ok"), "blocked", "max_quarantined"),
        ("id,qty,note\n", "blocked", "allow_empty"),
        (ORDERS.replace("qty", "qtty"), "failed", "Did you mean 'qtty'"),
        (None, "failed", "there is no file"),
    ],
)
def test_a_run_that_does_not_pass_leaves_the_release_and_a_record(project, orders, status, cause):
    project.publish()
    before = project.warehouse.read_bytes()
    project.write("orders.csv", orders) if orders else (project.folder / "orders.csv").unlink()
    report = project.run()
    assert (report.status, project.warehouse.read_bytes() == before) == (status, True)
    assert cause in report.error
    project.write("orders.csv", ORDERS + "101,1,ok\n")
    project.publish()
    statuses = project.rows("SELECT status FROM _prepline.runs ORDER BY run_id")
    assert statuses == [("published",), (status,), ("published",)]


def test_a_blocked_run_raises_with_its_report(project):
    project.write("orders.csv", ORDERS + "101,500,ok\n")
    with pytest.raises(Blocked) as caught:
        project.publish()
    assert caught.value.report.status == "blocked"


def test_a_dry_run_publishes_nothing(project):
    assert (project.run(dry_run=True).status, project.warehouse.exists()) == ("passed", False)


def test_sources_stack_by_name_and_tables_build_on_tables(tmp_path):
    text = """
        sources: {a: a.csv, b: b.csv}
        tables:
          totals: {from: both, reduce: [aggregate: {by: _source, measures: {total: sum(x)}}]}
          both: {from: [a, b], integrate: [dedupe: {by: id}]}
    """
    project = Project(tmp_path, text, a_csv="id,x\n1,1\n2,2\n", b_csv="X,ID\n0.5,3\n9,1\n")
    project.publish()
    assert project.rows('SELECT * FROM "both"') == [(1, 1, "a"), (2, 2, "a"), (3, 0.5, "b")]
    assert project.rows("SELECT _source, total FROM totals") == [("a", 3), ("b", 0.5)]


def test_a_joined_sources_unreadable_lines_are_kept_in_quarantine(tmp_path):
    text = "sources: {a: a.csv, b: b.csv}\ntables: {t: {from: a, integrate: [join: {with: b, using: id}]}}"
    project = Project(tmp_path, text, a_csv="id\n1\n", b_csv=ORDERS.replace("7,2,ok", "7,2,o,k", 1))
    assert any("quarantine.b" in warning for warning in project.publish().warnings)
    assert project.rows("SELECT _row FROM quarantine.b") == [(8,)]


def test_a_step_that_loses_rows_silently_fails_the_run(tmp_path):
    plugin = """
        from prepline.sql import sql
        from prepline.steps import Outcome, TableStep

        class Lossy(TableStep):
            def run(self, rows, scope, learned):
                return Outcome(rows.where(sql("id > 1")))
    """
    text = "plugins: lossy.py\nsources: {s: s.csv}\ntables: {t: {from: s, clean: [lossy]}}"
    assert "ledger expects 100 rows" in Project(tmp_path, text, lossy_py=plugin, s_csv=ORDERS).run().error


def test_a_pipeline_made_in_python_reads_a_frame_and_gives_exact_ids_back(tmp_path):
    frame = pd.DataFrame({"id": pd.array([2**53 + 1, None], "Int64"), "x": [1, 2]})
    pipeline = Pipeline(
        root=tmp_path, sources={"f": frame}, tables={"t": {"from": "f", "clean": [Derive(y="x * 2")]}}
    )
    pipeline.run(direct=True)
    assert pipeline.query("SELECT id, y FROM t").to_dict("list") == {"id": [2**53 + 1, None], "y": [2, 4]}


def test_awkward_names_stay_names(tmp_path):
    text = """
        sources: {"it's {a}": s.csv}
        tables: {'se"lect; --': {from: "it's {a}", clean: [rename: {qty: 'a "b" {c}'}]}}
        cubes: {select: {from: 'se"lect; --', dimensions: {n: [note]}, measures: {"it's": count(*)}}}
    """
    project = Project(tmp_path, text, s_csv=ORDERS)
    project.publish()
    assert project.rows('SELECT max("a ""b"" {c}"), max(_source) FROM "se""lect; --"') == [(4, "it's {a}")]
    assert project.pipeline.cube("select").to_dict("list") == {"it's": [100]}


def test_chinook_gives_its_known_revenue(tmp_path):
    url = f"sqlite:///{public_data('chinook/Chinook_Sqlite.sqlite')}"
    text = f"""
        sources: {{lines: {{url: "{url}", table: InvoiceLine}}, invoices: {{url: "{url}", table: Invoice}}}}
        tables: {{sales: {{from: lines, integrate: [join: {{with: invoices, using: InvoiceId}}]}}}}
        cubes:
          revenue:
            from: sales
            dimensions: {{place: [BillingCountry], time: {{date: InvoiceDate, levels: [year]}}}}
            measures: {{revenue: sum(UnitPrice * Quantity)}}
    """
    project = Project(tmp_path, text)
    project.publish()
    assert project.records("cube", "revenue") == [{"revenue": pytest.approx(2328.60)}]
    usa = project.pipeline.cube("revenue", where="BillingCountry = 'USA'")
    assert float(usa["revenue"][0]) == pytest.approx(523.06)


def test_titanic_is_imputed_and_scaled_from_its_training_rows(tmp_path):
    path = public_data("titanic/titanic.csv")
    text = f"""
        sources: {{titanic: {path}}}
        tables:
          titanic:
            {{from: titanic, key: PassengerId, target: Survived, split: {{test: 0.3}},
             clean: [impute: {{columns: Age, method: mean}}], transform: [scale: {{columns: Age, method: zscore}}]}}
    """
    project = Project(tmp_path, text)
    assert ledger(project.publish().tables["titanic"]) == (891, 0, 891, 0, 0, 0)
    table, ages = project.pipeline.table("titanic"), pd.read_csv(path)["Age"]
    trains = table["_split"] == "train"
    ages = ages.fillna(ages[trains].mean())
    assert list(table["age"]) == pytest.approx(list((ages - ages[trains].mean()) / ages[trains].std(ddof=0)))
    assert (~trains).sum() == 267


def test_an_expression_that_fails_on_a_value_is_named(project):
    project.edit("[filter: {where: qty <> 4}]", "[derive: {n: 'note::INTEGER'}, scale: {columns: qty}]")
    assert project.run().error.startswith("table sales, step derive: Conversion Error")


def test_a_table_takes_the_target_of_its_from_table_and_never_fills_gaps_from_it(tmp_path):
    text = """
        sources: {s: s.csv}
        tables:
          parted: {from: s, target: y, split: {test: 0.3}, transform: [derive: {twice: y * 2}]}
          model: {from: parted, clean: [impute: {columns: x, method: regression}, scale: {columns: numeric}]}
          totals: {from: parted, reduce: [aggregate: {measures: {n: count(*)}}]}
          tried: {from: totals, split: {folds: 2}}
    """
    rows = "".join(f"{'' if n < 4 else n % 2 * 100},1,{n % 2 * 5}\n" for n in range(40))
    project = Project(tmp_path, text, s_csv=f"x,other,y\n{rows}")
    project.publish()
    assert len(set(project.rows("SELECT x FROM model LIMIT 4"))) == 1
    assert project.rows("SELECT max(y), max(twice) FROM model") == [(5, 10)]
