"""Carries what a test patched in its own import of a DAG file over to a fresh parse of that file."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

_PLAIN = (str, bytes, int, float, list, tuple, dict, set, frozenset, Path, type(None))
_MISSING = object()


def adopt_patches(file: Path) -> None:
    """Airflow imports a DAG file under a name of its own, so `monkeypatch.setattr("orders.fetch", …)` misses it."""
    stem = file.stem
    copies = [module for name, module in sys.modules.copy().items() if name.endswith(stem) and _is(module, file)]
    for parsed in (module for module in copies if module.__name__.startswith("unusual_prefix_")):
        for imported in (module for module in copies if module is not parsed):
            vars(parsed).update(_patched(imported, parsed))


def _is(module: ModuleType, file: Path) -> bool:
    return Path(getattr(module, "__file__", None) or "").resolve() == file.resolve()


def _patched(imported: ModuleType, parsed: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, theirs in vars(imported).items():
        ours = vars(parsed).get(name, _MISSING)
        if not name.startswith("__") and ours is not _MISSING and not _is_twin(theirs, ours):
            yield name, theirs


def _is_twin(theirs: Any, ours: Any) -> bool:
    """Whether running the same line of the file gave both."""
    if isinstance(theirs, _PLAIN):
        return False
    if hasattr(theirs, "__qualname__") and not hasattr(theirs, "mock_calls"):
        # The test patched the module that the file imports it from, or nothing at all.
        name = getattr(ours, "__qualname__", None)
        return bool(theirs.__qualname__ == name) or _is_from_elsewhere(theirs, ours)
    return type(theirs).__qualname__ == type(ours).__qualname__


def _is_from_elsewhere(theirs: Any, ours: Any) -> bool:
    return getattr(sys.modules.get(theirs.__module__), theirs.__qualname__, None) is ours
