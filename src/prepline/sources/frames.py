"""Sources that bring their own types: frames, and what Parquet and databases have in common with them."""

from typing import TYPE_CHECKING, Any

from prepline.engines import Relation
from prepline.engines.inspection import struct_leaves
from prepline.errors import DataError
from prepline.sources.limits import check_columns
from prepline.sources.parts import Holds, Job, Part, Span
from prepline.sql import Sql, cast, name

if TYPE_CHECKING:
    import pyarrow as pa


def read_frame(job: Job) -> Part:
    import pyarrow as pa

    frame, mixed = job.source.frame, set()
    if hasattr(frame, "iloc"):
        frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
        headers = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in frame.columns]
        arrays = []
        for index in range(len(headers)):
            try:
                arrays.append(pa.array(frame.iloc[:, index], from_pandas=True))
            except (pa.ArrowException, OverflowError):
                arrays.append(_as_text(frame.iloc[:, index]))
                mixed.add(index)
    else:
        table = pa.table(frame)
        headers, arrays = table.column_names, table.columns
    if not headers:
        raise DataError("the frame has no columns.")
    table = pa.table({f"c{index}": array for index, array in enumerate(arrays)})
    holds = [Holds.PRINTED if index in mixed else Holds.TYPED for index in range(len(headers))]
    return typed_part(job.engine.from_arrow(table), headers, [Span(0, 1, table.num_rows)], holds)


def _as_text(values: Any) -> "pa.Array":
    import pyarrow as pa

    return pa.array(
        [None if gap else str(value) for value, gap in zip(values, values.isna(), strict=True)], pa.string()
    )


def typed_part(
    rows: Relation, headers: list[str], spans: list[Span], holds: list[Holds] | None = None
) -> Part:
    """With nested objects as columns of their own."""
    flat = [
        (leaf_header, leaf, held)
        for header, column, held in zip(
            headers, rows.columns, holds or [Holds.TYPED] * len(headers), strict=True
        )
        for leaf_header, leaf in _leaves(rows, header, name(column), rows.types[column])
    ]
    check_columns(len(flat), "Choose fewer with a query, or reshape the data first.")
    columns = {f"c{index}": value for index, (_, value, _) in enumerate(flat)}
    return Part(rows.project(columns), [each[0] for each in flat], [each[2] for each in flat], spans)


def _leaves(rows: Relation, header: str, value: Sql, type_name: str) -> list[tuple[str, Sql]]:
    if type_name == '"NULL"' or (type_name.startswith("ENUM") and not type_name.endswith("]")):
        return [(header, cast(value, "VARCHAR"))]
    return [(" ".join([header, *path]), leaf) for path, leaf in struct_leaves(rows, value, type_name)]
