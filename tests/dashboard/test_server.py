"""The served dashboard, on a port that the test opens itself."""

import json
from http.client import HTTPConnection

import duckdb
import pytest
from dashboard_support import data_of, prepline, serving


@pytest.fixture
def server(shop):
    shop.rows("orders.csv", {"id": [1, 2]})
    shop.declare()
    with serving(shop) as server:
        yield server


def get(server, path="/", **headers):
    connection = HTTPConnection(*server.server_address)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_it_follows_runs_and_never_holds_the_warehouse(shop, server):
    assert server.server_address[0] == "127.0.0.1"
    version = data_of(get(server)[1])["version"]
    assert get(server, f"/updates?{version}") == (200, "null")
    shop.run()
    news = json.loads(get(server, f"/updates?{version}")[1])
    assert news["release"]["tables"][0]["kept"] == 2 and news["version"] != version
    duckdb.connect(shop.folder / "shop.duckdb").close()


def test_it_answers_only_to_its_own_name_and_paths(server):
    assert get(server, Host="localhost:9000")[0] == 200
    for host in ("shop.example", "127.0.0.1.shop.example", "localhost@shop.example", ""):
        assert get(server, Host=host)[0] == get(server, "/updates", Host=host)[0] == 403
    assert get(server, "/shop.yaml")[0] == get(server, "/../orders.csv")[0] == 404


def test_a_broken_pipeline_file_is_told_until_it_is_mended(shop, server):
    shop.file.write_text("tables: [")
    status, text = get(server)
    assert status == 503 and "not valid YAML" in text
    shop.declare()
    assert get(server)[0] == 200


def test_a_port_in_use_is_named(shop, server):
    called = prepline("dashboard", shop.file, "--port", server.server_port)
    assert called.status == 1 and f"port {server.server_port} cannot be used" in called.err
