"""Runs steps on a relation: the same way for a load, for `apply` and for a `Recipe`."""

from prepline.execution.executor import LearnedStep, Plan

__all__ = ["LearnedStep", "Plan"]
