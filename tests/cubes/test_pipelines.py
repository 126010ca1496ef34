import json

from typer.testing import CliRunner

from prepline import Pipeline
from prepline.cli import build_app


def test_summing_what_the_tables_own_join_repeated_warns(tmp_path):
    (tmp_path / "lines.csv").write_text("invoice,item\n1,a\n1,b\n")
    (tmp_path / "invoices.csv").write_text("invoice,freight\n1,5\n")
    (tmp_path / "p.yaml").write_text(
        """
sources: {lines: lines.csv, invoices: invoices.csv}
tables: {sales: {from: lines, integrate: [{join: {with: invoices, using: invoice}}]}}
cubes: {c: {from: sales, dimensions: {item: item}, measures: {freight: sum(freight)}}}
"""
    )
    [warning] = Pipeline.from_file(tmp_path / "p.yaml").run(direct=True).warnings
    assert "the join with 'invoices' repeated" in warning


def test_an_incremental_load_updates_the_cube(tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text(
        """
sources: {parts: "part*.csv"}
tables: {sales: {from: parts, key: [id], load: merge}}
cubes: {c: {from: sales, dimensions: {kind: kind}, measures: {total: sum(v), mean: avg(v)}}}
"""
    )
    for number, rows in enumerate(["1,a,1\n2,b,2\n3,a,3\n", "2,a,8\n4,c,\n"]):
        (tmp_path / f"part{number}.csv").write_text("id,kind,v\n" + rows)
        report = Pipeline.from_file(file).run(direct=True)
    assert [output.details.get("updated") for output in report.outputs.values()] == [True]

    def cube(*options):
        return json.loads(
            CliRunner().invoke(build_app(), ["cube", str(file), "c", "--format", "json", *options]).stdout
        )

    assert cube("--by", "kind") == [
        {"kind": "a", "total": 12, "mean": 4},
        {"kind": "c", "total": None, "mean": None},
    ]
    [plan] = cube("--where", "v > 1", "--where", "kind = 'a'", "--explain")
    assert (plan["cuboid"], plan["rows"]) == ("main.sales", 4)
