import json
import math
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import OneTable, command
from web import assert_nowhere

from prepline.errors import DataError, UsageError

pytestmark = pytest.mark.usefixtures("quick_retries")
TOKEN = "t0ken-of-the-shop"
API = """
import json
import urllib.request


def orders(base, token, since=None):
    page = 0
    while page is not None:
        print("page", page)
        with urllib.request.urlopen(f"{base}/orders?page={page}&since={since or 0}&token={token}") as answer:
            body = json.load(answer)
        yield body["items"]
        page = body["next"]
"""
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('ab 07.\n"é')
)
VALUES = SCALARS | st.dictionaries(st.sampled_from("xy"), SCALARS) | st.lists(st.integers(0, 9), max_size=2)


@given(
    st.lists(
        st.fixed_dictionaries({"id": st.integers(0, 9)}, optional={"a": VALUES, "B c": VALUES}), min_size=1
    )
)
def test_records_read_as_their_json_does(read, records):
    lines = read("".join(json.dumps(record) + "\n" for record in records), path="a.jsonl")
    found = read(python=lambda: iter(records))
    assert (found.rows, found.types, found.lines) == (lines.rows, lines.types, lines.lines)


def test_python_s_own_values_keep_their_meaning(read):
    @dataclass
    class Row:
        at: object
        price: object
        inner: object

    moment, Inner = datetime(2024, 1, 2, 3, 4, 5, 6, UTC), namedtuple("Inner", "day big ratio id")
    rows = [
        Row(
            moment, Decimal("12345678901234567890.10"), Inner(date(2024, 1, 2), 2**70, math.inf, UUID(int=1))
        ),
        {
            "at": pd.NaT,
            "price": Decimal("1.90"),
            "inner": {"day": None, "big": np.int64(1), "ratio": -math.inf},
        },
        {"at": pd.Timestamp(moment), "price": None, "inner": {"ratio": math.inf}},
        {"inner": {"ratio": math.nan}},
        {"inner": {"ratio": 0.5}},
    ]
    assert {column: values[:4] for column, values in read(python=lambda: rows).rows.items()} == {
        "at": [moment, None, moment, None],
        "price": [Decimal("12345678901234567890.1"), Decimal("1.9"), None, None],
        "inner_day": [date(2024, 1, 2), None, None, None],
        "inner_big": [str(2**70), "1", None, None],
        "inner_ratio": [math.inf, -math.inf, math.inf, None],
        "inner_id": [str(UUID(int=1)), None, None, None],
    }
    prices = read(python=lambda: [{"price": Decimal("1.10")}, {"price": Decimal("1.9")}])
    assert prices.rows == {"price": [1.1, 1.9]}
    span = timedelta(days=-1, microseconds=5)
    assert read(python=lambda: [{"x": span}], types={"x": "INTERVAL"}).reading.rows.fetch(
        "SELECT x FROM {rows}"
    ) == [(span,)]


def test_a_record_or_frame_may_be_used_again(read):
    def records():
        record = {}
        for record["n"] in range(3):
            yield record

    def frames():
        frame = pd.DataFrame({"n": [0]})
        for frame.loc[0, "n"] in range(3):
            yield frame

    assert read(python=records).rows == read(python=frames).rows == {"n": [0, 1, 2]}


def test_frames_of_changing_shapes_keep_their_order(read, monkeypatch):
    monkeypatch.setattr("prepline.sources.connectors.frames._BUFFERED_BYTES", 50_000)

    def pages():
        yield pd.DataFrame({"n": [], "code": []})
        for n in range(0, 300, 3):
            yield pd.DataFrame({"n": [n], "code": ["007"]})
            yield pa.record_batch({"n": [n + 1.0], "code": [None], "more": [True]})
            yield pa.table({"code": ["8"], "n": [n + 2]}).to_reader()

    found = read(python=pages)
    assert found.rows == {
        "n": list(range(300)),
        "code": ["007", None, "8"] * 100,
        "more": [None, True, None] * 100,
    }
    assert found.lines == list(range(1, 301))


def test_memory_does_not_grow_with_the_rows(read):
    peaks = []

    def records():
        tracemalloc.start()
        yield from ({"n": n, "text": f"{n:>200}x"} for n in range(40_000))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert len(read(python=records).lines) == 40_000
    assert peaks[0] < 1_000_000


def test_a_few_rows_of_an_endless_generator_can_be_looked_at(read):
    closed = []

    def endless():
        try:
            while True:
                yield {"n": 1}
        finally:
            closed.append(True)

    assert (read(python=endless, head=5).rows, closed) == ({"n": [1] * 5}, [True])


async def _asynchronous():
    yield {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python": lambda: None}, "returns nothing"),
        ({"python": lambda: [(1, 2)]}, "row 1 is a int. Give each row as a dict"),
        ({"python": lambda: [{"a": 1}, {"a": object()}]}, "row 2 cannot be loaded: it holds a object"),
        ({"python": lambda: [{"a": 1}, pd.DataFrame({"a": [1]})]}, "both records and frames"),
        ({"python": lambda: [], "cursor": "a"}, "With a `cursor` it gets `since`"),
        ({"python": lambda region: []}, "missing a required argument: 'region'"),
        ({"python": _asynchronous}, "asynchronous"),
        ({"python": "none.py:rows"}, "there is no file"),
        ({"python": "json:lods"}, "Did you mean 'loads'"),
    ],
)
def test_a_wrong_function_is_explained(read, options, message):
    with pytest.raises((DataError, UsageError), match=message):
        read(**options)


@pytest.fixture
def shop(tmp_path, site):
    """A project that pages through `shop.orders`."""

    def page(path):
        asked = dict(pair.split("=") for pair in path.partition("?")[2].split("&"))
        new, start = [o for o in project.orders if o["id"] >= int(asked["since"])], 2 * int(asked["page"])
        return json.dumps(
            {"items": new[start : start + 2], "next": start // 2 + 1 if new[start + 2 :] else None}
        )

    site.files["orders"] = page
    source = {"python": "tasks/shop.py:orders", "args": {"base": site.url, "token": TOKEN}, "cursor": "id"}
    project = OneTable(tmp_path, source, load="append")
    project.write("tasks/shop.py", API)
    project.orders = [{"id": n, "v": {"x": f"a{n}"}} for n in range(1, 6)]
    return project


def test_the_cursor_is_passed_and_a_new_token_does_not_reset_it(shop, site):
    shop.run()
    shop.orders += [{"id": 6, "v": {"x": "b"}}]
    shop.source["args"]["token"] = "another"
    site.requests.clear()
    shop.run()
    assert [path for _, path in site.requests] == ["/orders?page=0&since=5&token=another"]
    assert shop.rows("id, v_x") == [(order["id"], order["v"]["x"]) for order in shop.orders]


def test_after_a_failure_halfway_the_cursor_has_not_moved(shop, site, tmp_path):
    shop.run()
    shop.orders += [{"id": n, "v": {"x": "b"}} for n in (9, 8, 7, 6)]
    site.fail(401, path="page=1")
    report = shop.run("failed")
    assert "in line 10 of tasks/shop.py, after 2 rows, it raised HTTPError: HTTP Error 401" in report.error
    assert len(shop.rows("id")) == 5
    site.fail(429, 503, path="page=1")
    shop.run()
    assert shop.rows("id") == [(n,) for n in range(1, 10)]
    assert_nowhere(TOKEN, tmp_path, report, shop.pipeline(), shop.pipeline().model_dump())


def test_an_error_shows_no_secret(read):
    def leaky(api_key):
        raise ValueError(f"{api_key} is wrong for https://me:pa55word@host/a?sig=51gnature")

    with pytest.raises(DataError) as raised:
        read(python=leaky, args={"api_key": TOKEN})
    assert "*** is wrong for https://***@host/a?***" in str(raised.value)


def test_an_exit_is_a_failure(tmp_path):
    project = OneTable(tmp_path, {"python": "a.py:rows"})
    project.write("a.py", "import sys", "def rows():", "    yield {'id': 1}", "    sys.exit(0)")
    project.pipeline()
    result = command("run", project.file, "--direct")
    assert (result.returncode, "in line 4 of a.py, after 1 row, it raised SystemExit" in result.stderr) == (
        1,
        True,
    )


def test_a_function_may_ask_for_a_retry_without_showing_a_sensitive_value(tmp_path):
    project = OneTable(tmp_path, {"python": "a.py:rows"}, sensitive=["email"])
    project.write(
        "a.py", "from prepline.errors import PassingFault", "def rows():", "    raise PassingFault('a@b.c')"
    )
    messages = []
    assert "a@b.c" not in project.run("failed", progress=messages.append).error + str(messages)
    assert sum("Trying again" in message for message in messages) == 3


def test_another_key_is_another_source(tmp_path):
    project = OneTable(
        tmp_path, {"python": "a.py:rows", "args": {"key": "A"}, "cursor": "id"}, load="merge", key=["id", "v"]
    )
    project.write(
        "a.py", "def rows(key, since):", "    return [{'id': n, 'v': key} for n in range(since or 0, 3)]"
    )
    project.run()
    project.source["args"]["key"] = "B"
    project.run()
    assert len(project.rows()) == 6


def test_what_a_function_prints_stays_out_of_the_result(shop):
    shop.pipeline()
    result = command("run", shop.file, "--direct", "--json")
    assert json.loads(result.stdout)["status"] == "published"
    assert "page 0" in result.stderr


@pytest.mark.slow
def test_dlt_s_resources_serve(read, site, monkeypatch, tmp_path):
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path))
    import dlt
    from dlt.sources.rest_api import rest_api_source

    @dlt.resource
    def orders(region, since=None):
        yield [{"id": n, "at": {"region": region}} for n in range(since or 1, 4)]

    assert read(python=orders, args={"region": "eu"}, cursor="id", since=2).rows == {
        "id": [2, 3],
        "at_region": ["eu"] * 2,
    }
    assert read(python=orders("us"), cursor="id", since=3).rows == {"id": [3], "at_region": ["us"]}
    site.files = {
        "posts": json.dumps({"data": [{"id": 1}], "next": f"{site.url}/more"}),
        "more": json.dumps({"data": [{"id": 2}]}),
    }
    client = {"base_url": site.url, "paginator": {"type": "json_link", "next_url_path": "next"}}
    api = rest_api_source({"client": client, "resources": ["posts", "more"]})
    assert read(python=lambda: api.resources["posts"]).rows == {"id": [1, 2]}
    with pytest.raises(UsageError, match="several tables: posts, more"):
        read(python=api)
    with pytest.raises(DataError, match="404"):
        read(python=rest_api_source({"client": client, "resources": ["gone"]}))
