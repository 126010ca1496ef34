"""Every type in `pg_type`, alone, in an array and under a domain, against what `psql` prints."""

import re

import duckdb
import pytest

from prepline.sources import connect, parse_source

pytestmark = pytest.mark.slow

OWN_TYPES = [
    "CREATE TYPE date_precision AS ENUM ('day', 'a, b')",
    "CREATE TYPE pair AS (a int, b text)",
    "CREATE TYPE timestamp_span AS RANGE (subtype = timestamp, multirange_type_name = timestamp_spans)",
    "CREATE TYPE public.\"date\" AS ENUM ('someday')",
    "CREATE EXTENSION hstore",
    "CREATE EXTENSION citext",
]
# By the type that the column gets. Each value is a column of its own.
TYPED = {
    "BOOLEAN": {"bool": ["t", "f"]},
    "SMALLINT": {"int2": ["-32768"]},
    "INTEGER": {"int4": ["-2147483648"]},
    "BIGINT": {"int8": ["-9223372036854775808", "9223372036854775807"]},
    "FLOAT": {"float4": ["0.1", "3.4028235e38", "NaN", "-Infinity"]},
    "DOUBLE": {"float8": ["0.30000000000000004", "5e-324", "-0", "NaN", "Infinity"]},
    "DECIMAL(38,20)": {"numeric": ["-0.12345678901234567890"]},
    "DECIMAL(38,0)": {"numeric": ["9" * 38]},
    "BLOB": {"bytea": [r"\x00ff5c", ""]},
    "DATE": {
        "date": ["2024-02-29", "4713-01-01 BC", "0001-12-31 BC", "5874897-12-31", "infinity", "-infinity"]
    },
    "TIME": {"time": ["00:00", "23:59:59.999999", "24:00"]},
    "TIMESTAMP": {"timestamp": ["1969-12-31 23:59:59.999999", "4713-01-01 BC", "294246-12-31", "infinity"]},
    "TIMESTAMP WITH TIME ZONE": {"timestamptz": ["2024-01-01 02:00+02", "1800-01-01 00:00+00", "-infinity"]},
    "INTERVAL": {
        "interval": ["14 months -3 days 00:00:00.000001", "30 days", "-178000000 years", "999999 hours"]
    },
}
TEXT = {
    "numeric": ["1e38", "1e-39", "Infinity", "-Infinity"],
    "timestamp": ["294276-12-31 23:59:59.999999", "294247-01-10 04:00:54.775807"],
    "timestamptz": ["294276-12-31 00:00+00"],
    "interval": ["2562047788 hours", "-1 month -3000000 hours"],
    "text": ["", ' é😀\n\t"\\{,} ', "NULL"],
    "varchar": ["007 "],
    "bpchar": ["ab"],
    '"char"': ["x"],
    "name": ["a b"],
    "money": ["-1234.5", "92233720368547758.07"],
    "timetz": ["24:00-15:59"],
    "inet": ["192.168.0.1", "192.168.0.1/24", "::1"],
    "cidr": ["10.0.0.1"],
    "macaddr": ["08002b010203"],
    "macaddr8": ["08002b0102030405"],
    '"bit"': ["0101"],
    "varbit": ["001", ""],
    "uuid": ["A0EEBC999C0B4EF8BB6D6BB9BD380A11"],
    "json": ['{"a":  1, "a": 1e400}', "null"],
    "jsonb": ['{"b": 1.10, "a": [null]}', "null"],
    "jsonpath": ["$.a[*] ? (@ > 1)"],
    "xml": ['<?xml version="1.0"?><a>é</a>'],
    "point": ["(0.1,NaN)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(0,0),(1,1)"],
    "path": ["[(0,0),(1,1)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),2>"],
    "tsvector": ["a:1 b:2A"],
    "tsquery": ["a & !b"],
    "int4range": ["[1,5]", "empty"],
    "int8range": ["(,5)"],
    "numrange": ["[1.10,Infinity)"],
    "daterange": ["[2024-01-01,infinity)"],
    "tsrange": ["[2024-01-01,)"],
    "tstzrange": ["[2024-01-01 00:00+02,)"],
    "int4multirange": ["{[1,2],[5,6]}", "{}"],
    "int8multirange": ["{[1,2]}"],
    "nummultirange": ["{[1.5,2]}"],
    "datemultirange": ["{[2024-01-01,)}"],
    "tsmultirange": ["{[2024-01-01,)}"],
    "tstzmultirange": ["{[2024-01-01,)}"],
    "oid": ["4294967295"],
    "tid": ["(1,2)"],
    "xid": ["7"],
    "xid8": ["18446744073709551615"],
    "cid": ["7"],
    "int2vector": ["1 2"],
    "oidvector": ["1 2"],
    "aclitem": ["postgres=r/postgres"],
    "refcursor": ["c"],
    "pg_lsn": ["16/B374D848"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:10,14"],
    "regclass": ["pg_class"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["public"],
    "regoper": ["||/"],
    "regoperator": ["+(int4,int4)"],
    "regproc": ["now"],
    "regprocedure": ["abs(int4)"],
    "regrole": ["postgres"],
    "regtype": ["int4"],
    "date_precision": ["day", "a, b"],
    'public."date"': ["someday"],
    "pair": ['(1,"a b")', "(,)"],
    "timestamp_span": ["[2024-01-01,)"],
    "timestamp_spans": ["{[2024-01-01,)}"],
    "hstore": ["a=>1, b=>NULL"],
    "citext": ["Ab"],
}
# These accept no literal. Only the planner and indexes make them.
INTERNAL = [
    "pg_node_tree",
    "pg_ndistinct",
    "pg_dependencies",
    "pg_mcv_list",
    "gtsvector",
    "ghstore",
    "pg_brin_.*",
]
SAMPLES = [
    (type_name, value, ours)
    for ours, types in [*TYPED.items(), ("VARCHAR", TEXT)]
    for type_name, values in types.items()
    for value in values
]


def literal(value):
    return "'" + value.replace("'", "''") + "'"


def parsed(printed, type_name):
    """SQL for what `psql` printed, as a value of our type."""
    if type_name == "BLOB":
        return f"unhex({literal(printed[2:])})"
    if type_name == "INTERVAL":
        printed = printed.replace("+", "")
    if type_name != "VARCHAR":
        printed = re.sub(r"^([-0-9]+)(.*) BC$", r"\1 (BC)\2", printed)
    return f"CAST({literal(printed)} AS {type_name})"


def test_each_type_gives_what_psql_prints(tmp_path, shared_engine, server):
    server.execute(*OWN_TYPES)
    listed = ", ".join(f"{literal(type_name)}::regtype" for type_name, _, _ in SAMPLES)
    forgotten = server.psql(
        f"""SELECT typname FROM pg_type WHERE typtype IN ('b', 'e', 'r', 'm') AND typname !~ '^_'
        AND typname !~ '^({"|".join(INTERNAL)})$' AND oid NOT IN ({listed})"""
    )
    assert forgotten == []
    server.execute(*(f"CREATE DOMAIN d{n} AS {type_name}" for n, (type_name, _, _) in enumerate(SAMPLES)))
    values = ", ".join(f"{literal(value)}::{kind} AS x{n}" for n, (kind, value, _) in enumerate(SAMPLES))
    [printed] = server.psql(f"SELECT {values}")
    others = ", ".join(f"x{n}::d{n} AS domain{n}, ARRAY[x{n}, NULL] AS list{n}" for n in range(len(SAMPLES)))
    query = f"""SELECT v.* FROM (VALUES (1), (2)) AS r (n)
        LEFT JOIN (SELECT *, {others} FROM (SELECT {values}) AS one) AS v ON n = 1 ORDER BY n"""
    connector = connect(parse_source({"url": server.url, "query": query}), tmp_path)
    reading = connector.read(shared_engine, name="s", warn=pytest.fail).rows
    ours, expected = [], []
    for n, ((_, _, our_type), text) in enumerate(zip(SAMPLES, printed, strict=True)):
        assert reading.types[f"x{n}"] == reading.types[f"domain{n}"] == our_type, SAMPLES[n]
        element = reading.types[f"list{n}"].removesuffix("[]")
        ours += [f"x{n}::VARCHAR", f"domain{n}::VARCHAR", f"list{n}::VARCHAR"]
        expected += [parsed(text, our_type)] * 2 + [f"[{parsed(text, element)}, NULL]"]
    found, nulls = reading.fetch(f"SELECT {', '.join(ours)} FROM {{rows}} ORDER BY _row")
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        wanted = connection.execute("SELECT " + ", ".join(f"{x}::VARCHAR" for x in expected)).fetchone()
    assert [
        (SAMPLES[n // 3], a, b) for n, (a, b) in enumerate(zip(found, wanted, strict=True)) if a != b
    ] == []
    assert set(nulls) == {None}


@pytest.mark.parametrize("odd", ["{{1,2},{3,4}}", "[0:1]={1,2}"])
@pytest.mark.parametrize("element", ["int", "text", "numeric"])
def test_arrays_that_are_no_lists_come_as_psql_prints_them(read, postgres, element, odd):
    query = f"SELECT x::{element}[] FROM unnest(ARRAY['{{5,NULL}}', '{{}}', NULL, '{odd}']) AS x"
    first = read(url=postgres.url, query=query)
    assert first.rows["x"] == [x for [x] in postgres.psql(query)]
    assert (
        read(url=postgres.url, query=f"{query} LIMIT 3", schema=first.schema).rows["x"] == first.rows["x"][:3]
    )
    lists = read(url=postgres.url, query=f"{query} LIMIT 3")
    later = read(url=postgres.url, query=query, schema=lists.schema)
    assert (later.rows, later.rejected_lines) == (lists.rows, [4])


def test_a_time_beyond_the_engine_is_quarantined_once_its_column_has_a_type(read, postgres):
    query = "SELECT x::timestamp FROM unnest(ARRAY['2024-01-02 03:04:05.6', '294276-12-31']) AS x"
    assert read(url=postgres.url, query=query).rows["x"] == [x for [x] in postgres.psql(query)]
    typed = read(url=postgres.url, query=f"{query} LIMIT 1")
    later = read(url=postgres.url, query=query, schema=typed.schema)
    assert (later.rows, later.rejected_lines) == (typed.rows, [2])


def test_padding_and_a_decimal_that_is_not_a_number_are_the_two_exceptions(read, postgres):
    query = "SELECT 'a'::char(3) AS c, 'NaN'::numeric AS n, 1 AS n, ROW(1, NULL) AS r"
    rows = read(url=postgres.url.replace("postgresql", "postgresql+psycopg"), query=query).rows
    assert list(rows.values()) == [["a"], [None], [1], ["(1,)"]]


def test_columns_of_the_first_release_keep_their_spelling(read, postgres):
    query = "SELECT '10.0.0.1'::inet AS ip, '{{1,2},{3,4}}'::int[] AS matrix"
    # As 0.1.0 stored it, with no version.
    options = read(url=postgres.url, query=query).schema["columns"]["ip"]["options"]
    stored = {"ip": "VARCHAR", "matrix": "INTEGER[]"}
    schema = {"columns": {column: {"type": kind, "options": options} for column, kind in stored.items()}}
    for _ in range(2):
        result = read(url=postgres.url, query=f"{query}, '10.0.0.2'::inet AS added", schema=schema)
        assert result.rows == {"ip": ["10.0.0.1/32"], "matrix": [[1, 2, 3, 4]], "added": ["10.0.0.2"]}
        assert "'ip'" in result.warnings and "'matrix'" in result.warnings
        schema = result.schema
