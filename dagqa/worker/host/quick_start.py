"""Cuts from Airflow's start-up the work whose result no DAG can see."""

import importlib.metadata
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from dagqa.patching import Patch, patched

# Airflow imports these if it can. The second is the user's code, which must not run outside a sandbox.
_LEFT_OUT = ("pytest", "airflow_local_settings")


class _LaterLibcst(ModuleType):
    """Airflow subclasses libcst at import, but only calls it for virtualenv tasks. That brings the real one."""

    CSTTransformer = object

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        real = importlib.import_module("libcst")
        users = [module for module in list(sys.modules.values()) if self._is_in(module)]
        for user in users:
            importlib.reload(user)  # Its functions keep their globals, and so find the real subclass.
        return getattr(real, name)

    def _is_in(self, module: ModuleType | None) -> bool:
        return any(value is self for value in getattr(module, "__dict__", {}).values())


@contextmanager
def starting_quickly() -> Iterator[None]:
    with _skipping_unused_imports(), patched(_cheaper_equivalents()), _building_models_on_first_use():
        yield


def _cheaper_equivalents() -> Iterator[Patch]:
    import jsonschema
    import yaml

    if yaml.__with_libyaml__:
        yield yaml, "safe_load", lambda stream: yaml.load(stream, yaml.CSafeLoader)
    # Airflow checks each provider's description of itself against a schema, twice.
    yield jsonschema.Draft7Validator, "validate", lambda *_: None
    # It also reads every installed package's metadata several times over.
    backport = [importlib.import_module("importlib_metadata")] if find_spec("importlib_metadata") else []
    for library in (importlib.metadata, *backport):
        for name in ("entry_points", "metadata"):
            yield library.PathDistribution, name, _read_once(getattr(library.Distribution, name))


def _read_once(original: Any) -> property:
    known: dict[str, Any] = {}

    def read(distribution: Any) -> Any:
        if (path := str(distribution._path)) not in known:
            known[path] = original.__get__(distribution)
        return known[path]

    return property(read)


@contextmanager
def _building_models_on_first_use() -> Iterator[None]:
    """Airflow 3 defines some two hundred Pydantic models, and a run uses a dozen."""
    from pydantic import BaseModel

    config: Any = getattr(BaseModel, "model_config", {})  # Airflow 2 may come with Pydantic 1.
    config["defer_build"] = True
    try:
        yield
    finally:
        del config["defer_build"]


@contextmanager
def _skipping_unused_imports() -> Iterator[None]:
    for name in _LEFT_OUT:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    sys.modules.setdefault("libcst", _LaterLibcst("libcst"))
    try:
        yield
    finally:
        _withdraw()


def _withdraw() -> None:
    for name in ("libcst", *_LEFT_OUT):
        if name in sys.modules and isinstance(sys.modules[name], _LaterLibcst | None):
            del sys.modules[name]
