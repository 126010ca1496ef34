"""Reading files, databases and frames without changing a value.

A connector fetches a source's rows, using `formats` for files. `inference` then finds the columns' types.
"""

from prepline.sources.connectors import AllOptions, AnySource, connect, parse_source
from prepline.sources.connectors.base import Connector, Snapshots
from prepline.sources.options import Source
from prepline.sources.parts import Reading, rows_version

__all__ = [
    "AllOptions",
    "AnySource",
    "Connector",
    "Reading",
    "Snapshots",
    "Source",
    "connect",
    "parse_source",
    "rows_version",
]
