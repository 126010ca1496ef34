"""The engine's column names for a frame's labels and for the target. Any label comes back as it was."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from prepline.errors import DataError
from prepline.names import OWN, distinct_names, find, normalise, resolve, stand_in, without_stand_ins
from prepline.recipe.frames import Frame, arrow_values


def engine_names(labels: Sequence[Hashable], known: Mapping[str, str]) -> dict[str, str]:
    """By each label as text. `known` has the names that labels were given when the recipe was fitted."""
    texts = [str(label) for label in labels]
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise DataError(f"more than one column is named {repeated[0]!r}. Give each its own name.")
    alike = Counter(normalise(text) for text in {*texts, *known})

    def name(text: str) -> str:
        awkward = alike[normalise(text)] > 1 or text.lower() in OWN or "\0" in text or not text
        return stand_in(text) if awkward else text

    return {text: known.get(text) or name(text) for text in texts}


def labels_of(columns: Sequence[str], names: Mapping[str, str]) -> dict[str, str]:
    """The way back, for the columns of a result. New columns are named after the labels."""
    texts = {name: text for text, name in names.items()}
    labels: dict[str, str] = {}
    for column in columns:
        label = texts.get(column, without_stand_ins(column))
        if label in labels:
            raise DataError(f"the new column {label!r} would replace one of that name. Rename that first.")
        labels[label] = column
    return labels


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
