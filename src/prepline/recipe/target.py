"""Where a recipe's target comes from: a column of the frame, or `y`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from prepline.errors import DataError
from prepline.names import distinct_names, find, resolve
from prepline.recipe.frames import Frame, arrow_values


def find_target(
    declared: str | None, frame: Frame, names: Mapping[str, str], y: Any
) -> tuple[str | None, dict[str, pa.Array]]:
    """The target's name, and its values unless the frame has them."""
    own = getattr(y, "name", None)
    values = None if y is None else _target_values(y, frame.size)
    if declared is not None and (values is None or find(declared, names.values())):
        return resolve(declared, names.values()), {}
    if values is None:
        return None, {}
    if declared is None and own in frame.labels:
        column = frame.column(frame.labels.index(own))
        if pa.chunked_array(column).equals(pa.chunked_array(values)):
            return names[str(own)], {}
    wanted = declared or (own if isinstance(own, str) and own[:1].isalnum() else "target")
    [name] = distinct_names([wanted], taken=[*names, *names.values()])
    return name, {name: values}


def _target_values(y: Any, size: int) -> pa.Array | None:
    """None for several targets at once, which a pipeline hands on for its model and no step can use."""
    if not isinstance(y, pd.Series):
        array = y if isinstance(y, list) and np.ndim(y) == 1 else np.asarray(y)
        if isinstance(array, np.ndarray) and array.shape[1:] not in ((), (1,)):
            return None
        y = pd.Series(array if isinstance(array, list) else array.ravel())
    if len(y) != size:
        raise DataError(f"`X` has {size:,} rows, but `y` has {len(y):,}.")
    return arrow_values(y)
