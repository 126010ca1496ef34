"""A frame's labels as the engine's column names. Any label will do, and it comes back as it was."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from prepline.errors import DataError
from prepline.names import OWN, normalise, stand_in, without_stand_ins


def engine_names(labels: Sequence[Hashable], settled: Mapping[str, str]) -> dict[str, str]:
    """By each label as text. `settled` has the names that labels were given when the recipe was fitted."""
    texts = [str(label) for label in labels]
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise DataError(f"more than one column is named {repeated[0]!r}. Give each its own name.")
    alike = Counter(normalise(text) for text in {*texts, *settled})

    def name(text: str) -> str:
        awkward = alike[normalise(text)] > 1 or text.lower() in OWN or "\0" in text or not text
        return stand_in(text) if awkward else text

    return {text: settled.get(text) or name(text) for text in texts}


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
