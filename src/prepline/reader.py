"""Reading a release from Python."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from prepline.engines import Relation
from prepline.warehouse.release import Release

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


class Reader:
    """One release, for as long as it is open: a load that publishes meanwhile does not change the answers."""

    def __init__(self, release: Release) -> None:
        self._release = release

    def query(self, statement: str) -> "pd.DataFrame":
        return as_frame(self._release.query(statement))

    def cube(
        self,
        name: str,
        by: Sequence[str] | str = (),
        where: str | None = None,
        measures: Sequence[str] | str = (),
    ) -> "pd.DataFrame":
        """The answer comes from the smallest cuboid that can give it; `attrs` of the frame say which."""
        from prepline.cubes.routing import ask

        routed = ask(self._release, name, _listed(by), where, _listed(measures))
        frame = as_frame(routed.answer)
        frame.attrs = {"cuboid": routed.cuboid, "rows": routed.rows, "why": routed.why, "sql": routed.sql}
        return frame

    def learned(self, table: str) -> dict[str, Any]:
        return self._release.learned(table)


def as_frame(rows: Relation) -> "pd.DataFrame":
    """Whole numbers with gaps stay whole: as floats, large ids would change."""
    import pandas as pd
    import pyarrow as pa

    table = _with_finite_times(rows.arrow())
    gappy = {column.type for column in table.columns if column.null_count}
    exact = {
        kind: pd.api.types.pandas_dtype(str(kind).title().replace("Ui", "UI"))
        for kind in gappy
        if pa.types.is_integer(kind)
    }
    return table.to_pandas(types_mapper=exact.get)


def _with_finite_times(table: "pa.Table") -> "pa.Table":
    """The engine hands over an infinite time as the greatest number, which pandas refuses or misreads."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for index, (label, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_date32(column.type) or pa.types.is_timestamp(column.type):
            bits = column.type.bit_width
            infinite = pc.equal(pc.abs(column.cast(f"int{bits}")), 2 ** (bits - 1) - 1)
            if pc.any(infinite).as_py():
                warnings.warn(f"pandas has no infinite time, so those in {label!r} are gaps.", stacklevel=4)
                table = table.set_column(index, label, pc.if_else(infinite, None, column))
    return table


def _listed(names: Sequence[str] | str) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
