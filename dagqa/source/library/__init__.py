"""Models functions from outside the project, which are known only by their names. `MODELS` lists them."""

from collections.abc import Callable
from typing import Any

from dagqa.source.python.machine import Machine
from dagqa.source.python.values import Call

Model = Callable[[Machine, Call], Any]
"""Gives the result, or MISSING when it cannot."""

MODELS: dict[str, Model] = {}


def models(module: str, names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        MODELS.update({f"{module}.{name}": model for name in names.split()})
        return model

    return register
