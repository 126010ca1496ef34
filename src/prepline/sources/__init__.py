"""Reading files, databases and frames without changing a value."""

from prepline.sources.files import source_files
from prepline.sources.read import read_source
from prepline.sources.reading import Reading

__all__ = ["Reading", "read_source", "source_files"]
