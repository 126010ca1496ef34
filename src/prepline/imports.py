"""Importing a large library without the parts that a load never uses. Those still come when asked for."""

import builtins
import gc
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from threading import Event
from types import ModuleType, SimpleNamespace
from typing import Any

own_process = Event()
"""Set where the process is prepline's, so that no user's code counts on all of a library."""


@dataclass(frozen=True)
class Sparing:
    """Gives the library's modules an `import` of their own, so other code never meets a stand-in."""

    libraries: Collection[str]
    absent: Collection[str] = ()
    """Optional modules that the library is told are not installed."""
    later: Mapping[str, str] = field(default_factory=dict)
    """Modules, each with the part of the library that imports it at the top but uses it only in functions."""
    hollow: Collection[str] = ()
    """Packages whose `__init__` imports all that they hold. It waits until one of its names is needed."""

    def install(self) -> None:
        # A new list, since another thread may be walking the old one.
        sys.meta_path = [self, *sys.meta_path]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _within(name, self.libraries) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def imported(
        self, name: str, outer: Any = None, inner: Any = None, taken: Any = (), level: int = 0
    ) -> Any:
        """In place of `__import__`."""
        spelling = "." * level + name
        if _within(spelling, self.absent):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

        def waits(module: str) -> bool:
            return module in self.later and _within(outer["__name__"], [self.later[module]])

        if waits(spelling):
            return SimpleNamespace(**{part: _Later(name, part) for part in taken}) if taken else _Later(name)
        if taken and all(waits(f"{name}.{part}") for part in taken):
            return SimpleNamespace(**{part: _Later(f"{name}.{part}") for part in taken})
        return __import__(name, outer, inner, taken, level)


def fill(package: str) -> None:
    """Run the `__init__` of a package that was left hollow, if it still is."""
    module = import_module(package)
    if isinstance(loader := module.__loader__, _Loader) and loader.hollow:
        loader.hollow = False
        del module.__getattr__
        loader.exec_module(module)


@contextmanager
def uncollected() -> Iterator[None]:
    """Imports make a million objects that never die, and the collector would walk them all."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if own_process.is_set():
            gc.freeze()
        if collecting:
            gc.enable()


def _within(name: str, packages: Collection[str]) -> bool:
    return any(name == package or name.startswith(f"{package}.") for package in packages)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, sparing: Sparing) -> None:
        super().__init__(name, path)
        self._sparing, self.hollow = sparing, name in sparing.hollow

    def exec_module(self, module: ModuleType) -> None:
        def on_demand(attribute: str) -> Any:
            if PathFinder.find_spec(attribute, module.__path__):
                return import_module(f"{self.name}.{attribute}")
            if attribute.startswith("__") and attribute != "__all__":
                raise AttributeError(attribute)
            fill(self.name)
            return getattr(module, attribute)

        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._sparing.imported}
        if self.hollow:
            vars(module)["__getattr__"] = on_demand
        else:
            super().exec_module(module)


class _Later:
    """A module, or one of its names."""

    def __init__(self, module: str, name: str | None = None) -> None:
        self._place = module, name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._real(), attribute)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._real()(*arguments, **options)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._real())

    def __or__(self, other: object) -> object:
        """In an annotation."""
        return Any

    def _real(self) -> Any:
        module, name = self._place
        return getattr(import_module(module), name) if name else import_module(module)
