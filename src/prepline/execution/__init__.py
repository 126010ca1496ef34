"""Runs steps on a dataset, in the same way for a load, for the commands and for a `Recipe`."""

from prepline.execution.dataset import Dataset
from prepline.execution.executor import Executor, Mode
from prepline.execution.learned import LearnedStep
from prepline.execution.results import Execution, StepResult

__all__ = ["Dataset", "Execution", "Executor", "LearnedStep", "Mode", "StepResult"]
