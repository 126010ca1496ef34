"""Large files, read in pieces by Spark's executors. Each piece goes through the readers that one machine uses."""

from prepline.sources.scattered.gathering import is_large, read_on_executors

__all__ = ["is_large", "read_on_executors"]
