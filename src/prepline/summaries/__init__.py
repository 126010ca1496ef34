"""Small tables that stand for a large one."""

from prepline.summaries.summarize import summarize

__all__ = ["summarize"]
