"""Serializing a DAG as the DAG processor does, with the project's plugins when it needs them."""

import importlib
import os
import sys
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


def load_plugins(folder: Path | None, examples: bool = False) -> None:
    """Register the project's timetables and macros. It cannot be undone, so the process must not be used again."""
    default = settings.PLUGINS_FOLDER
    settings.PLUGINS_FOLDER = str(folder or default)
    os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = str(examples)
    for name in (
        ("airflow.plugins_manager", "airflow.sdk.plugins_manager") if AIRFLOW_3 else ("airflow.plugins_manager",)
    ):
        if name in sys.modules:
            importlib.reload(sys.modules[name])  # Each version remembers in its own way that it has looked already.
    importlib.import_module("airflow.plugins_manager").integrate_macros_plugins()
