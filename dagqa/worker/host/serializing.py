"""Serializing a DAG as the DAG processor does, with the project's plugins when it needs them."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from airflow import settings
from airflow.serialization import serialized_objects

from dagqa.patching import patched
from dagqa.project import Deployment
from dagqa.worker.host.version import AIRFLOW_3

_Serializer = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
_Operators = getattr(serialized_objects, "OperatorSerialization", None) or serialized_objects.SerializedBaseOperator
_accepted: dict[Hashable, dict[str, Any]] = {}
_MOST_REMEMBERED = 10_000


def serialize(dag: Any, likeness: Callable[[Any], Hashable | None] = lambda task: None) -> None:
    """Raise what the DAG processor would. Tasks of equal `likeness` stand or fall together, so one answers for all."""
    serialize_operator, validate_schema = _Operators.serialize_operator, _Serializer.validate_schema
    fresh: dict[Hashable, dict[str, Any]] = {}
    repeated = set()

    def serialize_once(task: Any) -> Any:
        key = likeness(task)
        if known := key and (_accepted.get(key) or fresh.get(key)):
            repeated.add(id(copy := dict(known)))
            return copy
        serialized = serialize_operator(task)
        if key:
            fresh[key] = serialized
        return serialized

    def validate_once(document: dict[str, Any]) -> None:
        tasks = [task for task in document["dag"]["tasks"] if id(task.get("__var", task)) not in repeated]
        validate_schema(document | {"dag": document["dag"] | {"tasks": tasks}})

    with patched([(_Operators, "serialize_operator", serialize_once), (_Serializer, "validate_schema", validate_once)]):
        _Serializer.to_dict(dag)
    if len(_accepted) < _MOST_REMEMBERED:
        _accepted.update(fresh)


def remember_cron_descriptions() -> None:
    """Each timetable describes itself in words, and loads a language's catalogue to do so."""
    module: Any = importlib.import_module("airflow.timetables._cron")
    module.ExpressionDescriptor = functools.cache(module.ExpressionDescriptor)


def plugins_folder(deployment: Deployment) -> Path | None:
    folders = (*deployment.import_paths, deployment.home / "plugins")
    return next((folder for folder in folders if folder.name == "plugins" and folder.is_dir()), None)


def load_plugins(folder: Path | None, examples: bool = False) -> None:
    """Register the project's timetables and macros. It cannot be undone, so the process must not be used again."""
    settings.PLUGINS_FOLDER = str(folder or settings.PLUGINS_FOLDER)
    os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = str(examples)
    for name in (
        ("airflow.plugins_manager", "airflow.sdk.plugins_manager") if AIRFLOW_3 else ("airflow.plugins_manager",)
    ):
        if name in sys.modules:
            importlib.reload(sys.modules[name])  # Each version remembers in its own way that it has looked already.
    importlib.import_module("airflow.plugins_manager").integrate_macros_plugins()
