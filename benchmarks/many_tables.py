"""Many small tables against dbt-duckdb: a run of 50, and `check` of 200 against `dbt parse`.

python benchmarks/many_tables.py --tables 50 --checked 200
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
from harness import PREPLINE, QUIET, print_table, run_process
from load import peer_command

ROWS = 2000
KINDS = ["new", "open", "paid", "lost"]
# Each gives the same three columns, so that it can read any other table.
QUERIES = [
    "SELECT a.id, a.kind, (a.amount + b.amount) / 2 AS amount FROM {a} AS a JOIN {b} AS b USING (id)",
    "SELECT id, min(kind) AS kind, max(amount) AS amount FROM (SELECT id, kind, amount FROM {a} "
    "UNION ALL SELECT id, kind, amount FROM {b}) GROUP BY id",
    "WITH usual AS (SELECT kind, median(amount) AS middle FROM {b} GROUP BY kind) "
    "SELECT id, kind, least(amount, middle) AS amount FROM {a} JOIN usual USING (kind)",
]


def generate(folder, count, files):
    """Some tables read a file each, and the others query two earlier tables. Each has four checks."""
    chance, names, queries = random.Random(0), [], {}
    for number in range(count):
        if number < files:
            rows = (f"{i},{chance.choice(KINDS)},{chance.randrange(100_000) / 100}\n" for i in range(ROWS))
            (folder / f"t{number}.csv").write_text("id,kind,amount\n" + "".join(rows))
        else:
            queries[f"t{number}"] = QUERIES[number % len(QUERIES)], chance.sample(names, 2)
        names.append(f"t{number}")
    write_pipeline(folder, names, queries)
    write_dbt(folder, names, queries)
    return names


def write_pipeline(folder, names, queries):
    checks = [
        {"expect_column_values_to_be_between": {"column": "amount", "min_value": 0, "max_value": 1000}},
        {"expect_column_values_to_be_in_set": {"column": "kind", "value_set": KINDS}},
    ]
    tables = {name: {"from": name} for name in names}
    tables |= {name: {"sql": query.format(a=a, b=b)} for name, (query, (a, b)) in queries.items()}
    pipeline = {
        "sources": {name: f"{name}.csv" for name in names if name not in queries},
        "tables": {
            name: {**table, "key": "id", "expect": {"extract": checks}} for name, table in tables.items()
        },
    }
    (folder / "many.yaml").write_text(json.dumps(pipeline, indent=1))


def write_dbt(folder, names, queries):
    models = folder / "models"
    shutil.rmtree(models)
    (folder / "tests" / "centred.sql").unlink()
    models.mkdir()
    for name in names:
        query, parents = queries.get(name, (f"SELECT * FROM read_csv('{name}.csv')", ()))
        references = dict(zip("ab", (f"{{{{ ref('{parent}') }}}}" for parent in parents), strict=False))
        (models / f"{name}.sql").write_text(query.format(**references))
    columns = [
        {"name": "id", "data_tests": ["unique", "not_null"]},
        {"name": "amount", "data_tests": [{"in_range": {"arguments": {"low": 0, "high": 1000}}}]},
        {"name": "kind", "data_tests": [{"accepted_values": {"arguments": {"values": KINDS}}}]},
    ]
    tests = {"version": 2, "models": [{"name": name, "columns": columns} for name in names]}
    (models / "tests.yml").write_text(json.dumps(tests, indent=1))


def totals(warehouse, names):
    with duckdb.connect(str(warehouse), read_only=True) as connection:
        query = "SELECT count(*), round(sum(amount), 2), count(*) FILTER (kind = 'paid') FROM {}"
        return [connection.execute(query.format(name)).fetchone() for name in names]


def compare(count, files, repeats, *, only_check):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        dbt = peer_command("dbt", folder)
        names = generate(folder, count, files)
        versions = {
            "prepline": [PREPLINE, "check" if only_check else "run", "many.yaml"],
            "dbt": [dbt[0], "parse", "--quiet"] if only_check else dbt,
        }
        environment, seconds = os.environ | QUIET, {name: [] for name in versions}
        # Both start without a warehouse. dbt keeps what it parsed for a run, and not when parsing is the job.
        for _ in range(repeats):
            for warehouse in folder.glob("*.duckdb"):
                warehouse.unlink()
            for kept in ("many.duckdb.prepline", *["target"] * only_check):
                shutil.rmtree(folder / kept, ignore_errors=True)
            for name, command in versions.items():
                seconds[name].append(run_process(*command, cwd=folder, env=environment).seconds)
        ours, theirs = (min(found) for found in seconds.values())
        if only_check:
            yield (
                f"`check` of {count} tables, {files} of them files; `dbt parse`",
                ours,
                theirs,
                theirs / ours,
            )
            again = run_process(*versions["dbt"], cwd=folder, env=environment).seconds
            yield "The same; `dbt parse` from its cache", ours, again, again / ours
        elif totals(folder / "many.duckdb", names) != totals(folder / "dbt.duckdb", names):
            sys.exit("dbt disagrees with prepline")
        else:
            yield f"A run of {count} tables; `dbt build`", ours, theirs, theirs / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, nargs="*", default=[50])
    parser.add_argument("--checked", type=int, nargs="*", default=[200])
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    jobs = [(count, count // 2, False) for count in options.tables]
    jobs += [(count, count // share, True) for count in options.checked for share in (10, 2)]
    lines = [line for *size, only in jobs for line in compare(*size, options.repeats, only_check=only)]
    print_table(["Job", "prepline, s", "dbt-duckdb, s", "Against prepline"], lines)
