"""Has an old version import its own modules, where PYTHONPATH or an editable install names the checkout."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import dagqa


class CopyFinder:
    """Finds each top-level module of the checkout in its copy."""

    def __init__(self, original: Path, copy: Path) -> None:
        self._original, self._copy = original, copy
        installed = (sys.prefix, sys.base_prefix, *dagqa.__path__)
        self._installed = [folder for folder in installed if not original.is_relative_to(folder)]
        self._process = os.getpid()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or os.getpid() == self._process:  # The copy is only for workers, which have a sandbox.
            return None
        sys.path[:] = map(self._moved, sys.path)
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        location = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]), None)
        if location and (moved := self._moved(location)) != location:
            return PathFinder.find_spec(name, [os.path.dirname(moved)])
        return spec

    def _moved(self, path: str) -> str:
        real = Path(os.path.realpath(path))
        if not os.path.isabs(path) or not real.is_relative_to(self._original):
            return path
        if "site-packages" in real.parts or any(map(real.is_relative_to, self._installed)):
            return path
        return str(self._copy / real.relative_to(self._original))
