"""Where rows live. Everything above works on relations, and never learns which engine holds them."""

from prepline.engines.base import Engine, Relation

__all__ = ["Engine", "Relation"]
