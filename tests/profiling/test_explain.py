import json
from dataclasses import asdict

import pytest
from projects import Project

from prepline.commands.row_tracer import CellChange, Origin
from prepline.errors import DataError, UsageError

SHOP = """
    sources:
      orders: {path: orders.csv, types: {price: DOUBLE}}
      shops: shops.csv
    tables:
      sales:
        from: orders
        key: [id]
        max_quarantined: 0.5
        integrate:
          - dedupe: {by: [id], keep: last}
          - join: {with: shops, using: [shop]}
        clean:
          - filter: {where: qty > 0}
          - impute: {columns: [price], method: mean}
        transform:
          - derive: {amount: price * qty}
          - rename: {id: sale}
        expect:
          integrate:
            - check: {where: qty < 100, on_fail: quarantine}
      towns:
        from: sales
        key: [town]
        integrate:
          - aggregate: {by: [town], measures: {revenue: sum(amount), items: sum(qty)}}
      long:
        from: towns
        key: [town, name]
        integrate:
          - unpivot: {columns: [revenue, items]}
"""
ORDERS = "id,shop,price,qty\n1,a,10,1\n2,a,,2\n3,b,5,0\n4,b,7,500\n5,b,1,1\n5,b,20,1\n6,b,dear,1\n"


def shop_in(folder):
    project = Project(folder, SHOP, orders_csv=ORDERS, shops_csv="shop,town\na,Ayr\nb,Ely\n")
    project.publish()
    return project


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return shop_in(tmp_path_factory.mktemp("shop"))


def changes(way):
    return {event.step: event.changes for event in way.events if event.changes}


def test_each_change_is_told_and_leads_to_the_published_row(shop):
    found = shop.pipeline.explain("sales", 2)
    [way] = found.rows
    assert (way.origin, way.read) == (
        Origin("orders", "orders.csv", 3),
        {"id": 2, "shop": "a", "price": None, "qty": 2},
    )
    assert changes(way) == {
        "join": [CellChange("town", "added", after="Ayr")],
        "impute": [CellChange("price", "changed", None, 15)],
        "derive": [CellChange("amount", "added", after=30)],
        "rename": [CellChange("id", "renamed", "id", "sale")],
    }
    assert (way.published, found.notes) == (
        shop.pipeline.query("FROM sales WHERE sale = 2").iloc[0].to_dict(),
        [],
    )


@pytest.mark.parametrize(
    ("key", "ends"),
    [
        (3, [(4, "filtered", "qty > 0")]),
        (4, [(5, "quarantined", "qty < 100")]),
        ("005", [(7, "kept", ""), (6, "merged", "row 7")]),
        ("_row=6", [(6, "merged", "row 7"), (7, "kept", "")]),
        (6, [(8, "quarantined", "price")]),
    ],
)
def test_rows_that_left_say_where_and_why(shop, key, ends):
    for way, (row, fate, reason) in zip(shop.pipeline.explain("sales", key).rows, ends, strict=True):
        assert (way.origin.row, way.fate) == (row, fate)
        assert reason in (way.reason or "")


@pytest.mark.parametrize(
    "key", ["Ayr,items", ("Ayr", "items"), "name=items,town=Ayr", {"Town": "Ayr", "name": "items"}]
)
def test_a_composite_key_is_followed_through_reshaping_and_earlier_tables(shop, key):
    long = shop.pipeline.explain("long", key)
    [way], [towns] = long.rows, long.upstream
    assert (way.published["value"], way.read["revenue"]) == (3, 40)
    assert [(way.read["sale"], way.fate) for way in towns.rows] == [(1, "kept"), (2, "merged")]
    assert [way.read["price"] for way in towns.upstream[0].rows] == [10, None]


def test_wrong_keys_are_refused(shop):
    with pytest.raises(DataError, match=r"no row with sale = 1\.5"):
        shop.pipeline.explain("sales", "1.5")
    with pytest.raises(UsageError, match="town, name"):
        shop.pipeline.explain("long", "Ayr")
    with pytest.raises(UsageError, match="sales"):
        shop.pipeline.explain("sale", 1)


def test_changed_inputs_are_owned_up_to(tmp_path):
    shop = shop_in(tmp_path)
    shop.write("shops.csv", "shop,town\na,Rye\nb,Ely\n")
    assert "release holds other values" in shop.pipeline.explain("sales", 1).notes[0]
    shop.write("orders.csv", ORDERS + "9,a,1,1\n")
    with pytest.raises(DataError, match="cannot be read again"):
        shop.pipeline.explain("sales", 1)
    towns = shop.pipeline.explain("towns", "Ely")
    assert (towns.rows[0].published["revenue"], "cannot be read again" in towns.notes[0]) == (20, True)


def test_an_incremental_table_explains_rows_whose_files_are_gone(tmp_path):
    pipeline = """
        sources: {s: "*.csv"}
        tables:
          t: {from: s, key: [id], load: history, transform: [scale: {columns: [x]}]}
    """
    project = Project(tmp_path, pipeline, a_csv="id,x\n-1,0\n2,10\n")
    project.publish()
    (tmp_path / "a.csv").unlink()
    project.write("b.csv", "id,x\n-1,5\n")
    project.publish()
    now, before = project.records("explain", "t", "-1")["rows"]
    assert (now["origin"]["file"], now["published"]["x"]) == ("b.csv", 0.5)
    assert (before["origin"]["file"], before["read"]["x"], before["fate"]) == ("a.csv", 0, "replaced")


def test_fused_rows_and_sides_are_those_of_the_release(tmp_path):
    pipeline = """
        sources: {s: s.csv}
        tables:
          people: {from: s, key: [id], integrate: [fuse: {by: [mail]}], split: {test: 0.4}}
          adults: {from: people, key: [id]}
    """
    rows = "".join(f"{i},m{i // 2},{'Al' if i % 2 else ''}\n" for i in range(10))
    project = Project(tmp_path, pipeline, s_csv=f"id,mail,name\n{rows}")
    project.publish()
    for key, side in project.rows("SELECT id, _split FROM people"):
        golden, other = project.pipeline.explain("people", key).rows
        assert (golden.published["_split"], other.read["id"], other.fate) == (side, key + 1, "merged")
        assert changes(golden)["fuse"] == [CellChange("name", "changed", None, "Al")]
    lost = project.pipeline.explain("adults", 1)
    assert (lost.rows, lost.upstream[0].rows[0].fate) == ([], "merged")


@pytest.mark.slow
def test_no_sensitive_value_is_shown(tmp_path):
    pipeline = """
        sensitive: [mail, diagnosis]
        sources: {s: {path: s.csv, types: {n: INTEGER}}}
        tables:
          t:
            from: s
            key: [mail]
            max_quarantined: 0.9
            clean:
              - filter: {where: "mail <> 'secret3'"}
              - derive: {loud: upper(mail)}
              - rename: {loud: shout, illness: diagnosis}
              - encode: {columns: [diagnosis]}
              - scale: {columns: ["diagnosis_*"]}
          u: {from: t, key: [mail]}
    """
    rows = (
        "secret1,secretflu,1\nsecret2,secretpox,2\nsecret3,secretflu,3\nsecret4,secretflu,x\nsecret5,a,1,2\n"
    )
    project = Project(tmp_path, pipeline, s_csv=f"mail,illness,n\n{rows}")
    project.publish()
    for key in ("secret1", "secret3", "secret4", "_row=6"):
        for table in "tu":
            assert "secret" not in json.dumps(asdict(project.pipeline.explain(table, key))).lower()
    printed = project.command("explain", "t", "secret1").stdout
    assert ("+ loud = (hidden)" in printed, "n = 1" in printed) == (True, True)
    with pytest.raises(DataError, match=r"mail = \(hidden\)"):
        project.pipeline.explain("t", "secret9")
