"""Reading a release from Python."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prepline.engines import Relation
from prepline.outputs.cubes.routing import Routed, ask_file, definition_in, route
from prepline.warehouse.release import Release

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Names = Sequence[str] | str | None
_ROWS_WORTH_THREADS = 10_000


class Reader:
    """One release, for as long as it is open: a load that publishes meanwhile does not change the answers."""

    def __init__(self, release: Release) -> None:
        self._release = release

    def query(self, statement: str) -> "pd.DataFrame":
        return as_frame(self._release.query(statement))

    def cube(
        self, name: str, by: Names = (), where: str | None = None, measures: Names = ()
    ) -> "pd.DataFrame":
        """The answer comes from the smallest cuboid that can give it; `attrs` of the frame say which."""
        definition, engine = definition_in(self._release, name), self._release.engine
        routed = route(name, definition, engine, _listed(by), where, _listed(measures))
        return _cube_frame(routed, routed.cells())

    def learned(self, table: str) -> dict[str, Any]:
        return self._release.learned(table)


def cube_in_file(
    path: Path, memory_limit: str | None, name: str, by: Names, where: str | None, measures: Names
) -> "pd.DataFrame":
    return _cube_frame(*ask_file(path, memory_limit, name, _listed(by), where, _listed(measures)))


def as_frame(rows: Relation) -> "pd.DataFrame":
    return _frame(rows.arrow())


def _cube_frame(routed: Routed, cells: "pa.Table") -> "pd.DataFrame":
    frame = _frame(cells)
    frame.attrs = {**routed.explanation}
    return frame


def _frame(table: "pa.Table") -> "pd.DataFrame":
    """Whole numbers with nulls stay whole: as floats, large ids would change."""
    import pandas as pd
    import pyarrow as pa

    for index, field in enumerate(table.schema):
        if pa.types.is_date32(field.type) or pa.types.is_timestamp(field.type):
            table = table.set_column(index, field.name, _finite_times(table.column(index), field.name))
        elif field.type == pa.decimal128(38, 0):
            # A sum of whole numbers. pandas would make objects of them, which it cannot plot or multiply by floats.
            with suppress(pa.ArrowInvalid):
                table = table.set_column(index, field.name, table.column(index).cast(pa.int64()))
    with_nulls = {column.type for column in table.columns if column.null_count}
    exact = {
        kind: pd.api.types.pandas_dtype(str(kind).title().replace("Ui", "UI"))
        for kind in with_nulls
        if pa.types.is_integer(kind)
    }
    return table.to_pandas(types_mapper=exact.get, use_threads=table.num_rows > _ROWS_WORTH_THREADS)


def _finite_times(times: "pa.ChunkedArray", label: str) -> "pa.ChunkedArray":
    """The engine hands over an infinite time as the greatest number, which pandas refuses or misreads."""
    import pyarrow.compute as pc

    bits = times.type.bit_width
    infinite = pc.equal(pc.abs(times.cast(f"int{bits}")), 2 ** (bits - 1) - 1)
    if not pc.any(infinite).as_py():
        return times
    warnings.warn(f"pandas has no infinite time, so those in {label!r} are missing values.", stacklevel=5)
    return pc.if_else(infinite, None, times)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
