"""Entity resolution: F1 on the public sets, and time and memory on invented people against plain Splink.

    python benchmarks/matching.py [--rows 100000 1000000] [--data FOLDER]

Splink gets the blocking rules that prepline chose, and its library's comparisons.
Each side is a whole process that reads Parquet, learns,
scores, clusters and writes the entities.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from harness import print_table, run_process

sys.path.append(str(Path(__file__).parent.parent / "tests" / "linkage"))
from known_sets import SETS, f1
from people import COLUMNS, people


def matched(rows, **fields):
    from prepline.execution import Plan
    from prepline.steps.integration.match import Match

    plan = Plan(rows, key=["id"] if "id" in rows.types else [])
    (report,) = plan.fit([Match(**fields)])
    return plan.rows, report.details


def public_f1(rows, fields):
    from prepline.engines.duck import DuckEngine

    columns = {column: [row[column] for row in rows] for column in ["_source", *fields["columns"]]}
    with DuckEngine() as engine:
        found, _ = matched(engine.from_arrow(pa.table(columns | {"_order": range(len(rows))})), **fields)
        entities = [entity for (entity,) in found.fetch("SELECT _entity FROM {rows} ORDER BY _order")]
    return f"{f1(entities, [row['answer'] for row in rows]):.3f}"


def quality(data):
    table = []
    for name, (folder, load, fields) in SETS.items():
        if (data / folder).exists():
            rows, chance = load(data / folder), random.Random(0)
            half = [row for row in rows if chance.random() < 0.5]
            table.append([name, public_f1(rows, fields), public_f1(half, fields)])
    print_table(["Set", "F1", "F1 with half of the rows dropped"], table)


def with_prepline(source, target):
    from prepline.engines.duck import DuckEngine
    from prepline.sql import sql

    with DuckEngine() as engine:
        rows = engine.query("SELECT * EXCLUDE (person), id AS _order FROM read_parquet({path})", path=source)
        found, details = matched(rows, columns=COLUMNS)
        engine.execute(
            sql("COPY (SELECT id, _entity AS entity FROM {x}) TO {path}", x=found.sql, path=target)
        )
    print(json.dumps(details["blocking"]))


def key_sql(label):
    """A blocking key as the report names it, for Splink."""
    if part := re.fullmatch(r"(first|last) (\d+) of (\w+)", label):
        return f"{'left' if part[1] == 'first' else 'right'}({part[3]}, {part[2]})"
    if both := re.fullmatch(r"(\w+) and (\w+) in any order", label):
        a, b = both.groups()
        return f"CASE WHEN {a} < {b} THEN {a} || ' ' || {b} ELSE {b} || ' ' || {a} END"
    return label.removeprefix("words of ")


def with_splink(source, target, blocking):
    import splink.comparison_library as compare
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    connection = duckdb.connect()
    lowered = ", ".join(f"lower({column}) AS {column}" for column in COLUMNS)
    connection.execute(
        f"CREATE TABLE people AS SELECT id AS unique_id, {lowered} FROM read_parquet(?)", [source]
    )
    settings = SettingsCreator(
        link_type="dedupe_only",
        comparisons=[
            compare.NameComparison("first_name"),
            compare.NameComparison("last_name"),
            compare.DateOfBirthComparison("birth_date", input_is_string=True),
            compare.JaroWinklerAtThresholds("street"),
            compare.JaroWinklerAtThresholds("city").configure(term_frequency_adjustments=True),
            compare.LevenshteinAtThresholds("postcode"),
            compare.EmailComparison("email"),
        ],
        blocking_rules_to_generate_predictions=[
            block_on(*map(key_sql, rule.split(" + "))) for rule in json.loads(blocking)
        ],
        retain_matching_columns=False,
    )
    linker = Linker(DuckDBAPI(connection).register("people"), settings, log_level=None)
    linker.training.estimate_probability_two_random_records_match([block_on("email")], recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=1)
    for rule in (block_on("email"), block_on("last_name", "birth_date")):
        linker.training.estimate_parameters_using_expectation_maximisation(
            rule, estimate_without_term_frequencies=True
        )
    pairs = linker.inference.predict(threshold_match_probability=0.5)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, 0.5)
    connection.sql(f"SELECT unique_id AS id, cluster_id AS entity FROM {clusters.physical_name}").to_parquet(
        target
    )


def write_people(path, count):
    rows = people(count)
    batches = iter(lambda: list(islice(rows, 100_000)), [])
    pq.write_table(pa.concat_tables(map(pa.Table.from_pylist, batches)), path, row_group_size=100_000)


def scale(sizes):
    table = []
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            source, target = f"{folder}/people.parquet", f"{folder}/entities.parquet"
            write_people(source, count)
            truth, blocking = pq.read_table(source)["person"].to_pylist(), []
            for tool in ("prepline", "Splink"):
                run = run_process(sys.executable, __file__, "--side", source, target, *blocking)
                quality = f1(pq.read_table(target).sort_by("id")["entity"].to_pylist(), truth)
                assert tool == "Splink" or quality > 0.97, quality
                table.append([f"{count:,}", tool, run.seconds, run.peak_gb, f"{quality:.3f}"])
                blocking = [run.output]
    print_table(["People", "Tool", "Seconds", "Peak GB", "F1"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--data", type=Path, help="the folder that holds the public sets")
    parser.add_argument("--side", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        (with_prepline if len(arguments.side) == 2 else with_splink)(*arguments.side)
    else:
        if arguments.data:
            quality(arguments.data)
        scale(arguments.rows)
