"""The steps as a scikit-learn transformer, and the JSON in which a fitted one is saved."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from prepline.engines import Relation
from prepline.errors import DataError, UsageError, at
from prepline.execution import Dataset, Execution, Executor, LearnedStep, Mode
from prepline.execution.learned import dump_steps, load_steps
from prepline.names import resolve, without_stand_ins
from prepline.recipe.frames import Frame, frame_of
from prepline.recipe.running import engine_names, engine_rows, find_target, labels_of, result, result_columns
from prepline.report import StepReport
from prepline.sql import FALSE
from prepline.steps import RowStep, Step

NEW_DATA = Mode("apply", new_data=True, counting=False)


@dataclass(frozen=True)
class Fit:
    """All that fitting decides."""

    steps: list[LearnedStep]
    inputs: dict[str, str]
    """The engine's name for each column that came in, by its label as text."""
    types: dict[str, str]
    outputs: dict[str, str]
    named: bool
    """Whether the labels were text that the data came with."""
    key: list[str]
    target: str | None
    seed: int

    def execute(self, rows: Relation, warn: Callable[[str], None], mode: Mode = NEW_DATA) -> Execution:
        executor = Executor(mode, seed=self.seed, warn=warn)
        return executor.execute(Dataset.of(rows, self.key, self.target), self.steps)


def to_json(fit: Fit) -> str:
    recipe = {field: value for field, value in vars(fit).items() if field != "steps"}
    return json.dumps({**dump_steps(fit.steps), "recipe": recipe}, indent=1)


def from_json(text: str | bytes) -> Fit:
    try:
        document = json.loads(text)
        steps = load_steps(document)
        return replace(TypeAdapter(Fit).validate_python({**document["recipe"], "steps": []}), steps=steps)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error)
    raise DataError(f"this is not a recipe as `save` writes it ({cause}). Fit and save it again.")


class RecipeWarning(UserWarning):
    """What a step has to say about the data, such as that a column is constant."""


class Recipe(TransformerMixin, BaseEstimator):
    """Steps that learn from one frame and are applied to others, exactly as in a pipeline's load.

    A pandas DataFrame, an Arrow table or a 2-D array goes in, and the same kind comes out, with one row for
    each row. Steps that only remove rows shape what later steps learn, and remove none from a result.

    Parameters
    ----------
    steps : the steps, from `prepline.steps`.
    target : the target's column in `X`, or the name by which steps know `y`. Default: `y`'s own name.
    key : columns that identify a row. Like the target, they are never picked by `numeric`, `text` or globs.
    seed : for the steps that sample.
    """

    def __init__(
        self, steps: Sequence[Step], *, target: str | None = None, key: Sequence[str] = (), seed: int = 0
    ) -> None:
        self.steps = steps
        self.target = target
        self.key = key
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        with self._fitting(frame_of(X), y):
            return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """As `fit` and then `transform`, except that a step which fills missing values by class may use the target."""
        frame = frame_of(X)
        with self._fitting(frame, y) as (rows, data):
            # Where a step took rows away to learn without them, the steps run again on all.
            if not all(isinstance(step, RowStep) for step in self.steps) or data.rows.count() < frame.size:
                data = self.fit_.execute(rows, _ignore, replace(NEW_DATA, may_use_target=True)).data
            return result(data, list(self.fit_.outputs.values()), frame, self.fit_.inputs)

    def transform(self, X: Any) -> Any:
        """Columns come in the order that they had in `fit`. Those that no step needs may be absent or new."""
        with self._new_data(X, self._fitted.inputs) as (rows, frame, names):
            data = self.fit_.execute(rows, _warn).data
            return result(data, result_columns(data), frame, names)

    def inverse_transform(self, X: Any) -> Any:
        """Undo scaling, encoding and projections, for those of their columns that `X` has."""
        with self._new_data(X, self._fitted.outputs) as (rows, frame, names):
            data = self.fit_.execute(rows, _warn, replace(NEW_DATA, verb="invert")).data
            return result(data, result_columns(data), frame, names)

    def report(self, X: Any) -> list[StepReport]:
        """What each step does to these rows: counts of `changed`, `unseen`, `out_of_range` and more."""
        with self._new_data(X, self._fitted.inputs) as (rows, _, _):
            reports = self.fit_.execute(rows, _warn, replace(NEW_DATA, counting=True)).reports
        return [
            report.model_copy(update={"counts": {without_stand_ins(c): n for c, n in report.counts.items()}})
            for report in reports
        ]

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> NDArray[Any]:
        fit = self._fitted
        if input_features is None or list(map(str, input_features)) == list(fit.inputs):
            return np.array(list(fit.outputs), dtype=object)
        if fit.named or len(input_features) != len(fit.inputs):
            raise ValueError("input_features is not equal to the columns that the recipe was fitted on")
        given = dict(zip(fit.inputs, input_features, strict=True))
        parts = (text.partition("_") for text in fit.outputs)
        return np.array([given.get(head, head) + mark + rest for head, mark, rest in parts], dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.inputs)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        if not self._fitted.named:
            raise AttributeError("the recipe was fitted on columns that have no text for names")
        return np.array(list(self.fit_.inputs), dtype=object)

    @property
    def learned_(self) -> list[Any]:
        """The learned values of each step."""
        return [learned.values for learned in self._fitted.steps]

    def to_json(self) -> str:
        return to_json(self._fitted)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """A fitted recipe. A step of your own must be defined first. Load only what you would run as SQL."""
        fit = from_json(text)
        recipe = cls([learned.step for learned in fit.steps], key=fit.key, seed=fit.seed)
        recipe.target = fit.target and without_stand_ins(fit.target)
        recipe.fit_ = fit
        return recipe

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        with at(str(path)):
            return cls.from_json(Path(path).read_bytes())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """A step's fields are `scale__method` and the like; of two such steps, `scale-1` and `scale-2`."""
        steps = self._named_steps() if deep else {}
        fields = {f"{name}__{field}": value for name, step in steps.items() for field, value in step}
        return super().get_params(deep=False) | fields

    def set_params(self, **params: Any) -> Self:
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        changes: dict[str, dict[str, Any]] = {}
        for key in params.keys() - super().get_params(deep=False).keys():
            name, _, field = key.partition("__")
            if key not in (known := self.get_params()):
                raise ValueError(
                    f"Invalid parameter {key!r} for Recipe. Valid parameters are: {list(known)}."
                )
            if params[key] != known[key]:
                changes.setdefault(name, {})[field] = params[key]
        if changes:
            steps = self._named_steps().items()
            self.steps = [_changed(step, changes[name]) if name in changes else step for name, step in steps]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        return replace(
            tags, input_tags=replace(tags.input_tags, allow_nan=True, string=True, categorical=True)
        )

    @property
    def _fitted(self) -> Fit:
        check_is_fitted(self, "fit_")
        return self.fit_

    def _named_steps(self) -> dict[str, Step]:
        if not isinstance(self.steps, list | tuple) or not all(isinstance(step, Step) for step in self.steps):
            raise UsageError("`steps` is a list of steps, such as [Scale(columns=['age'])].")
        totals, seen, named = Counter(step.step_name() for step in self.steps), Counter[str](), {}
        for step in self.steps:
            seen[name := step.step_name()] += 1
            named[f"{name}-{seen[name]}" if totals[name] > 1 else name] = step
        return named

    @contextmanager
    def _fitting(self, frame: Frame, y: Any) -> Iterator[tuple[Relation, Dataset]]:
        """Learns, and then gives the training rows before and after the steps."""
        for name, step in self._named_steps().items():
            if step.reshapes:
                raise UsageError(f"step {name} reshapes rows, but a recipe gives one row for each row.")
        names = engine_names(frame.labels, {})
        key = [
            resolve(str(c), names.values()) for c in ([self.key] if isinstance(self.key, str) else self.key)
        ]
        target, beside = find_target(None if self.target is None else str(self.target), frame, names, y)
        with engine_rows(frame, names, beside=beside) as rows:
            executor = Executor(Mode(counting=False), seed=self.seed, warn=_warn)
            data = executor.execute(Dataset.of(rows, key, target), self.steps).data
            named = frame.named and all(isinstance(label, str) for label in frame.labels)
            types = {column: rows.types[column] for column in names.values()}
            # `y` is not returned, so a column derived from it is a feature and cannot be skipped on new data.
            learned = (
                [replace(item, from_target=()) for item in data.learned] if beside else list(data.learned)
            )
            fit = Fit(learned, names, types, {}, named, key, target, self.seed)
            trial = data
            if beside:
                # A trial without `y` names the result's columns, and finds a step that cannot do without it.
                trial = fit.execute(rows.drop(beside).where(FALSE), _ignore).data
            self.fit_ = replace(fit, outputs=labels_of(result_columns(trial), names))
            yield rows, data

    @contextmanager
    def _new_data(self, X: Any, known: Mapping[str, str]) -> Iterator[tuple[Relation, Frame, dict[str, str]]]:
        frame = frame_of(X, list(known))
        names = engine_names(frame.labels, known)
        names = {text: names[text] for text in (*known, *names) if text in names}
        with engine_rows(
            frame, names, null_types=self.fit_.types if known is self.fit_.inputs else {}
        ) as rows:
            yield rows, frame, names


def _changed(step: Step, fields: Mapping[str, Any]) -> Step:
    return type(step).model_validate(step.model_dump(exclude_unset=True, by_alias=False) | dict(fields))


def _warn(message: str) -> None:
    warnings.warn(without_stand_ins(message), RecipeWarning, stacklevel=2)


def _ignore(message: str) -> None:
    """For a second pass over the same rows, whose warnings were already given."""
