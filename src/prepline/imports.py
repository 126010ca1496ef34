"""Imports: of a project's own files, and without the garbage collector."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType


@contextmanager
def without_collecting(*, freeze: bool = False) -> Iterator[None]:
    """Imports make a million objects that never die, and the collector would walk them again and again.

    With `freeze`, it never looks at any object that exists afterwards. That suits only prepline's own processes.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if collecting:
            gc.enable()


def module_from_file(path: Path, name: str) -> ModuleType:
    """Runs the file, as it is now. Cached bytecode would miss an edit that was made within the same second."""
    found = spec_from_file_location(name, path)
    assert found
    module = sys.modules[name] = module_from_spec(found)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
