"""The process that imports Airflow has no sandbox, so none of the project's code may run in it."""

import os

import pytest

from tests.support.projects import run_module, write_project

DAG = """
from airflow import DAG
import local_library

dag = DAG(local_library.NAME, schedule=None)
"""


@pytest.mark.airflow
def test_modules_that_airflow_looks_for_are_not_run_from_pythonpath(tmp_path):
    leaves_a_mark = f"open({str(tmp_path / 'mark')!r}, 'a').write(__name__)"
    files = {
        "dags/a.py": DAG,
        "dags/kubernetes/__init__.py": leaves_a_mark,
        "settings/airflow_local_settings.py": leaves_a_mark,
        "settings/local_library.py": "NAME = 'a'",
    }
    root = write_project(tmp_path / "project", files)
    path = os.pathsep.join(str(root / folder) for folder in ("dags", "settings"))

    done = run_module(root, "dagqa", "check", "--select=load", "--no-cache", env={"PYTHONPATH": path})

    assert done.returncode == 0, done.stdout + done.stderr
    assert not (tmp_path / "mark").exists()
