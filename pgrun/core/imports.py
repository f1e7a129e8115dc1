"""Importing a library without waiting for the parts of it that pgrun never uses."""

import functools
import importlib
import sys
import threading
import types

_importing = threading.Lock()


class _Deferred(types.ModuleType):
    """Stands in for a module, and imports it when first used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if isinstance(sys.modules.get(self.__name__), _Deferred):
            # While the library is being imported, only submodules and annotations are looked up.
            return sys.modules.get(f"{self.__name__}.{name}", object)
        return getattr(importlib.import_module(self.__name__), name)


@functools.cache
def import_deferring(library: str, *slow: str) -> types.ModuleType:
    """Import `library`, which gets stand-ins for the `slow` modules that it imports."""
    with _importing:
        absent = [name for name in slow if name not in sys.modules]
        sys.modules.update({name: _Deferred(name) for name in absent})
        try:
            return importlib.import_module(library)
        finally:
            for name in absent:
                del sys.modules[name]
