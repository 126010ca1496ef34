"""Both stores keep the same promises, here with DuckDB as the engine. tests/spark has them with Spark."""

import os
import random
from contextlib import contextmanager
from functools import partial
from itertools import count

import duckdb
import pyarrow as pa
import pytest
from projects import OneTable

from prepline.sql import Sql
from prepline.warehouse.draft import ParquetStorage
from prepline.warehouse.objects import Address, Claim
from prepline.warehouse.rollback import roll_back
from prepline.warehouse.session import Session

TABLE = Address("main", "t")


def claim_in(folder):
    return Claim(folder / "w.duckdb", None, "p", "p", frozenset({"table:t"}))


@contextmanager
def opened(folder, storage, publish=True):
    session = Session(claim_in(folder), keep_releases=1, keep_runs=9)
    with session.open(parquet=storage and ParquetStorage(folder / storage)) as draft:
        yield draft
        if publish:
            session.publish(draft, draft.previous_id)


@pytest.fixture(params=[None, "rows"])
def session(request, tmp_path):
    return partial(opened, tmp_path, request.param)


def rows(draft, *values):
    pairs = ", ".join(map(str, values))
    return draft.engine.query(f"SELECT * FROM (VALUES {pairs}) AS t (id, v)")


def test_a_patch_leaves_the_last_release_as_it_was(session):
    with session() as draft:
        draft.write("table:t", TABLE, rows(draft, (1, "a"), (2, "b")))
    with session() as draft:
        draft.patch(TABLE, rows(draft, (2, "c"), (3, "d")), rows(draft, (2, "b")), ["id"])
        assert sorted(draft.table(TABLE).fetch()) == [(1, "a"), (2, "c"), (3, "d")]
        assert sorted(draft.earlier(TABLE).fetch()) == [(1, "a"), (2, "b")]


def test_what_is_not_committed_leaves_nothing(session, tmp_path):
    with session() as draft:
        draft.write("table:t", TABLE, rows(draft, (1, "a")))
    files = set(tmp_path.rglob("*.parquet"))
    with session(publish=False) as draft:
        draft.write("table:t", TABLE, rows(draft, (2, "b")))
    assert OneTable(tmp_path).rows() == [(1, "a")]
    assert set(tmp_path.rglob("*.parquet")) == files


ODD_VALUES = [
    "170141183460469231731687303715884105727::HUGEINT",
    "[{'h': 340282366920938463463374607431768211455::UHUGEINT}]",
    "MAP {'a b': (-170141183460469231731687303715884105727)::HUGEINT}",
    "18446744073709551615::UBIGINT",
    "[1, 2]::UTINYINT[2]",
    "INTERVAL '-1 month 40 days 3 microseconds'",
    "'a'::ENUM('b', 'a')",
    "union_value(b := '1')::UNION(a INTEGER, b VARCHAR)",
    "TIMESTAMP_S '2024-01-01'",
    "TIMESTAMP_NS '2024-01-01 00:00:00.123456789'",
    "TIMETZ '01:02:03+05:30'",
    "DATE '-infinity'",
    "'-0.0'::DOUBLE",
    "'nan'::FLOAT",
    "'0.1'::DECIMAL(38, 37)",
    "'4ac7a9e9-607c-4c8a-84f3-843f0191e3fd'::UUID",
    "'0101'::BIT",
    "'\\x00\\xFF'::BLOB",
    "'{\"a\":  1}'::JSON",
    "'a' || chr(0)",
    "1e50::BIGNUM",
]


def test_every_type_comes_back_exactly_through_patches_and_compaction(session):
    values = ", ".join(f"{value} AS c{number}" for number, value in enumerate(ODD_VALUES))

    def odd(draft, ids):
        return draft.engine.table(draft.engine.store(Sql(f"SELECT unnest({ids}) AS id, {values}")))

    with session() as draft:
        draft.write("table:t", TABLE, odd(draft, [1, 2]))
    with session() as draft:
        draft.patch(TABLE, odd(draft, [3]), odd(draft, [1]), ["id"])
    with session(publish=False) as draft:
        given, as_text = odd(draft, [2, 3]), "SELECT COLUMNS(*)::VARCHAR FROM {rows} ORDER BY id"
        for stored in (draft.table(TABLE), draft.previous.table(TABLE)):
            found = draft.engine.query("FROM {rows}", rows=stored.sql)
            assert (found.types, found.fetch(as_text)) == (given.types, given.fetch(as_text))


@pytest.mark.parametrize("seed", range(int(os.environ.get("PREPLINE_SEQUENCES", 2))))
def test_random_patches_give_the_rows_of_a_plain_model(tmp_path, seed, monkeypatch):
    """Two tables share their first files. Their columns have the names from which DuckDB tells a row's position."""
    monkeypatch.setattr("prepline.engines.ordering._ROWS_SORTED_AT_ONCE", 30)
    chance, values = random.Random(seed), count()
    shown = {TABLE: ["id", "file_row_number"], Address("main", "u"): ["file_index", "v"]}
    releases, model, in_order = [], {}, set()

    def given(draft, pairs, columns):
        data = pa.table([pa.array([pair[n] for pair in pairs], pa.int64()) for n in (0, 1)], columns)
        return draft.engine.from_arrow(data)

    def write(draft):
        pairs = [(key, next(values)) for key in range(chance.choice([0, 5, 100, 100]))]
        rows = given(draft, chance.sample(pairs, len(pairs)), ["file_index", "_order"]).store()
        tables = {at: dict(zip(columns, rows.columns, strict=True)) for at, columns in shown.items()}
        draft.write_shared("table:t", rows, tables, in_order=True)
        return dict.fromkeys(shown, pairs)

    def patch(draft, address, rows):
        gone = chance.sample(range(110), chance.choice([0, 1, 2, 3, 3, 30, 110]))
        new = [(chance.randrange(110), next(values)) for _ in range(chance.choice([0, 1, 1, 4]))]
        removed = given(draft, [(key, None) for key in gone], shown[address]) if gone else None
        draft.patch(address, given(draft, new, shown[address]), removed, shown[address][:1])
        return [row for row in rows if row[0] not in gone] + new

    for night in range(10):
        if len(releases) > 1 and chance.random() < 0.15:
            roll_back(Session(claim_in(tmp_path), keep_releases=1, keep_runs=9), to=releases[-2][0])
            model, in_order = releases[-2][1], set()
        else:
            publish = not night or chance.random() < 0.85
            with opened(tmp_path, chance.choice(["rows"] * 8 + ["other", None]), publish) as draft:
                whole = not night or chance.random() < 0.1
                tables = write(draft) if whole else dict(model)
                for address in [] if whole else chance.choices(list(shown), k=4):
                    tables[address] = patch(draft, address, tables[address])
                    assert sorted(draft.table(address).fetch()) == sorted(tables[address])
                    assert draft.table(address).count() == len(tables[address])
                    assert sorted(draft.earlier(address).fetch()) == sorted(model[address])
                draft.take_over_tables()
            if not publish:
                continue
            model, in_order = tables, set(shown) if whole else set()
        read = partial(rows_in, tmp_path / "w.duckdb")
        releases.append((read("SELECT run_id FROM _prepline.release")[0][0], model))
        for address, pairs in model.items():
            arranged = list if address in in_order else sorted
            assert arranged(read(f"FROM {address.name}")) == arranged(pairs)
        views = "SELECT string_agg(sql) FROM duckdb_views() WHERE NOT internal"
        named = str([rows_in(file, views) for file in tmp_path.rglob("*.duckdb")])
        assert all(f"/{file.parent.name}/" in named for file in tmp_path.rglob("*.parquet"))


def rows_in(file, query):
    with duckdb.connect(file, read_only=True) as connection:
        return connection.execute(query).fetchall()


def test_many_patches_leave_few_files_and_write_little(tmp_path):
    def numbers(draft, start, stop):
        return draft.engine.query(f"SELECT range AS id, hash(range) AS v FROM range({start}, {stop})")

    with opened(tmp_path, "rows") as draft:
        draft.write("table:t", TABLE, numbers(draft, 0, 200_000))
    [first] = tmp_path.rglob("*.parquet")
    with opened(tmp_path, "rows") as draft:
        for number in range(20):
            changed = numbers(draft, number * 10_000, number * 10_000 + 5)
            draft.patch(TABLE, changed, changed, ["id"])
        assert sum(file.stat().st_size for file in tmp_path.rglob("*.parquet")) < 1.05 * first.stat().st_size
    assert len(list(tmp_path.rglob("*.parquet"))) < 12
    with opened(tmp_path, "rows") as draft:
        draft.patch(TABLE, None, numbers(draft, 0, 100_000), ["id"])
        assert first not in dict(draft.objects.parquet[TABLE].files())
    assert rows_in(tmp_path / "w.duckdb", "SELECT count(*), min(id) FROM t") == [(100_000, 100_000)]
