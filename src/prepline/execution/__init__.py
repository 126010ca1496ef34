"""Runs steps on a dataset, in the same way for a load, for the commands and for a `Recipe`."""

from prepline.execution.dataset import Dataset, Execution, StepResult
from prepline.execution.executor import Executor, Mode
from prepline.execution.learned import LearnedStep

__all__ = ["Dataset", "Execution", "Executor", "LearnedStep", "Mode", "StepResult"]
