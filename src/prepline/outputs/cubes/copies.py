"""Cuboids that were asked for, kept in memory: opening a release takes twenty times as long as a query.

No file stays open, so nobody is kept from writing it, and copies serve only while the file is unchanged.
"""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from prepline.engines.duck import DuckEngine
from prepline.errors import PreplineError, QueryError
from prepline.outputs.cubes.definition import Definition
from prepline.outputs.cubes.routing import Routed, definition_in, route
from prepline.sql import name, sql
from prepline.warehouse.folder import Warehouse
from prepline.warehouse.release import attach, open_release

if TYPE_CHECKING:
    import pyarrow as pa

MOST_FILES = 4
MOST_ROWS = 1_000_000


class _Copies:
    """Of one file, as long as it has this stamp."""

    def __init__(self, stamp: str | None, memory_limit: str | None) -> None:
        self.stamp, self.room = stamp, MOST_ROWS
        self.definitions: dict[str, Definition] = {}
        # Without threads of its own, it also works in a forked process.
        self.engine = DuckEngine(memory_limit=memory_limit, threads=1)
        weakref.finalize(self, self.engine.close)
        # On a cuboid, finding a better plan takes longer than running the plain one.
        self.engine.execute(sql("PRAGMA disable_optimizer"))

    def add(self, path: Path, cube: str, definition: Definition, routed: Routed) -> None:
        schema, _, table = routed.cuboid.partition(".")
        if schema != cube or routed.rows > self.room:
            return
        template = (
            "CREATE SCHEMA IF NOT EXISTS {cube}; CREATE TABLE {cube}.{table} AS FROM _release.{cube}.{table}"
        )
        attach(self.engine, path, "_release", sql("READ_ONLY"))
        try:
            self.engine.execute(sql(template, cube=name(cube), table=name(table)))
        finally:
            self.engine.execute(sql("DETACH _release"))
        self.definitions[cube] = definition
        self.room -= routed.rows


# The least recently used first. Copies are taken out while in use, so no two threads share an engine.
_idle: dict[Path, _Copies] = {}


def ask_file(
    path: Path,
    memory_limit: str | None,
    cube: str,
    by: Sequence[str],
    where: str | None,
    measures: Sequence[str],
) -> tuple[Routed, "pa.Table"]:
    """The route and the cells of the answer, from the release as it is now."""
    copies, stamp = _idle.pop(path, None), _stamp(path)
    if copies is None or copies.stamp != stamp:
        copies = _Copies(stamp, memory_limit)
    try:
        if cube in copies.definitions:
            # What the copies lack, such as a cuboid, the table or a user's macro, the file has.
            with suppress(QueryError):
                routed = route(cube, copies.definitions[cube], copies.engine, by, where, measures)
                return routed, routed.cells()
        with open_release(path, memory_limit) as release:
            definition = definition_in(release, cube)
            routed = route(cube, definition, release.engine, by, where, measures)
            cells = routed.cells()
        with suppress(PreplineError):
            copies.add(path, cube, definition, routed)
        return routed, cells
    finally:
        if stamp and stamp == _stamp(path):
            _idle[path] = copies
            for oldest in list(_idle)[:-MOST_FILES]:
                _idle.pop(oldest, None)


def _stamp(path: Path) -> str | None:
    """None without a file, and while it has changes that are only in its log."""
    warehouse = Warehouse(path)
    with suppress(OSError):
        return None if warehouse.log.exists() else warehouse.stamp()
    return None
