"""Carries what a test patched in its own import of a DAG file over to Airflow's. This does not import Airflow."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from dagqa.patching import patched

_PLAIN = (str, bytes, int, float, list, tuple, dict, set, frozenset, Path, type(None))
_PARSED = "unusual_prefix_"
_MISSING = object()

_as_imported: WeakKeyDictionary[ModuleType, dict[str, str | None]] = WeakKeyDictionary()
"""What each module held before any test could patch it."""


@contextlib.contextmanager
def noting_imports(root: Path) -> Iterator[None]:
    """Note the plain values of the modules below a folder: now, and those of each new one as it is imported."""
    run = SourceFileLoader.exec_module

    def note(module: ModuleType) -> None:
        names = vars(module) if type(module) is ModuleType else {}  # A lazy module would load.
        file = str(names.get("__file__"))
        if file.startswith(f"{root}/") and "-packages/" not in file and not module.__name__.startswith(_PARSED):
            _as_imported[module] = {name: _as_text(value) for name, value in names.copy().items() if name[:2] != "__"}

    def run_and_note(loader: SourceFileLoader, module: ModuleType) -> None:
        run(loader, module)
        note(module)

    for module in sys.modules.copy().values():
        note(module)
    with patched([(SourceFileLoader, "exec_module", run_and_note)]):
        yield


def adopt_patches(file: Path) -> None:
    """Copy what the test patched in its own import of a DAG file to Airflow's, which has another module name."""
    stem = file.stem
    copies = [module for name, module in sys.modules.copy().items() if name.endswith(stem) and _is(module, file)]
    for parsed in (module for module in copies if module.__name__.startswith(_PARSED)):
        for imported in (module for module in copies if module is not parsed):
            vars(parsed).update(_patched(imported, parsed))


def _is(module: ModuleType, file: Path) -> bool:
    return Path(getattr(module, "__file__", None) or "").resolve() == file.resolve()


def _patched(imported: ModuleType, parsed: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, theirs in vars(imported).items():
        ours = vars(parsed).get(name, _MISSING)
        if name.startswith("__") or ours is _MISSING:
            continue
        if isinstance(theirs, _PLAIN):
            # Even one that was not patched is shared, unless this call's Variables or environment gave another.
            text = _as_text(theirs)
            if text is None or text == _as_text(ours) or text != _as_imported.get(imported, {}).get(name):
                yield name, theirs
        elif not _is_unpatched(theirs, ours):
            yield name, theirs


def _is_unpatched(theirs: Any, ours: Any) -> bool:
    """Whether running the same line of the file gave both."""
    if hasattr(theirs, "__qualname__") and not hasattr(theirs, "mock_calls"):
        # The test patched the module that the file imports it from, or nothing at all.
        name = getattr(ours, "__qualname__", None)
        return bool(theirs.__qualname__ == name) or _is_from_elsewhere(theirs, ours)
    return type(theirs).__qualname__ == type(ours).__qualname__


def _is_from_elsewhere(theirs: Any, ours: Any) -> bool:
    return getattr(sys.modules.get(theirs.__module__), theirs.__qualname__, None) is ours


def _as_text(value: object) -> str | None:
    """Return None for a value with objects in it, whose attributes a test may have patched unseen."""
    try:
        return json.dumps(value, default=os.fspath) if isinstance(value, _PLAIN) else None
    except (TypeError, ValueError):
        return None
