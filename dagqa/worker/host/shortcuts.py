"""Imports that Airflow and time-machine make at start-up, and that hardly any DAG needs."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_USES_LIBCST = "airflow.sdk.definitions._internal.decorators"


class _LaterLibcst(ModuleType):
    """Airflow subclasses libcst at import, but only calls it for virtualenv tasks. That brings the real one."""

    CSTTransformer = object

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        real = importlib.import_module("libcst")
        if user := sys.modules.get(_USES_LIBCST):
            importlib.reload(user)  # Its functions keep their globals, and so find the real subclass.
        return getattr(real, name)


@contextmanager
def skipping_unused_imports() -> Iterator[None]:
    stand_ins: dict[str, Any] = {"libcst": _LaterLibcst("libcst"), "pytest": None}
    for name, stand_in in stand_ins.items():
        sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        _withdraw()


def _withdraw() -> None:
    if isinstance(sys.modules.get("libcst"), _LaterLibcst):
        del sys.modules["libcst"]
    if sys.modules.get("pytest", ...) is None:
        del sys.modules["pytest"]
