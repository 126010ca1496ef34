"""One pipeline from S3, HTTP, MariaDB and a paged API to PostgreSQL and S3, killed in each phase of each night."""

import io
import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from threading import Event

import psycopg
import pyarrow.parquet as pq
import pytest
from mariadb import PASSWORD as MARIADB_PASSWORD
from postgres import PASSWORD
from projects import PREPLINE, Project
from web import S3_SECRET, assert_nowhere

pytestmark = pytest.mark.slow
SIGNATURE = "s1gnature-of-rates"
PIPELINE = """
plugins: [gate.py]
x-s3: &s3 {endpoint_url: "${S3_URL}", key: dummy-key-id, secret: "${S3_SECRET}"}
sources:
  drops: {path: "s3://${BUCKET}/in/*.csv", storage_options: *s3}
  rates: "${RATES_URL}"
  erp: {url: "${ERP_URL}", table: invoices, cursor: changed}
  api: {python: "shop.py:visits", args: {base: "${API_URL}"}, cursor: id}
tables:
  orders: {from: drops, load: append}
  rates: {from: rates}
  invoices: {from: erp, load: merge, key: [id]}
  visits: {from: api, load: append, transform: [wait: {columns: [night]}]}
deliver:
  bi: {url: "${BI_URL}", schema: marts}
  lake: {path: "s3://${BUCKET}/marts", storage_options: *s3, partition_by: [night]}
"""
API = """
import httpx

def visits(base, since=None):
    page = 0
    while items := httpx.get(f"{base}/visits?{since or 0}&{page}").raise_for_status().json():
        yield items
        page += 1
"""
GATE = """
import os, urllib.request
from prepline.steps import ColumnStep

class Wait(ColumnStep):
    'Tells the test that the run has come this far.'

    def rewrite(self, column, learned, scope):
        urllib.request.urlopen(os.environ["API_URL"] + "/transforming").close()
        return column.sql
"""
TABLES = ("orders", "rates", "invoices", "visits")


class World:
    def __init__(self, folder, bucket, site, erp, bi, prefect_home):
        self.bucket, self.site, self.erp, self.bi = bucket, site, erp, bi
        self.project = Project(folder, PIPELINE, shop_py=API, gate_py=GATE)
        self.expected = {table: {} for table in TABLES}
        self.environment = os.environ | {
            "S3_URL": bucket.site.url,
            "S3_SECRET": S3_SECRET,
            "BUCKET": bucket.name,
            "RATES_URL": f"{site.url}/rates.csv?signature={SIGNATURE}",
            "ERP_URL": erp.url,
            "API_URL": site.url,
            "BI_URL": bi.url,
            "PREFECT_HOME": str(shutil.copytree(prefect_home, folder / "prefect")),
        }
        erp.execute("CREATE TABLE invoices (id INT PRIMARY KEY, night INT, changed DATETIME)")
        site.files = {"visits": self.page, "transforming": ""}

    def page(self, path):
        since, page = map(int, path.partition("?")[2].split("&"))
        new = [{"id": n, "night": night} for n, night in self.expected["visits"].items() if n >= since]
        return json.dumps(new[2 * page : 2 * page + 2])

    def new_rows(self, night):
        new = dict.fromkeys(range(10 * night, 10 * night + 5), night)
        text = "id,night\n" + "".join(f"{n},{night}\n" for n in new)
        self.bucket.put(f"in/{night}.csv", text.encode())
        self.site.files["rates.csv"] = text
        self.erp.execute(
            *(f"REPLACE INTO invoices VALUES ({n}, {night}, '2024-01-0{night}')" for n in [1, *new])
        )
        self.expected = {table: rows | new for table, rows in self.expected.items()} | {"rates": new}
        self.expected["invoices"][1] = night

    def start(self, *options):
        command = [PREPLINE, "run", self.project.file, "--json", *options]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)

    def kill(self, when):
        """`when` is a context that holds the run up, and gives a test of whether it has got there."""
        with when as has_arrived, self.start("--direct") as process:
            while not has_arrived():
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.02)
            process.kill()

    @contextmanager
    def at_request(self, site, method, part):
        arrived, over = Event(), Event()

        def hold(asked, path):
            if asked == method and part in path:
                arrived.set()
                over.wait()
                return 500
            return None

        site.interfere = hold
        yield arrived.is_set
        site.fail()
        over.set()

    @contextmanager
    def reading_mariadb(self):
        with self.erp.connect() as connection, connection.cursor() as cursor:
            cursor.execute("LOCK TABLES invoices WRITE")
            yield lambda: any("Waiting for table" in str(row) for row in self.erp.execute("SHOW PROCESSLIST"))

    @contextmanager
    def writing_postgres(self):
        """The last table waits for a lock, or on the first night for its name, after the others are written."""
        with psycopg.connect(self.bi.url) as connection:
            exists = connection.execute("SELECT to_regclass('marts.visits')").fetchone()[0]
            connection.execute("LOCK marts.visits" if exists else "CREATE TABLE marts.visits ()")
            yield lambda: self.bi.psql("SELECT 1 FROM pg_locks WHERE NOT granted")
            connection.rollback()

    def release(self):
        if not self.project.warehouse.exists():
            return {}
        return {table: self.project.rows(f"SELECT id, night FROM {table} ORDER BY id") for table in TABLES}

    def in_postgres(self):
        with psycopg.connect(self.bi.url) as connection:
            present = [
                t for t in TABLES if connection.execute(f"SELECT to_regclass('marts.{t}')").fetchone()[0]
            ]
            return {
                t: connection.execute(f"SELECT id, night FROM marts.{t} ORDER BY id").fetchall()
                for t in present
            }

    def on_s3(self):
        found = {}
        if self.bucket.listed("marts/_manifest.json"):
            for table, entry in json.loads(self.bucket.get("marts/_manifest.json"))["tables"].items():
                found[table] = sorted(
                    (n, int(file.split("/")[1].removeprefix("night=")))
                    for file in entry["files"]
                    for n in pq.read_table(io.BytesIO(self.bucket.get(f"marts/{file}")))["id"].to_pylist()
                )
        return found


def test_each_night_the_delivered_rows_equal_the_release(
    tmp_path, bucket, site, shop, new_database, migrated_prefect_home
):
    world = World(tmp_path, bucket, site, shop, new_database(), migrated_prefect_home)
    world.bi.execute("CREATE SCHEMA marts")
    old = {}
    for night in (1, 2, 3):
        world.new_rows(night)
        new = {table: sorted(rows.items()) for table, rows in world.expected.items()}
        for when, states in [
            (world.at_request(bucket.site, "GET", f"in/{night}.csv"), (old, old, old)),
            (world.at_request(site, "GET", "rates.csv"), (old, old, old)),
            (world.reading_mariadb(), (old, old, old)),
            (world.at_request(site, "GET", "&1"), (old, old, old)),
            (world.at_request(site, "GET", "transforming"), (old, old, old)),
            (world.writing_postgres(), (new, old, old)),
            (world.at_request(bucket.site, "PUT", "marts/visits/"), (new, new, old)),
            (world.at_request(bucket.site, "PUT", "_manifest.json"), (new, new, old)),
        ]:
            world.kill(when)
            assert (world.release(), world.in_postgres(), world.on_s3()) == states
        with world.start() as process:
            report = json.loads(process.stdout.read())
        assert (process.returncode, report["status"]) == (0, "unchanged")
        assert [each["status"] for each in report["deliveries"].values()] == ["unchanged", "delivered"]
        assert world.release() == world.in_postgres() == world.on_s3() == new
        old = new
    for secret in (SIGNATURE, S3_SECRET, PASSWORD, MARIADB_PASSWORD):
        assert_nowhere(secret, tmp_path)
