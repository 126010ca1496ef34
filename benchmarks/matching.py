"""Entity resolution: F1 on the public sets, and time and memory on invented people.

    python benchmarks/matching.py [--rows 100000 1000000] [--data FOLDER]

The time is that of a whole process that reads Parquet, learns, scores, clusters and writes the entities.
"""

import argparse
import random
import sys
import tempfile
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import print_table, run_process

sys.path.append(str(Path(__file__).parent.parent / "tests" / "linkage"))
from known_sets import SETS, f1
from people import COLUMNS, people


def matched(rows, **fields):
    from prepline.execution import Dataset, Executor
    from prepline.steps.integration.match import Match

    result = Executor().run_one(Dataset.of(rows, ["id"] if "id" in rows.types else []), Match(**fields))
    return result.data.rows, result.report.details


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


def match_file(source, target):
    from prepline.engines.duck import DuckEngine
    from prepline.sql import sql

    with DuckEngine() as engine:
        rows = engine.query("SELECT * EXCLUDE (person), id AS _order FROM read_parquet({path})", path=source)
        found, _ = matched(rows, columns=COLUMNS)
        engine.execute(
            sql("COPY (SELECT id, _entity AS entity FROM {x}) TO {path}", x=found.sql, path=target)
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
            truth = pq.read_table(source)["person"].to_pylist()
            run = run_process(sys.executable, __file__, "--match", source, target)
            quality = f1(pq.read_table(target).sort_by("id")["entity"].to_pylist(), truth)
            assert quality > 0.97, quality
            table.append([f"{count:,}", run.seconds, run.peak_gb, f"{quality:.3f}"])
    print_table(["People", "Seconds", "Peak GB", "F1"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--data", type=Path, help="the folder that holds the public sets")
    parser.add_argument("--match", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.match:
        match_file(*arguments.match)
    else:
        if arguments.data:
            quality(arguments.data)
        scale(arguments.rows)
