"""From a declared source to typed rows."""

import os
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from prepline import sql as s
from prepline.engines.duck import DuckEngine
from prepline.engines.stacking import stack
from prepline.errors import DataError
from prepline.names import FILE, ORDER, ROW, SOURCE, distinct_names, normalise, resolve
from prepline.sources.files import source_files
from prepline.sources.reading import Reading
from prepline.spec.source import Source


def read_source(
    source: Source,
    engine: DuckEngine,
    *,
    name: str,
    root: Path,
    warn: Callable[[str], None],
    settled: Mapping[str, Any] | None = None,
    files: Sequence[Path] | None = None,
    since: object | None = None,
    head: int | None = None,
) -> Reading:
    found = []
    if source.path:
        for path in source_files(source, root) if files is None else files:
            parquet = path.suffix == ".parquet"
            reader = "read_parquet({path})" if parquet else "read_csv({path}, sample_size = -1)"
            found.append(
                (os.path.relpath(path, root), engine.query("FROM " + reader, path=str(path)), 2 - parquet)
            )
    else:
        import pyarrow as pa

        data = source.frame
        if source.url:
            with closing(sqlite3.connect(root / source.url.partition(":///")[2])) as connection:
                cursor = connection.execute(source.query or f"SELECT * FROM {s.name(source.table or '')}")
                rows = cursor.fetchall()
                data = {c[0]: [row[i] for row in rows] for i, c in enumerate(cursor.description)}
        found.append((None, engine.from_arrow(pa.table(data)), 1))
    if not found:
        raise DataError(f"no file matches {source.path}.")
    parts = []
    for number, (file, rows, first) in enumerate(found):
        plain = distinct_names(normalise(column) or "column" for column in rows.columns)
        renames = {resolve(old, plain): new for old, new in source.rename.items()}
        columns = {renames.get(new, new): s.name(old) for new, old in zip(plain, rows.columns, strict=True)}
        columns |= {
            resolve(c, columns): s.cast(columns[resolve(c, columns)], t) for c, t in source.types.items()
        }
        tracking = {
            SOURCE: s.literal(name),
            FILE: s.cast(file, "VARCHAR"),
            ROW: s.expr("rowid + {first}", first=first),
            ORDER: s.expr("rowid + {start}", start=number << 36),
        }
        parts.append(rows.project(columns).store().with_columns(tracking))
    return Reading(stack(parts))
