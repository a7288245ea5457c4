"""Serializing a DAG as the DAG processor does, with the project's plugins when it needs them."""

import importlib
import os
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from airflow import settings
from airflow.serialization import serialized_objects

from dagqa.project import Deployment
from dagqa.worker.host.version import AIRFLOW_3, VERSION

_Serializer = serialized_objects.DagSerialization if VERSION >= (3, 2) else serialized_objects.SerializedDAG


def serialize(dag: Any) -> None:
    """Raise what the DAG processor would."""
    _Serializer.to_dict(dag)


def plugins_folder(deployment: Deployment) -> Path | None:
    folders = (*deployment.import_paths, deployment.home / "plugins")
    return next((folder for folder in folders if folder.name == "plugins" and folder.is_dir()), None)


def load_macros(deployment: Deployment) -> None:
    """Load the plugins, once, if they may have macros. They are slow to load, and nothing else matters to a task."""
    _load_if_macros(plugins_folder(deployment))


@lru_cache(1)
def _load_if_macros(folder: Path | None) -> None:
    if folder and any(b"macros" in file.read_bytes() for file in folder.rglob("*.py")):
        load_plugins(folder)


def load_plugins(folder: Path | None, examples: bool = False) -> None:
    """Register the project's timetables and macros. That cannot be undone, so no other project may follow."""
    default = settings.PLUGINS_FOLDER
    settings.PLUGINS_FOLDER = str(folder or default)
    os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = str(examples)
    for name in (
        ("airflow.plugins_manager", "airflow.sdk.plugins_manager") if AIRFLOW_3 else ("airflow.plugins_manager",)
    ):
        if name in sys.modules:
            importlib.reload(sys.modules[name])  # Each version remembers in its own way that it has looked already.
    importlib.import_module("airflow.plugins_manager").integrate_macros_plugins()
