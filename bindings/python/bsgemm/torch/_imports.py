"""Loads a plug-in once an optional package is imported, so that importing this one does not pay for it."""

import importlib.util
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """Finds one module as the other finders would, and calls back when its code has run."""

    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self._name, self._callback, self._is_searching = name, callback, False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None:
            spec.loader = _Loader(spec.loader, self._callback)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, callback: Callable[[], object]) -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        self._loader.exec_module(module)
        self._callback()


def import_after(name: str, plug_in: str) -> None:
    """Imports the plug-in now if the named module has been imported, and otherwise right after it is."""

    def load() -> None:
        try:
            importlib.import_module(plug_in)
        except ImportError as error:  # Programs that do not need the plug-in can go on.
            warnings.warn(f"bsgemm does not work with this version of {name.partition('.')[0]}: {error}", stacklevel=1)

    if name in sys.modules:
        load()
    else:
        sys.meta_path.insert(0, _Watcher(name, load))
