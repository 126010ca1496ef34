"""Samples that are exact in size, and depend only on the rows and the seed."""

from prepline.sampling.draw import draw_sample

__all__ = ["draw_sample"]
