"""The public sets with known answers, read by prepline, and pairwise F1."""

from collections import Counter
from math import comb

from prepline.engines.duck import DuckEngine
from prepline.sources import connect, parse_source

FEBRL = "given_name surname street_number address_1 address_2 suburb postcode state date_of_birth soc_sec_id"


def pairs_within(labels):
    return sum(comb(size, 2) for size in Counter(labels).values())


def f1(found, truth):
    return 2 * pairs_within(zip(found, truth, strict=True)) / (pairs_within(found) + pairs_within(truth))


def read(path):
    with DuckEngine() as engine:
        reading = connect(parse_source(path.name), path.parent).read(
            engine, name=path.stem, warn=lambda _: None
        )
        table = reading.rows.arrow("SELECT * FROM {rows} ORDER BY _order")
        return table.drop_columns(["_order", "_file", "_row"]).to_pylist()


def febrl(folder):
    return [row | {"answer": row["rec_id"].split("-")[1]} for row in read(folder / "dataset3.csv")]


def fake_1000(folder):
    return [row | {"answer": row["cluster"]} for row in read(folder / "fake_1000.csv")]


def dblp_acm(folder):
    return _linked(*(read(folder / f"{name}.csv") for name in ("DBLP2", "ACM", "DBLP-ACM_perfectMapping")))


def abt_buy(folder):
    return _linked(*(read(folder / f"{name}.csv") for name in ("abt", "buy", "gt")))


def _linked(left, right, answers):
    partners = {right_id: left_id for left_id, right_id, *_ in (row.values() for row in answers)}
    return [
        *(row | {"answer": ("left", row["id"])} for row in left),
        *(
            row | {"answer": ("left", partners[row["id"]]) if row["id"] in partners else ("right", row["id"])}
            for row in right
        ),
    ]


# By name: the folder, its reader, and the step's fields.
SETS = {
    "FEBRL 3": ("febrl", febrl, {"columns": FEBRL.split()}),
    "FEBRL 3, names and birth date": (
        "febrl",
        febrl,
        {"columns": ["given_name", "surname", "date_of_birth"]},
    ),
    "fake_1000": (
        "splink_fake_1000",
        fake_1000,
        {"columns": ["first_name", "surname", "dob", "city", "email"]},
    ),
    "DBLP-ACM": ("dblp_acm", dblp_acm, {"columns": ["title", "authors", "venue", "year"], "link_only": True}),
    "Abt-Buy": ("abt_buy", abt_buy, {"columns": ["name", "description", "price"], "link_only": True}),
}
